//! Memory that the kernel's programs may be using too.
#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;

use aya::maps::MapData;
use memmap2::{MmapOptions, MmapRaw};

pub struct Words(MmapRaw);

impl Words {
    /// An array's, which has at least so many.
    pub fn of(map: &MapData, count: usize) -> io::Result<Self> {
        MmapOptions::new().len(count * size_of::<u64>()).map_raw(map.fd().as_fd().as_raw_fd()).map(Self)
    }

    /// Zeroes, which no program sees.
    pub fn private(count: usize) -> io::Result<Self> {
        MmapOptions::new().len(count * size_of::<u64>()).map_anon().map(|pages| Self(pages.into()))
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is live and aligned, and both sides use whole words.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>()) }
    }
}
