//! The pipeline as one capture thread sees it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::delivery::Run;
use super::offload::Offers;
use super::output::Output;
use super::watchdog::Watchdog;
use crate::batch::Batch;
use crate::port::{Feed, Losses};

/// How often a source that waits for a batch looks whether the pipeline has failed.
const POOL_PATIENCE: Duration = Duration::from_millis(100);

/// How a full batch gets to the device.
#[derive(Clone)]
pub enum Way {
    /// The capture thread drives all three stages.
    Here,
    /// By the processor's thread. The channel has room for the whole pool.
    Processor(Sender<Batch>),
}

pub struct SourceFeed<'a> {
    run: &'a Run,
    source: usize,
    output: Output,
    way: Way,
    /// The batch that this thread judged last. It is used again, being in the cache.
    spare: Option<Batch>,
    offers: Option<Offers>,
}

impl<'a> SourceFeed<'a> {
    pub fn new(run: &'a Run, source: usize, output: Output, way: Way) -> Self {
        Self { run, source, output, way, spare: None, offers: run.ledger.clone().map(Offers::new) }
    }

    fn judge_here(&mut self, batch: Batch) {
        self.offers.iter_mut().for_each(|offers| offers.survey(&batch));
        let mut returned = self.run.wait(self.run.stages.submit(batch));
        self.run.deliver(&mut returned, &mut self.output, true, self.offers.as_mut());
        self.run.stages.mark_delivered();
        returned.batch.clear();
        if let Some(older) = self.spare.replace(returned.batch) {
            self.run.pool.put(older);
        }
    }
}

impl Drop for SourceFeed<'_> {
    fn drop(&mut self) {
        if let Some(batch) = self.spare.take() {
            self.run.pool.put(batch);
        }
    }
}

impl Feed for SourceFeed<'_> {
    fn take(&mut self) -> Option<Batch> {
        while self.run.broken.get().is_none() {
            if let Some(mut batch) = self.spare.take().or_else(|| self.run.pool.take(POOL_PATIENCE)) {
                batch.allowance = self.run.stages.watchdog.as_ref().map(Watchdog::allowance);
                return Some(batch);
            }
        }
        None
    }

    fn send(&mut self, mut batch: Batch) {
        batch.origin.source = self.source;
        match &self.way {
            _ if batch.is_empty() => self.run.pool.put(batch),
            Way::Here => self.judge_here(batch),
            Way::Processor(full) => {
                self.run.at_device.fetch_add(1, Ordering::Relaxed);
                // It closes only after a breakdown.
                let _ = full.send(batch);
            }
        }
    }

    fn device_is_free(&self) -> bool {
        self.run.at_device.load(Ordering::Relaxed) == 0
    }

    fn awaits_lull(&self) -> bool {
        self.offers.as_ref().is_some_and(|offers| offers.awaits_lull)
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
        self.run.ledger.iter().for_each(|ledger| ledger.set_overloaded(true));
        self.run.stages.count_passed(port, packets, 0);
    }
}
