//! Large tables that start as zeroes.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::batch::Memory;
use crate::error::{Error, Result};

pub struct Array<T> {
    memory: Memory,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Array<T> {
    /// `key` is the setting that decides its length.
    pub fn new(len: usize, key: &str) -> Result<Self> {
        let size = len * size_of::<T>();
        let refusal =
            |why: String| Error::invalid(format!("cannot take {} MiB for flows: {why}; lower {key}", size >> 20));
        if nix::sys::sysinfo::sysinfo().is_ok_and(|machine| size as u64 > machine.ram_total()) {
            return Err(refusal("this machine has less".into()));
        }
        let mut memory = Memory::new(size.max(1)).map_err(|error| refusal(error.to_string()))?;
        // Packets must not wait for the kernel to find pages.
        memory.bytes_mut().iter_mut().step_by(4096).for_each(|byte| *byte = std::hint::black_box(0));
        Ok(Self { memory, len, element: PhantomData })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn all(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.memory.bytes_mut()[..self.len * size_of::<T>()])
    }
}
