//! The fixed set of batches that circulates through the pipeline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Batch, Capacity, Descriptor, Placement};
use crate::error::Result;

/// A handle on the empty batches. Clones share them.
#[derive(Clone)]
pub struct Pool {
    id: u64,
    empty: Receiver<Batch>,
    returns: Sender<Batch>,
    placements: Arc<[Placement]>,
    capacity: Capacity,
}

impl Pool {
    pub fn new(batches: usize, capacity: Capacity) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = MADE.fetch_add(1, Ordering::Relaxed);
        let (returns, empty) = bounded(batches);
        let batches: Vec<Batch> = (0..batches).map(|id| Batch::new(id, capacity)).collect::<Result<_>>()?;
        let pool = Self { id, empty, returns, placements: batches.iter().map(Batch::placement).collect(), capacity };
        batches.into_iter().for_each(|batch| pool.put(batch));
        Ok(pool)
    }

    /// An empty batch, if one comes back within `patience`.
    pub fn take(&self, patience: Duration) -> Option<Batch> {
        self.empty.recv_timeout(patience).ok()
    }

    pub fn put(&self, mut batch: Batch) {
        batch.clear();
        // The channel has room for every batch, and this handle keeps it connected.
        let _ = self.returns.try_send(batch);
    }

    /// A batch to take the place of one that a hung device will not give back, with the same `len` packets.
    /// No device knows its memory. The device must not be one that writes to these packets.
    pub fn replace_stranded(&self, id: usize, len: usize) -> Result<Batch> {
        let (placement, mut batch) = (&self.placements[id], Batch::new(id, self.capacity)?);
        let (mut descriptors, mut filler) = (vec![Descriptor::default(); len], batch.filler());
        placement.memory.copy_to(placement.descriptors.start, bytemuck::cast_slice_mut(&mut descriptors));
        placement.memory.copy_to(placement.bytes.start, filler.bytes);
        descriptors.iter().for_each(|descriptor| _ = filler.describe(*descriptor));
        batch.origin.link_types.extend(descriptors.first().map(|descriptor| descriptor.link_type));
        Ok(batch)
    }

    /// No other pool of this process has it.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// Where each batch lies in memory, by [`Batch::id`].
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }
}
