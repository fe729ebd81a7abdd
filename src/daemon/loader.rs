//! Gives the running pipeline another chain: for a reload, a change by `ctl`, or a rebuild after a fault.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::link::Link;
use super::merge::Upkeep;
use super::protocol::WARNING;
use super::status::Status;
use super::stored_edits::{self, StoredEdits};
use super::succession::Listeners;
use super::systemd::{self, NotifyState};
use super::trial;
use super::warnings::with_warnings;
use crate::config::{Config, Selector};
use crate::engine::lists::ListSummary;
use crate::engine::ports::{Claims, LivePorts, Opening, describe_routes, expected_ports, settle_threads};
use crate::engine::{Engine, Health, Plan, Watchdog, suspects};
use crate::error::{Error, Result};
use crate::filter::{Binding, BoundValue, LastGood};
use crate::process::{Stop, lock};
use crate::text::printable;

/// Where the daemon's plans come from.
pub struct ConfigFile {
    pub path: PathBuf,
    /// Unless there are none, they take the place of the config's.
    pub devices: Vec<Selector>,
}

impl ConfigFile {
    pub fn read(&self, running: &[Opening]) -> Result<Plan> {
        self.plan(Config::load(&self.path)?, running)
    }

    pub fn plan(&self, mut config: Config, running: &[Opening]) -> Result<Plan> {
        settle_threads(&mut config, running);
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
    pub link: Link,
    /// For a successor: our sockets, and the file that it runs from.
    pub listeners: Listeners,
    pub program: PathBuf,
    pub stop: Stop,
    pub stored: StoredEdits,
    pub upkeep: Upkeep,
}

impl Loader {
    /// Puts the running plan on a fresh device, with no file read again. Returns whether packets are judged.
    pub fn rebuild(&mut self) -> bool {
        if self.status.pipeline.health() == Health::Judging {
            return true;
        }
        let started = Instant::now();
        self.unload();
        let pipeline = &self.status.pipeline;
        let rebuilt = self.engine.prepare(pipeline, Plan::clone(&pipeline.plan()), None).and_then(|mut prepared| {
            // Packets wait only for a chain that can work.
            if pipeline.watchdog().is_some_and(Watchdog::doubts_the_chain) {
                prepared.try_harmless_packet()?;
            }
            pipeline.swap(prepared);
            lock(&self.status.loads).obstacle = None;
            Ok(())
        });
        match &rebuilt {
            Ok(()) => log::info!("the device judges packets again, after {} ms", started.elapsed().as_millis()),
            Err(error) => {
                self.status.pipeline.watchdog().inspect(|watchdog| watchdog.end_hold());
                if lock(&self.status.loads).obstacle.replace(error.clone()).as_ref() != Some(error) {
                    log_error("cannot rebuild the device yet", error);
                }
            }
        }
        rebuilt.is_ok()
    }

    /// Begins or ends tracing, where a fault could be any of several filters'.
    pub fn trace(&mut self, is_traced: bool) {
        let mut plan = Plan::clone(&self.status.pipeline.plan());
        let is_traced = is_traced && self.status.pipeline.watchdog().is_some_and(Watchdog::suspects_a_filter);
        if suspects(&plan.chain).len() > 1 && std::mem::replace(&mut plan.chain.is_traced, is_traced) != is_traced {
            match self.install(plan) {
                Ok(()) if is_traced => {
                    log::info!("filters run one by one for a while, so that the next fault has a name")
                }
                Ok(()) => log::info!("filters run together again"),
                Err(error) => log::debug!("cannot change how filters run: {error}"),
            }
        }
    }

    fn unload(&mut self) {
        // A refused filter or list says nothing against the device.
        let is_sound = lock(&self.status.loads).obstacle.as_ref().is_some_and(Error::is_invalid_input);
        self.engine.unload(&self.status.pipeline, !is_sound);
    }

    /// Swaps in the config on disk. If that fails, the running one stays as it is.
    pub fn reload(&mut self) -> Result<String> {
        systemd::reloading();
        let (reloaded, warnings) = with_warnings(|| self.try_reload());
        // After a failure too, since logrotate has moved the file either way.
        self.status.eve.reopen(&self.status.pipeline.plan().config);
        systemd::notify(&[NotifyState::Ready]);
        let mut loads = lock(&self.status.loads);
        loads.last_reload_failed = reloaded.is_err();
        *(if reloaded.is_ok() { &mut loads.reloads } else { &mut loads.failed_reloads }) += 1;
        drop(loads);
        match &reloaded {
            Ok(lines) => lines.iter().for_each(|line| log::info!("{line}")),
            Err(error) => log_error("the reload failed, so the old config stays", error),
        }
        let warnings = warnings.iter().map(|text| format!("{WARNING}{text}"));
        Ok(reloaded?.iter().map(|line| printable(line)).chain(warnings).collect::<Vec<_>>().join("\n"))
    }

