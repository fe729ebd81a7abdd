//! The fixed set of batches that circulates through the pipeline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Batch, Capacity, Memory, Placement};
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
        Self::with_sharing(batches, capacity, false)
    }

    /// `is_shared` lets another process map the batches.
    pub fn with_sharing(batches: usize, capacity: Capacity, is_shared: bool) -> Result<Self> {
        let batch = |id| Batch::allocate(id, capacity, if is_shared { Memory::shared } else { Memory::new });
        let batches: Vec<Batch> = (0..batches).map(batch).collect::<Result<_>>()?;
        let pool = Self::around(&batches, capacity);
        batches.into_iter().for_each(|batch| pool.put(batch));
        Ok(pool)
    }

    /// One whose batches are all out.
    pub fn around(batches: &[Batch], capacity: Capacity) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (id, (returns, empty)) = (MADE.fetch_add(1, Ordering::Relaxed), bounded(batches.len()));
        Self { id, empty, returns, placements: batches.iter().map(Batch::placement).collect(), capacity }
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
