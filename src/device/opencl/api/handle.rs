//! Releases OpenCL objects without opencl3's panic, as a lost device may refuse even that.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use opencl3::command_queue::{CommandQueue, release_command_queue};
use opencl3::event::{Event, release_event};
use opencl3::kernel::{Kernel, release_kernel};
use opencl3::memory::{Buffer, ClMem, release_mem_object};

/// A wrapper that owns nothing but its handle.
pub trait Handle {
    /// # Safety
    /// Called once, and the wrapper is neither used nor dropped afterwards.
    unsafe fn release(&self);
}

macro_rules! released_by {
    ($($wrapper:ty => $release:ident,)*) => {$(
        impl Handle for $wrapper {
            unsafe fn release(&self) {
                // SAFETY: the caller gives up the wrapper's one reference.
                let _ = unsafe { $release(self.get()) };
            }
        }
    )*};
}

released_by! {
    Buffer<u8> => release_mem_object,
    CommandQueue => release_command_queue,
    Event => release_event,
    Kernel => release_kernel,
}

#[derive(derive_more::Deref)]
#[deref(forward)]
pub struct Owned<T: Handle>(ManuallyDrop<T>);

impl<T: Handle> Owned<T> {
    pub fn new(wrapper: T) -> Self {
        Self(ManuallyDrop::new(wrapper))
    }
}

impl<T: Handle> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the last use, and `ManuallyDrop` keeps the wrapper from releasing it again.
        unsafe { self.0.release() }
    }
}
