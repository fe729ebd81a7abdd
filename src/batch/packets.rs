//! A batch: its bytes, the descriptors that point into them, and their outcomes.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use bytemuck::{Pod, Zeroable};
use derive_more::AddAssign;
use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::findings::Findings;
use super::framing::Framing;
use super::labels::FilterLabel;
use super::memory::{Anchor, Memory, prefetch};
use super::outputs::{OutputLabel, Outputs};
use super::records::{Descriptor, Event, Outcome, Tally};
use crate::error::{Error, Result};
use crate::process::Passed;

/// Kernels read whole words, so this many bytes past the last packet belong to the buffer.
pub const READ_AHEAD: usize = 128;

/// See [`Framing::Umem`].
const FRAME_PREFIX: usize = size_of::<u64>();
const PAGE: usize = 4096;
/// Descriptors are written in bursts between copies, which the hardware does not fetch ahead for.
const DESCRIPTORS_AHEAD: usize = 128;

/// How much a batch holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    pub bytes: usize,
    pub packets: usize,
}

/// Where the three parts of a batch lie in its memory.
#[derive(Clone)]
pub struct Placement {
    pub memory: Anchor,
    /// A [`Tally`], then an [`Outcome`] for each packet.
    pub report: Range<usize>,
    pub descriptors: Range<usize>,
    /// With [`READ_AHEAD`].
    pub bytes: Range<usize>,
}

impl Placement {
    /// See [`Tally::pulse`].
    pub fn pulse(&self) -> &AtomicU32 {
        self.memory.word(self.report.start + std::mem::offset_of!(Tally, pulse))
    }
}

/// What a device must know of a batch beside its memory.
#[repr(C)]
#[derive(Clone, Copy, Serialize, Deserialize, Pod, Zeroable)]
pub struct Filling {
    len: usize,
    bytes_used: usize,
    port: usize,
}

/// Where a batch's packets came from.
#[derive(Debug, Default, Clone)]
pub struct Origin {
    /// Index of the ingress port in the config.
    pub port: u8,
    /// What flows know that port by, where reloads have changed its index.
    pub lasting_port: Option<u8>,
    /// Index of the source among the pipeline's.
    pub source: usize,
    /// Index of the capture file among those replayed.
    pub capture: usize,
    /// How many packets of that capture came before this batch.
    pub packets_before: u64,
    /// How many bytes of input files, as stored, this batch stands for: the progress bar's step.
    pub input_bytes: u64,
    /// Every link type that the packets may have.
    pub link_types: Vec<u16>,
    pub framing: Framing,
    /// Set where the packets stay in the frames that they arrived in. Their offsets are then into this area.
    pub frames: Option<Anchor>,
}

impl Origin {
    pub fn flows_port(&self) -> u8 {
        self.lasting_port.unwrap_or(self.port)
    }
}

/// Where a device's time for a batch went, by its own clock.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize, AddAssign)]
pub struct DeviceSeconds {
    pub queue: f64,
    pub transfer: f64,
    pub kernel: f64,
}

/// Packets from one port, in order. Whoever owns the batch may touch its memory.
pub struct Batch {
    id: usize,
    memory: Memory,
    placement: Placement,
    capacity: Capacity,
    len: usize,
    bytes_used: usize,
    wire_bytes: u64,
    pub origin: Origin,
    /// Reported matches, by packet and then filter. The processor fills them in.
    pub events: Vec<Event>,
    pub fields: Fields,
    pub findings: Findings,
    /// The most packets that it is to be filled with, if fewer than fit.
    pub allowance: Option<usize>,
    /// The chain that judged it, by filter.
    pub filters: Arc<[FilterLabel]>,
    /// Zero unless the processor is asked to measure them.
    pub device_seconds: DeviceSeconds,
    pub(super) outputs: Outputs,
}

impl Batch {
    pub fn new(id: usize, capacity: Capacity) -> Result<Self> {
        Self::allocate(id, capacity, Memory::new)
    }

    pub(super) fn allocate(id: usize, capacity: Capacity, allocate: fn(usize) -> io::Result<Memory>) -> Result<Self> {
        Self::within(id, capacity, allocate).map_err(|error| {
            Error::failed(format!("cannot allocate a batch: {error}; lower batch_size or batches_in_flight"))
        })
    }

    /// Another process's batch. If it `only_reads` the packets, a write to them ends this process.
    pub fn map(id: usize, capacity: Capacity, memory: Passed, only_reads: bool) -> io::Result<Self> {
        let mut batch = Self::within(id, capacity, |_| Memory::map(memory))?;
        batch.memory.protect(if only_reads { batch.placement.report.start } else { 0 }).map(|()| batch)
    }

