//! What a pipeline's threads share, and how one of them gets the processor to itself.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, TryLockError};
use std::time::Duration;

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

pub struct Stages {
    pub pool: Pool,
    pub sizing: Sizing,
    pub counters: Mutex<Counters>,
    /// Without one, a device's failure ends the run.
    pub watchdog: Option<Watchdog>,
    processor: Mutex<Option<Processor>>,
    /// Each batch passes it on the way to the processor, so whoever holds it is next, however busy that is.
    next_in_line: Mutex<()>,
    /// Batches that have been submitted and are not counted yet.
    undelivered: AtomicUsize,
}

impl Stages {
    pub fn new(sizing: Sizing, counters: Counters, watchdog: Option<Watchdog>) -> Result<Self> {
        let (pool, counters) = (Pool::new(sizing.batches, sizing.capacity)?, Mutex::new(counters));
        let (processor, next_in_line, undelivered) = Default::default();
        Ok(Self { pool, sizing, counters, watchdog, processor, next_in_line, undelivered })
    }

    pub fn health(&self) -> Health {
        self.watchdog.as_ref().map_or(Health::Judging, Watchdog::health)
    }

    /// Follow it with [`Self::mark_delivered`].
    pub fn submit(&self, batch: Batch) -> Submitted {
        drop(lock(&self.next_in_line));
        let mut processor = lock(&self.processor);
        self.undelivered.fetch_add(1, Ordering::Relaxed);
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
        self.undelivered.fetch_sub(1, Ordering::Release);
    }

    /// Runs `work` while no batch is between the processor and the counters. Packets wait meanwhile.
    pub fn between_batches<T>(&self, work: impl FnOnce(&mut Option<Processor>) -> Result<T>) -> Result<T> {
        let pause_unless_hung = || {
            std::thread::sleep(DRAIN_PAUSE);
            if self.health() == Health::Hung { Health::Hung.check() } else { Ok(()) }
        };
        let _next = lock(&self.next_in_line);
        // A thread that is stuck in the device holds the lock for ever.
        let mut processor = loop {
            match self.processor.try_lock() {
                Ok(processor) => break processor,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => pause_unless_hung()?,
            }
        };
        while self.undelivered.load(Ordering::Acquire) > 0 {
            pause_unless_hung()?;
        }
        let _ours = self.watchdog.as_ref().map(Watchdog::host_work);
        work(&mut processor)
    }
}
