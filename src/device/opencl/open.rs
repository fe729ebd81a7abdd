//! An open device, with the programs, buffers and pins that its chains share.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, Weak};

use super::api::{self, Buffer, Context, Pin, Queue};
use super::kernels::{Buffers, Kernels};
use super::list::{Listed, list, select};
use super::loaded::{Loaded, pin};
use super::warm_up;
use crate::config::{Selector, Transfer};
use crate::device::boundary::{Compiled, Device, DeviceInfo, Load, LoadedChain, MOST_CORES_IN_THREAD};
use crate::error::{Error, Result};
use crate::kernel::{BufferId, Program};
use crate::process::lock;

/// At least one device. `small_batches` asks for the shortest round trip over the most cores, where a lone device
/// offers both.
pub fn open(selectors: &[Selector], small_batches: bool) -> Result<Vec<Arc<dyn Device>>> {
    let listed = list()?;
    let mut unused: Vec<DeviceInfo> = listed.iter().map(|device| device.info.clone()).collect();
    let mut devices: Vec<Arc<dyn Device>> = Vec::new();
    for selector in if selectors.is_empty() { &[Selector::Auto] } else { selectors } {
        let Listed { info, handle, twin } = &listed[select(&unused, selector, !devices.is_empty())?.index];
        unused.retain(|other| other.index != info.index);
        let twin = twin.filter(|_| selectors.len() <= 1 && small_batches && info.compute_units <= MOST_CORES_IN_THREAD);
        log::info!("device: {info}");
        devices.push(Arc::new(OpenCl {
            programs: Mutex::default(),
            buffers: Mutex::default(),
            pins: Mutex::default(),
            context: Context::new(twin.unwrap_or(*handle))?,
            info: DeviceInfo { in_thread: twin.is_some() || info.in_thread, ..info.clone() },
        }));
    }
    Ok(devices)
}

struct OpenCl {
    /// By source and options: those in use, and those compiled since the last load.
    programs: Mutex<HashMap<(String, String), Arc<api::Program>>>,
    /// By pipeline and id, for as long as a chain has them.
    buffers: Mutex<HashMap<(u64, BufferId), Weak<Buffer>>>,
    /// By pool, likewise.
    pins: Mutex<HashMap<u64, Weak<[Pin]>>>,
    context: Context,
    info: DeviceInfo,
}

fn key(program: &Program) -> (String, String) {
    (program.source.clone(), program.options.clone())
}

impl OpenCl {
    fn compiled(&self, program: &Program) -> Result<Arc<api::Program>> {
        let found = lock(&self.programs).get(&key(program)).cloned();
        found.ok_or_else(|| Error::failed("a program was not compiled; please report this bug"))
    }

    /// Makes those that no earlier chain has.
    fn buffers(&self, load: &Load, queue: &Queue) -> Result<Buffers> {
        let (mut shared, mut ours) = (lock(&self.buffers), HashMap::new());
        shared.retain(|_, buffer| buffer.strong_count() > 0);
        for wanted in &load.plan.buffers {
            let key = (load.pipeline, wanted.id);
            let buffer = match shared.get(&key).and_then(Weak::upgrade) {
                Some(kept) if wanted.id.is_handed_on() => kept,
                _ => {
                    let buffer = self.context.zeroed(queue, wanted.size)?;
                    wanted.contents.iter().try_for_each(|(offset, bytes)| queue.write(&buffer, *offset, bytes))?;
                    Arc::new(buffer)
                }
            };
            shared.insert(key, Arc::downgrade(&buffer));
            ours.insert(wanted.id, buffer);
        }
        Ok(ours)
    }

    fn pins(&self, load: &Load) -> Arc<[Pin]> {
        let mut shared = lock(&self.pins);
        shared.retain(|_, pins| pins.strong_count() > 0);
        let kept = shared.get(&load.pool.id()).and_then(Weak::upgrade);
        let pins = kept.unwrap_or_else(|| pin(&self.context, load.pool.placements()).into());
        shared.insert(load.pool.id(), Arc::downgrade(&pins));
        pins
    }
}

impl Device for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn compile(&self, program: &Program, is_busy: bool) -> Result<Compiled> {
        let (built, log) = match self.compiled(program) {
            Ok(built) => (Some(built), String::new()),
            Err(_) => {
                if is_busy && self.info.shares_memory {
                    warm_up::in_child(&self.info, program)?;
                }
                self.context.build(&program.source, &program.options)?
            }
        };
        let Some(built) = built else { return Ok(Compiled { is_refused: true, log, limits: Vec::new() }) };
        let limits =
            program.launches.iter().map(|launch| built.kernel(&launch.kernel)?.limits()).collect::<Result<_>>()?;
        lock(&self.programs).insert(key(program), built);
        Ok(Compiled { is_refused: false, log, limits })
    }

    fn probe(&self, program: &Program) -> Result<u32> {
        warm_up::launch_alone(&self.context, &self.compiled(program)?, program)
    }

    fn load(&self, load: Load) -> Result<Arc<dyn LoadedChain>> {
        let (queue, mut launches) = (self.context.queue()?, Vec::new());
        for program in load.programs {
            let built = self.compiled(program)?;
            for launch in &program.launches {
                launches.push((launch.clone(), built.kernel(&launch.kernel)?));
            }
        }
        lock(&self.programs).retain(|_, built| Arc::strong_count(built) > 1);
        let buffers = self.buffers(&load, &queue)?;
        let kernels = Kernels::new(launches, &load, buffers.clone(), self.info.cores());
        let in_place = load.tuning.transfer == Transfer::Auto && self.info.shares_memory;
        let pins = (!in_place && load.tuning.transfer != Transfer::Unpinned).then(|| self.pins(&load));
        Ok(Arc::new(Loaded::new(&self.context, load, [in_place, self.info.in_thread], queue, kernels, buffers, pins)?))
    }

    fn opencl_handles(&self) -> (*mut c_void, *mut c_void) {
        self.context.handles()
    }
}
