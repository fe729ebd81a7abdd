//! Waits for conditions.

use std::time::{Duration, Instant};

/// How long to wait for something that must happen. Only a failing test waits this long, but on a busy machine a
/// daemon may compile for a minute.
pub const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(10);

/// Waits for a condition, and says whether it came about.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}

/// Waits until `attempt` succeeds, or else fails with what it said last.
#[track_caller]
pub fn await_ok(mut attempt: impl FnMut() -> Result<(), String>) {
    let mut state = String::new();
    assert!(eventually(|| attempt().map_err(|said| state = said).is_ok()), "gave up at:\n{state}");
}
