//! A started pipeline, as its owner sees it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::buffers::Buffers;
use super::counters::Counters;
use super::homes::Homes;
use super::offload::Keeper;
use super::output::Output;
use super::plan::{Plan, Ports, Purpose};
use super::processor::Processor;
use super::sizing::Sizing;
use super::stages::Stages;
use super::submitted::Submitted;
use super::summary::{DeviceSummary, Summary};
use super::threads;
use super::watchdog::{Health, Watchdog};
use crate::batch::{Batch, Findings, LINK_ETHERNET, Pool};
use crate::config::Port;
use crate::error::{Error, Result};
use crate::filter::{Bound, Link, Role};
use crate::flow::Tables;
use crate::port::{Source, Stop};
use crate::process::lock;

/// What a swap changes.
#[derive(Clone)]
pub struct Running {
    pub plan: Arc<Plan>,
    pub ports: Ports,
    /// `None` while there is no device.
    pub buffers: Option<Buffers>,
    /// By device. They outlast it.
    pub flows: Vec<Tables>,
    pub homes: Vec<Homes>,
    pub device_names: Vec<String>,
}

/// A chain that is loaded, and does not judge yet.
pub struct Prepared {
    pub(super) processor: Processor,
    pub(super) ports: Ports,
}

impl Prepared {
    pub fn try_harmless_packet(&mut self) -> Result<()> {
        let port = self.processor.plan.config.ports.iter().position(|port| port.receives).unwrap_or(0);
        self.processor.try_harmless_packet(port as u8, self.ports.link_types.first().copied().unwrap_or(LINK_ETHERNET))
    }

    pub fn sizing(&self) -> Sizing {
        self.processor.resources.sizing.clone()
    }
}

pub struct Pipeline {
    stages: Arc<Stages>,
    /// A swap waits for it, and packets for the swap, so let go of it at once.
    running: Mutex<Running>,
    offload: Option<Arc<Keeper>>,
    pub(super) purpose: Purpose,
    /// No other in this process has it.
    pub(super) id: u64,
    /// By device.
    pub(super) judged: Arc<[AtomicU64]>,
}

impl Pipeline {
    /// It has no processor until [`Self::swap`].
    pub(super) fn new(plan: Plan, purpose: Purpose, ports: Ports, sizing: Sizing) -> Result<Self> {
        let (config, is_live) = (&plan.config, purpose == Purpose::Live);
        let counters = Counters::new(config.ports.len(), plan.chain.links.len());
        let stages = Arc::new(Stages::new(sizing, counters, is_live.then(|| Watchdog::new(&config.processor)))?);
        let offload = (is_live && config.offload).then(|| Keeper::start(&stages, config)).transpose()?;
        let judged = (0..config.processor.devices.len().max(1)).map(|_| AtomicU64::new(0)).collect();
        let running = Mutex::new(Running {
            plan: Arc::new(plan),
            ports,
            buffers: None,
            flows: Vec::new(),
            homes: Vec::new(),
            device_names: Vec::new(),
        });
        let id = lock(&stages.pool).id();
        Ok(Self { stages, running, offload, purpose, id, judged })
    }

    /// Runs until every source has ended and every batch is delivered. Returns how long that took, and the first failure.
    pub fn run(&self, sources: Vec<Box<dyn Source>>, output: Output, stop: &Stop) -> (Duration, Result<()>) {
        let started = Instant::now();
        let outcome = self.run_unfinished(sources, &output, stop).and(self.finish(output));
        (started.elapsed(), outcome)
    }

    /// Leaves the sinks as they are, for another run.
    pub fn run_unfinished(&self, sources: Vec<Box<dyn Source>>, output: &Output, stop: &Stop) -> Result<()> {
        threads::run(
            &self.stages,
            self.offload.as_ref().map(|keeper| Arc::clone(&keeper.ledger)),
            sources,
            output,
            stop,
        )
    }

    pub fn finish(&self, mut output: Output) -> Result<()> {
        self.offload.iter().for_each(|keeper| keeper.around(false, || ((), None)));
        output.finish(&self.stages.counters)
    }

    /// Has the filters catch up with the flows that the kernel has, and judge each again after `work`.
    fn with_flows_recalled<T>(&self, keeps_indices: bool, work: impl FnOnce() -> T) -> T {
        let Some(keeper) = &self.offload else { return work() };
        keeper.around(keeps_indices, || {
            let (outcome, Running { plan, buffers, .. }) = (work(), self.running());
            (outcome, buffers.filter(|_| plan.chain.offloads).map(|buffers| (plan, buffers)))
        })
    }

    pub fn clear_old_marks(&self) -> Result<()> {
        self.offload.iter().try_for_each(|keeper| keeper.clear_old_marks(&self.plan().config))
    }

    /// Shows it the made-up packets that stand for those of offloaded flows.
    pub fn watch_stand_ins(&self, show: impl Fn(&Batch) + Send + Sync + 'static) {
        let _ = self.stages.on_stand_ins.set(Box::new(show));
    }

    pub fn recall_flows(&self) {
        self.with_flows_recalled(true, || ());
    }

