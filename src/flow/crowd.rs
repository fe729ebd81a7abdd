//! Whether this process runs short-lived pipelines, one or more at a time, as a hunt does.

use std::sync::atomic::{AtomicUsize, Ordering};

static PIPELINES: AtomicUsize = AtomicUsize::new(0);
static PROMISED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The next so many get their tables' pages only when they use or clear them, and each takes a share of the cores.
/// Earlier ones have ended.
pub fn expect_pipelines(count: usize) {
    PIPELINES.store(count, Ordering::Relaxed);
    PROMISED_BYTES.store(0, Ordering::Relaxed);
}

pub fn pipelines() -> Option<usize> {
    Some(PIPELINES.load(Ordering::Relaxed)).filter(|count| *count > 0)
}

/// Notes a table, and returns the size of the earlier ones, which the kernel may not count yet.
pub fn promise(bytes: usize) -> usize {
    pipelines().map_or(0, |_| PROMISED_BYTES.fetch_add(bytes, Ordering::Relaxed))
}
