//! Keeps what a thread warns of during some work, for the client that asked for it.

use std::cell::RefCell;

const MOST_KEPT: usize = 200;

thread_local!(static KEPT: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

/// For the logger.
pub fn note_warning(text: &str) {
    let keep = |kept: &RefCell<Option<Vec<String>>>| {
        kept.borrow_mut().iter_mut().filter(|kept| kept.len() < MOST_KEPT).for_each(|kept| kept.push(text.into()));
    };
    // A thread may log while it ends.
    let _ = KEPT.try_with(keep);
}

pub(super) fn with_warnings<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    KEPT.set(Some(Vec::new()));
    (work(), KEPT.take().unwrap_or_default())
}
