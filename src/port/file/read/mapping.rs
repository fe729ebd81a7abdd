//! Copying out of the page cache through a mapping, in a way that survives the file being cut short.
//!
//! `pread` fetches nothing ahead and writes through the caches, which halves what a server's core can copy.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};

/// What is copied at a time: a line of the cache.
pub const LINE: usize = 64;
/// A huge page of the cache takes one entry to map, if the mapping covers all of it.
const HUGE_PAGE: u64 = 2 << 20;
/// Making a mapping holds up every reader, so one serves many ranges. Its page tables last as long as it does.
const LEAST_LEN: u64 = 1 << 30;

/// Part of a file. Others may change or remove its bytes at any time, so no reference to them is ever made.
pub struct Mapping {
    map: MmapRaw,
    start: u64,
}

impl Mapping {
    /// One that covers these bytes, and many after them. `None` where the file system or the processor allows none.
    pub fn new(file: &File, wanted: &Range<u64>) -> Option<Self> {
        let start = wanted.start - wanted.start % HUGE_PAGE;
        let len = usize::try_from((wanted.end - start).max(LEAST_LEN)).ok().filter(|_| lines::can_copy())?;
        let map = MmapOptions::new().offset(start).len(len).map_raw_read_only(file).ok()?;
        // It only makes for larger reads from the disk, so a refusal does not matter.
        let _ = map.advise(Advice::HugePage);
        Some(Self { map, start })
    }

    pub fn covers(&self, wanted: &Range<u64>) -> bool {
        self.start <= wanted.start && wanted.start <= wanted.end && wanted.end - self.start <= self.map.len() as u64
    }

    fn place(&self, part: &Range<u64>) -> Option<(usize, usize)> {
        self.covers(part).then(|| ((part.start - self.start) as usize, (part.end - part.start) as usize))
    }

    /// Maps these bytes' pages, as a prefetch does nothing for others. False if any cannot be read.
    pub fn bring_in(&self, part: &Range<u64>) -> bool {
        self.place(part).is_some_and(|(at, len)| self.map.advise_range(Advice::PopulateRead, at, len).is_ok())
            && lines::catch_faults()
    }

    /// So that they do not count as the process's memory.
    pub fn let_go(&self, part: &Range<u64>) {
        if let Some((at, len)) = self.place(part) {
            // SAFETY: the pages are the file's and never written here, so whoever still reads them maps them again.
            let _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, at, len) };
        }
    }

    /// Copies whole lines of `part` to both `far`, past the caches, and `near`. Returns how many bytes: fewer than
    /// fit if the file has been cut, though the rest of its last page reads as zeroes.
    pub fn copy(&self, part: &Range<u64>, far: &mut [u8], near: &mut [u8]) -> usize {
        let Some((at, len)) = self.place(part) else { return 0 };
        let len = len.min(far.len()).min(near.len()) / LINE * LINE;
        if len == 0 || !far.as_ptr().addr().is_multiple_of(LINE) {
            return 0;
        }
        // SAFETY: there is a mapping only if `can_copy`. All three have `len` bytes, and the rest was just checked.
        unsafe { lines::copy(self.map.as_ptr().add(at), far.as_mut_ptr(), near.as_mut_ptr(), len) }
    }
}

#[cfg(target_arch = "x86_64")]
mod lines {
    use std::cell::Cell;

    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

    thread_local! {
        /// Where this thread goes on if its copy faults, or 0 outside a copy.
        static AFTER_COPY: Cell<usize> = const { Cell::new(0) };
    }

    pub fn can_copy() -> bool {
        is_x86_feature_detected!("avx")
    }

    /// An OpenCL compiler sets a handler of its own when it first runs, so calling this once is not enough.
    pub fn catch_faults() -> bool {
        let action = SigAction::new(SigHandler::SigAction(end_copy), SaFlags::SA_ONSTACK, SigSet::empty());
        // SAFETY: the handler touches only its context and a plain thread-local, and makes calls that handlers may.
        unsafe { sigaction(Signal::SIGBUS, &action) }.is_ok()
    }

    extern "C" fn end_copy(signal: libc::c_int, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
        match AFTER_COPY.get() {
            // SAFETY: both may be called in a handler. The fault is no copy's, and ends the process as usual.
            0 => unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            },
            // SAFETY: the kernel passes the thread's context, which is in the loop that this address follows.
            after => unsafe {
                (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_RIP as usize] = after as i64;
            },
        }
    }

    /// Returns how many bytes came before a fault, if there was one.
    ///
    /// # Safety
    /// Only if [`can_copy`]. Each pointer has `len` bytes, which are one or more whole lines, and `far` starts a line.
    #[target_feature(enable = "avx")]
    pub unsafe fn copy(from: *const u8, far: *mut u8, near: *mut u8, len: usize) -> usize {
        let mut done = 0;
        // SAFETY: it stays within the three, but for the prefetch, which cannot fault. A fault only leaves the loop.
        unsafe {
            std::arch::asm!(
                "lea rax, [rip + 3f]",
                "mov [r8], rax",
                "2:",
                "prefetcht1 [rsi + rcx + 4096]",
                "vmovups ymm0, [rsi + rcx]",
                "vmovups ymm1, [rsi + rcx + 32]",
                "vmovntps [rdi + rcx], ymm0",
                "vmovntps [rdi + rcx + 32], ymm1",
                "vmovups [rdx + rcx], ymm0",
                "vmovups [rdx + rcx + 32], ymm1",
                "add rcx, 64",
                "cmp rcx, r9",
                "jb 2b",
                "3:",
                "mov qword ptr [r8], 0",
                "sfence",
                "vzeroupper",
                in("rsi") from,
                in("rdi") far,
                in("rdx") near,
                inout("rcx") done,
                in("r8") AFTER_COPY.with(Cell::as_ptr),
                in("r9") len,
                out("rax") _,
                clobber_abi("C"),
                options(nostack),
            );
        }
        done
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod lines {
    pub fn can_copy() -> bool {
        false
    }

    pub fn catch_faults() -> bool {
        false
    }

    pub unsafe fn copy(_: *const u8, _: *mut u8, _: *mut u8, _: usize) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::batch::{Batch, Capacity};

    #[test]
    fn a_copy_ends_where_the_file_was_cut() {
        let (mut file, part) = (tempfile::tempfile().unwrap(), 0..1 << 20);
        file.write_all(&vec![7; 1 << 20]).unwrap();
        let Some(mapping) = Mapping::new(&file, &part) else { return assert!(!lines::can_copy()) };
        assert!(mapping.bring_in(&part));
        file.set_len(1 << 16).unwrap();
        let (mut far, mut near) = (Batch::new(0, Capacity { bytes: 1 << 20, packets: 1 }).unwrap(), vec![0; 1 << 20]);
        assert_eq!(mapping.copy(&part, far.bytes_mut(), &mut near), 1 << 16);
        assert!(far.bytes() == near && near.iter().position(|&byte| byte != 7) == Some(1 << 16));
        assert!(!mapping.bring_in(&part));
    }
}
