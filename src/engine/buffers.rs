//! The filters' buffers on their devices, for the host to read and write.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::homes::Homes;
use crate::batch::{Findings, Memory, Origins, RuleOrigin};
use crate::device::LoadedChain;
use crate::error::{Error, Result};
use crate::filter::{Additions, BoundTable, Slot};
use crate::flow;
use crate::kernel::{BufferId, Elements, FilterBuffers, additions_start};
use crate::process::lock;
use crate::signatures::Ends;

/// By list and rule, the hits of offloaded packets.
pub type KernelHits = Arc<Mutex<HashMap<BufferId, HashMap<usize, u64>>>>;

/// Nothing here waits for batches, so where order matters, use it only between them: see `Pipeline::with_buffers`.
#[derive(Clone)]
pub struct Buffers {
    /// By device.
    pub(super) chains: Vec<Arc<dyn LoadedChain>>,
    /// What the host keeps of each device's flows.
    pub(super) flows: Vec<flow::Tables>,
    pub(super) homes: Vec<Homes>,
    pub(super) filters: Arc<[FilterBuffers]>,
    pub(super) kernel_hits: KernelHits,
}

impl Buffers {
    pub fn origin(&self, filter: usize, rule: usize) -> Option<RuleOrigin> {
        self.filters[filter].rules.as_ref()?.of(rule)
    }

    /// Gives a table other additions, on every device and for the next.
    pub fn write_additions(&self, slot: Slot, table: &BoundTable, additions: Additions) -> Result<()> {
        let Elements { buffer, count, .. } = self.elements(slot).ok_or_else(Error::internal)?;
        self.chains.iter().try_for_each(|chain| chain.write(buffer, additions_start(count), &additions.image))?;
        *lock(&table.additions) = additions;
        Ok(())
    }

    /// Has every table treat the flow's next packet as its first.
    pub fn forget_flow(&self, ends: &Ends) -> Result<()> {
        self.flows.iter().try_for_each(|tables| tables.forget(ends))
    }

    /// For a filter that has one.
    pub fn stage(&self, filter: usize) -> Option<&flow::Staged> {
        self.flows.first()?.stage(filter)
    }

    /// Ends the flows that stages follow, for when no more packets will come.
    pub fn finish_stages(&self) -> Findings {
        let mut findings = Findings::default();
        (0..self.filters.len())
            .filter_map(|filter| self.stage(filter))
            .for_each(|stage| flow::finish(stage, &mut findings));
        findings
    }

    /// Each rule's hit count, summed over the devices.
    pub fn rule_hits(&self, filter: usize) -> Result<Vec<u64>> {
        let Some(hits) = self.filters[filter].hits else { return Ok(Vec::new()) };
        let (counts, mut sums) = (self.read_all(hits.buffer, hits.bytes(0..hits.count))?, vec![0u64; hits.count]);
        for (rule, count) in (0..hits.count).cycle().zip(counts.as_chunks().0) {
            sums[rule] = sums[rule].saturating_add(u64::from_le_bytes(*count));
        }
        lock(&self.kernel_hits).get(&hits.buffer).into_iter().flatten().for_each(|(rule, count)| sums[*rule] += count);
        Ok(sums)
    }

    /// For the list that is the value with this id. Those of lists that this chain lacks are forgotten.
    pub(super) fn add_kernel_hits(&self, id: u64, hits: impl Iterator<Item = (usize, u64)>) {
        let mut all = lock(&self.kernel_hits);
        let ours = all.entry(BufferId::Hits(id)).or_default();
        hits.for_each(|(rule, count)| *ours.entry(rule).or_default() += count);
        all.retain(|list, _| self.filters.iter().flat_map(|filter| filter.hits).any(|hits| hits.buffer == *list));
    }

