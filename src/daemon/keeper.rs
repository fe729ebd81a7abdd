//! Builds processors in the background and swaps them in: at the start, for a reload, and after a fault.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, at, never, select};

use super::status::Status;
use super::systemd;
use crate::compute::{self, Engines, Processor};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::filter::{Binding, Bindings, Chain, Link, Role};
use crate::pipeline::summary::DeviceSummary;
use crate::pipeline::{Health, LivePipeline, Sizing, Workload, lock};

/// The pause before a rebuild doubles between these, for as long as faults follow each other.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A config, with its filters read.
pub struct Plan {
    pub config: Config,
    pub chain: Chain,
}

/// What the command line knows about where plans and devices come from.
pub trait Loader: Send {
    /// Reads the config again, and refuses what the open ports cannot follow.
    fn reread(&self) -> Result<Plan>;

    fn open_engines(&self, config: &Config) -> Result<Engines>;

    /// Has another process fill the driver's cache with the kernels of the config on disk.
    fn compile_elsewhere(&self) -> Result<()>;
}

/// Work for the keeper's thread, which does one thing at a time.
pub type Order = Box<dyn FnOnce(&mut Keeper) + Send>;

pub struct Keeper {
    pub(super) status: Arc<Status>,
    loader: Box<dyn Loader>,
    /// `None` after a fault.
    engines: Option<Engines>,
    /// Kept so that a rebuild reads no file. `None` until a device has taken the plan.
    pub(super) bindings: Option<Bindings>,
    pause: Duration,
    last_rebuild: Instant,
}

impl Keeper {
    /// The pipeline judges nothing until [`Self::build`].
    pub fn new(
        pipeline: LivePipeline,
        plan: Arc<Plan>,
        engines: Option<Engines>,
        loader: Box<dyn Loader>,
        started: Instant,
    ) -> Self {
        let status = Arc::new(Status::new(pipeline, plan, started));
        Self { status, loader, engines, bindings: None, pause: Duration::ZERO, last_rebuild: started }
    }

    pub fn pipeline(&self) -> &LivePipeline {
        &self.status.pipeline
    }

    pub(super) fn plan(&self) -> Arc<Plan> {
        Arc::clone(&self.status.current().plan)
    }

    /// Puts the running plan on a device that has none.
    pub fn build(&mut self) -> Result<()> {
        self.install(self.plan(), self.bindings.clone())
    }

    /// Serves for as long as the process lives.
    pub(super) fn serve(mut self, orders: &Receiver<Order>, hangups: &Receiver<()>) {
        let faults = self.pipeline().faults();
        loop {
            let is_down = matches!(self.pipeline().health(), Health::Down { .. });
            let rebuild = if is_down { at(self.last_rebuild + self.pause) } else { never() };
            select! {
                recv(faults) -> _ => self.note_fault(),
                recv(rebuild) -> _ => self.rebuild(),
                recv(hangups) -> hangup => match hangup {
                    Ok(()) => drop(self.reload()),
                    Err(_) => return,
                },
                recv(orders) -> order => match order {
                    Ok(order) => order(&mut self),
                    Err(_) => return,
                },
            }
        }
    }

    fn note_fault(&mut self) {
        if self.last_rebuild.elapsed() > 2 * LONGEST_PAUSE {
            self.pause = Duration::ZERO;
        }
        self.last_rebuild = Instant::now();
    }

