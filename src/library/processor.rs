//! A device with a chain of filters.

use std::ffi::c_void;
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;

use super::argument::{Arg, ArgKey};
use super::buffer::{Buffer, Store};
use super::chain::{Draft, Ready};
use super::device::{Config, DeviceInfo};
use super::error::{Error, Result};
use super::filter::{Filter, FilterId};
use super::flow::{self, Deliver, Sink, Source};
use super::packet::{Event, Packet, Packets, Verdict};
use crate::batch::{Batch, MAX_FILTERS};
use crate::config::{self, Argument};
use crate::device::Device;
use crate::engine::{Engine, Pipeline, Plan, Ports, Purpose, Sizing};
use crate::error::Place;
use crate::filter::{Chain, Link, Parameter, Slot};
use crate::text::{quote, suggest};

type Callback<T> = Box<dyn FnMut(&T) + Send>;

type Kind = fn(&Parameter) -> bool;

#[derive(Default)]
struct Callbacks {
    event: Option<Callback<Event>>,
    outputs: Vec<(Slot, Callback<[u8]>)>,
}

/// An open device, with a chain of filters that starts empty.
///
/// Changes take effect at the next [`judge`](Self::judge) or [`run`](Self::run). A call that is refused changes nothing.
pub struct Processor {
    id: u64,
    engine: Engine,
    device: Arc<dyn Device>,
    info: DeviceInfo,
    config: Config,
    draft: Draft,
    /// The latest chain that had all its arguments.
    ready: Option<Ready>,
    /// Whether that is the draft as it stands.
    is_bound: bool,
    /// With the config that it was started for.
    running: Option<(Pipeline, Config)>,
    /// Whether it has the ready chain.
    is_loaded: bool,
    buffers: Store,
    callbacks: Callbacks,
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Processor").field("info", &self.info).field("config", &self.config).finish_non_exhaustive()
    }
}

