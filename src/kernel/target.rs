//! What kernels are written for.

use crate::batch::Capacity;

/// How packets are spread over work-items.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// A few work-items, each with a run of packets: for CPUs.
    Runs,
    /// A work-item or more for each packet: for GPUs.
    Wide,
}

/// Which flows a device judges: those whose hash leaves `index` when divided by `count`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub const ALL: Self = Self { index: 0, count: 1 };
}

/// One device, and the batches that it will judge.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub work_group: usize,
    /// The compute units that share a launch.
    pub cores: usize,
    pub share: Share,
    pub capacity: Capacity,
    /// In bytes.
    pub largest_buffer: u64,
    /// Whether kernels keep a pulse, and drop barred packets.
    pub is_live: bool,
}

impl Target {
    pub fn layout(&self) -> Layout {
        if self.work_group == 1 { Layout::Runs } else { Layout::Wide }
    }
}
