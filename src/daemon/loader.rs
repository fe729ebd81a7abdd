//! Gives the running pipeline another chain: for a reload, a change by `ctl`, or a rebuild after a fault.

use std::path::PathBuf;
use std::sync::Arc;

use super::status::Status;
use super::systemd::{self, NotifyState};
use crate::config::{Config, Selector};
use crate::engine::ports::{Claims, LivePorts, Tenures};
use crate::engine::{Engine, Health, Plan};
use crate::error::{Error, Result};
use crate::filter::Binding;
use crate::process::lock;

/// Where the daemon's plans come from.
pub struct ConfigFile {
    pub path: PathBuf,
    /// Unless there are none, they take the place of the config's.
    pub devices: Vec<Selector>,
}

impl ConfigFile {
    pub fn read(&self) -> Result<Plan> {
        self.plan(Config::load(&self.path)?)
    }

    pub fn plan(&self, mut config: Config) -> Result<Plan> {
        if !self.devices.is_empty() {
            config.processor.devices.clone_from(&self.devices);
        }
        let plan = Plan::for_daemon(config)?;
        Claims::new(Some(&self.path), &plan.chain).add_outputs(&plan.config).map(|()| plan)
    }
}

pub struct Loader {
    pub status: Arc<Status>,
    pub engine: Engine,
    pub file: ConfigFile,
    pub ports: LivePorts,
    /// Held for as long as the daemon runs.
    pub _tenures: Tenures,
}

impl Loader {
    /// Puts the running plan on a fresh device, with no file read again. Returns whether packets are judged.
    pub fn rebuild(&mut self) -> bool {
        if self.status.pipeline.health() == Health::Down {
            match self.unload().and_then(|()| self.install(Plan::clone(&self.status.pipeline.plan()))) {
                Ok(()) => log::info!("the device judges packets again; the filters' state starts afresh"),
                Err(error) => {
                    if lock(&self.status.loads).obstacle.replace(error.clone()).as_ref() != Some(&error) {
                        log_error("cannot rebuild the device yet", &error);
                    }
                    return false;
                }
            }
        }
        true
    }

    fn unload(&mut self) -> Result<()> {
        // A refused filter or list says nothing against the device.
        let is_sound = lock(&self.status.loads).obstacle.as_ref().is_some_and(Error::is_invalid_input);
        self.engine.unload(&self.status.pipeline, !is_sound)
    }

    /// Swaps in the config on disk. If that fails, the running one stays as it is.
    pub fn reload(&mut self) -> Result<String> {
        systemd::reloading();
        let reloaded = self.try_reload();
        // After a failure too, since logrotate has moved the file either way.
        self.status.eve.reopen(&self.status.pipeline.plan().config);
        systemd::notify(&[NotifyState::Ready]);
        let mut loads = lock(&self.status.loads);
        loads.last_reload_failed = reloaded.is_err();
        *(if reloaded.is_ok() { &mut loads.reloads } else { &mut loads.failed_reloads }) += 1;
        drop(loads);
        match &reloaded {
            Ok(summary) => log::info!("{summary}"),
            Err(error) => log_error("the reload failed, so the old config stays", error),
        }
        reloaded
    }

    fn try_reload(&mut self) -> Result<String> {
        let (old, plan) = (self.status.pipeline.plan(), self.file.read()?);
        self.ports.check_reload(&self.file.path, &plan)?;
        if self.status.pipeline.health() != Health::Judging {
            self.unload()?;
        }
        if old.config.log.eve.is_none() {
            self.status.eve.expect(&plan.config);
        }
        self.install(plan)?;
        let new = self.status.pipeline.plan();
        let is_kept =
            |ours: &&Binding| old.bindings.iter().flat_map(|all| &all.0).any(|theirs| ours.values == theirs.values);
        let kept = new.bindings.iter().flat_map(|all| &all.0).filter(is_kept).count();
        Ok(format!("reloaded (filters: {}, of which {kept} kept their state)", new.chain.links.len()))
    }

    pub fn install(&mut self, plan: Plan) -> Result<()> {
        self.engine.replace(&self.status.pipeline, plan).map(|()| lock(&self.status.loads).obstacle = None)
    }
}

fn log_error(context: &str, error: &Error) {
    log::error!("{context}: {error}");
    error.details().iter().for_each(|line| log::error!("{line}"));
}
