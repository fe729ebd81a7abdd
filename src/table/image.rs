//! Lays out a table: a header, then parts that the header finds by byte offset.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};

/// Parts start on a cache line, and kernels may read a few words past the last.
const ALIGNMENT: usize = 64;

/// A compiled list.
pub struct Table {
    pub image: Vec<u8>,
    /// For each rule, its line in the file or its position in an inline list, from 1.
    pub lines: Vec<u32>,
    /// `None` for a kind that is not searched for in bytes.
    pub lengths: Option<Lengths>,
}

/// How long a list's matches can be.
#[repr(C)]
#[derive(Default, Clone, Copy, Pod, Zeroable)]
pub struct Lengths {
    /// Of the entries that have a bound.
    pub longest: u32,
    /// The line of the first that has none, or 0.
    pub first_unbounded: u32,
}

/// A table under construction, whose header is an `H`.
pub struct Image<H> {
    bytes: Vec<u8>,
    header: PhantomData<H>,
}

impl<H: Pod> Image<H> {
    pub fn new() -> Self {
        Self { bytes: vec![0; size_of::<H>()], header: PhantomData }
    }

    /// Appends a part and returns its offset.
    pub fn add<T: Pod>(&mut self, part: &[T]) -> Result<u32> {
        let offset = self.bytes.len().next_multiple_of(ALIGNMENT);
        if u32::try_from(offset + size_of_val(part)).is_err() {
            return Err(Error::invalid("the list's table would exceed 4 GiB; split the list among several filters"));
        }
        self.bytes.resize(offset, 0);
        self.bytes.extend_from_slice(bytemuck::cast_slice(part));
        Ok(offset as u32)
    }

    pub fn finish(mut self, header: &H) -> Vec<u8> {
        self.bytes[..size_of::<H>()].copy_from_slice(bytemuck::bytes_of(header));
        self.bytes.resize(self.bytes.len() + ALIGNMENT, 0);
        self.bytes
    }
}
