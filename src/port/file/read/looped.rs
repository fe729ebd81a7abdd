//! Replays captures several times over, with time moving on.

use std::path::PathBuf;

use super::inputs::Inputs;
use super::source::CaptureSource;
use crate::batch::{Batch, Framing};
use crate::error::Result;
use crate::port::{Feed, Source, Stop};

/// The least time between the last packet of one round and the first of the next, in nanoseconds.
const LEAST_GAP: u64 = 1000;

pub struct LoopedSource {
    source: CaptureSource,
    paths: Vec<PathBuf>,
    rounds: u64,
}

impl LoopedSource {
    /// `paths` are the source's own, which must be files.
    pub fn new(source: CaptureSource, paths: &[PathBuf], rounds: u64) -> Self {
        Self { source, paths: paths.to_vec(), rounds }
    }
}

impl Source for LoopedSource {
    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        let mut feed = Shifting { feed, shift: 0, earliest: u64::MAX, latest: 0, packets: 0 };
        let keep_going = self.source.inputs.keep_going;
        let mut outcome = self.source.run(&mut feed, stop);
        for _ in 1..self.rounds {
            if stop.is_requested() || feed.packets == 0 || (outcome.is_err() && !keep_going) {
                break;
            }
            let span = feed.latest - feed.earliest;
            feed.shift = feed.shift.saturating_add(span).saturating_add((span / feed.packets).max(LEAST_GAP));
            self.source.inputs = Inputs::open(&self.paths, keep_going)?;
            outcome = outcome.and(self.source.run(&mut feed, stop));
        }
        outcome
    }
}

/// Measures the first round's span of time, and moves the later rounds' timestamps.
struct Shifting<'a> {
    feed: &'a mut dyn Feed,
    shift: u64,
    earliest: u64,
    latest: u64,
    packets: u64,
}

impl Feed for Shifting<'_> {
    fn take(&mut self) -> Option<Batch> {
        self.feed.take()
    }

    fn send(&mut self, mut batch: Batch) {
        if self.shift == 0 {
            for packet in batch.descriptors() {
                (self.earliest, self.latest) = (self.earliest.min(packet.timestamp), self.latest.max(packet.timestamp));
            }
            self.packets += batch.len() as u64;
        } else {
            batch.shift_time(self.shift);
            // The records' own headers hold the old times.
            batch.origin.framing = Framing::Bare;
        }
        self.feed.send(batch);
    }
}
