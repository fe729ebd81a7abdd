//! Page-aligned memory that one owner reads and writes, and that a device may keep pinned.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};

/// Zeroed memory with a single owner.
pub struct Memory(Arc<MmapRaw>);

/// Keeps a [`Memory`] mapped without giving access to it.
#[derive(Clone)]
pub struct Anchor(Arc<MmapRaw>);

impl Memory {
    pub fn new(len: usize) -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        // Huge pages only make copies and pinning faster, so a refusal does not matter.
        let _ = map.advise(Advice::HugePage);
        Ok(Self(Arc::new(map)))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is live and initialised. `Memory` is not `Clone`, and whoever hands
        // an anchor's address to a device owns the `Memory` until the device is done.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.0.len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` rules out any other slice.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len()) }
    }

    pub fn anchor(&self) -> Anchor {
        Anchor(Arc::clone(&self.0))
    }
}

impl Anchor {
    pub fn address(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Fills `to` from this offset on, for when the owner is stuck in a device. It is only for the parts that a
    /// device reads and never writes: descriptors, and the packets of a chain that rewrites none.
    pub(super) fn copy_to(&self, offset: usize, to: &mut [u8]) {
        assert!(offset + to.len() <= self.size());
        // SAFETY: the range lies within the live mapping. The owner only waits, and no kernel writes there.
        unsafe { std::ptr::copy_nonoverlapping(self.address().add(offset), to.as_mut_ptr(), to.len()) };
    }
}

/// Starts loading a value into the cache, for code that knows a few steps ahead what it will need.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    const LINE: usize = 64;
    let start = std::ptr::from_ref(value).cast::<i8>();
    let (len, mut at) = (size_of_val(value), 0);
    while at < len {
        prefetch_line(start.wrapping_add(at));
        at += LINE;
    }
    if len > align_of_val(value) {
        prefetch_line(start.wrapping_add(len - 1));
    }
}

#[inline(always)]
fn prefetch_line(_address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it neither reads nor faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address)
    };
}
