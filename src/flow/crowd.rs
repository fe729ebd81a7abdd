//! Whether this process runs short-lived pipelines side by side, as a hunt does.

use std::sync::atomic::{AtomicUsize, Ordering};

static PIPELINES: AtomicUsize = AtomicUsize::new(0);

/// From now on, new tables get their pages only when they use them, and new crews take only a share of the cores.
pub fn expect_pipelines(count: usize) {
    PIPELINES.store(count, Ordering::Relaxed);
}

pub fn pipelines() -> Option<usize> {
    Some(PIPELINES.load(Ordering::Relaxed)).filter(|count| *count > 0)
}
