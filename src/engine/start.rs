//! Starts pipelines, and replaces their chains.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::compile::Compiler;
use super::legacy::inherit_homes;
use super::pipeline::{Pipeline, Prepared};
use super::plan::{Plan, Ports, Purpose};
use super::processor::{Processor, Resources};
use super::sizing::Sizing;
use crate::batch::Pool;
use crate::config::{Fallback, Selector, Transfer};
use crate::device::{self, Device, DeviceInfo};
use crate::error::{Error, Result};
use crate::filter::{Bindings, Chain, Definition};
use crate::kernel::{LaunchPlan, Share, Target};

type Devices = Vec<Arc<dyn Device>>;
/// As [`device::open`].
type Opener = Box<dyn Fn(&[Selector], bool) -> Result<Devices> + Send + Sync>;

/// Opens the devices that a config names, and keeps them for the next config that names the same.
pub struct Engine {
    opener: Opener,
    /// With what was asked for.
    open: Option<(Vec<Selector>, bool, Devices)>,
}

impl Default for Engine {
    fn default() -> Self {
        Self::with_opener(Box::new(device::open))
    }
}

impl Engine {
    /// Its devices are in a child process, and only for [`Purpose::Live`].
    pub fn isolated() -> Self {
        Self::with_opener(Box::new(device::open_isolated))
    }

    pub fn with_opener(opener: Opener) -> Self {
        Self { opener, open: None }
    }

    /// Another that uses the same devices, for a pipeline beside this one's.
    pub fn twin(&self) -> Self {
        Self { open: self.open.clone(), ..Self::default() }
    }

    /// Opens the devices, sizes the batches, reads the arguments, and compiles and loads the chain.
    pub fn start(&mut self, mut plan: Plan, purpose: Purpose, ports: Ports) -> Result<Pipeline> {
        plan.chain.expect_link_types(ports.link_types.iter().copied());
        // With "forward" the link comes first: it opens without a device, which follows when it can.
        let fails_open = purpose == Purpose::Live && plan.config.processor.on_failure == Fallback::Forward;
        let carry_on = |error: Error| {
            if !fails_open || error.is_invalid_input() {
                return Err(error);
            }
            log::error!("{error}; packets are forwarded unjudged until the device is rebuilt");
            Ok(())
        };
        let devices = self.devices(&plan, purpose).or_else(|error| carry_on(error).map(|()| Vec::new()))?;
        let sizing = Sizing::new(&infos(&devices), &plan, purpose, &ports);
        let pipeline = Pipeline::new(plan.clone(), purpose, ports, sizing)?;
        if !devices.is_empty() {
            self.replace(&pipeline, plan).or_else(carry_on)?;
        }
        Ok(pipeline)
    }

    /// Builds a chain beside the running one, and swaps it in between two batches. After an error, nothing has changed.
    ///
    /// Unchanged filters keep their state. In a live pipeline, a plan with `bindings` must have the running filters.
    pub fn replace(&mut self, pipeline: &Pipeline, plan: Plan) -> Result<()> {
        self.prepare(pipeline, plan, None).map(|prepared| drop(pipeline.swap(prepared)))
    }