    /// Starts the hit counts of each list that has changed from those that the same entries have in `earlier`.
    pub(super) fn carry_hits(&self, earlier: &Self) -> Result<()> {
        for (filter, (ours, theirs)) in self.filters.iter().zip(earlier.filters.iter()).enumerate() {
            let Some((hits, _)) = ours.hits.zip(theirs.hits).filter(|(new, old)| new.buffer != old.buffer) else {
                continue;
            };
            let tables = [ours, theirs].map(|buffers| buffers.rules.as_ref().and_then(|rules| rules.table()));
            let [Some(new), Some(old)] = tables else { continue };
            let mut carried = vec![0u64; hits.count];
            for (rule, count) in earlier.rule_hits(filter)?.into_iter().enumerate().filter(|(_, count)| *count > 0) {
                new.rule_like(old, rule).into_iter().for_each(|rule| carried[rule] += count);
            }
            self.chains[0].write(hits.buffer, hits.bytes(0..0).start, bytemuck::cast_slice(&carried))?;
        }
        Ok(())
    }

    /// A buffer's number of elements on each device, and the size of one.
    pub fn shape(&self, slot: Slot) -> (usize, usize) {
        self.elements(slot).map_or((0, 0), |elements| (elements.count, elements.size))
    }

    /// A buffer on one device after another.
    pub fn read(&self, slot: Slot) -> Result<Vec<u8>> {
        self.read_elements(slot, 0..self.shape(slot).0)
    }

    /// Some of a buffer's elements, on one device after another.
    pub fn read_elements(&self, slot: Slot, elements: Range<usize>) -> Result<Vec<u8>> {
        self.locate(slot, elements).and_then(|(buffer, bytes)| self.read_all(buffer, bytes))
    }

    /// Writes whole elements from the one with index `first` on, on every device.
    pub fn write(&self, slot: Slot, first: usize, bytes: &[u8]) -> Result<()> {
        let (len, size) = (bytes.len(), self.shape(slot).1.max(1));
        if len % size != 0 {
            return Err(Error::invalid(format!("{len} bytes are not whole elements; each takes {size}")));
        }
        let (buffer, part) = self.locate(slot, first..first.saturating_add(len / size))?;
        self.chains.iter().try_for_each(|chain| chain.write(buffer, part.start, bytes))
    }

    /// One device's copy of a buffer, in memory that another process can map. `None` if it has no elements.
    pub(super) fn copy_out(&self, slot: Slot, device: usize) -> Result<Option<Memory>> {
        let Some(all) = self.elements(slot).filter(|all| all.count * all.size > 0) else { return Ok(None) };
        let bytes = all.bytes(0..all.count);
        let mut memory =
            Memory::shared(bytes.len()).map_err(|error| Error::failed(format!("cannot copy a buffer: {error}")))?;
        memory.reserve();
        self.chains[device].read(all.buffer, bytes.start, memory.bytes_mut()).map(|()| Some(memory))
    }

    pub(super) fn copy_in(&self, slot: Slot, device: usize, memory: &Memory) -> Result<()> {
        let all = self.elements(slot).filter(|all| all.count * all.size == memory.bytes().len());
        all.map_or(Ok(()), |all| self.chains[device].write(all.buffer, all.bytes(0..0).start, memory.bytes()))
    }

    /// Fills a buffer with zeroes, on every device.
    pub fn clear(&self, slot: Slot) -> Result<()> {
        let (buffer, part) = self.locate(slot, 0..self.shape(slot).0)?;
        self.chains.iter().try_for_each(|chain| chain.clear(buffer, part.clone()))
    }

    fn read_all(&self, buffer: BufferId, bytes: Range<usize>) -> Result<Vec<u8>> {
        let mut all = vec![0; bytes.len() * self.chains.len()];
        let mut parts = self.chains.iter().zip(all.chunks_mut(bytes.len().max(1)));
        parts.try_for_each(|(chain, part)| chain.read(buffer, bytes.start, part)).map(|()| all)
    }

    fn locate(&self, slot: Slot, wanted: Range<usize>) -> Result<(BufferId, Range<usize>)> {
        let found = self.elements(slot).filter(|all| wanted.start <= wanted.end && wanted.end <= all.count);
        found.map(|all| (all.buffer, all.bytes(wanted))).ok_or_else(|| {
            Error::invalid(format!("this ends past the buffer; stay within its {} elements", self.shape(slot).0))
        })
    }

    fn elements(&self, slot: Slot) -> Option<Elements> {
        self.filters[slot.filter].parameters[slot.parameter]
    }
}
