//! What becomes of a batch after the device: its verdicts are acted on, or else `on_failure`.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::blame::is_from_outside;
use super::counters::PortCounters;
use super::offload::{Ledger, Offers};
use super::output::Output;
use super::quarantine::Suspect;
use super::stages::Stages;
use super::submitted::{Returned, Submitted};
use super::watchdog::Watchdog;
use crate::batch::{Batch, Pool};
use crate::error::Error;
use crate::port::{Lender, Loss, Losses, Stop};
use crate::process::lock;

/// What the threads of one run share.
pub struct Run {
    pub stages: Arc<Stages>,
    pub pool: Pool,
    pub stop: Stop,
    pub ledger: Option<Arc<Ledger>>,
    /// By source.
    pub lenders: Vec<Option<Mutex<Box<dyn Lender>>>>,
    pub failure: OnceLock<Error>,
    /// Once set, nothing more is delivered, for the reason given.
    pub broken: OnceLock<Loss>,
    /// Batches that have left their capture thread and are not judged yet.
    pub at_device: AtomicUsize,
}

impl Run {
    /// Stops the sources. Batches on their way are still delivered.
    pub fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
        self.stop.request();
    }

    pub fn break_down(&self, cause: Loss, error: Error) {
        let _ = self.broken.set(cause);
        self.fail(error);
    }

    /// Waits for the verdicts.
    pub fn wait(&self, submitted: Submitted) -> Returned {
        let (since, mut returned) = (submitted.since, submitted.wait());
        match (returned.failure.take(), &self.stages.watchdog) {
            (Some(error), None) => self.break_down(Loss::DeviceFailed, error),
            (Some(error), Some(watchdog)) => {
                let suspect = Suspect { batch: &returned.batch, was_alone: self.stages.undelivered() == 1 };
                watchdog.report_fault(&error, Some(suspect).filter(|_| !is_from_outside(&error)), Instant::now())
            }
            // One that has passed unjudged says nothing of what packets cost.
            (None, Some(watchdog)) if returned.is_judged => {
                watchdog.note_judged(&returned.batch, since, Instant::now())
            }
            (None, _) => {}
        }
        returned
    }

    /// Sends a batch's packets on, counts them, and lets its source have them back.
    pub fn deliver(
        &self,
        Returned { batch, is_judged, .. }: &mut Returned,
        output: &mut Output,
        flush: bool,
        offers: Option<&mut Offers>,
    ) {
        if batch.is_empty() {
            return;
        }
        let watchdog = self.stages.watchdog.as_ref();
        let passes = *is_judged || watchdog.is_some_and(Watchdog::lets_pass);
        let lost = self.broken.get().copied().or((!passes).then_some(Loss::DeviceFailed));
        if let Some(cause) = lost {
            self.count_lost(batch.origin.port, Losses::of(cause, batch.len() as u64), batch.wire_bytes());
        } else {
            if !*is_judged {
                batch.forward_all();
                lock(&self.stages.counters).port(batch.origin.port).unjudged += batch.len() as u64;
            }
            let delivered = output.deliver(batch, &self.stages.counters);
            if let Err(error) = delivered.and_then(|()| if flush { output.flush() } else { Ok(()) }) {
                self.break_down(Loss::DiskFailed, error);
            }
        }
        let is_drained =
            || self.lenders[batch.origin.source].iter().any(|lender| lock(lender).is_drained(batch.origin.port));
        let mut offers = offers.filter(|_| *is_judged && lost.is_none());
        if let Some(offers) = &mut offers {
            offers.offer(batch);
            offers.mark(false, is_drained);
        }
        self.give_back(batch, lost.is_none());
        if let Some(offers) = offers {
            offers.mark(true, is_drained);
        }
        if watchdog.is_some() && *is_judged {
            lock(&self.stages.counters).measures.add(batch);
        }
    }

    fn give_back(&self, batch: &Batch, is_delivered: bool) {
        let Some(lender) = &self.lenders[batch.origin.source] else { return };
        let lost = lock(lender).take_back(batch, is_delivered);
        // After a breakdown, the whole batch may be counted as lost already.
        if lost.total() > 0 && self.broken.get().is_none() {
            let mut counters = lock(&self.stages.counters);
            let port = counters.port(batch.origin.port);
            port.forwarded -= lost.total();
            port.lost += lost;
        }
    }

    pub fn count_lost(&self, port: u8, lost: Losses, bytes: u64) {
        self.ledger.iter().filter(|_| lost.get(Loss::RingFull) > 0).for_each(|ledger| ledger.set_overloaded(true));
        let counted = PortCounters { received: lost.total(), bytes, lost, ..Default::default() };
        *lock(&self.stages.counters).port(port) += counted;
    }
}
