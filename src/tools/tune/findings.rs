//! What the search has found so far. It can be reported at any moment.

use std::time::Duration;

use super::knobs::{Knob, Setting};
use super::timing::Sample;
use super::verdicts::Difference;
use crate::error::Error;

/// The index of the trial that changes nothing.
pub const START: usize = 0;

#[derive(Debug, Clone)]
pub enum Status {
    Unfinished,
    /// Its verdicts are right, and it has been timed.
    Measured,
    /// It has held the best place.
    Led,
    Rejected(Difference),
    /// It does not compile, or the device refuses it.
    Skipped(Error),
}

pub struct Trial {
    pub setting: Setting,
    pub status: Status,
    /// The sum of its samples.
    pub total: Sample,
    pub samples: usize,
    /// Its speed over that of the best one at the time.
    pub ratio: Option<f64>,
}

impl Trial {
    pub fn is_sound(&self) -> bool {
        matches!(self.status, Status::Measured | Status::Led)
    }
}

#[derive(Default)]
pub struct Findings {
    pub device: String,
    pub max_latency: Option<Duration>,
    pub knobs: Vec<Knob>,
    pub trials: Vec<Trial>,
    pub best: usize,
    /// The best one's speed over the starting one's, from a contest of their own.
    pub speedup: Option<f64>,
    pub checked_packets: u64,
    /// Whether everything was tried.
    pub is_complete: bool,
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn new(max_latency: Option<Duration>) -> Self {
        Self { max_latency, ..Self::default() }
    }

    /// Returns its index.
    pub fn begin(&mut self, setting: Setting) -> usize {
        let total = Sample::default();
        self.trials.push(Trial { setting, status: Status::Unfinished, total, samples: 0, ratio: None });
        self.trials.len() - 1
    }

    /// The best place goes back to the start if its holder turns out to be wrong.
    pub fn note(&mut self, trial: usize, status: Status) {
        self.trials[trial].status = status;
        if trial == self.best && !self.trials[trial].is_sound() {
            self.best = START;
        }
    }

    pub fn is_late(&self, trial: &Trial) -> bool {
        trial.total.latencies.exceed(self.max_latency)
    }

    /// False if there is nothing to report.
    pub fn conclude(&mut self) -> bool {
        if !self.trials.get(START).is_some_and(Trial::is_sound) {
            return false;
        }
        // Later samples can put the best one over the bound that it was chosen under.
        if self.is_late(&self.trials[self.best]) {
            let speed = |index: &usize| self.trials[*index].total.per_second(self.trials[*index].total.packets);
            let fits = |index: &usize| self.trials[*index].is_sound() && !self.is_late(&self.trials[*index]);
            let fastest = (0..self.trials.len()).filter(fits).max_by(|one, other| speed(one).total_cmp(&speed(other)));
            if let Some(other) = Some(START).filter(fits).or(fastest) {
                (self.best, self.speedup) = (other, None);
            }
        }
        true
    }

    pub fn changes<'a>(&'a self, trial: &'a Trial) -> impl Iterator<Item = (&'a Knob, toml::Value)> {
        trial.setting.iter().map(|(&knob, &number)| (&self.knobs[knob], self.knobs[knob].value(number)))
    }

    pub fn name(&self, trial: &Trial) -> String {
        let changes: Vec<String> =
            self.changes(trial).map(|(knob, value)| format!("{} = {value}", knob.name)).collect();
        if changes.is_empty() { "the starting settings".to_owned() } else { changes.join(", ") }
    }
}