impl Processor {
    /// Opens "auto" (a GPU if there is one), "gpu", "cpu", an index from [`devices`](super::devices) or part of a name.
    pub fn open(selector: &str) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let mut plan = Plan::new(config::Config::default()).map_err(Error::ours)?;
        plan.config.processor.devices.push(selector.into());
        let mut engine = Engine::default();
        let device = engine.devices(&plan, Purpose::Replay).map_err(Error::ours)?.remove(0);
        let config = Config::usual(&Sizing::new(&[device.info()], &plan, Purpose::Replay, &Ports::default()));
        plan.config = config.as_file(plan.config.processor.devices);
        Ok(Self {
            id: OPENED.fetch_add(1, Ordering::Relaxed),
            draft: Draft::new(plan),
            engine,
            info: DeviceInfo::of(device.info()),
            device,
            config,
            ready: None,
            is_bound: false,
            running: None,
            is_loaded: false,
            buffers: Store::default(),
            callbacks: Callbacks::default(),
        })
    }

    /// Its device.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Changes its settings. A [`Buffer`] keeps its contents, and state that filters declare themselves starts afresh.
    pub fn set_config(&mut self, config: Config) -> Result<()> {
        config.check()?;
        let plan = &mut self.draft.plan;
        plan.config = config.as_file(plan.config.processor.devices.clone());
        (plan.chain.default_drop, plan.chain.tunnels) = (config.default == Verdict::Drop, config.tunnels);
        (self.config, self.is_bound) = (config, false);
        Ok(())
    }

    /// Its `cl_context`, valid while the processor lives. Retain it to keep it for longer.
    pub fn cl_context(&self) -> *mut c_void {
        self.device.opencl_handles().0
    }

    /// Its `cl_device_id`.
    pub fn cl_device(&self) -> *mut c_void {
        self.device.opencl_handles().1
    }

    /// Compiles a filter, and adds it to the end of the chain. The first final verdict in the chain wins.
    pub fn compile(&mut self, filter: Filter) -> Result<FilterId> {
        let index = self.draft.plan.chain.links.len();
        if index == MAX_FILTERS {
            return Err(Error::invalid(format!("a chain has at most {MAX_FILTERS} filters; merge their lists")));
        }
        let mut settings = filter.into_settings(Place::flag(format!("filter {index}")))?;
        settings.records_matches = self.callbacks.event.is_some();
        let config = config::Config { filters: vec![settings], ..self.draft.plan.config.clone() };
        let alone = Chain::read(&config).map(|chain| Plan::with_chain(config, chain)).map_err(Error::ours)?;
        self.engine.compile(&alone, false).map_err(Error::ours)?;
        self.draft.plan.chain.links.extend(alone.chain.links);
        self.is_bound = false;
        Ok(FilterId { processor: self.id, index })
    }

    /// Sets a static argument, by name or by index. The filter's state stays, unless this argument is that state.
    ///
    /// Values are checked, and lists compiled, once the chain has every argument that it needs. So the call that gives
    /// the last one can be refused for an earlier value, which the error names: set that again, and repeat the call.
    pub fn set_arg<'a>(&mut self, filter: FilterId, key: impl Into<ArgKey<'a>>, value: impl Into<Arg>) -> Result<()> {
        let (slot, parameter) = self.find(filter, key.into(), "argument", Parameter::is_argument)?;
        let (name, place) = (parameter.name.clone(), Place::flag(&self.draft.plan.chain.links[slot.filter].name));
        let refusal = |why| Error::ours(place.invalid(format!("{name}: {why}")));
        let (value, buffer) = value.into().for_parameter(parameter).map_err(refusal)?;
        buffer.iter().try_for_each(|buffer| self.buffers.position(buffer).map(drop)).map_err(Error::ours)?;
        let mut draft = self.draft.clone();
        draft.set(slot, Argument { name, value, place }, buffer);
        let ready = draft.missing().is_none().then(|| draft.bind(&mut self.engine, self.ready.as_ref()));
        let ready = ready.transpose().map_err(Error::ours)?;
        (self.draft, self.is_bound, self.is_loaded) = (draft, ready.is_some(), false);
        self.ready = ready.or(self.ready.take());
        Ok(())
    }

    /// A buffer of `len` zeroed elements, for [`set_arg`](Self::set_arg). `T` must be laid out as the filter's type is.
    pub fn allocate<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        self.buffers.allocate(len, self.device.info().largest_buffer).map_err(Error::ours)
    }

    /// Some of a buffer's elements, or with `..` all.
    pub fn read<T: Pod>(&self, buffer: &Buffer<T>, elements: impl RangeBounds<usize>) -> Result<Vec<T>> {
        let elements = buffer.range(elements);
        let bytes = self.buffers.read(&buffer.value, elements, loaded(&self.running)).map_err(Error::ours)?;
        Ok(bytemuck::pod_collect_to_vec(&bytes))
    }

    /// Overwrites a buffer's elements from index `first` on.
    pub fn write<T: Pod>(&mut self, buffer: &Buffer<T>, first: usize, elements: &[T]) -> Result<()> {
        let bytes = bytemuck::cast_slice(elements);
        self.buffers.write(&buffer.value, first, bytes, loaded(&self.running)).map_err(Error::ours)
    }

    /// Fills a buffer with zeroes.
    pub fn clear<T: Pod>(&mut self, buffer: &Buffer<T>) -> Result<()> {
        self.buffers.clear(&buffer.value, loaded(&self.running)).map_err(Error::ours)
    }

    /// Calls back for every match of every filter, in order, before the packet is delivered. It replaces an earlier one.
    pub fn on_event(&mut self, callback: impl FnMut(&Event) + Send + 'static) {
        self.draft.plan.chain.links.iter_mut().for_each(|link| link.settings.records_matches = true);
        self.is_bound &= self.callbacks.event.replace(Box::new(callback)).is_some();
    }

    /// Calls back after each batch with what was fetched of a filter's `OUTPUT`. It replaces an earlier one for that.
    pub fn on_output<T: Pod + Send>(
        &mut self,
        filter: FilterId,
        name: &str,
        mut callback: impl FnMut(&[T]) + Send + 'static,
    ) -> Result<()> {
        let (slot, parameter) = self.find(filter, name.into(), "output", |parameter| parameter.is_output)?;
        let size = parameter.role.global_element().and_then(|element| element.size()).unwrap_or(size_of::<T>());
        if size_of::<T>() == 0 || ![1, size].contains(&size_of::<T>()) {
            return Err(Error::invalid(format!("{name}: its elements are {size} bytes; take that type, or u8")));
        }
        // The batch's bytes need not be aligned for `T`.
        let mut aligned: Vec<T> = Vec::new();
        let typed = move |bytes: &[u8]| {
            aligned.resize(bytes.len() / size_of::<T>(), T::zeroed());
            let room: &mut [u8] = bytemuck::cast_slice_mut(&mut aligned);
            room.copy_from_slice(&bytes[..room.len()]);
            callback(&aligned);
        };
        self.callbacks.outputs.retain(|(other, _)| *other != slot);
        self.callbacks.outputs.push((slot, Box::new(typed)));
        Ok(())
    }

    /// Judges packets from memory, and returns a verdict for each. State carries on from call to call.
    pub fn judge<'a>(&mut self, packets: impl IntoIterator<Item = impl Into<Packet<'a>>>) -> Result<Vec<Verdict>> {
        let (mut rest, mut verdicts) = (packets.into_iter().map(Into::into).peekable(), Vec::new());
        let fill = |batch: &mut Packets| {
            while rest.next_if(|packet: &Packet| batch.push(*packet)).is_some() {}
            Ok(rest.peek().is_some())
        };
        let mut collect = |batch: &Batch| {
            verdicts.extend(batch.outcomes().iter().map(Verdict::of));
            Ok(())
        };
        self.with_chain(&mut collect, |pipeline, deliver| flow::judge(pipeline, fill, deliver))?;
        Ok(verdicts)
    }

    /// Judges a source's packets until it ends, and gives each to the sink. An error from either ends the run.
    pub fn run(&mut self, source: &mut impl Source, sink: &mut impl Sink) -> Result<()> {
        let mut accept = |batch: &Batch| {
            let mut judged = batch.descriptors().iter().zip(batch.outcomes());
            let accepted =
                judged.try_for_each(|(packet, fate)| sink.accept(Packet::of(batch, packet), Verdict::of(fate)));
            accepted.and_then(|()| sink.flush()).map_err(Error::callers)
        };
        self.with_chain(&mut accept, |pipeline, deliver| flow::run(pipeline, source, deliver))
    }

    /// Brings the device up to date, and has `work` deliver batches to the callbacks and then to `deliver`.
    fn with_chain(&mut self, deliver: Deliver, work: impl FnOnce(&Pipeline, Deliver) -> Result<()>) -> Result<()> {
        self.load().map_err(Error::ours)?;
        let (id, callbacks, running) = (self.id, &mut self.callbacks, &self.running);
        let Some((running, _)) = running else { return Ok(()) };
        work(running, &mut |batch| {
            if let Some(callback) = &mut callbacks.event {
                batch.events.iter().for_each(|event| callback(&Event::of(batch, event, id)));
            }
            for (label, bytes) in batch.outputs() {
                let slot = Slot { filter: label.filter, parameter: label.parameter };
                let wanting = callbacks.outputs.iter_mut().filter(|(ours, _)| *ours == slot);
                wanting.for_each(|(_, callback)| callback(bytes));
            }
            deliver(batch)
        })
        .map_err(Error::or_unwind)
    }

    fn load(&mut self) -> crate::error::Result<()> {
        if !self.is_bound {
            self.draft.missing().map_or(Ok(()), |missing| Err(crate::error::Error::invalid(missing)))?;
            self.ready = Some(self.draft.bind(&mut self.engine, self.ready.as_ref())?);
            (self.is_bound, self.is_loaded) = (true, false);
        }
        let Some(Ready { plan, .. }) = self.ready.as_ref().filter(|_| !self.is_loaded) else { return Ok(()) };
        let alike = self.running.as_ref().filter(|(_, config)| *config == self.config).map(|(pipeline, _)| pipeline);
        let is_kept = |value: &_| alike.and(plan.slot_of(value)).is_some();
        loaded(&self.running).map(|old| self.buffers.fetch(old, is_kept)).transpose()?;
        match alike {
            Some(pipeline) => self.engine.replace(pipeline, plan.clone())?,
            None => {
                self.running =
                    Some((self.engine.start(plan.clone(), Purpose::Replay, Ports::default())?, self.config.clone()))
            }
        }
        loaded(&self.running).map(|new| self.buffers.send(new)).transpose()?;
        self.is_loaded = true;
        Ok(())
    }

    fn find(&self, filter: FilterId, key: ArgKey, kind: &str, is_wanted: Kind) -> Result<(Slot, &Parameter)> {
        let link = self.draft.plan.chain.links.get(filter.index).filter(|_| filter.processor == self.id);
        let link: &Link =
            link.ok_or_else(|| Error::invalid("the filter is another processor's; compile it for this one"))?;
        let all: Vec<_> = link.definition.parameters.iter().enumerate().filter(|(_, ours)| is_wanted(ours)).collect();
        let found = match key {
            ArgKey::Index(index) => all.get(index).ok_or_else(|| format!("{index}; it has {}", all.len())),
            ArgKey::Name(name) => all
                .iter()
                .find(|(_, ours)| ours.name == name)
                .ok_or_else(|| format!("{}; {}", quote(name), suggest(name, all.iter().map(|(_, ours)| &ours.name)))),
        };
        let &(parameter, ours) = found.map_err(|what| Error::invalid(format!("{} has no {kind} {what}", link.name)))?;
        Ok((Slot { filter: filter.index, parameter }, ours))
    }
}

fn loaded(running: &Option<(Pipeline, Config)>) -> Option<&Pipeline> {
    running.as_ref().map(|(running, _)| running)
}
