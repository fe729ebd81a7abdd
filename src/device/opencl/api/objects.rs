//! Buffers, programs, kernels and events.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use opencl3::error_codes::ClError;
use opencl3::memory::ClMem;
use opencl3::types::{cl_event, cl_int};

use super::handle::Owned;
use crate::batch::Anchor;
use crate::error::{Error, Result};
use crate::kernel::KernelLimits;

pub fn failure<E: Into<ClError>>(step: &str) -> impl Fn(E) -> Error {
    move |error| Error::failed(format!("OpenCL could not {step}: {}", error.into()))
}

pub(super) fn address(memory: &Anchor, part: &Range<usize>) -> Result<*mut c_void> {
    if part.start > part.end || part.end > memory.size() {
        return Err(Error::failed("a transfer lies outside its batch; please report this bug"));
    }
    Ok(memory.address().wrapping_add(part.start).cast())
}

pub struct Buffer {
    pub(super) buffer: Owned<opencl3::memory::Buffer<u8>>,
    pub(super) _memory: Option<Anchor>,
}

pub struct Program {
    pub(super) program: opencl3::program::Program,
    pub(super) device: opencl3::device::Device,
}

impl Program {
    pub fn kernel(self: &Arc<Self>, name: &str) -> Result<Kernel> {
        let kernel =
            Owned::new(opencl3::kernel::Kernel::create(&self.program, name).map_err(failure("create a kernel"))?);
        let largest_group = kernel.get_work_group_size(self.device.id()).map_err(failure("query a kernel"))?;
        Ok(Kernel { kernel, program: Arc::clone(self), largest_group })
    }
}

/// A kernel does not keep the buffers that are set as its arguments alive: its owner does.
pub struct Kernel {
    pub(super) kernel: Owned<opencl3::kernel::Kernel>,
    program: Arc<Program>,
    pub largest_group: usize,
}

impl Kernel {
    /// Ask before any argument is set.
    pub fn limits(&self) -> Result<KernelLimits> {
        let (device, failed) = (self.program.device, failure::<ClError>("query a kernel"));
        Ok(KernelLimits {
            largest_group: self.largest_group,
            longest_sides: device.max_work_item_sizes().map_err(&failed)?,
            local_memory: device.local_mem_size().map_err(&failed)? as usize,
            local_memory_used: self.kernel.get_local_mem_size(device.id()).map_err(&failed)? as usize,
        })
    }

    pub fn set_local(&mut self, index: u32, bytes: usize) -> Result<()> {
        // SAFETY: no memory of ours is passed.
        unsafe { self.kernel.set_arg_local_buffer(index, bytes) }.map_err(failure("set aside local memory"))
    }

    pub fn set_buffer(&mut self, index: u32, buffer: &Buffer) -> Result<()> {
        // SAFETY: the value is a live buffer handle, and the driver checks its size against the parameter.
        unsafe { self.kernel.set_arg(index, &buffer.buffer.get()) }.map_err(failure("set a buffer argument"))
    }

    pub fn set_scalar(&mut self, index: u32, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver copies `bytes`. Generated kernels have a scalar wherever one is set.
        unsafe { opencl3::kernel::set_kernel_arg(self.kernel.get(), index, bytes.len(), bytes.as_ptr().cast()) }
            .map_err(failure("set a scalar argument"))
    }
}

#[derive(Clone)]
pub struct Event(pub(super) Arc<Owned<opencl3::event::Event>>);

impl Event {
    pub(super) fn new(event: opencl3::event::Event) -> Self {
        Self(Arc::new(Owned::new(event)))
    }

    pub(super) fn from_raw(event: std::result::Result<cl_event, cl_int>, step: &str) -> Result<Self> {
        event.map(|event| Self::new(event.into())).map_err(failure(step))
    }

    /// Fails if the command did.
    pub fn wait(&self) -> Result<()> {
        self.0.wait().map_err(failure("run the filters"))
    }

    /// False once it is complete or has failed.
    pub fn is_pending(&self) -> bool {
        self.0.command_execution_status().is_ok_and(|status| status.0 > opencl3::event::CL_COMPLETE)
    }

    /// When a complete command was queued, began and ended, in the device's nanoseconds.
    pub fn times(&self) -> Option<[u64; 3]> {
        let (queued, began) = (self.0.profiling_command_queued().ok()?, self.0.profiling_command_start().ok()?);
        Some([queued, began, self.0.profiling_command_end().ok()?])
    }
}
