//! A chain on the device with one setting, and runs of the captures through it.

use std::path::PathBuf;

use std::time::Instant;

use crossbeam_channel::unbounded;

use super::timing::Sample;
use crate::batch::Batch;

use crate::config::Config;
use crate::engine::{Engine, Pipeline, Plan, Ports, Purpose, Tap};
use crate::error::Result;
use crate::filter::{Role, Slot};
use crate::port::file::{CaptureSource, Inputs};
use crate::port::{Feed, OnTheWay, Sink, Source, Stop};
use crate::process::lock;

/// What every run reads.
pub struct Course {
    pub captures: Vec<PathBuf>,
    pub port: u8,
    pub ports: Ports,
    /// The user's. A run has a stop of its own, since its failure must not end the search.
    pub stop: Stop,
}

/// A run ends with the batch that reaches either.
#[derive(Clone, Copy)]
pub struct Limit {
    pub packets: u64,
    pub until: Instant,
}

#[derive(Default)]
pub struct Run {
    pub sample: Sample,
    /// How much of its batches it filled.
    pub bytes_used: u64,
    /// By filter: the packets matched, dropped, and that a dry run would drop.
    pub counts: Vec<[u64; 3]>,
    /// Whether it reached the end of the captures.
    pub is_whole: bool,
}

pub struct Rig {
    pub pipeline: Pipeline,
    /// Each state buffer's first contents, less the zeroes that they end in.
    state: Vec<(Slot, Vec<u8>)>,
}

impl Rig {
    pub fn load(engine: &mut Engine, config: Config, course: &Course) -> Result<Self> {
        let (pipeline, mut state) =
            (engine.start(Plan::new(config)?, Purpose::Replay, course.ports.clone())?, Vec::new());
        for ours in pipeline.plan().chain.parameters().filter(|ours| matches!(ours.parameter.role, Role::State(_))) {
            let ((elements, size), bytes) =
                pipeline.with_buffers(|buffers| Ok((buffers.shape(ours.slot), buffers.read(ours.slot)?)))?;
            let used = bytes[..elements * size].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            state.push((ours.slot, bytes[..used.next_multiple_of(size.max(1))].to_vec()));
        }
        Ok(Self { pipeline, state })
    }

    /// Starts from fresh state. With a `witness`, which sees every batch, the times mean little.
    pub fn run(&self, course: &Course, limit: Limit, witness: Option<Box<dyn Sink>>) -> Result<Run> {
        self.reset_state()?;
        let (mut output, (departed, departures)) = (self.pipeline.output(), unbounded());
        // Batches arrive in the order that they left in.
        let run =
            output.gather(Tap::Batches, move |run: &mut Run, batch, _| run.add(batch, departures.try_recv().ok()));
        lock(&run).counts = vec![[0; 3]; self.pipeline.plan().chain.links.len()];
        witness.into_iter().for_each(|witness| output.tap(Tap::Batches, witness));
        let inputs = Inputs::open(&course.captures, false)?;
        let mut captures = CaptureSource::new(inputs, course.port, self.pipeline.sizing().readers);
        let (stop, interrupt, mut packets) = (Stop::default(), course.stop.clone(), 0);
        let source = move |feed: &mut dyn Feed, stop: &Stop| {
            let gate = |batch: &mut Batch| {
                let (now, has_packets) = (Instant::now(), !batch.is_empty());
                let is_over = packets > 0 && (packets >= limit.packets || now >= limit.until);
                if has_packets && (is_over || interrupt.is_requested()) {
                    stop.request();
                    batch.clear();
                } else if has_packets {
                    packets += batch.len() as u64;
                    let _ = departed.send(now);
                }
            };
            captures.run(&mut OnTheWay(feed, gate), stop)
        };
        let (elapsed, outcome) = self.pipeline.run(vec![Box::new(source)], output, &stop);
        let mut run = std::mem::take(&mut *lock(&run));
        (run.sample.elapsed, run.is_whole) = (elapsed, !stop.is_requested());
        outcome.map(|()| run)
    }

    /// Loading again would do as much, but would time every run with cold memory.
    fn reset_state(&self) -> Result<()> {
        self.pipeline.with_buffers(|buffers| {
            self.state
                .iter()
                .try_for_each(|(slot, first)| buffers.clear(*slot).and_then(|()| buffers.write(*slot, 0, first)))
        })
    }
}

impl Run {
    /// Does nothing for each packet, so as not to slow what it measures.
    fn add(&mut self, batch: &Batch, departure: Option<Instant>) {
        departure.inspect(|departure| self.sample.latencies.add(departure.elapsed(), batch.len() as u64));
        self.sample.packets += batch.len() as u64;
        self.sample.bytes += batch.wire_bytes();
        self.bytes_used += batch.bytes_used() as u64;
        for (sums, tally) in self.counts.iter_mut().zip(&batch.tally().filters) {
            let counts = [tally.matched, tally.dropped, tally.would_drop];
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += u64::from(count));
        }
    }
}
