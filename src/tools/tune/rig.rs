//! A chain on the device with one setting, and runs of the captures through it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::timing::Sample;
use crate::batch::Batch;

use crate::config::Config;
use crate::engine::{Engine, Pipeline, Plan, Ports, Purpose, Tap};
use crate::error::Result;
use crate::filter::{Role, Slot};
use crate::port::file::{CaptureSource, Inputs};
use crate::port::{Feed, Losses, Sink, Source, Stop};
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
        let run = Arc::new(Mutex::new(Run {
            counts: vec![[0; 3]; self.pipeline.plan().chain.links.len()],
            ..Run::default()
        }));
        let (departed, departures) = unbounded();
        let mut output = self.pipeline.output();
        output.tap(Tap::Batches, Box::new(Meter { departures, run: Arc::clone(&run) }));
        witness.into_iter().for_each(|witness| output.tap(Tap::Batches, witness));
        let source =
            CaptureSource::new(Inputs::open(&course.captures, false)?, course.port, self.pipeline.sizing().readers);
        let source = Limited { source, limit, interrupt: course.stop.clone(), departed };
        let stop = Stop::default();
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

/// The captures, up to a limit.
struct Limited {
    source: CaptureSource,
    limit: Limit,
    interrupt: Stop,
    departed: Sender<Instant>,
}

impl Source for Limited {
    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        let Self { source, limit, interrupt, departed } = self;
        source.run(&mut Gate { feed, limit: *limit, interrupt, departed, stop, packets: 0 }, stop)
    }
}

/// Notes when each batch leaves its source, and lets none pass once the limit is reached.
struct Gate<'a> {
    feed: &'a mut dyn Feed,
    limit: Limit,
    interrupt: &'a Stop,
    departed: &'a Sender<Instant>,
    stop: &'a Stop,
    packets: u64,
}

impl Feed for Gate<'_> {
    fn send(&mut self, mut batch: Batch) {
        if !batch.is_empty() {
            let now = Instant::now();
            let is_over = self.packets >= self.limit.packets || now >= self.limit.until;
            if (is_over && self.packets > 0) || self.interrupt.is_requested() {
                self.stop.request();
                batch.clear();
            } else {
                self.packets += batch.len() as u64;
                let _ = self.departed.send(now);
            }
        }
        self.feed.send(batch);
    }

    fn take(&mut self) -> Option<Batch> {
        self.feed.take()
    }
}

/// Does nothing for each packet, so as not to slow what it measures.
struct Meter {
    /// Batches arrive in the order that they left in.
    departures: Receiver<Instant>,
    run: Arc<Mutex<Run>>,
}

impl Sink for Meter {
    fn send(&mut self, batch: &Batch, _: &[u32]) -> Result<Losses> {
        let (mut run, packets) = (lock(&self.run), batch.len() as u64);
        if let Ok(departure) = self.departures.try_recv() {
            run.sample.latencies.add(departure.elapsed(), packets);
        }
        run.sample.packets += packets;
        run.sample.bytes += batch.wire_bytes();
        run.bytes_used += batch.bytes_used() as u64;
        for (sums, tally) in run.counts.iter_mut().zip(&batch.tally().filters) {
            let counts = [tally.matched, tally.dropped, tally.would_drop];
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += u64::from(count));
        }
        Ok(Losses::default())
    }
}
