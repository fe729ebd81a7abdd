//! The part that runs inside Oclgrind. It lays packets out so that the simulator can see a step past their end.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Capacity, Descriptor, READ_AHEAD};
use crate::config::Transfer;
use crate::engine::{Engine, Pipeline, Plan, Ports, Purpose};
use crate::error::{Error, Result};
use crate::filter::Definition;
use crate::process::end_with_parent;
use crate::tools::test::file::{Case, TestFile};
use crate::tools::test::packets::Entry;

/// Starts the line that announces each batch.
pub const MARK: &str = "pktsieve-batch ";
/// Of one entry, such as a whole capture.
const MOST_PACKETS: usize = 32;
/// Every length is tried up to this one, and then this many more.
const EVERY_CUT: usize = 160;
const LATER_CUTS: usize = 32;
const WORK_GROUP: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Pass {
    /// Each packet and its cuts alone, launched as on a CPU.
    Bounds,
    /// All whole packets together, twice each, launched as on a GPU.
    Races,
}

/// What the faults that follow are about.
#[derive(Default, Serialize, Deserialize)]
pub struct Mark {
    pub input: String,
    pub packets: usize,
    /// The size of the device's buffer, and so where the last packet ends.
    pub end: u64,
}

#[derive(Clone, Copy)]
struct Sample<'a> {
    entry: &'a Entry,
    descriptor: Descriptor,
    bytes: &'a [u8],
}

pub fn simulate(file: &TestFile, pass: Pass, print: fn(&str) -> Result<()>) -> Result<()> {
    end_with_parent();
    let mut engine = Engine::default();
    // Compiling is most of the cost, so cases with the same arguments share a chain, and its state.
    let arguments = |case: &Case| -> Vec<_> {
        case.args.iter().map(|(filter, argument)| (*filter, argument.name.clone(), argument.value.clone())).collect()
    };
    let mut rest: Vec<&Case> = file.cases.iter().collect();
    while let Some(&first) = rest.first() {
        let alike: Vec<&Case>;
        (alike, rest) =
            rest.into_iter().partition(|case| std::ptr::eq(*case, first) || arguments(case) == arguments(first));
        let entries = alike.iter().flat_map(|case| &case.entries);
        let packets = entries.flat_map(|entry| std::iter::repeat(entry).zip(entry.packets.iter().take(MOST_PACKETS)));
        let samples: Vec<_> = packets.map(|(entry, (descriptor, bytes))| Sample { entry, descriptor, bytes }).collect();
        let bench = Bench::new(&mut engine, file.plan_for(first)?, first.link_types(), &samples, pass, print)?;
        match pass {
            Pass::Bounds => bench.try_cuts(&samples)?,
            Pass::Races => bench.try_together(&samples)?,
        }
    }
    Ok(())
}

struct Bench {
    pipeline: Pipeline,
    print: fn(&str) -> Result<()>,
    /// With the bytes that are otherwise slack.
    capacity: Capacity,
}

impl Bench {
    fn new(
        engine: &mut Engine,
        mut plan: Plan,
        link_types: Vec<u16>,
        samples: &[Sample],
        pass: Pass,
        print: fn(&str) -> Result<()>,
    ) -> Result<Self> {
        let settings = &mut plan.config.processor;
        settings.devices = vec!["oclgrind".into()];
        (settings.batches_in_flight, settings.transfer) = (Some(1), Transfer::Unpinned);
        settings.work_group = Some(if pass == Pass::Races { WORK_GROUP } else { 1 });
        let rooms = samples.iter().map(|sample| sample.bytes.len() + READ_AHEAD);
        let (bytes, packets) = match pass {
            Pass::Bounds => (rooms.max().unwrap_or(0), 1),
            Pass::Races => (2 * rooms.sum::<usize>(), 2 * samples.len()),
        };
        // The device's buffers are rounded up, which would leave slack again.
        let capacity = Capacity { bytes: bytes.next_multiple_of(READ_AHEAD), packets: packets.max(1) };
        let ports = Ports { link_types, capacity: Some(capacity), ..Ports::default() };
        let pipeline = engine.start(plan, Purpose::Inspect, ports)?;
        Ok(Self { pipeline, print, capacity: Capacity { bytes: capacity.bytes + READ_AHEAD, ..capacity } })
    }