    fn rebuild(&mut self) {
        match self.discard_device().and_then(|()| self.build()) {
            Ok(()) => log::info!("the device judges packets again; the filters' state starts afresh"),
            Err(error) if self.status.current().obstacle.replace(error.clone()).as_ref() == Some(&error) => {}
            Err(error) => log_error("cannot rebuild the device yet", &error),
        }
        (self.last_rebuild, self.pause) = (Instant::now(), (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }

    /// A driver frees a failed context only once nothing of it is left.
    fn discard_device(&mut self) -> Result<()> {
        let processor = self.pipeline().unseat()?;
        let mut current = self.status.current();
        current.devices = current.devices_so_far();
        let contents = current.contents.take();
        // A refused filter or list says nothing against the device.
        let is_sound = current.obstacle.as_ref().is_some_and(|obstacle| obstacle.exit_status() == 2);
        drop(current);
        let remains = (processor, contents, self.engines.take_if(|_| !is_sound));
        // opencl3 panics where a lost device refuses to release a program or a context.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(remains)));
        Ok(())
    }

    /// Swaps in the config on disk. If that fails, the running one stays as it is.
    pub(super) fn reload(&mut self) -> Result<String> {
        systemd::reloading();
        let reloaded = self.try_reload();
        systemd::ready();
        let mut current = self.status.current();
        current.last_reload_failed = reloaded.is_err();
        *(if reloaded.is_ok() { &mut current.reloads } else { &mut current.failed_reloads }) += 1;
        drop(current);
        match &reloaded {
            Ok(summary) => log::info!("{summary}"),
            Err(error) => log_error("the reload failed, so the old config stays", error),
        }
        reloaded
    }

    fn try_reload(&mut self) -> Result<String> {
        let running = self.plan();
        let plan = Arc::new(self.loader.reread()?);
        if self.pipeline().health() != Health::Judging {
            self.discard_device()?;
        }
        // PoCL finishes compiling at a kernel's first launch, and holds up every other launch meanwhile.
        let is_pocl = self.engines.iter().flat_map(Engines::all).any(|engine| engine.device.shares_memory());
        if is_pocl && !has_same_kernels(&plan, &running) {
            self.loader.compile_elsewhere()?;
        }
        let earlier = self.bindings.clone();
        self.install(Arc::clone(&plan), None)?;
        let is_kept = |ours: &&Binding| {
            earlier.iter().flat_map(|all| &all.0).any(|theirs| {
                ours.values.len() == theirs.values.len()
                    && ours.values.iter().zip(&theirs.values).all(|(ours, theirs)| ours == theirs)
            })
        };
        let kept = self.bindings.iter().flat_map(|all| &all.0).filter(is_kept).count();
        Ok(format!("reloaded (filters: {}, of which {kept} kept their state)", plan.chain.links.len()))
    }

    /// Builds a processor and swaps it in. Without `bindings`, the plan's arguments and lists are read.
    pub(super) fn install(&mut self, plan: Arc<Plan>, bindings: Option<Bindings>) -> Result<()> {
        let (running, earlier) = (self.plan(), self.status.current().contents.clone());
        let engines = match &mut self.engines {
            Some(engines) => engines,
            none => none.insert(self.loader.open_engines(&plan.config)?),
        };
        let (config, chain, pipeline) = (&plan.config, &plan.chain, &self.status.pipeline);
        let is_edit = bindings.is_some();
        let old_values = self.bindings.as_ref().map(|bindings| (&running.chain, bindings));
        let bindings = bindings.map_or_else(|| compute::bind(engines.first(), chain, &config.ports, old_values), Ok)?;
        let mut tunings = Sizing::new(engines, &config.processor, Workload::Live).tunings;
        tunings.iter_mut().for_each(|tuning| tuning.is_timed = config.control.metrics.is_some());
        let processor = Processor::new(engines, (chain, &bindings), pipeline.pool(), &tunings, earlier.as_ref())?;
        let contents = processor.contents().clone();
        if let Some(earlier) = earlier.as_ref().filter(|_| is_edit) {
            (0..chain.links.len()).try_for_each(|filter| contents.carry_hits(earlier, filter))?;
        }
        let same_name = |link: &Link| running.chain.links.iter().position(|old| old.name == link.name);
        let forerunners: Vec<_> = chain.links.iter().map(same_name).collect();
        pipeline.swap(processor, earlier.is_some(), |counters| {
            // Whoever holds the one can then read the other.
            let mut current = self.status.current();
            lock(counters).continue_filters(&forerunners);
            (current.plan, current.contents, current.obstacle) = (Arc::clone(&plan), Some(contents), None);
            if current.devices.is_empty() {
                current.devices.extend(engines.names().into_iter().map(|name| DeviceSummary { name, judged: 0 }));
            }
        })?;
        self.bindings = Some(bindings);
        Ok(())
    }
}

/// True where only lists, or the files that arguments name, can differ. It errs towards false.
fn has_same_kernels(ours: &Plan, theirs: &Plan) -> bool {
    let settings = |Plan { config, chain }: &Plan| {
        let mut config = config.clone();
        for (filter, link) in config.filters.iter_mut().zip(&chain.links) {
            let tables = link.definition.parameters.iter().filter(|ours| matches!(ours.role, Role::Table(_)));
            filter.args.retain(|arg| !tables.clone().any(|table| table.name == arg.name));
        }
        format!("{config:?}")
    };
    settings(ours) == settings(theirs)
        && ours.chain.links.iter().zip(&theirs.chain.links).all(|(ours, theirs)| ours.has_code_of(theirs))
}

fn log_error(context: &str, error: &Error) {
    log::error!("{context}: {error}");
    error.details().iter().for_each(|line| log::error!("{line}"));
}
