//! The process's programs in the kernel, and their maps. `c/` has their source, and `c/maps.h` the twins of what is here.

pub mod link;
mod words;

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, OnceLock};

use aya::maps::{self, Array, ArrayOfMaps, IterableMap, Map, MapData, PerCpuArray, XskMap};
use aya::programs::Program;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use nix::errno::Errno;

use crate::process::lock;
pub use words::Words;

const MOST_PORTS: usize = 32;
pub const MOST_LISTS: usize = 4;
const MOST_QUEUES: u32 = 1024;
const SETTINGS: usize = 4;
const MAPPABLE_INNER_MAP: u32 = 1 << 10 | 1 << 12;

static LOADED: OnceLock<Programs> = OnceLock::new();

#[derive(Clone, Copy)]
pub enum Setting {
    LeaseEnd,
    Epoch,
    Seed,
    IsOverloaded,
}

/// What the programs know of an interface.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub struct Port {
    pub is_leased: bool,
    block: u32,
    /// Set where its packets may be offloaded: its index in the config, and the interface that they are forwarded to.
    pub offloaded: Option<(u8, u32)>,
}

impl Port {
    /// For one that only listens.
    pub const NOWHERE: u32 = u32::MAX;
}

pub struct Programs {
    object: Mutex<Ebpf>,
    ports: Mutex<HashMap<u32, Port>>,
    settings: Words,
    offloads: bool,
}

/// The verifier's reasons are long, and of use only to us.
fn errno(error: impl Error + 'static) -> Errno {
    log::debug!("{error}");
    let causes = std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
    let code = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error()).last();
    code.map_or(Errno::EINVAL, Errno::from_raw)
}

fn array<'a>(object: &'a Ebpf, name: &str) -> nix::Result<&'a MapData> {
    if let Some(Map::Array(data)) = object.map(name) { Ok(data) } else { Err(Errno::ENOENT) }
}

