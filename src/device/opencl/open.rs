//! An open device, with the programs, buffers and pins that its chains share.

use std::collections::{HashMap, HashSet};
use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use super::api::{self, Buffer, Context, Pin, Queue};
use super::kernels::{Buffers, Kernels, Turn};
use super::list::{Listed, list, select};
use super::loaded::{Loaded, pin};
use super::warm_up;
use crate::config::{Selector, Transfer};
use crate::device::boundary::{Compiled, Device, DeviceInfo, Load, LoadedChain};
use crate::error::{Error, Result};
use crate::kernel::{BufferId, Program};
use crate::process::{IS_COMMAND, cpu_seconds, lock};

/// A kernel that takes more processor time was not in the cache.
const COLD_SECONDS: f64 = 0.4;
/// Fewer kernels would not pay for starting them.
const FEWEST_FOR_CHILDREN: usize = 4;

/// At least one device. `small_batches` asks for the shortest round trip over the most cores, where a lone device
/// offers both.
pub fn open(selectors: &[Selector], small_batches: bool) -> Result<Vec<Arc<dyn Device>>> {
    let listed = list()?;
    let mut unused: Vec<DeviceInfo> = listed.iter().map(|device| device.info.clone()).collect();
    let mut devices: Vec<Arc<dyn Device>> = Vec::new();
    for selector in if selectors.is_empty() { &[Selector::Auto] } else { selectors } {
        let Listed { info, handle, twin } = &listed[select(&unused, selector, !devices.is_empty())?.index];
        unused.retain(|other| other.index != info.index);
        let twin = twin.filter(|_| selectors.len() <= 1 && small_batches);
        log::info!("device: {info}");
        devices.push(Arc::new(OpenCl {
            programs: Mutex::default(),
            buffers: Mutex::default(),
            pins: Mutex::default(),
            turns: Mutex::default(),
            context: Arc::new(Context::new(twin.unwrap_or(*handle))?),
            info: DeviceInfo { in_thread: twin.is_some() || info.in_thread, ..info.clone() },
        }));
    }
    Ok(devices)
}

/// With the compiler's messages, until they are asked for.
type Built = (Arc<api::Program>, String);

struct OpenCl {
    /// By source and options: those in use, and those compiled since the last load.
    programs: Mutex<HashMap<(String, String), Built>>,
    /// By pipeline and id, for as long as a chain has them.
    buffers: Mutex<HashMap<(u64, BufferId), Weak<Buffer>>>,
    /// By pool, likewise.
    pins: Mutex<HashMap<u64, Weak<[Pin]>>>,
    /// By pipeline.
    turns: Mutex<HashMap<u64, Arc<Turn>>>,
    context: Arc<Context>,
    info: DeviceInfo,
}

fn key(program: &Program) -> (String, String) {
    (program.source.clone(), program.options.clone())
}

impl OpenCl {
    fn compiled(&self, program: &Program) -> Result<Arc<api::Program>> {
        let found = lock(&self.programs).get(&key(program)).map(|(built, _)| Arc::clone(built));
        found.ok_or_else(|| Error::failed("a program was not compiled; please report this bug"))
    }

    /// As [`Context::build`], for one that is not built yet. The messages about one that is not refused are kept.
    fn build(&self, program: &Program) -> Result<std::result::Result<Arc<api::Program>, String>> {
        if let Ok(built) = self.compiled(program) {
            return Ok(Ok(built));
        }
        let (built, log) = self.context.build(&program.source, &program.options)?;
        let Some(built) = built else { return Ok(Err(log)) };
        lock(&self.programs).insert(key(program), (Arc::clone(&built), log));
        Ok(Ok(built))
    }

