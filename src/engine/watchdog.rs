//! The health of a live pipeline's device, and what becomes of packets while it is replaced. The time is passed in.

use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::pace::Pace;
use super::quarantine::{Quarantine, Suspect};
use crate::batch::Batch;
use crate::config::{Fallback, Processor};
use crate::error::{Error, Result};
use crate::process::lock;

/// Faults that are closer than this may be someone's doing, so they let nothing pass.
const REPEAT: Duration = Duration::from_secs(60);
/// The longest that packets wait for a rebuild.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// Whether packets are being judged.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Judging,
    /// The device has failed, or is not ready yet.
    #[default]
    #[strum(to_string = "rebuilding")]
    Down,
}

impl Health {
    /// Refuses what needs a working device.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Judging => Ok(()),
            Self::Down => Err(Error::failed("the device has failed; try again once it is rebuilt")),
        }
    }
}

#[derive(Default)]
struct State {
    health: Health,
    failures: u64,
    latest_fault: Option<Instant>,
    has_suspect: bool,
    /// Until then, packets wait for the rebuild, and none passes unjudged.
    hold: Option<Instant>,
    /// Whether this chain has.
    has_judged: bool,
}

pub struct Watchdog {
    on_failure: Fallback,
    pub pace: Pace,
    pub quarantine: Quarantine,
    state: Mutex<State>,
    released: Condvar,
    pub on_fault: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Watchdog {
    pub fn new(&Processor { on_failure, deadline, .. }: &Processor) -> Self {
        let (quarantine, state, released, on_fault) = Default::default();
        Self { on_failure, pace: Pace::new(deadline), quarantine, state, released, on_fault }
    }

    pub fn health(&self) -> Health {
        lock(&self.state).health
    }

    /// How often the device has failed or hung.
    pub fn failures(&self) -> u64 {
        lock(&self.state).failures
    }

    /// Whether the latest fault came with a batch, so that a filter may have caused it.
    pub fn suspects_a_filter(&self) -> bool {
        lock(&self.state).has_suspect
    }

    /// Whether the chain may fail whatever the packets are.
    pub fn doubts_the_chain(&self) -> bool {
        let state = lock(&self.state);
        state.has_suspect && !state.has_judged
    }

    /// A new device takes over.
    pub fn end_failure(&self) {
        lock(&self.state).health = Health::Judging;
        self.end_hold();
    }

    /// Packets get `on_failure` from now on, unless there is a device.
    pub fn end_hold(&self) {
        lock(&self.state).hold = None;
        self.released.notify_all();
    }

    /// For other filters, which have done no harm yet.
    pub fn pardon(&self) {
        lock(&self.state).has_judged = false;
        self.quarantine.lift();
    }

    /// Stops using the device, and asks for it to be rebuilt.
    pub fn report_fault(&self, error: &Error, suspect: Option<Suspect>, now: Instant) {
        let mut state = lock(&self.state);
        if state.health != Health::Judging {
            return;
        }
        let since = state.latest_fault.replace(now).map(|latest| now.saturating_duration_since(latest));
        (state.health, state.failures, state.has_suspect) = (Health::Down, state.failures + 1, suspect.is_some());
        let is_repeated = since.is_some_and(|since| since < REPEAT);
        let waits = is_repeated || self.on_failure == Fallback::Drop;
        state.hold = waits.then(|| now + LONGEST_HOLD);
        drop(state);
        log::error!("{error}; packets {} until the device is rebuilt", self.fate());
        self.pace.start_again();
        suspect.inspect(|suspect| self.quarantine.accuse(*suspect, since, now));
        self.on_fault.get().inspect(|notify| notify());
    }

    pub fn note_judged(&self, batch: &Batch, submitted: Instant, now: Instant) {
        self.pace.note(batch.len(), submitted, now);
        if batch.descriptors().iter().any(|packet| !packet.is_barred()) {
            lock(&self.state).has_judged = true;
        }
    }

    /// The most packets for the next batch.
    pub fn allowance(&self) -> usize {
        if self.quarantine.is_searching() { 1 } else { self.pace.allowance() }
    }

    /// What packets do while there is no device.
    pub fn fate(&self) -> &'static str {
        match self.on_failure {
            _ if self.is_holding() => "wait",
            Fallback::Forward => "are forwarded unjudged",
            Fallback::Drop => "are lost",
        }
    }

    pub fn is_holding(&self) -> bool {
        lock(&self.state).hold.is_some()
    }

    /// For a batch that has not been judged.
    pub fn lets_pass(&self) -> bool {
        self.on_failure == Fallback::Forward && !self.is_holding()
    }

    pub fn sit_out_hold(&self) {
        let mut state = lock(&self.state);
        while let Some(until) = state.hold {
            let left = until.saturating_duration_since(Instant::now());
            state = self.released.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
            state.hold.take_if(|_| left.is_zero());
        }
    }
}
