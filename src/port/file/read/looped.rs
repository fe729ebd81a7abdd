//! Replays captures several times over, with time moving on.

use std::path::PathBuf;

use super::inputs::Inputs;
use super::source::CaptureSource;
use crate::batch::{Batch, Framing};
use crate::port::{Feed, OnTheWay, Source, Stop};

/// The least time between the last packet of one round and the first of the next, in nanoseconds.
const LEAST_GAP: u64 = 1000;

/// `paths` are the source's own, which must be files.
pub fn looped(mut source: CaptureSource, paths: Vec<PathBuf>, rounds: u64) -> impl Source {
    move |feed: &mut dyn Feed, stop: &Stop| {
        let (mut earliest, mut latest, mut packets) = (u64::MAX, 0, 0);
        let measure = |batch: &mut Batch| {
            for packet in batch.descriptors() {
                (earliest, latest) = (earliest.min(packet.timestamp), latest.max(packet.timestamp));
            }
            packets += batch.len() as u64;
        };
        let mut outcome = source.run(&mut OnTheWay(feed, measure), stop);
        for round in 1..rounds {
            if stop.is_requested() || packets == 0 || (outcome.is_err() && !source.inputs.keep_going) {
                break;
            }
            let period = (latest - earliest).saturating_add(((latest - earliest) / packets).max(LEAST_GAP));
            let shift = |batch: &mut Batch| {
                batch.shift_time(period.saturating_mul(round));
                // The records' own headers hold the old times.
                batch.origin.framing = Framing::Bare;
            };
            source.inputs = Inputs::open(&paths, source.inputs.keep_going)?;
            outcome = outcome.and(source.run(&mut OnTheWay(feed, shift), stop));
        }
        outcome
    }
}