impl Programs {
    pub fn loaded() -> Option<&'static Self> {
        LOADED.get()
    }

    pub fn get() -> nix::Result<&'static Self> {
        Self::load(false)
    }

    /// Only the first call that succeeds counts.
    pub fn load(offloads: bool) -> nix::Result<&'static Self> {
        if let Some(loaded) = Self::loaded() {
            return Ok(loaded);
        }
        let mut loader = EbpfLoader::new();
        loader.btf(None).verifier_log_level(VerifierLogLevel::STATS);
        if !offloads {
            loader.map_max_entries("flows", 1);
        }
        let object = loader.load(aya::include_bytes_aligned!("programs.o")).map_err(errno)?;
        let settings = Words::of(array(&object, "settings")?, SETTINGS).map_err(errno)?;
        Ok(LOADED.get_or_init(|| Self { object: Mutex::new(object), ports: Mutex::default(), settings, offloads }))
    }

    /// Each is loaded when it is first needed, as older kernels refuse some.
    fn program(&self, name: &str) -> nix::Result<OwnedFd> {
        let mut object = lock(&self.object);
        let program = object.program_mut(name).ok_or(Errno::ENOENT)?;
        if program.fd().is_err() {
            match program {
                Program::SocketFilter(program) => program.load(),
                Program::Xdp(program) => program.load(),
                Program::SchedClassifier(program) => program.load(),
                _ => return Err(Errno::ENOENT),
            }
            .map_err(errno)?;
        }
        program.fd().map_err(errno)?.as_fd().try_clone_to_owned().map_err(errno)
    }

    pub fn socket_filter(&self) -> nix::Result<OwnedFd> {
        self.program(if self.offloads { "admit_some" } else { "admit" })
    }

    pub fn xdp(&self, is_jumbo: bool) -> nix::Result<OwnedFd> {
        self.program(&["take", if self.offloads { "_some" } else { "" }, if is_jumbo { "_jumbo" } else { "" }].concat())
    }

    pub fn relay(&self) -> nix::Result<OwnedFd> {
        self.program("relay")
    }

    pub fn forwarder(&self) -> nix::Result<OwnedFd> {
        self.program("forward")
    }

    pub fn setting(&self, setting: Setting) -> &AtomicU64 {
        &self.settings[setting as usize]
    }

    pub fn flows(&self, words: usize) -> nix::Result<Words> {
        Words::of(array(&lock(&self.object), "flows")?, words).map_err(errno)
    }

    fn with_map<T>(&self, name: &str, work: impl FnOnce(&mut Map) -> Result<T, maps::MapError>) -> nix::Result<T> {
        work(lock(&self.object).map_mut(name).ok_or(Errno::ENOENT)?).map_err(errno)
    }

    pub fn change_port(&self, interface: u32, change: impl FnOnce(&mut Port)) -> nix::Result<()> {
        self.change_among(&mut lock(&self.ports), interface, change)
    }

    fn change_among(
        &self,
        ports: &mut HashMap<u32, Port>,
        interface: u32,
        change: impl FnOnce(&mut Port),
    ) -> nix::Result<()> {
        let earlier = ports.get(&interface).copied().unwrap_or_default();
        let mut port = earlier;
        change(&mut port);
        let (number, to) = port.offloaded.map_or((0, 0), |(number, to)| (u32::from(number) + 1, to));
        self.with_map("ports", |map| {
            let mut map = maps::HashMap::<_, u32, [u32; 4]>::try_from(map)?;
            match port {
                _ if port == earlier => Ok(()),
                _ if port == Port::default() => map.remove(&interface),
                _ => map.insert(interface, [port.is_leased.into(), port.block, number, to], 0),
            }
        })?;
        ports.insert(interface, port);
        ports.retain(|_, port| *port != Port::default());
        Ok(())
    }

    /// Gives an interface room for its queues' sockets, or takes that back.
    pub fn keep_sockets(&self, interface: u32, keeps: bool) -> nix::Result<()> {
        let mut ports = lock(&self.ports);
        let free = (1..=2 * MOST_PORTS as u32).find(|block| ports.values().all(|port| port.block != *block));
        let block = if keeps { free.ok_or(Errno::ENOSPC)? } else { 0 };
        self.change_among(&mut ports, interface, |port| port.block = block)
    }

    /// Sends a queue's frames to this socket, or else to the host's stack again.
    pub fn direct(&self, interface: u32, queue: usize, socket: Option<RawFd>) -> nix::Result<()> {
        let block = lock(&self.ports).get(&interface).and_then(|port| port.block.checked_sub(1));
        let key = block.filter(|_| queue < MOST_QUEUES as usize).ok_or(Errno::ENOMEM)? * MOST_QUEUES + queue as u32;
        self.with_map("sockets", |map| match (XskMap::try_from(map)?, socket) {
            (mut map, Some(socket)) => map.set(key, socket, 0),
            (mut map, None) => map.unset(key),
        })
    }

    /// Puts these words in the place of the lists' between two frames, with zeroes up to `len`.
    pub fn set_lists(&self, words: &[u64], len: usize) -> nix::Result<Words> {
        let len = len.max(1);
        let inner = Array::<MapData, u64>::create(len.try_into().map_err(errno)?, MAPPABLE_INNER_MAP).map_err(errno)?;
        let ours = Words::of(inner.map(), len).map_err(errno)?;
        ours.iter().zip(words).for_each(|(place, word)| place.store(*word, std::sync::atomic::Ordering::Relaxed));
        self.with_map("lists", |map| ArrayOfMaps::<_, Array<MapData, u64>>::try_from(map)?.set(0, &inner, 0))
            .map(|()| ours)
    }

    /// The packets and bytes that a list has ever dropped of a port's. After the last list come those that were shed.
    pub fn drops(&self, port: u8, list: usize) -> nix::Result<[u64; 2]> {
        let key = (usize::from(port) * (MOST_LISTS + 1) + list) as u32;
        let by_cpu = self.with_map("drops", |map| PerCpuArray::<_, [u64; 2]>::try_from(&*map)?.get(&key, 0))?;
        Ok([0, 1].map(|field| by_cpu.iter().map(|count| count[field]).sum()))
    }
}
