//! When to rebuild a device, and when to leave it to a restart. The time is passed in.

use std::time::{Duration, Instant};

use super::fault_note::FaultNote;
use crate::config::{Fallback, Processor};
use crate::engine::Health;

/// The pause before a rebuild doubles between these, for as long as faults follow each other.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After this much judging, an earlier run's fault is forgotten.
const PROBATION: Duration = Duration::from_secs(600);
/// A rebuild that has neither succeeded nor failed by then is stuck in the driver.
const LONGEST_REBUILD: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// To be followed by [`Recovery::end_rebuild`].
    Rebuild,
    /// With the reason.
    Exit(&'static str),
}

pub struct Recovery {
    note: FaultNote,
    /// How long to carry on without the device, the first time.
    restart_after: Duration,
    /// Whether an exit is likely to be followed by a restart.
    is_supervised: bool,
    health: Health,
    since: Instant,
    pause: Duration,
    last_rebuild: Instant,
    is_rebuilding: bool,
    has_given_up: bool,
}

impl Recovery {
    pub fn new(settings: &Processor, note: FaultNote, is_supervised: bool, now: Instant) -> Self {
        // With "drop" the link is down already, and a restart is the quickest way back.
        let restart_after =
            if settings.on_failure == Fallback::Forward { settings.restart_after } else { Duration::ZERO };
        let (health, since, last_rebuild) = (Health::Judging, now, now);
        let (pause, is_rebuilding, has_given_up) = Default::default();
        Self { note, restart_after, is_supervised, health, since, pause, last_rebuild, is_rebuilding, has_given_up }
    }

    /// `has_obstacle` says that the last rebuild failed.
    pub fn step(&mut self, now: Instant, health: Health, has_obstacle: bool) -> Option<Step> {
        self.observe(now, health);
        let lasted = now - self.since;
        let is_overdue = lasted >= self.note.patience(self.restart_after);
        let reason = match health {
            _ if self.has_given_up => return None,
            Health::Hung if is_overdue => {
                "the device has hung, so pktsieve exits to be restarted; mend the filter that loops, or raise deadline"
            }
            // NVIDIA's driver gives no new context to a process whose kernel has made a bad access.
            Health::Down if is_overdue && self.is_supervised && (has_obstacle || lasted > LONGEST_REBUILD) => {
                "the device cannot be rebuilt, so pktsieve exits to be restarted; run `pktsieve doctor`"
            }
            Health::Judging if lasted > PROBATION => {
                self.note.clear();
                return None;
            }
            _ => {
                self.next_rebuild().filter(|at| *at <= now)?;
                self.is_rebuilding = true;
                return Some(Step::Rebuild);
            }
        };
        self.has_given_up = true;
        self.note.add_fault();
        Some(Step::Exit(reason))
    }

    fn observe(&mut self, now: Instant, health: Health) {
        if std::mem::replace(&mut self.health, health) == health {
            return;
        }
        self.since = now;
        if health == Health::Down && std::mem::replace(&mut self.last_rebuild, now) + 2 * LONGEST_PAUSE < now {
            self.pause = Duration::ZERO;
        }
    }

    pub fn next_rebuild(&self) -> Option<Instant> {
        (self.health == Health::Down && !self.is_rebuilding).then(|| self.last_rebuild + self.pause)
    }

    pub fn end_rebuild(&mut self, now: Instant, has_succeeded: bool) {
        (self.is_rebuilding, self.last_rebuild, self.pause) =
            (false, now, (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        // It may have failed again already, and that is a new fault.
        if has_succeeded && self.health == Health::Down {
            self.observe(now, Health::Judging);
        }
    }

    /// A clean stop starts the series of faults again.
    pub fn end(mut self) {
        if !self.has_given_up {
            self.note.clear();
        }
    }
}