    /// The first half of [`Self::replace`], perhaps for other `ports`.
    pub fn prepare(&mut self, pipeline: &Pipeline, mut plan: Plan, ports: Option<Ports>) -> Result<Prepared> {
        let (devices, running) = (self.devices(&plan, pipeline.purpose)?, pipeline.running());
        let (has_other_ports, ports) = (ports.is_some(), ports.unwrap_or(running.ports));
        let (is_live, is_edit) = (pipeline.watchdog().is_some(), plan.bindings.is_some());
        let in_use = running.buffers.as_ref().filter(|_| is_live);
        if !is_edit {
            plan.chain.expect_link_types(ports.link_types.iter().copied());
            plan.continue_ports(&running.plan.lasting_ports());
        }
        let earlier = running.plan.bindings.as_ref().map(|values| (&running.plan.chain, values));
        let mut bindings =
            plan.bindings.take().map_or_else(|| bind(&*devices[0], in_use.is_some(), &plan, earlier), Ok)?;
        if !plan.forebears.is_empty() {
            plan.kinship = plan.chain.take_after(&mut bindings, &std::mem::take(&mut plan.forebears))?;
        }
        plan.bindings = Some(bindings.clone());
        let homes = if plan.forebears_homes.is_empty() { running.homes } else { inherit_homes(&mut plan) };
        let plan = Arc::new(plan);
        let (sizing, mut pool) = (Sizing::new(&infos(&devices), &plan, pipeline.purpose, &ports), pipeline.pool());
        if has_other_ports && sizing.batches > pool.placements().len() {
            pool = Pool::with_sharing(sizing.batches, pool.capacity(), is_live)?;
        }
        let judged = Arc::clone(&pipeline.judged);
        let kernel_hits = in_use.map(|buffers| Arc::clone(&buffers.kernel_hits)).unwrap_or_default();
        let resources =
            Resources { sizing, devices, pool, pipeline: pipeline.id, is_guarded: is_live, judged, kernel_hits };
        let processor = Processor::new(resources, plan, bindings, (running.flows, homes), in_use.is_some())?;
        in_use.filter(|_| is_edit).map(|earlier| processor.buffers.carry_hits(earlier)).transpose()?;
        Ok(Prepared { processor, ports })
    }

    /// Takes the chain off a device that has failed, so that the next one starts afresh, but for its flows.
    pub fn unload(&mut self, pipeline: &Pipeline, closes_devices: bool) {
        let remains = (pipeline.unload(), self.open.take_if(|_| closes_devices));
        // opencl3 panics where a lost device refuses to release a program or a context.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(remains)));
    }

    /// Reads a plan's arguments ahead of a start: see [`Chain::bind`].
    pub fn bind(&mut self, plan: &Plan, earlier: Option<(&Chain, &Bindings)>) -> Result<Bindings> {
        bind(&*self.devices(plan, Purpose::Check)?[0], false, plan, earlier)
    }

    /// Goes as far towards a start as it can for filters whose arguments are not all given yet, and runs nothing.
    pub fn compile(&mut self, plan: &Plan, uses_defaults: bool) -> Result<()> {
        let (devices, chain) = (self.devices(plan, Purpose::Check)?, &plan.chain);
        let (compiler, translation) =
            (Compiler { device: &*devices[0], is_busy: false }, chain.compile_expressions()?.translate());
        let measure = |definition: &Definition, spelling: &str| compiler.measure_type(definition, spelling);
        let bindings = chain.bind_defaults(uses_defaults.then_some(&measure))?;
        let Sizing { tunings, capacity, .. } = Sizing::new(&infos(&devices), plan, Purpose::Check, &Ports::default());
        let largest_buffer = devices[0].info().largest_buffer;
        let target = Target {
            work_group: tunings[0].work_group,
            cores: devices[0].info().cores(),
            share: Share::ALL,
            capacity,
            largest_buffer,
            is_live: false,
        };
        compiler.compile(chain, &LaunchPlan::new(chain, &bindings, &translation, target)?).map(drop)
    }

    /// At least one.
    pub fn devices(&mut self, plan: &Plan, purpose: Purpose) -> Result<Devices> {
        let (settings, inspects) = (&plan.config.processor, purpose == Purpose::Inspect);
        let selectors: Vec<Selector> =
            settings.devices.iter().take(if inspects { 1 } else { usize::MAX }).cloned().collect();
        let small_batches = inspects || (purpose.has_live_packets() && settings.transfer == Transfer::Auto);
        let devices =
            match self.open.take().filter(|(theirs, small, _)| (theirs, *small) == (&selectors, small_batches)) {
                Some((.., devices)) => devices,
                None => (self.opener)(&selectors, small_batches)?,
            };
        self.open = Some((selectors, small_batches, devices.clone()));
        Ok(devices)
    }
}

fn infos(devices: &Devices) -> Vec<&DeviceInfo> {
    devices.iter().map(|device| device.info()).collect()
}

fn bind(device: &dyn Device, is_busy: bool, plan: &Plan, earlier: Option<(&Chain, &Bindings)>) -> Result<Bindings> {
    let compiler = Compiler { device, is_busy };
    plan.chain.bind(&plan.config.ports, &|definition, spelling| compiler.measure_type(definition, spelling), earlier)
}
