//! The commands that a queue takes: transfers, fills and launches.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::{Mutex, MutexGuard};

use opencl3::command_queue::{self as raw, CommandQueue};
use opencl3::memory::ClMem;
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use super::handle::Owned;
use super::objects::{Buffer, Event, Kernel, address, failure};
use crate::batch::Anchor;
use crate::error::Result;
use crate::process::lock;

pub(super) const ZEROES: [u8; 16] = [0; 16];

pub struct Queue(pub(super) Owned<CommandQueue>, Mutex<()>);

impl Queue {
    pub(super) fn new(queue: CommandQueue) -> Self {
        Self(Owned::new(queue), Mutex::new(()))
    }

    /// For the calls that block, which several threads may make. PoCL's in-thread device deadlocks where a
    /// command has to wait for another thread's.
    fn take_turn(&self) -> MutexGuard<'_, ()> {
        lock(&self.1)
    }

    /// Starts copying part of `memory` to the start of a buffer. Its owner must leave it alone, and keep it
    /// mapped, until the queue has finished: see `InFlight`.
    pub fn start_upload(&self, memory: &Anchor, part: Range<usize>, to: &Buffer) -> Result<Event> {
        let (queue, to, from) = (self.0.get(), to.buffer.get(), address(memory, &part)?);
        // SAFETY: the range lies within the mapping, and `InFlight` owns its batch until the queue has finished.
        let event =
            unsafe { raw::enqueue_write_buffer(queue, to, CL_NON_BLOCKING, 0, part.len(), from, 0, ptr::null()) };
        Event::from_raw(event, "upload a batch")
    }

    /// The reverse of [`Self::start_upload`].
    pub fn start_download(&self, from: &Buffer, memory: &Anchor, part: Range<usize>) -> Result<Event> {
        let (queue, from, to) = (self.0.get(), from.buffer.get(), address(memory, &part)?);
        // SAFETY: as in `start_upload`.
        let event =
            unsafe { raw::enqueue_read_buffer(queue, from, CL_NON_BLOCKING, 0, part.len(), to, 0, ptr::null()) };
        Event::from_raw(event, "download verdicts")
    }

    pub fn write(&self, to: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let _turn = self.take_turn();
        let (queue, to, from) = (self.0.get(), to.buffer.get(), bytes.as_ptr().cast());
        // SAFETY: the call blocks until `bytes` has been read.
        let event =
            unsafe { raw::enqueue_write_buffer(queue, to, CL_BLOCKING, offset, bytes.len(), from, 0, ptr::null()) };
        Event::from_raw(event, "write a buffer").map(drop)
    }

    pub fn read(&self, from: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let _turn = self.take_turn();
        // SAFETY: the call blocks until `bytes` has been written.
        unsafe { self.0.enqueue_read_buffer(&*from.buffer, CL_BLOCKING, offset, bytes, &[]) }
            .map(|event| drop(Event::new(event)))
            .map_err(failure("read a buffer"))
    }

    /// Zeroes part of a buffer that `Context::zeroed` made, from a multiple of 16 bytes up to the next.
    pub fn clear(&self, buffer: &Buffer, offset: usize, size: usize) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let _turn = self.take_turn();
        self.start_clear(buffer, offset, size, None)?.wait()
    }

    /// Starts [`Self::clear`] for at least one byte, once `after` is complete.
    pub fn start_clear(&self, buffer: &Buffer, offset: usize, size: usize, after: Option<&Event>) -> Result<Event> {
        let (queue, to, pattern) = (self.0.get(), buffer.buffer.get(), ZEROES.as_ptr().cast());
        let (size, after) = (size.next_multiple_of(ZEROES.len()), after.map(|event| event.0.get()));
        let (count, list) = after.as_ref().map_or((0, ptr::null()), |event| (1, ptr::from_ref(event)));
        // SAFETY: the driver copies the pattern and the list, and checks the range.
        let event = unsafe { raw::enqueue_fill_buffer(queue, to, pattern, ZEROES.len(), offset, size, count, list) };
        Event::from_raw(event, "clear a buffer")
    }

    /// Starts filling `part` of one buffer with the bytes at `offset` in another.
    pub fn start_copy(&self, from: &Buffer, offset: usize, to: &Buffer, part: Range<usize>) -> Result<Event> {
        let (queue, from, to) = (self.0.get(), from.buffer.get(), to.buffer.get());
        // SAFETY: both buffers are live, and the driver checks the ranges.
        let event =
            unsafe { raw::enqueue_copy_buffer(queue, from, to, offset, part.start, part.len(), 0, ptr::null()) };
        Event::from_raw(event, "copy an output")
    }

    /// Starts `items` work-items, in as many dimensions as `group` has, once `after` is complete.
    pub fn launch(&self, kernel: &Kernel, items: [usize; 3], group: &[usize], after: Option<&Event>) -> Result<Event> {
        let (kernel, after) = (kernel.kernel.get(), after.map(|event| event.0.get()));
        let (dimensions, items, group) = (group.len().min(items.len()) as u32, items.as_ptr(), group.as_ptr());
        // SAFETY: the sizes outlive the call, and the kernel's owner keeps its buffers alive. Filters are trusted code.
        unsafe { self.0.enqueue_nd_range_kernel(kernel, dimensions, ptr::null(), items, group, after.as_slice()) }
            .map(Event::new)
            .map_err(failure("launch a kernel"))
    }

    pub fn flush(&self) -> Result<()> {
        self.0.flush().map_err(failure("start a batch"))
    }

    pub fn finish(&self) -> Result<()> {
        self.0.finish().map_err(failure("finish a batch"))
    }
}