    fn within(id: usize, capacity: Capacity, memory: impl FnOnce(usize) -> io::Result<Memory>) -> io::Result<Self> {
        let after = |previous: &Range<usize>, len: usize| {
            let start = previous.end.next_multiple_of(PAGE);
            start..start + len
        };
        let bytes = 0..capacity.bytes + READ_AHEAD;
        let descriptors = after(&bytes, capacity.packets * size_of::<Descriptor>());
        let report = after(&descriptors, size_of::<Tally>() + capacity.packets * size_of::<Outcome>());
        let memory = memory(report.end.next_multiple_of(PAGE))?;
        let placement = Placement { memory: memory.anchor(), report, descriptors, bytes };
        Ok(Self {
            id,
            memory,
            placement,
            capacity,
            len: 0,
            bytes_used: 0,
            wire_bytes: 0,
            origin: Origin::default(),
            events: Vec::new(),
            fields: Fields::default(),
            findings: Findings::default(),
            allowance: None,
            filters: Arc::default(),
            device_seconds: DeviceSeconds::default(),
            outputs: Outputs::default(),
        })
    }

    /// Index in the pool.
    pub fn id(&self) -> usize {
        self.id
    }

    pub fn placement(&self) -> Placement {
        self.placement.clone()
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The end of the last packet, or where that would be after [`Self::gather`].
    pub fn bytes_used(&self) -> usize {
        self.bytes_used
    }

    /// The sum of the packets' wire lengths.
    pub fn wire_bytes(&self) -> u64 {
        self.wire_bytes
    }

    /// Forgets the packets and their origin, and leaves the bytes as they are.
    pub fn clear(&mut self) {
        (self.len, self.bytes_used, self.wire_bytes, self.allowance) = (0, 0, 0, None);
        self.device_seconds = DeviceSeconds::default();
        self.events.clear();
        self.fields.clear();
        self.findings = Findings::default();
        self.outputs.clear();
        let mut link_types = std::mem::take(&mut self.origin.link_types);
        link_types.clear();
        self.origin = Origin { link_types, ..Origin::default() };
    }

    /// Forgets the packets after the first so many. Its counts of bytes stay.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn filling(&self) -> Filling {
        Filling { len: self.len, bytes_used: self.bytes_used, port: self.origin.port.into() }
    }

    /// Takes the packets that another process has put in its memory.
    pub fn assume(&mut self, Filling { len, bytes_used, port }: Filling) {
        self.clear();
        (self.len, self.bytes_used, self.origin.port) = (len, bytes_used, port as u8);
    }

    /// See [`Descriptor::STANDS_IN`]. A batch has only such packets, or none.
    pub fn stands_in(&self) -> bool {
        self.descriptors().first().is_some_and(|packet| packet.flags & Descriptor::STANDS_IN != 0)
    }

    /// See [`Descriptor::BARRED`].
    pub fn bar(&mut self, index: usize) {
        self.filler().descriptors[index].flags |= Descriptor::BARRED;
    }

    /// The whole area that the descriptors point into, used or not.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.origin.frames.as_ref().map_or_else(|| &self.memory.bytes()[..self.capacity.bytes], Anchor::frames)
    }

    /// As much of that as can hold its packets.
    pub fn filled_bytes(&self) -> &[u8] {
        if self.origin.frames.is_some() { self.bytes() } else { &self.bytes()[..self.bytes_used] }
    }

    /// Copies packets that lie in frames into its own memory, each behind its frame's address.
    pub fn gather(&mut self) {
        let Some(area) = self.origin.frames.take() else { return };
        let (len, mut end) = (self.len, 0);
        let Filler { bytes, descriptors, .. } = self.filler();
        for packet in &mut descriptors[..len] {
            let start = end + FRAME_PREFIX;
            bytes[end..start].copy_from_slice(&u64::from(packet.offset).to_ne_bytes());
            end = start + packet.cap_len as usize;
            bytes[start..end].copy_from_slice(&area.frames()[packet.offset as usize..][..end - start]);
            (packet.offset, packet.prefix_len) = (start as u32, FRAME_PREFIX as u8);
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory.bytes_mut()[..self.capacity.bytes]
    }

    pub fn descriptors(&self) -> &[Descriptor] {
        &bytemuck::cast_slice(&self.memory.bytes()[self.placement.descriptors.clone()])[..self.len]
    }

    /// The captured bytes of one of this batch's packets.
    pub fn packet(&self, descriptor: &Descriptor) -> &[u8] {
        &self.bytes()[descriptor.offset as usize..][..descriptor.cap_len as usize]
    }

    /// The source's own header before one of this batch's packets.
    pub fn prefix(&self, descriptor: &Descriptor) -> &[u8] {
        let end = descriptor.offset as usize;
        &self.bytes()[end - usize::from(descriptor.prefix_len)..end]
    }

    /// Makes every packet this many nanoseconds later.
    pub fn shift_time(&mut self, by: u64) {
        let len = self.len;
        self.filler().descriptors[..len]
            .iter_mut()
            .for_each(|packet| packet.timestamp = packet.timestamp.saturating_add(by));
    }

    /// Starts adding packets after those already there.
    pub fn filler(&mut self) -> Filler<'_> {
        let descriptors = self.placement.descriptors.clone();
        let (bytes, rest) = self.memory.bytes_mut().split_at_mut(descriptors.start);
        let slots: &mut [Descriptor] = bytemuck::cast_slice_mut(&mut rest[..descriptors.len()]);
        let allowed = self.allowance.map_or(slots.len(), |most| most.max(self.len).min(slots.len()));
        Filler {
            batch_id: self.id,
            bytes: &mut bytes[..self.capacity.bytes],
            room: self.capacity.bytes,
            descriptors: &mut slots[..allowed],
            len: &mut self.len,
            bytes_used: &mut self.bytes_used,
            wire_bytes: &mut self.wire_bytes,
        }
    }

    /// Valid once the batch is judged.
    pub fn tally(&self) -> &Tally {
        bytemuck::from_bytes(&self.report()[..size_of::<Tally>()])
    }

    /// Valid once the batch is judged.
    pub fn outcomes(&self) -> &[Outcome] {
        &bytemuck::cast_slice(&self.report()[size_of::<Tally>()..])[..self.len]
    }

    /// Each output of the chain that judged it, as little-endian elements. There are none if no device did.
    pub fn outputs(&self) -> impl Iterator<Item = (&OutputLabel, &[u8])> {
        self.outputs.each(self.len)
    }

    /// The room for all outputs. It is allocated once, for a full batch.
    pub fn make_outputs(&mut self, labels: &Arc<[OutputLabel]>) -> &mut [u8] {
        &mut self.outputs.make(labels, self.capacity.packets)[..OutputLabel::total(labels, self.len)]
    }

    pub fn reset_tally(&mut self) {
        *self.report_mut().0 = Tally::zeroed();
    }

    /// Judges the batch without a device: every packet is forwarded.
    pub fn forward_all(&mut self) {
        self.events.clear();
        self.fields.clear();
        self.findings = Findings::default();
        self.outputs.clear();
        self.reset_tally();
        self.report_mut().1.fill(Outcome { fate: Outcome::FORWARD, ..Outcome::default() });
    }

    fn report(&self) -> &[u8] {
        &self.memory.bytes()[self.placement.report.clone()]
    }

    pub fn report_mut(&mut self) -> (&mut Tally, &mut [Outcome]) {
        let report = &mut self.memory.bytes_mut()[self.placement.report.clone()];
        let (tally, outcomes) = report.split_at_mut(size_of::<Tally>());
        (bytemuck::from_bytes_mut(tally), &mut bytemuck::cast_slice_mut(outcomes)[..self.len])
    }
}

