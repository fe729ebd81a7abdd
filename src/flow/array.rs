//! Large tables that start as zeroes.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::crowd;
use crate::batch::Memory;
use crate::error::{Error, Result};
use crate::process::{lock, memory_left};

static IS_SHARED: AtomicBool = AtomicBool::new(false);

/// From now on, tables are memory that another process can take over.
pub fn share_tables() {
    IS_SHARED.store(true, Ordering::Relaxed);
}

/// All that is kept of flows consists of these.
pub enum Leaf<'a> {
    Memory(&'a mut Memory),
    Number(&'a mut u64),
}

impl Leaf<'_> {
    pub fn visit_number<T: Copy + TryFrom<u64> + TryInto<u64>>(number: &mut T, visit: &mut dyn FnMut(Leaf)) {
        let mut wide = (*number).try_into().unwrap_or(0);
        visit(Leaf::Number(&mut wide));
        *number = T::try_from(wide).unwrap_or(*number);
    }
}

pub struct Array<T> {
    memory: Memory,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Array<T> {
    /// `key` is the setting that decides its length.
    pub fn new(len: usize, key: &str) -> Result<Self> {
        let size = len * size_of::<T>();
        let allocate = if IS_SHARED.load(Ordering::Relaxed) { Memory::shared } else { Memory::new };
        let mut memory = allocate(size.max(1)).map_err(|error| refusal(size, key, error))?;
        // Packets must not wait for the kernel to find pages.
        if crowd::pipelines().is_none() {
            memory.reserve();
        }
        Ok(Self { memory, len, element: PhantomData })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn clear(&mut self) {
        self.memory.bytes_mut().fill(0);
    }

    pub fn leaf(&mut self) -> Leaf<'_> {
        Leaf::Memory(&mut self.memory)
    }

    #[inline]
    pub fn all(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.memory.bytes_mut()[..self.len * size_of::<T>()])
    }
}

fn refusal(size: usize, key: &str, why: impl Display) -> Error {
    Error::invalid(format!("cannot take {} MiB for flows: {why}; lower {key}", size >> 20))
}

/// Memory that is asked for in parts would be granted, and the process killed for using it.
pub fn refuse_beyond_machine(size: usize, key: &str) -> Result<()> {
    if size.saturating_add(crowd::promise(size)) as u64 <= memory_left() {
        return Ok(());
    }
    let jobs = if crowd::pipelines() > Some(1) { " or --jobs" } else { "" };
    Err(refusal(size, &format!("{key}{jobs}"), "this machine has less left"))
}

/// An array in pieces, each for one thread at a time.
pub struct Sharded<T> {
    /// With the length of all but the last.
    pieces: Mutex<(usize, Pieces<T>)>,
    len: usize,
    key: &'static str,
}

pub type Pieces<T> = Arc<[Mutex<Array<T>>]>;

impl<T: Pod> Sharded<T> {
    pub fn new(len: usize, piece_len: usize, key: &'static str) -> Result<Self> {
        refuse_beyond_machine(len * size_of::<T>(), key)?;
        let pieces =
            (0..len).step_by(piece_len).map(|start| Array::new(piece_len.min(len - start), key).map(Mutex::new));
        Ok(Self { pieces: Mutex::new((piece_len, pieces.collect::<Result<_>>()?)), len, key })
    }

    pub fn clear(&self) {
        lock(&self.pieces).1.iter().for_each(|piece| lock(piece).clear());
    }

    pub fn visit_leaves(&self, visit: &mut dyn FnMut(Leaf)) {
        lock(&self.pieces).1.iter().for_each(|piece| visit(lock(piece).leaf()));
    }

    /// A chain that has other shards than the one before it has the elements dealt out anew.
    pub fn pieces(&self, piece_len: usize) -> Result<Pieces<T>> {
        let mut ours = lock(&self.pieces);
        if ours.0 != piece_len {
            let (old_len, old) = &*ours;
            let new = lock(&Self::new(self.len, piece_len, self.key)?.pieces).1.clone();
            for at in 0..self.len {
                lock(&new[at / piece_len]).all()[at % piece_len] = lock(&old[at / old_len]).all()[at % old_len];
            }
            *ours = (piece_len, new);
        }
        Ok(Arc::clone(&ours.1))
    }
}
