//! What a pipeline's threads share, and how one of them gets the processor to itself.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use super::counters::{Counters, PortCounters};
use super::processor::Processor;
use super::sizing::Sizing;
use super::submitted::Submitted;
use super::watchdog::{Health, Watchdog};
use crate::batch::{Batch, Pool};
use crate::error::Result;
use crate::process::lock;

/// How often a swap looks whether the old chain's last batch is out.
const DRAIN_PAUSE: Duration = Duration::from_micros(20);

type Watcher = Box<dyn Fn(&Batch) + Send + Sync>;

pub struct Stages {
    /// Another takes its place only between two runs.
    pub pool: Mutex<Pool>,
    pub sizing: Sizing,
    pub counters: Mutex<Counters>,
    /// Without one, a device's failure ends the run.
    pub watchdog: Option<Watchdog>,
    /// Is shown the batches of stand-ins, which reach no output.
    pub on_stand_ins: OnceLock<Watcher>,
    /// Lanes share it. Whatever else uses it has it to itself.
    processor: RwLock<Option<Processor>>,
    /// Each batch passes it on the way to the processor, so whoever holds it is next, however busy that is.
    next_in_line: Mutex<()>,
    /// How many batches have been submitted, and how many of them counted.
    submitted: AtomicU64,
    delivered: AtomicU64,
}

impl Stages {
    pub fn new(sizing: Sizing, counters: Counters, watchdog: Option<Watchdog>) -> Result<Self> {
        let (pool, counters) =
            (Pool::with_sharing(sizing.batches, sizing.capacity, watchdog.is_some())?, Mutex::new(counters));
        let (on_stand_ins, processor, next_in_line, submitted, delivered) = Default::default();
        Ok(Self {
            pool: Mutex::new(pool),
            sizing,
            counters,
            watchdog,
            on_stand_ins,
            processor,
            next_in_line,
            submitted,
            delivered,
        })
    }

    pub fn health(&self) -> Health {
        self.watchdog.as_ref().map_or(Health::Judging, Watchdog::health)
    }

    /// Follow it with [`Self::mark_delivered`].
    pub fn submit(&self, mut batch: Batch) -> Submitted {
        if let Some(watchdog) = self.watchdog.as_ref().filter(|watchdog| !watchdog.quarantine.is_searching()) {
            let processor = self.processor.read().unwrap_or_else(PoisonError::into_inner);
            let is_usable = |ours: &&Processor| ours.takes_side_by_side(&batch) && watchdog.health() == Health::Judging;
            if let Some(processor) = processor.as_ref().filter(is_usable) {
                watchdog.quarantine.bar(&mut batch, Instant::now);
                self.submitted.fetch_add(1, Ordering::Relaxed);
                return processor.start(batch);
            }
        }
        let mut processor = loop {
            // A rebuild waits for stand-ins, so they must not wait for it.
            let watchdog = self.watchdog.as_ref().filter(|_| !batch.stands_in());
            watchdog.into_iter().for_each(Watchdog::sit_out_hold);
            drop(lock(&self.next_in_line));
            let processor = self.processor_alone();
            if self.watchdog.as_ref().is_some_and(|watchdog| watchdog.quarantine.is_searching()) {
                self.drain();
            }
            if !watchdog.is_some_and(Watchdog::is_holding) {
                break processor;
            }
        };
        self.watchdog.iter().for_each(|watchdog| watchdog.quarantine.bar(&mut batch, Instant::now));
        self.submitted.fetch_add(1, Ordering::Relaxed);
        match processor.as_mut().filter(|_| self.health() == Health::Judging) {
            Some(processor) => processor.submit(batch),
            None => Submitted::unjudged(batch, None),
        }
    }

    pub fn count_passed(&self, port: u8, packets: u64, bytes: u64) {
        let counted =
            PortCounters { received: packets, forwarded: packets, unjudged: packets, bytes, ..Default::default() };
        *lock(&self.counters).port(port) += counted;
    }

    /// Says that a batch has been delivered and counted.
    pub fn mark_delivered(&self) {
        self.delivered.fetch_add(1, Ordering::Release);
    }

    /// How many batches have been delivered, if more are on their way.
    pub fn progress(&self) -> Option<u64> {
        let delivered = self.delivered.load(Ordering::Acquire);
        (delivered < self.submitted.load(Ordering::Relaxed)).then_some(delivered)
    }

    pub fn undelivered(&self) -> u64 {
        let delivered = self.delivered.load(Ordering::Acquire);
        self.submitted.load(Ordering::Relaxed) - delivered
    }

    fn processor_alone(&self) -> RwLockWriteGuard<'_, Option<Processor>> {
        self.processor.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn drain(&self) {
        while self.undelivered() > 0 {
            std::thread::sleep(DRAIN_PAUSE);
        }
    }

    /// Runs `work` while no batch is between the processor and the counters. Packets wait meanwhile.
    pub fn between_batches<T>(&self, work: impl FnOnce(&mut Option<Processor>) -> T) -> T {
        let _next = lock(&self.next_in_line);
        let mut processor = self.processor_alone();
        self.drain();
        work(&mut processor)
    }
}
