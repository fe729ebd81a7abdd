//! The frames that AF_XDP sockets receive into and send from, and who holds each.
#![allow(unsafe_code)]

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use crate::batch::{Anchor, Memory};
use crate::process::{Passed, lock};

/// The two sizes that every kernel takes.
pub const SMALL_FRAME: usize = 2048;
pub const LARGE_FRAME: usize = 4096;
/// The kernel puts a packet this far into its frame.
pub const HEADROOM: usize = 256;

/// Only a frame's holder touches its bytes or passes it on.
#[derive(Debug, Clone, Copy)]
pub enum Holder {
    Nobody,
    /// One of this port's rings, or its driver.
    Port(u8),
    /// The batch with this id.
    Batch(usize),
}

impl Holder {
    fn code(self) -> u32 {
        match self {
            Self::Nobody => 0,
            Self::Port(port) => 1 + u32::from(port),
            Self::Batch(id) => 257 + id as u32,
        }
    }
}

/// Frames are named by any address within them.
pub struct Umem {
    pub memory: Anchor,
    frame_bits: u32,
    /// By frame. The rings, channels and locks that carry a frame also order the accesses to its entry.
    holders: Vec<AtomicU32>,
    /// Each thread keeps to one, so that a frame and its entry stay in that thread's cache.
    free: [Stash; STASHES],
}

const STASHES: usize = 64;
/// So many frames at least go from one stash to another.
const LEAST_MOVED: usize = 256;

/// The last to be freed is the first to be used.
#[derive(Default)]
#[repr(align(128))]
struct Stash(Mutex<Vec<u64>>);

thread_local! {
    static OWN_STASH: usize = {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        TAKEN.fetch_add(1, Ordering::Relaxed) % STASHES
    };
}

/// One, on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct HandedUmem {
    /// The same for ports that share it.
    pub id: usize,
    memory: Passed,
    frame_bits: u32,
    holders: Vec<u32>,
}

impl Umem {
    pub fn new(frames: usize, frame_len: usize) -> io::Result<Self> {
        let frames = frames.next_multiple_of(LARGE_FRAME / SMALL_FRAME);
        // Kernels read a little past a packet, so the last page is no frame.
        let mut memory = Memory::shared(frames * frame_len + LARGE_FRAME)?;
        memory.reserve();
        Ok(Self::with_holders(memory, frame_len.ilog2(), vec![Holder::Nobody.code(); frames]))
    }

    fn with_holders(memory: Memory, frame_bits: u32, holders: Vec<u32>) -> Self {
        let unheld = (0..holders.len()).rev().filter(|frame| holders[*frame] == Holder::Nobody.code());
        let free: [Stash; STASHES] = std::array::from_fn(|_| Stash::default());
        lock(&free[0].0).extend(unheld.map(|frame| (frame as u64) << frame_bits));
        Self { memory: memory.anchor(), frame_bits, holders: holders.into_iter().map(AtomicU32::new).collect(), free }
    }

    pub fn hand_over(&self) -> io::Result<HandedUmem> {
        let (id, holders) =
            (self.memory.address().addr(), self.holders.iter().map(|code| code.load(Ordering::Relaxed)));
        Ok(HandedUmem { id, memory: self.memory.pass()?, frame_bits: self.frame_bits, holders: holders.collect() })
    }

    pub fn adopt(HandedUmem { memory, frame_bits, holders, .. }: HandedUmem) -> io::Result<Self> {
        Ok(Self::with_holders(Memory::map(memory)?, frame_bits, holders))
    }

    pub fn frame_len(&self) -> usize {
        1 << self.frame_bits
    }

    /// The address of the frame's first byte.
    pub fn start_of(&self, address: u64) -> u64 {
        address >> self.frame_bits << self.frame_bits
    }

    pub fn is_held_by(&self, address: u64, holder: Holder) -> bool {
        self.holder(address).is_some_and(|code| code.load(Ordering::Relaxed) == holder.code())
    }

    pub fn hand_to(&self, address: u64, holder: Holder) {
        if let Some(code) = self.holder(address) {
            code.store(holder.code(), Ordering::Relaxed);
        }
    }

    fn holder(&self, address: u64) -> Option<&AtomicU32> {
        self.holders.get((address >> self.frame_bits) as usize)
    }

    /// Gives up to `count` free frames to `holder`, and adds the start of each to `taken`.
    pub fn take(&self, count: usize, holder: Holder, taken: &mut Vec<u64>) {
        let own = OWN_STASH.with(|own| *own);
        let mut free = lock(&self.free[own].0);
        for other in (0..STASHES).filter(|other| *other != own) {
            let Some(missing @ 1..) = count.checked_sub(free.len()) else { break };
            // Two threads may be taking from each other.
            drop(free);
            let moved = {
                let mut theirs = lock(&self.free[other].0);
                let kept = theirs.len().saturating_sub(missing.max(LEAST_MOVED));
                theirs.split_off(kept)
            };
            free = lock(&self.free[own].0);
            free.extend(moved);
        }
        let kept = free.len().saturating_sub(count);
        taken.extend(free.drain(kept..).inspect(|&address| self.hand_to(address, holder)));
    }

    /// Frees frames that the caller holds.
    pub fn release(&self, addresses: impl Iterator<Item = u64>) {
        let starts = addresses.map(|address| self.start_of(address));
        lock(&self.free[OWN_STASH.with(|own| *own)].0)
            .extend(starts.inspect(|&start| self.hand_to(start, Holder::Nobody)));
    }

    /// Frees the frames that a port's sockets had when they were closed.
    pub fn reclaim(&self, port: u8) {
        let starts = (0..self.holders.len() as u64).map(|frame| frame << self.frame_bits);
        self.release(starts.filter(|&start| self.is_held_by(start, Holder::Port(port))));
    }

    /// Copies bytes out of a frame that the caller holds.
    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        if let Some(from) = self.pointer(address, bytes.len()) {
            // SAFETY: the range lies in the mapping, which no slice points into, and only its holder uses it.
            unsafe { std::ptr::copy_nonoverlapping(from, bytes.as_mut_ptr(), bytes.len()) };
        }
    }

    /// Copies bytes into a frame that the caller holds.
    pub fn write(&self, address: u64, bytes: &[u8]) {
        if let Some(to) = self.pointer(address, bytes.len()) {
            // SAFETY: as in `read`.
            unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        }
    }

    /// `None` unless the range lies within one frame.
    fn pointer(&self, address: u64, len: usize) -> Option<*mut u8> {
        let fits =
            self.holder(address).is_some() && (address - self.start_of(address)) as usize + len <= self.frame_len();
        fits.then(|| self.memory.address().wrapping_add(address as usize))
    }
}