    /// Judges batches from [`Self::pool`] on the calling thread, several at a time, and counts nothing. `next` is told
    /// whether it may wait, and is not asked again once it has none then. `deliver` gets each in order, until it fails.
    pub fn judge<E>(
        &self,
        next: impl FnMut(bool) -> Option<Batch>,
        mut deliver: impl FnMut(Result<&Batch>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.judge_and_hand_over(next, |batch, failure| {
            let outcome = deliver(failure.map_or(Ok(&batch), Err));
            self.pool().put(batch);
            outcome
        })
    }

    /// The same, but `deliver` must put each batch back into the pool.
    pub fn judge_and_hand_over<E>(
        &self,
        mut next: impl FnMut(bool) -> Option<Batch>,
        mut deliver: impl FnMut(Batch, Option<Error>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (mut in_flight, mut outcome) = (VecDeque::new(), Ok(()));
        loop {
            while outcome.is_ok()
                && in_flight.len() < self.sizing().batches_in_flight
                && let Some(batch) = next(in_flight.is_empty())
            {
                in_flight.push_back(self.stages.submit(batch));
            }
            let Some(returned) = in_flight.pop_front().map(Submitted::wait) else { return outcome };
            match outcome {
                Ok(()) => outcome = deliver(returned.batch, returned.failure),
                Err(_) => self.pool().put(returned.batch),
            }
            self.stages.mark_delivered();
        }
    }

    /// Starts every filter's state and all flows afresh.
    pub fn renew(&self) -> Result<()> {
        let plan = self.plan();
        self.with_buffers(|buffers| {
            buffers.flows.iter().for_each(Tables::clear);
            let mut state = plan.chain.parameters().filter(|found| matches!(found.parameter.role, Role::State(_)));
            state.try_for_each(|found| match plan.bindings.as_ref().map(|all| &**all.at(found.slot)) {
                Some(Bound::Buffer { initial, elements: 1.., .. }) => {
                    buffers.clear(found.slot)?;
                    if initial.is_empty() { Ok(()) } else { buffers.write(found.slot, 0, initial) }
                }
                _ => Ok(()),
            })
        })
    }

    pub fn pool(&self) -> Pool {
        lock(&self.stages.pool).clone()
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

    /// How many batches have been delivered, if more are on their way.
    pub fn progress(&self) -> Option<u64> {
        self.stages.progress()
    }

    /// Notices a device that is gone, before a packet has to.
    pub fn look_at_device(&self) {
        // No other chain can be swapped in meanwhile, and be taken for this one.
        let running = lock(&self.running);
        let mut chains = running.buffers.iter().flat_map(|buffers| &buffers.chains);
        if let Some((watchdog, error)) = self.watchdog().zip(chains.find_map(|chain| chain.check().err()))
            && self.progress().is_none()
        {
            watchdog.report_fault(&error, None, Instant::now());
        }
    }

    /// A live pipeline's.
    pub fn watchdog(&self) -> Option<&Watchdog> {
        self.stages.watchdog.as_ref()
    }

    /// With at most `most_rules` of each filter. It reads the device beside the packets, and so holds none of them up.
    pub fn summary(&self, most_rules: usize, startup: Duration, elapsed: Duration) -> Summary {
        self.offload.iter().for_each(|keeper| keeper.collect());
        // A swap changes both while it holds the first.
        let (Running { plan, buffers, device_names, .. }, counters) = {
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

    /// The same for work that may change verdicts.
    pub fn change_buffers<T>(&self, work: impl FnOnce(&Buffers) -> Result<T>) -> Result<T> {
        self.with_flows_recalled(true, || self.with_buffers(work))
    }

    /// Puts another chain in place between two batches, or if its ports differ, between two runs. Filters and ports keep
    /// the counts of their namesakes. Returns the old chain, which packets would wait for while it is freed.
    pub fn swap(&self, prepared: Prepared) -> impl Sized + use<> {
        let names = |plan: &Plan| {
            (plan.config.port_names(), plan.chain.links.iter().map(|link| link.name.clone()).collect::<Vec<_>>())
        };
        let keeps_indices =
            prepared.processor.plan.chain.offloads && names(&self.plan()) == names(&prepared.processor.plan);
        self.with_flows_recalled(keeps_indices, || self.swap_now(prepared))
    }

    fn swap_now(&self, Prepared { processor: new, ports }: Prepared) -> impl Sized + use<> {
        let (plan, buffers) = (Arc::clone(&new.plan), new.buffers.clone());
        let device_names = new.resources.devices.iter().map(|device| device.info().name.clone()).collect();
        self.stages.between_batches(|processor| {
            let (mut running, mut counters) = (lock(&self.running), lock(&self.stages.counters));
            let Plan { chain, config, .. } = &*running.plan;
            let namesake = |link: &Link| chain.links.iter().position(|old| old.name == link.name);
            counters.continue_filters(&plan.chain.links.iter().map(namesake).collect::<Vec<_>>());
            let namesake = |port: &Port| config.ports.iter().position(|old| old.name == port.name);
            counters.continue_ports(&plan.config.ports.iter().map(namesake).collect::<Vec<_>>());
            // One that shares the old one's device shares its failure.
            self.watchdog().filter(|_| processor.is_none()).inspect(|watchdog| watchdog.end_failure());
            let pool = std::mem::replace(&mut *lock(&self.stages.pool), new.resources.pool.clone());
            let now = Running {
                plan,
                ports,
                flows: buffers.flows.clone(),
                homes: buffers.homes.clone(),
                buffers: Some(buffers),
                device_names,
            };
            (std::mem::replace(&mut *running, now), processor.replace(new), pool)
        })
    }

    /// Takes out all that is on a device that has failed.
    pub(super) fn unload(&self) -> impl Sized + use<> {
        let keepers = self.offload.as_ref().map(|keeper| keeper.forget_buffers());
        self.stages.between_batches(|processor| {
            let Running { plan, buffers, homes, .. } = &mut *lock(&self.running);
            for (homes, bindings) in homes.iter_mut().zip(plan.bindings.iter().cycle()) {
                homes.keep_only_flows(&plan.chain, bindings);
            }
            (processor.take(), buffers.take(), keepers)
        })
    }
}