    /// Makes those that no earlier chain has.
    fn buffers(&self, load: &Load, queue: &Queue) -> Result<Buffers> {
        let (mut shared, mut ours) = (lock(&self.buffers), HashMap::new());
        shared.retain(|_, buffer| buffer.strong_count() > 0);
        for wanted in &load.plan.buffers {
            let key = (load.pipeline, wanted.id);
            let buffer = match shared.get(&key).and_then(Weak::upgrade) {
                Some(kept) if wanted.id.is_handed_on() => kept,
                _ if let Some(home) = &wanted.home => Arc::new(self.context.wrap(home, 0..home.size())?),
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
        // The driver would find the pages under its lock, and hold up every other pipeline.
        load.pool.placements().iter().for_each(|placement| placement.memory.populate());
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

    fn warm(&self, programs: &[Program], is_busy: bool) -> Result<()> {
        let mut seen = HashSet::new();
        let new: Vec<&Program> =
            programs.iter().filter(|it| self.compiled(it).is_err() && seen.insert(key(it))).collect();
        let (pieces, cores) = (warm_up::pieces(&new), std::thread::available_parallelism().map_or(1, usize::from));
        if is_busy && self.info.shares_memory {
            return warm_up::in_children(&self.info, &new, &pieces, cores.div_ceil(2));
        } else if is_busy || cores == 1 || !IS_COMMAND.load(Ordering::Relaxed) {
            return Ok(());
        }
        // Other drivers compile a whole program at once.
        let pieces = if self.info.shares_memory { &pieces[..] } else { &pieces[..new.len().min(pieces.len())] };
        for (done, &(index, launch)) in (1..).zip(pieces).take(pieces.len().saturating_sub(FEWEST_FOR_CHILDREN)) {
            let started = cpu_seconds();
            let Ok(built) = self.build(new[index])? else { break };
            let _ = warm_up::launch_alone(&self.context, &built, &new[index].launches[launch]);
            if cpu_seconds() - started > COLD_SECONDS {
                // What they leave undone is only slower.
                let _ = warm_up::in_children(&self.info, &new, &pieces[done..], cores);
                break;
            }
        }
        Ok(())
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        let built = match self.build(program)? {
            Ok(built) => built,
            Err(log) => return Ok(Compiled { is_refused: true, log, limits: Vec::new() }),
        };
        let limits =
            program.launches.iter().map(|launch| built.kernel(&launch.kernel)?.limits()).collect::<Result<_>>()?;
        let log = lock(&self.programs).get_mut(&key(program)).map(|(_, log)| std::mem::take(log)).unwrap_or_default();
        Ok(Compiled { is_refused: false, log, limits })
    }

    fn probe(&self, program: &Program) -> Result<u32> {
        warm_up::launch_alone(
            &self.context,
            &self.compiled(program)?,
            program.launches.first().ok_or_else(Error::internal)?,
        )
    }

    fn load(&self, load: Load) -> Result<Arc<dyn LoadedChain>> {
        let (queue, mut launches) = (self.context.queue()?, Vec::new());
        for program in load.programs {
            // Another pipeline's load may have let go of it.
            let built = self.build(program)?.map_err(|_| Error::internal())?;
            for launch in &program.launches {
                launches.push((launch.clone(), built.kernel(&launch.kernel)?));
            }
        }
        lock(&self.programs).retain(|_, (built, _)| Arc::strong_count(built) > 1);
        let buffers = self.buffers(&load, &queue)?;
        let turn = load.is_lane.then(|| Arc::clone(lock(&self.turns).entry(load.pipeline).or_default()));
        let kernels = Kernels::new(launches, &load, buffers.clone(), self.info.cores(), turn);
        let in_place = load.tuning.transfer == Transfer::Auto && self.info.shares_memory;
        let pins = (!in_place && load.tuning.transfer != Transfer::Unpinned).then(|| self.pins(&load));
        let in_thread = self.info.in_thread || load.is_lane;
        Ok(Arc::new(Loaded::new(&self.context, load, [in_place, in_thread], queue, kernels, buffers, pins)?))
    }

    fn opencl_handles(&self) -> (*mut c_void, *mut c_void) {
        self.context.handles()
    }
}