    fn try_reload(&mut self) -> Result<Vec<String>> {
        let (old, mut plan) = (self.status.pipeline.plan(), self.file.read(&self.link.ports.chosen_by_machine())?);
        trial::arrange(&mut plan.chain, &self.file.path);
        self.link.ports.check_reload(&self.file.path, &plan.config)?;
        let ports = LivePorts::check(&self.file.path, &plan, Some(&self.link.ports))?;
        if self.status.pipeline.health() != Health::Judging {
            self.unload();
        }
        if old.bindings.is_none() {
            stored_edits::restore(&mut plan);
        }
        if !old.config.log.is_on() {
            self.status.eve.expect(&plan.config);
        }
        self.install_with(plan, ports)?;
        let new = self.status.pipeline.plan();
        keep_lists(&new, Some(&old));
        self.stored.rewrite(&new);
        let is_kept =
            |ours: &&Binding| old.bindings.iter().flat_map(|all| &all.0).any(|theirs| ours.values == theirs.values);
        let kept = new.bindings.iter().flat_map(|all| &all.0).filter(is_kept).count();
        if kept < new.chain.links.len() || kept < old.chain.links.len() {
            self.status.pipeline.watchdog().inspect(|watchdog| watchdog.pardon());
        }
        let summary = format!("reloaded (filters: {}, of which {kept} kept their state)", new.chain.links.len());
        let (before, now) = (ListSummary::all_of(&old), ListSummary::all_of(&new));
        Ok(std::iter::once(summary).chain(ListSummary::changes(&before, &now)).collect())
    }

    fn install_with(&mut self, plan: Plan, ports: LivePorts) -> Result<()> {
        let Link { ports: running, open, .. } = &self.link;
        let is_rewired = !(ports.are_wired_like(running) && ports.are_open(open));
        let (status, expected) = (Arc::clone(&self.status), is_rewired.then(|| expected_ports(&plan.config)));
        let (pipeline, was_judging) = (&status.pipeline, status.pipeline.health() == Health::Judging);
        let prepared = self.engine.prepare(pipeline, plan.clone(), expected.clone()).or_else(|error| {
            pipeline.look_at_device();
            if error.is_invalid_input() || !was_judging || pipeline.with_buffers(|_| Ok(())).is_ok() {
                return Err(error);
            }
            // The old chain has ended the device meanwhile, and must not keep its own remedy out.
            self.unload();
            self.engine.prepare(pipeline, plan, expected)
        })?;
        self.link.tenures.take(ports.config(), |port| ports.forwards_from(port))?;
        if is_rewired {
            self.link.change(ports, &prepared.sizing(), || pipeline.swap(prepared))?;
            log::info!("ports: {}", describe_routes(self.link.ports.config()));
        } else {
            pipeline.swap(prepared);
            self.link.settle(ports);
        }
        lock(&self.status.loads).obstacle = None;
        Ok(())
    }

    pub fn install(&mut self, plan: Plan) -> Result<()> {
        self.engine.replace(&self.status.pipeline, plan).map(|()| lock(&self.status.loads).obstacle = None)
    }
}

pub fn last_good(config: &Config) -> Option<LastGood> {
    systemd::state_folder_of(config).map(|state| LastGood::within(&state))
}

/// For a start that finds them bad.
pub fn keep_lists(plan: &Plan, earlier: Option<&Plan>) {
    fn values(plan: Option<&Plan>) -> Vec<&BoundValue> {
        plan.iter().flat_map(|plan| &plan.bindings).flat_map(|all| &all.0).flat_map(|ours| &ours.values).collect()
    }
    let copies = last_good(&plan.config).filter(|_| plan.bindings.is_some());
    copies.inspect(|copies| copies.keep(&values(Some(plan)), &values(earlier)));
}

pub fn log_error(context: &str, error: &Error) {
    log::error!("{context}: {error}");
    error.details().iter().for_each(|line| log::error!("{line}"));
}
