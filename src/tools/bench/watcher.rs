//! What a benchmark notes of the batches that it judges.

use std::sync::{Arc, Mutex};

use super::figures::Selection;
use crate::batch::{Batch, DeviceTimes};
use crate::error::{Error, Result};
use crate::port::{Losses, Sink};
use crate::process::lock;

/// Notes the packets that it is sent, and the device's times for their batches.
#[derive(Default, Clone)]
pub struct Watcher(Arc<Mutex<(Selection, DeviceTimes)>>);

impl Watcher {
    pub fn times(&self) -> DeviceTimes {
        lock(&self.0).1
    }

    pub fn selection(&self) -> Selection {
        lock(&self.0).0
    }
}

impl Sink for Watcher {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        let (selection, times) = &mut *lock(&self.0);
        picks.iter().for_each(|&pick| selection.add_dropped(selection.received + u64::from(pick)));
        selection.received += batch.len() as u64;
        times.queue += batch.device_times.queue;
        times.transfer += batch.device_times.transfer;
        times.kernel += batch.device_times.kernel;
        Ok(Losses::default())
    }
}

pub fn no_packets() -> Error {
    Error::invalid("the captures hold no packets; name one that does")
}