/// Adds packets to a batch, in rising order of offset.
pub struct Filler<'a> {
    pub batch_id: usize,
    /// The whole byte area: sources read or copy into it, then describe what they put there.
    pub bytes: &'a mut [u8],
    room: usize,
    descriptors: &'a mut [Descriptor],
    len: &'a mut usize,
    bytes_used: &'a mut usize,
    wire_bytes: &'a mut u64,
}

impl<'a> Filler<'a> {
    /// For reading the bytes while describing them. The filler can then only describe.
    #[inline]
    pub fn lend_bytes(mut self) -> (&'a [u8], Self) {
        let bytes = std::mem::take(&mut self.bytes);
        (bytes, self)
    }

    /// The end of the last packet.
    pub fn bytes_used(&self) -> usize {
        *self.bytes_used
    }

    /// How many packets the batch holds.
    pub fn packets(&self) -> usize {
        *self.len
    }

    /// How many more descriptors fit.
    pub fn packets_free(&self) -> usize {
        self.descriptors.len() - *self.len
    }

    /// Adds a packet that already lies in `bytes`. False where it does not fit.
    #[inline]
    #[must_use]
    pub fn describe(&mut self, descriptor: Descriptor) -> bool {
        let end = descriptor.offset as usize + descriptor.cap_len as usize;
        // Kernels trust descriptors, so none may point past the buffer.
        let Some(slot) = self.descriptors.get_mut(*self.len).filter(|_| end <= self.room) else {
            return false;
        };
        *slot = descriptor;
        if let Some(later) = self.descriptors.get(*self.len + DESCRIPTORS_AHEAD) {
            prefetch(&later.flags);
        }
        *self.len += 1;
        *self.bytes_used = end;
        *self.wire_bytes += u64::from(descriptor.wire_len);
        true
    }

    /// Adds a packet that lies in [`Origin::frames`], short of its last [`READ_AHEAD`] bytes.
    #[inline]
    #[must_use]
    pub fn describe_frame(&mut self, descriptor: Descriptor) -> bool {
        let is_added = self.describe(Descriptor { offset: (*self.bytes_used + FRAME_PREFIX) as u32, ..descriptor });
        if is_added {
            self.descriptors[*self.len - 1].offset = descriptor.offset;
        }
        is_added
    }

    /// Adds a packet of `cap_len` bytes behind `prefix`, after the last one, and returns the room for its bytes.
    #[inline]
    pub fn reserve(&mut self, prefix: &[u8], descriptor: Descriptor) -> Option<&mut [u8]> {
        let (start, offset) = (*self.bytes_used, *self.bytes_used + prefix.len());
        if !self.describe(Descriptor { offset: offset as u32, prefix_len: prefix.len() as u8, ..descriptor }) {
            return None;
        }
        self.bytes[start..offset].copy_from_slice(prefix);
        Some(&mut self.bytes[offset..*self.bytes_used])
    }
}
