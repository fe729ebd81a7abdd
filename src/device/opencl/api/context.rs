//! An open device, and what is made on it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use opencl3::command_queue::{self as raw, CommandQueue};
use opencl3::device::CL_DEVICE_TYPE_CPU;
use opencl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BUILD_OPTIONS, ClError};
use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, ClMem};
use opencl3::types::CL_BLOCKING;

use super::handle::Owned;
use super::objects::{Buffer, Program, address, failure};
use super::queue::{Queue, ZEROES};
use crate::batch::Anchor;
use crate::error::Result;

const HUGE_PAGE: usize = 2 << 20;

pub struct Context {
    context: opencl3::context::Context,
    device: opencl3::device::Device,
}

impl Context {
    pub fn new(device: opencl3::device::Device) -> Result<Self> {
        let context = opencl3::context::Context::from_device(&device).map_err(failure("open the device"))?;
        Ok(Self { context, device })
    }

    pub fn handles(&self) -> (*mut c_void, *mut c_void) {
        (self.context.get(), self.device.id())
    }

    /// An in-order queue.
    pub fn queue(&self) -> Result<Queue> {
        self.queue_with(false)
    }

    /// An in-order queue, whose events may have [`Event::times`].
    pub fn queue_with(&self, times: bool) -> Result<Queue> {
        let properties = if times { raw::CL_QUEUE_PROFILING_ENABLE } else { 0 };
        let queue = CommandQueue::create_default(&self.context, properties).map_err(failure("create a queue"))?;
        Ok(Queue::new(queue))
    }

    /// A device buffer, with undefined contents.
    pub fn buffer(&self, size: usize) -> Result<Buffer> {
        // SAFETY: no host pointer is passed.
        let buffer =
            unsafe { opencl3::memory::Buffer::create(&self.context, CL_MEM_READ_WRITE, size.max(1), ptr::null_mut()) };
        Ok(Buffer { buffer: Owned::new(buffer.map_err(failure(&format!("allocate {size} bytes")))?), _memory: None })
    }

    /// A device buffer of at least `size` zero bytes.
    pub fn zeroed(&self, queue: &Queue, size: usize) -> Result<Buffer> {
        let size = size.max(1).next_multiple_of(ZEROES.len());
        let buffer = self.buffer(size)?;
        if size >= 2 * HUGE_PAGE && self.device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_CPU != 0) {
            // They only make look-ups faster, so a failure does not matter.
            let _ = ask_for_huge_pages(queue, &buffer, size);
        }
        queue.clear(&buffer, 0, size).map_err(|error| error.within(format!("allocating {size} bytes")))?;
        Ok(buffer)
    }

    /// A buffer over part of our own memory.
    pub fn wrap(&self, memory: &Anchor, part: Range<usize>) -> Result<Buffer> {
        let flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR;
        let start = address(memory, &part)?;
        // SAFETY: the range lies within the mapping, which the buffer keeps alive.
        let buffer = unsafe { opencl3::memory::Buffer::create(&self.context, flags, part.len(), start) };
        Ok(Buffer { buffer: Owned::new(buffer.map_err(failure("use host memory"))?), _memory: Some(memory.clone()) })
    }

    /// A buffer over part of another, from a multiple of 1,024 bytes.
    pub fn part(&self, whole: &Buffer, part: Range<usize>) -> Result<Buffer> {
        // SAFETY: the driver checks the range, and keeps the whole alive for as long as the part.
        let buffer = unsafe { whole.buffer.create_sub_buffer(CL_MEM_READ_WRITE, part.start, part.len()) };
        Ok(Buffer { buffer: Owned::new(buffer.map_err(failure("divide a buffer"))?), _memory: None })
    }

    /// Makes the driver lock memory, so that copies from it run at the link's rate.
    pub fn pin(&self, memory: &Anchor) -> Result<Pin> {
        let (buffer, queue) = (self.wrap(memory, 0..memory.size())?, self.queue()?);
        let (mut mapped, flags) = (ptr::null_mut(), CL_MAP_READ | CL_MAP_WRITE);
        // SAFETY: maps the whole of a live buffer. `Pin` unmaps it.
        unsafe { queue.0.enqueue_map_buffer(&*buffer.buffer, CL_BLOCKING, flags, 0, memory.size(), &mut mapped, &[]) }
            .map(Owned::new)
            .map_err(failure("pin host memory"))?;
        Ok(Pin { buffer, queue, mapped: mapped as usize })
    }

    /// The program, or `None` where the source or the options are at fault; and the compiler's messages.
    pub fn build(&self, source: &str, options: &str) -> Result<(Option<Arc<Program>>, String)> {
        let mut program =
            opencl3::program::Program::create_from_source(&self.context, source).map_err(failure("load a program"))?;
        // Oclgrind cannot run the intrinsics that optimising and inlining make.
        let is_simulator = self.device.name().is_ok_and(|name| name.starts_with("Oclgrind"));
        let ours = if is_simulator { "-cl-std=CL1.2 -cl-opt-disable -DPKS_SIMULATED" } else { "-cl-std=CL1.2" };
        let built = program.build(&[self.device.id()], format!("{ours} {options}").trim_end());
        let log = program.get_build_log(self.device.id()).unwrap_or_default();
        match built {
            Ok(()) => Ok((Some(Arc::new(Program { program, device: self.device })), log)),
            Err(ClError(CL_BUILD_PROGRAM_FAILURE)) => Ok((None, log)),
            Err(ClError(CL_INVALID_BUILD_OPTIONS)) => {
                Ok((None, format!("{log}\nthis device's compiler does not know all of the build options {options}")))
            }
            Err(error) => Err(failure("build a program")(error)),
        }
    }
}

/// For a CPU's buffer that is not yet touched. With small pages, each look-up in a large table would miss the TLB.
fn ask_for_huge_pages(queue: &Queue, buffer: &Buffer, size: usize) -> std::result::Result<(), ClError> {
    let mut start = ptr::null_mut();
    // SAFETY: maps the whole of a live buffer, advises on pages within that, which changes no byte, and unmaps it.
    unsafe {
        Owned::new(queue.0.enqueue_map_buffer(&*buffer.buffer, CL_BLOCKING, CL_MAP_READ, 0, size, &mut start, &[])?);
        let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
        libc::madvise(start.byte_add(skipped), (size - skipped) / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE);
        queue.0.enqueue_unmap_mem_object(buffer.buffer.get(), start, &[]).map(Owned::new).map(drop)
    }
}

/// Memory stays pinned while this lives.
pub struct Pin {
    buffer: Buffer,
    queue: Queue,
    mapped: usize,
}

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: `mapped` came from mapping this buffer, and is unmapped once.
        let unmap =
            unsafe { self.queue.0.enqueue_unmap_mem_object(self.buffer.buffer.get(), self.mapped as *mut _, &[]) };
        drop(unmap.map(Owned::new));
        let _ = self.queue.finish();
    }
}
