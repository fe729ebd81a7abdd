//! The pipeline as one capture thread sees it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::delivery::Run;
use super::output::Output;
use crate::batch::Batch;
use crate::port::{Feed, Losses};

/// How often a source that waits for a batch looks whether the pipeline has failed.
const POOL_PATIENCE: Duration = Duration::from_millis(100);

/// To the other threads. Each has room for the whole pool.
#[derive(Clone)]
pub struct Channels {
    /// To the processor's thread. Without one, batches are judged in the capture thread.
    pub full: Option<Sender<Batch>>,
    /// Past a device that has hung. A stuck thread keeps it open, so `None` is its end.
    pub bypass: Sender<Option<Batch>>,
}

pub struct SourceFeed<'a> {
    run: &'a Run,
    source: usize,
    output: Output,
    channels: Channels,
    /// The batch that this thread judged last. It is used again, being in the cache.
    spare: Option<Batch>,
}

impl<'a> SourceFeed<'a> {
    pub fn new(run: &'a Run, source: usize, output: Output, channels: Channels) -> Self {
        Self { run, source, output, channels, spare: None }
    }

    /// Passes a batch on, with a note for the watchdog if there is one. Once that has hung, it takes the bypass instead.
    fn enter<T>(&self, mut batch: Batch, pass_on: impl FnOnce(Batch) -> T) -> Option<T> {
        batch.origin.source = self.source;
        match &self.run.stages.watchdog {
            Some(watchdog) => watchdog.enter(batch, pass_on, &self.channels.bypass),
            None => Some(pass_on(batch)),
        }
    }

    fn judge_here(&mut self, batch: Batch) {
        let Some(batch) = self.enter(batch, |batch| batch) else { return };
        let Some(mut returned) = self.run.wait(self.run.stages.submit(batch)) else {
            // The device has answered too late, and a standby has this thread's sockets.
            loop {
                std::thread::park();
            }
        };
        self.run.deliver(&mut returned, &mut self.output, true);
        self.run.stages.mark_delivered();
        returned.batch.clear();
        if let Some(older) = self.spare.replace(returned.batch) {
            self.run.stages.pool.put(older);
        }
    }
}

impl Drop for SourceFeed<'_> {
    fn drop(&mut self) {
        if let Some(batch) = self.spare.take() {
            self.run.stages.pool.put(batch);
        }
    }
}

impl Feed for SourceFeed<'_> {
    fn take(&mut self) -> Option<Batch> {
        while self.run.broken.get().is_none() {
            if let Some(mut batch) = self.spare.take().or_else(|| self.run.stages.pool.take(POOL_PATIENCE)) {
                batch.allowance = self.run.stages.watchdog.as_ref().map(|watchdog| watchdog.pace.allowance());
                return Some(batch);
            }
        }
        None
    }

    fn send(&mut self, batch: Batch) {
        match &self.channels.full {
            _ if batch.is_empty() => self.run.stages.pool.put(batch),
            None => self.judge_here(batch),
            Some(full) => {
                self.enter(batch, |batch| {
                    self.run.at_device.fetch_add(1, Ordering::Relaxed);
                    // It is closed only after a breakdown.
                    let _ = full.send(batch);
                });
            }
        }
    }

    fn device_is_free(&self) -> bool {
        self.run.at_device.load(Ordering::Relaxed) == 0
    }

    fn rehearse(&mut self) {
        if let Some(empty) = self.spare.take() {
            self.judge_here(empty);
        }
    }

    fn count_lost(&mut self, port: u8, losses: Losses) {
        self.run.count_lost(port, losses, 0);
    }

    fn count_passed(&mut self, port: u8, packets: u64) {
        self.run.stages.count_passed(port, packets, 0);
    }
}
