//! When to rebuild a device, when to trace its chain, and when only a restart can help. The time is passed in.

use std::time::{Duration, Instant};

use crate::device::SLOWEST_BATCH;
use crate::engine::Health;

/// The pause before a rebuild doubles between these, for as long as rebuilding is in vain.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Tracing costs speed, so it ends after this long without a fault.
const LONGEST_TRACE: Duration = Duration::from_secs(600);
/// What a batch may take beyond the device's time.
const OWN_TIME: Duration = Duration::from_secs(30);
/// A longer time between two steps is taken for a suspension.
const LONGEST_STEP: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// To be followed by [`Recovery::end_rebuild`].
    Rebuild,
    Trace(bool),
    /// One of our own threads is stuck with a batch.
    Exit,
}

pub struct Recovery {
    pause: Duration,
    last_rebuild: Instant,
    is_rebuilding: bool,
    /// When tracing begins or ends.
    trace: Option<(bool, Instant)>,
    longest_stall: Duration,
    /// The latest progress, when it was looked at, and how long it has been the same.
    stall: (Option<u64>, Instant, Duration),
}

impl Recovery {
    pub fn new(deadline: Duration, now: Instant) -> Self {
        let (longest_stall, stall) = (deadline * SLOWEST_BATCH + OWN_TIME, (None, now, Duration::ZERO));
        Self { pause: Duration::ZERO, last_rebuild: now, is_rebuilding: false, trace: None, longest_stall, stall }
    }

    /// `progress` is as [`crate::engine::Pipeline::progress`].
    pub fn step(&mut self, now: Instant, health: Health, progress: Option<u64>) -> Option<Step> {
        let (earlier, looked, lasted) = self.stall;
        let is_stalled = progress.is_some() && progress == earlier;
        self.stall = (progress, now, if is_stalled { lasted + LONGEST_STEP.min(now - looked) } else { Duration::ZERO });
        if self.stall.2 > self.longest_stall {
            return Some(Step::Exit);
        } else if health == Health::Judging {
            let (is_traced, _) = self.trace.take_if(|(_, at)| *at <= now)?;
            self.trace = is_traced.then(|| (false, now + LONGEST_TRACE));
            return Some(Step::Trace(is_traced));
        }
        self.next_rebuild(health).filter(|at| *at <= now)?;
        self.is_rebuilding = true;
        Some(Step::Rebuild)
    }

    pub fn next_rebuild(&self, health: Health) -> Option<Instant> {
        (health == Health::Down && !self.is_rebuilding).then(|| self.last_rebuild + self.pause)
    }

    pub fn end_rebuild(&mut self, now: Instant, was_in_vain: bool) {
        self.pause = if was_in_vain { (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) } else { Duration::ZERO };
        (self.is_rebuilding, self.last_rebuild, self.trace) = (false, now, Some((true, now)));
    }
}