    fn try_cuts(&self, samples: &[Sample]) -> Result<()> {
        samples.iter().try_for_each(|sample| self.run(&[*sample], sample.name(), true))?;
        let mut tried = HashSet::new();
        for sample in samples {
            // With the packet first in the buffer, a step before its start shows too.
            self.run(&[*sample], sample.name(), false)?;
            for len in cuts(sample.bytes.len()) {
                // A capture cuts a packet and still knows its length. A sender's short frame is all there is.
                for (wire_len, how) in [(sample.descriptor.wire_len, "captured only"), (len as u32, "cut")] {
                    let descriptor = Descriptor { wire_len, ..sample.descriptor };
                    let cut = Sample { descriptor, bytes: &sample.bytes[..len], ..*sample };
                    if tried.insert((cut.bytes, wire_len, descriptor.link_type, sample.entry.port)) {
                        let input = format!("{}, {how} to {len} of its {} bytes", sample.name(), sample.bytes.len());
                        self.run(&[cut], input, true)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn try_together(&self, samples: &[Sample]) -> Result<()> {
        let mut by_port = samples.to_vec();
        by_port.sort_by_key(|sample| sample.entry.port);
        for together in by_port.chunk_by(|first, second| first.entry.port == second.entry.port) {
            self.run(&together.repeat(2), "the packets in one batch, each twice".to_owned(), true)?;
        }
        // Only this launch gives a scan several lanes, and only a batch's last packet has nothing behind it.
        // An order key would make each launch thousands of work-items.
        let any =
            |has: fn(&Definition) -> bool| self.pipeline.plan().chain.links.iter().any(|link| has(&link.definition));
        if any(|ours| !ours.scans.is_empty()) && !any(|ours| ours.order_key.is_some()) {
            samples.iter().try_for_each(|sample| self.run(&[*sample], sample.name(), true))?;
        }
        Ok(())
    }

    fn run(&self, samples: &[Sample], input: String, at_end: bool) -> Result<()> {
        let mark = Mark { input, packets: samples.len(), end: self.capacity.bytes as u64 };
        (self.print)(&format!("\n{MARK}{}\n", serde_json::json!(mark)))?;
        let mut batch = self.place(samples, at_end)?;
        self.pipeline.judge(|_| batch.take(), |judged| judged.map(drop))
    }

    /// One batch, whose last packet ends where the device's buffer does, or whose first starts where it starts.
    fn place(&self, samples: &[Sample], at_end: bool) -> Result<Option<Batch>> {
        let Some(mut batch) = self.pipeline.pool().take(Duration::MAX) else { return Ok(None) };
        // A batch keeps packets out of its last READ_AHEAD bytes. One that is larger by as much reaches them.
        if batch.capacity() != self.capacity {
            batch = Batch::new(batch.id(), self.capacity)?;
        }
        let used = samples.iter().map(|sample| sample.bytes.len() + READ_AHEAD).sum::<usize>() - READ_AHEAD;
        let mut offset = if at_end { self.capacity.bytes - used } else { 0 };
        batch.origin.port = samples[0].entry.port;
        for Sample { descriptor, bytes, .. } in samples {
            batch.bytes_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
            let placed = Descriptor { offset: offset as u32, cap_len: bytes.len() as u32, ..*descriptor };
            if !batch.filler().describe(placed) {
                return Err(Error::failed("a packet did not fit its batch; please report this bug"));
            }
            batch.origin.link_types.push(descriptor.link_type);
            offset += bytes.len() + READ_AHEAD;
        }
        Ok(Some(batch))
    }
}

impl Sample<'_> {
    fn name(&self) -> String {
        format!("the packet at {}", self.entry.place)
    }
}

/// Falling, so that a fault is first met in the packet that is most like the user's.
fn cuts(len: usize) -> impl Iterator<Item = usize> {
    let step = len.saturating_sub(EVERY_CUT).div_ceil(LATER_CUTS).max(1);
    (EVERY_CUT.min(len)..len).rev().step_by(step).chain((0..EVERY_CUT.min(len)).rev())
}
