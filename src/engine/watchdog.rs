//! The health of a live pipeline's device, and a note of each batch that waits for it, so that a hang can be noticed
//! and its packets rescued. Nothing here calls the device, or reads a clock.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::pace::Pace;
use crate::batch::{Batch, Framing};
use crate::config::{Fallback, Processor};
use crate::error::{Error, Result};
use crate::process::lock;

/// How often to look within the deadline. Looks are counted, and not time, so that a process that was suspended does
/// not blame the device.
pub const LOOKS_PER_DEADLINE: u32 = 4;
/// How many deadlines a delay may take that is not the device's.
const DEADLINES_FOR_HOST_WORK: u32 = 5;

/// Whether packets are being judged.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Judging,
    /// The device has failed, or is not ready yet.
    #[default]
    #[strum(to_string = "rebuilding")]
    Down,
    /// A batch has overrun the deadline. Only a new process can use the device again.
    Hung,
}

impl Health {
    /// Refuses what needs a working device.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Judging => Ok(()),
            Self::Down => Err(Error::failed("the device has failed; try again once it is rebuilt")),
            Self::Hung => Err(Error::failed("the device has hung; only a restart can use it again")),
        }
    }
}

/// What is needed to make a batch again from its memory.
pub struct PendingBatch {
    pub id: usize,
    pub len: usize,
    pub port: u8,
    pub source: usize,
    pub framing: Framing,
}

#[derive(Default)]
struct State {
    health: Health,
    /// Oldest first.
    pending: VecDeque<PendingBatch>,
    looks_without_progress: u32,
    host_work: usize,
    failures: u64,
}

pub struct Watchdog {
    pub on_failure: Fallback,
    pub pace: Pace,
    deadline: Duration,
    state: Mutex<State>,
    /// Takes a hang's pending batches to whoever rescues them.
    pub stranded: (Sender<VecDeque<PendingBatch>>, Receiver<VecDeque<PendingBatch>>),
    pub on_fault: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// While it lives, batches may be held up by the host.
pub struct HostWork<'a>(&'a Watchdog);

impl Drop for HostWork<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.looks_without_progress, state.host_work) = (0, state.host_work - 1);
    }
}

impl Watchdog {
    pub fn new(&Processor { on_failure, deadline, .. }: &Processor) -> Self {
        Self {
            on_failure,
            pace: Pace::new(deadline),
            deadline,
            state: Mutex::default(),
            stranded: bounded(1),
            on_fault: OnceLock::new(),
        }
    }

    pub fn health(&self) -> Health {
        lock(&self.state).health
    }

    /// How often the device has failed or hung.
    pub fn failures(&self) -> u64 {
        lock(&self.state).failures
    }

    /// A new device takes over, unless the old one has hung.
    pub fn end_failure(&self) {
        let health = &mut lock(&self.state).health;
        if *health == Health::Down {
            *health = Health::Judging;
        }
    }

    /// Stops using the device, and asks for it to be rebuilt.
    pub fn report_fault(&self, error: &Error) {
        let mut state = lock(&self.state);
        if state.health == Health::Judging {
            (state.health, state.failures) = (Health::Down, state.failures + 1);
            drop(state);
            log::error!("{error}; packets are {} until the device is rebuilt", self.fate());
            self.on_fault.get().inspect(|notify| notify());
        }
    }

    /// What becomes of packets meanwhile.
    pub fn fate(&self) -> &'static str {
        if self.on_failure == Fallback::Forward { "forwarded unjudged" } else { "lost" }
    }

    /// Notes a batch, and hands it to `pass_on` before another can be noted; or after a hang, to `bypass`.
    pub fn enter<T>(
        &self,
        batch: Batch,
        pass_on: impl FnOnce(Batch) -> T,
        bypass: &Sender<Option<Batch>>,
    ) -> Option<T> {
        let mut state = lock(&self.state);
        if state.health == Health::Hung {
            let _ = bypass.send(Some(batch));
            return None;
        }
        let (id, len, origin) = (batch.id(), batch.len(), &batch.origin);
        let (port, source, framing) = (origin.port, origin.source, origin.framing.clone());
        state.pending.push_back(PendingBatch { id, len, port, source, framing });
        Some(pass_on(batch))
    }

    /// Takes back a batch's note. False if its packets have been rescued.
    pub fn leave(&self, batch: &Batch) -> bool {
        let mut state = lock(&self.state);
        state.looks_without_progress = 0;
        let position = state.pending.iter().position(|pending| pending.id == batch.id());
        position.and_then(|position| state.pending.remove(position)).is_some()
    }

    pub fn host_work(&self) -> HostWork<'_> {
        lock(&self.state).host_work += 1;
        HostWork(self)
    }

    /// Declares a hang once batches have waited for a deadline's worth of looks, and none has come back.
    pub fn look(&self) {
        let mut state = lock(&self.state);
        state.looks_without_progress += u32::from(!state.pending.is_empty());
        let deadlines = if state.host_work > 0 { DEADLINES_FOR_HOST_WORK } else { 1 };
        if state.pending.is_empty() || state.looks_without_progress <= deadlines * LOOKS_PER_DEADLINE {
            return;
        }
        (state.health, state.failures) = (Health::Hung, state.failures + 1);
        let _ = self.stranded.0.send(std::mem::take(&mut state.pending));
        drop(state);
        log::error!(
            "the device has not judged a batch within the deadline of {:?}: a filter may loop for ever; \
             packets are {} until a restart",
            self.deadline,
            self.fate()
        );
    }
}
