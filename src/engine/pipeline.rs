//! A started pipeline, as its owner sees it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::buffers::Buffers;
use super::counters::Counters;
use super::output::Output;
use super::plan::{Plan, Ports, Purpose};
use super::processor::Processor;
use super::sizing::Sizing;
use super::stages::Stages;
use super::summary::{DeviceSummary, Summary};
use super::threads;
use super::watchdog::{Health, Watchdog};
use crate::batch::{Batch, Findings, Pool};
use crate::error::{Error, Result};
use crate::filter::Link;
use crate::port::{Source, Stop};
use crate::process::lock;

/// What a swap changes.
#[derive(Clone)]
pub struct Running {
    pub plan: Arc<Plan>,
    /// `None` while there is no device.
    pub buffers: Option<Buffers>,
    pub device_names: Vec<String>,
}

pub struct Pipeline {
    stages: Arc<Stages>,
    /// A swap waits for it, and packets for the swap, so let go of it at once.
    running: Mutex<Running>,
    pub(super) purpose: Purpose,
    pub(super) ports: Ports,
    /// By device.
    pub(super) judged: Arc<[AtomicU64]>,
}

impl Pipeline {
    /// It has no processor until [`Self::swap`].
    pub(super) fn new(plan: Plan, purpose: Purpose, ports: Ports, sizing: Sizing) -> Result<Self> {
        let (config, is_live) = (&plan.config, matches!(purpose, Purpose::Live { .. }));
        let counters = Counters::new(config.ports.len(), plan.chain.links.len());
        let stages = Arc::new(Stages::new(sizing, counters, is_live.then(|| Watchdog::new(&config.processor)))?);
        let judged = (0..config.processor.devices.len().max(1)).map(|_| AtomicU64::new(0)).collect();
        let running = Mutex::new(Running { plan: Arc::new(plan), buffers: None, device_names: Vec::new() });
        Ok(Self { stages, running, purpose, ports, judged })
    }

    /// Runs until every source has ended and every batch is delivered, even if the device hangs. Returns how long
    /// that took, and the first failure.
    pub fn run(&self, sources: Vec<Box<dyn Source>>, mut output: Output, stop: &Stop) -> (Duration, Result<()>) {
        let started = Instant::now();
        let ran = threads::run(&self.stages, sources, &output, stop);
        let finished = output.finish(&self.stages.counters);
        (started.elapsed(), ran.and(finished))
    }

    /// Judges batches from [`Self::pool`] on the calling thread, several at a time, and counts nothing. `next` is told
    /// whether it may wait, and is not asked again once it has none then. `deliver` gets each in order, until it fails.
    pub fn judge<E>(
        &self,
        mut next: impl FnMut(bool) -> Option<Batch>,
        mut deliver: impl FnMut(Result<&Batch>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (mut in_flight, mut outcome) = (VecDeque::new(), Ok(()));
        loop {
            while outcome.is_ok()
                && in_flight.len() < self.sizing().batches_in_flight
                && let Some(batch) = next(in_flight.is_empty())
            {
                in_flight.push_back(self.stages.submit(batch));
            }
            let Some(returned) = in_flight.pop_front().and_then(|oldest| oldest.wait(|_| true)) else { return outcome };
            outcome = outcome.and_then(|()| deliver(returned.failure.map_or(Ok(&returned.batch), Err)));
            self.stages.mark_delivered();
            self.pool().put(returned.batch);
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.stages.pool
    }

    pub fn sizing(&self) -> &Sizing {
        &self.stages.sizing
    }

    pub(super) fn running(&self) -> Running {
        lock(&self.running).clone()
    }

    pub fn device_names(&self) -> Vec<String> {
        lock(&self.running).device_names.clone()
    }

    pub fn plan(&self) -> Arc<Plan> {
        Arc::clone(&lock(&self.running).plan)
    }

    /// One that sends nowhere yet.
    pub fn output(&self) -> Output {
        Output::new(&self.plan().config.ports)
    }

    pub fn counters(&self) -> Counters {
        lock(&self.stages.counters).clone()
    }

    /// Counts what the kernel has forwarded in its place.
    pub fn count_passed(&self, port: u8, packets: u64, bytes: u64) {
        self.stages.count_passed(port, packets, bytes);
    }

    pub fn health(&self) -> Health {
        self.stages.health()
    }

    /// A live pipeline's.
    pub fn watchdog(&self) -> Option<&Watchdog> {
        self.stages.watchdog.as_ref()
    }

    /// With at most `most_rules` of each filter. It reads the device beside the packets, and so holds none of them up.
    pub fn summary(&self, most_rules: usize, startup: Duration, elapsed: Duration) -> Summary {
        // A swap changes both while it holds the first.
        let (Running { plan, buffers, device_names }, counters) = {
            let running = lock(&self.running);
            (running.clone(), self.counters())
        };
        let judged = self.judged.iter().map(|judged| judged.load(Ordering::Relaxed));
        let devices =
            device_names.into_iter().zip(judged).map(|(name, judged)| DeviceSummary { name, judged }).collect();
        let buffers = buffers.filter(|_| self.health() == Health::Judging);
        Summary::new(&plan, &counters, buffers.as_ref(), most_rules, devices, startup, elapsed)
    }

    /// After the last batch: the alerts that were waiting for more of their flows.
    pub fn finish_stages(&self) -> Findings {
        self.running().buffers.map(|buffers| buffers.finish_stages()).unwrap_or_default()
    }

    /// Reads or writes the filters' buffers between two batches.
    pub fn with_buffers<T>(&self, work: impl FnOnce(&Buffers) -> Result<T>) -> Result<T> {
        self.stages.between_batches(|processor| {
            self.health().check()?;
            let processor = processor.as_ref().ok_or_else(|| Error::failed("there is no device"))?;
            processor.wait_for_kernels().and_then(|()| work(&processor.buffers))
        })
    }

    /// Puts another processor in place between two batches. Filters keep the counts of their namesakes.
    pub(super) fn swap(&self, new: Processor, plan: Arc<Plan>, device_names: Vec<String>) -> Result<()> {
        let replaced = self.stages.between_batches(|processor| {
            let mut running = lock(&self.running);
            let namesake = |link: &Link| running.plan.chain.links.iter().position(|old| old.name == link.name);
            lock(&self.stages.counters).continue_filters(&plan.chain.links.iter().map(namesake).collect::<Vec<_>>());
            // One that shares the old one's device shares its failure.
            self.watchdog().filter(|_| processor.is_none()).inspect(|watchdog| watchdog.end_failure());
            let buffers = Some(new.buffers.clone());
            Ok((std::mem::replace(&mut *running, Running { plan, buffers, device_names }), processor.replace(new)))
        });
        // Only now, since packets would wait for it to be freed.
        replaced.map(drop)
    }

    /// Takes out all that is on a device that has failed.
    pub(super) fn unload(&self) -> Result<impl Sized + use<>> {
        self.stages.between_batches(|processor| Ok((processor.take(), lock(&self.running).buffers.take())))
    }
}
