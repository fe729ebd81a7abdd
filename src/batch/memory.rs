//! Page-aligned memory that one owner reads and writes, and that a device may keep pinned.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::process::Passed;

/// Zeroed memory with a single owner.
pub struct Memory(Arc<Mapping>);

/// Keeps a [`Memory`] mapped without giving access to it.
#[derive(Clone, Debug)]
pub struct Anchor(Arc<Mapping>);

const HUGE_PAGE: usize = 2 << 20;
/// Since Linux 6.1.
const MADV_COLLAPSE: libc::c_int = 25;

#[derive(Debug, derive_more::Deref)]
struct Mapping {
    #[deref]
    pages: MmapRaw,
    /// There may be more pages.
    len: usize,
    /// For memory that another process can map.
    file: Option<File>,
}

impl Memory {
    pub fn new(len: usize) -> io::Result<Self> {
        let pages = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        // Huge pages only make copies and pinning faster, so a refusal does not matter.
        let _ = pages.advise(Advice::HugePage);
        Ok(Self(Arc::new(Mapping { pages, len, file: None })))
    }

    /// Another process can map it: see [`Anchor::pass`]. The two must agree on who owns it when.
    pub fn shared(len: usize) -> io::Result<Self> {
        let file = File::from(memfd_create(c"pktsieve", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.set_len(len as u64)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        Self::map(Passed(file.into()))
    }

    pub fn map(Passed(file): Passed) -> io::Result<Self> {
        let file = File::from(file);
        let len = file.metadata()?.len() as usize;
        // The kernel aligns an anonymous mapping of whole huge pages, and would not align the file's.
        let pages =
            MmapRaw::from(MmapOptions::new().len(len.next_multiple_of(HUGE_PAGE)).no_reserve_swap().map_anon()?);
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: this replaces only the start of the mapping that was just made, which nothing refers to yet.
        Errno::result(unsafe { libc::mmap(pages.as_mut_ptr().cast(), len, access, flags, file.as_raw_fd(), 0) })?;
        Ok(Self(Arc::new(Mapping { pages, len, file: Some(file) })))
    }

    /// A write to it ends this process.
    pub fn map_to_read(file: Passed) -> io::Result<Anchor> {
        let mut memory = Self::map(file)?;
        memory.protect(usize::MAX).map(|()| memory.anchor())
    }

    /// Has the kernel find all its pages now, and huge ones if it can, which shared memory seldom gets unasked.
    pub fn reserve(&mut self) {
        for part in self.bytes_mut().chunks_exact_mut(HUGE_PAGE) {
            part[0] = std::hint::black_box(part[0]);
            // SAFETY: the range lies within the mapping, and no byte changes.
            unsafe { libc::madvise(part.as_mut_ptr().cast(), HUGE_PAGE, MADV_COLLAPSE) };
        }
        self.bytes_mut().iter_mut().step_by(4096).for_each(|byte| *byte = std::hint::black_box(*byte));
    }

    /// From now on, a write to the whole pages among the first `len` bytes ends this process.
    pub(super) fn protect(&mut self, len: usize) -> io::Result<()> {
        // SAFETY: this only reads a setting.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        // SAFETY: the range lies within the mapping, and stays readable.
        let result =
            unsafe { libc::mprotect(self.0.as_mut_ptr().cast(), len.min(self.0.len) / page * page, libc::PROT_READ) };
        Ok(Errno::result(result).map(drop)?)
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is live and initialised. `Memory` is not `Clone`, and whoever hands
        // an anchor's address to a device owns the `Memory` until the device is done.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.0.len) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` rules out any other slice.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len) }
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
        self.0.len
    }

    /// For an area of frames. The caller must read only those that it holds.
    pub(super) fn frames(&self) -> &[u8] {
        // SAFETY: the mapping is live and initialised, and nobody writes to a frame that a batch holds.
        unsafe { std::slice::from_raw_parts(self.address(), self.size()) }
    }

    /// Whether its [`Memory`], or another anchor, is still there.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Has the kernel map every page now, where it can, and changes no byte.
    pub fn populate(&self) {
        // In steps, as each holds up this process's other mappings.
        for start in (0..self.size()).step_by(1 << 20) {
            let _ = self.0.advise_range(Advice::PopulateWrite, start, (self.size() - start).min(1 << 20));
        }
    }

    pub fn pass(&self) -> io::Result<Passed> {
        Passed::copy_of(self.0.file.as_ref().ok_or(io::ErrorKind::Unsupported)?)
    }

    /// A word that a device or another process may be writing. No slice may be over it meanwhile.
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset + 4 <= self.size() && offset.is_multiple_of(4));
        // SAFETY: the word is aligned and lies within the live mapping, and is only used whole.
        unsafe { AtomicU32::from_ptr(self.address().add(offset).cast()) }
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
