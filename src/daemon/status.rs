//! What the daemon's threads share: the pipeline, and how its reloads and rebuilds have gone.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::eve::EveLog;
use super::recorder::Recorder;
use crate::engine::lists::ListSummary;
use crate::engine::summary::{DaemonSummary, Summary};
use crate::engine::{Pipeline, Watchdog};
use crate::error::{Error, Result};
use crate::process::lock;

#[derive(Default, Clone)]
pub struct Loads {
    pub reloads: u64,
    pub failed_reloads: u64,
    pub last_reload_failed: bool,
    /// Why the last rebuild failed, until one succeeds.
    pub obstacle: Option<Error>,
}

pub struct Status {
    pub pipeline: Pipeline,
    pub loads: Mutex<Loads>,
    pub eve: EveLog,
    pub recorder: Recorder,
    /// The process that has taken over, or 0.
    pub successor: AtomicU32,
    started: Instant,
    startup: OnceLock<Duration>,
}

impl Status {
    /// `on_ban` is called when bans begin to wait.
    pub fn new(pipeline: Pipeline, on_ban: impl Fn() + Send + 'static, started: Instant) -> Result<Self> {
        let (eve, (loads, successor, startup)) = (EveLog::start()?, Default::default());
        let recorder = Recorder::start(eve.clone(), on_ban)?;
        let theirs = recorder.clone();
        pipeline.watch_stand_ins(move |batch| theirs.add(batch));
        Ok(Self { pipeline, loads, eve, recorder, successor, started, startup })
    }

    pub fn has_successor(&self) -> bool {
        self.successor.load(Ordering::Acquire) != 0
    }

    /// Refuses what needs a working device, with the reason if one is known.
    pub fn check_judging(&self) -> Result<()> {
        self.pipeline.health().check().map_err(|error| match &lock(&self.loads).obstacle {
            Some(obstacle) => Error::failed(format!("no chain is running yet: {obstacle}")),
            None => error,
        })
    }

    /// The first call ends the start.
    pub fn startup(&self) -> Duration {
        *self.startup.get_or_init(|| self.started.elapsed())
    }

    pub fn summary(&self, most_rules: usize) -> Summary {
        let Loads { reloads, failed_reloads, last_reload_failed, obstacle } = lock(&self.loads).clone();

        let daemon = DaemonSummary {
            state: self.pipeline.health().to_string(),
            problem: obstacle.as_ref().map(Error::to_string),
            device_failures: self.pipeline.watchdog().map_or(0, Watchdog::failures),
            reloads,
            failed_reloads,
            last_reload_failed,
            eve: self.eve.summary(),
            lists: ListSummary::all_of(&self.pipeline.plan()),
            measures: self.pipeline.counters().measures,
        };
        let startup = self.startup();
        Summary { daemon: Some(daemon), ..self.pipeline.summary(most_rules, startup, self.started.elapsed() - startup) }
    }
}
