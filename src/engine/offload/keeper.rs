//! Looks after what the kernel has been given, from one chain to the next.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;

use super::drops::Drops;
use super::ledger::Ledger;
use super::stand_ins::StandIns;
use crate::config::{Config, PortKind};
use crate::engine::buffers::Buffers;
use crate::engine::plan::Plan;
use crate::engine::stages::Stages;
use crate::error::{Error, Result};
use crate::port::live::Programs;
use crate::port::live::handover::{Marks, Route, Routes, To};
use crate::process::{lock, start_thread};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// A flow that has been silent for so long comes to the daemon again.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
/// By then, no program is still at work on a packet that it has begun.
const PROGRAMS_END: Duration = Duration::from_millis(1);

pub struct Keeper {
    pub ledger: Arc<Ledger>,
    /// Held for a whole sweep, so that none comes into a swap.
    sweeping: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest_epoch: u64,
    /// The running chain's.
    buffers: Option<Buffers>,
    most_idle_sweeps: u64,
    wanted: Vec<Route>,
    routes: Routes,
    drops: Option<Drops>,
    problem: Option<Errno>,
}

fn routes(config: &Config) -> Vec<Route> {
    let name = |port: usize| {
        if let PortKind::Interface { name, .. } = &config.ports[port].kind { Some(name.clone()) } else { None }
    };
    let route = |port: usize| {
        let to = config.ports[port].to.map_or(To::Nowhere, |to| name(to.into()).map_or(To::Elsewhere, To::Interface));
        Some(Route { port: port as u8, from: name(port).filter(|_| config.ports[port].receives)?, to })
    };
    (0..config.ports.len()).filter_map(route).collect()
}

fn failure(errno: Errno) -> Error {
    let remedy = match errno {
        Errno::EPERM => "run as root, or grant CAP_NET_ADMIN and CAP_BPF",
        Errno::EACCES => "the kernel refuses the programs; it must be Linux 6.6 or later, and some need CAP_PERFMON",
        Errno::ENOMEM | Errno::E2BIG => "the kernel has no room for the tables",
        _ => "interfaces need Linux 6.6 for it, and queues the module nf_conntrack_netlink",
    };
    Error::failed(format!("cannot offload: {}; {remedy}", errno.desc()))
}

impl Keeper {
    /// It gives the kernel nothing until [`Self::open`].
    pub fn start(stages: &Arc<Stages>, config: &Config) -> Result<Arc<Self>> {
        let load = || Programs::load(true).and_then(|programs| programs.forwarder().map(|_| programs));
        let programs = (!routes(config).is_empty()).then(load).transpose().map_err(failure)?;
        let ledger = Arc::new(Ledger::new(Arc::clone(stages), programs).map_err(failure)?);
        let state = Mutex::new(State { drops: programs.map(Drops::new), ..State::default() });
        let keeper = Arc::new(Self { ledger, sweeping: Mutex::default(), state });
        let ours = Arc::downgrade(&keeper);
        let sweep = move || {
            while let Some(keeper) = (std::thread::sleep(SWEEP_INTERVAL), ours.upgrade()).1 {
                keeper.sweep();
            }
        };
        start_thread("offload", sweep).map(|_| keeper)
    }

    /// For a start that has the queues, where no other process has handed them over.
    pub fn clear_old_marks(&self, config: &Config) -> Result<()> {
        let has_queues = config.ports.iter().any(|port| matches!(port.kind, PortKind::Nfqueue { .. }));
        has_queues.then(Marks::clear_all).transpose().map(drop).map_err(failure)
    }

    /// Runs `work`, which may change what the chain makes of any flow. The kernel has none meanwhile, and gets each anew.
    /// `work` returns the chain that is running by then. Unless it `keeps_indices` of ports and filters, lists go too.
    pub fn around<T>(&self, keeps_indices: bool, work: impl FnOnce() -> (T, Option<(Arc<Plan>, Buffers)>)) -> T {
        let _sweeping = lock(&self.sweeping);
        self.ledger.set_epoch(0);
        if !keeps_indices {
            lock(&self.state).drops.iter_mut().for_each(|drops| _ = drops.follow(None));
        }
        std::thread::sleep(PROGRAMS_END);
        self.collect_flows(false).judge(&self.ledger);
        self.collect_drops();
        let (outcome, running) = work();
        running.into_iter().for_each(|(plan, buffers)| self.open(&plan, buffers));
        outcome
    }

    fn open(&self, plan: &Plan, buffers: Buffers) {
        // Lanes may have marked some while the last were being collected.
        self.ledger.table.flows().for_each(|flow| self.ledger.collect(flow, false));
        let (mut state, flows) = (lock(&self.state), &plan.config.flows);
        let silence = LONGEST_SILENCE.min(flows.timeout).min(flows.tcp_timeout);
        state.most_idle_sweeps = (silence.div_duration_f64(SWEEP_INTERVAL) as u64).saturating_sub(1).max(1);
        (state.latest_epoch, state.wanted, state.buffers) =
            (state.latest_epoch + 1, routes(&plan.config), Some(buffers));
        self.ledger.follow(&plan.config);
        lock(&self.ledger.marks).try_again();
        self.follow_interfaces(&mut state);
        let listed = state.drops.iter_mut().try_for_each(|drops| drops.follow(Some(plan)));
        listed.unwrap_or_else(|errno| log::warn!("{}; the daemon drops listed addresses itself", failure(errno)));
        self.ledger.set_epoch(state.latest_epoch);
    }

    /// Lets go of a chain whose device has failed. The kernel goes on with what it has.
    pub fn forget_buffers(&self) -> impl Sized + use<> {
        lock(&self.state).buffers.take()
    }

    fn follow_interfaces(&self, State { routes, wanted, problem, .. }: &mut State) {
        let now = self.ledger.programs.and_then(|programs| routes.follow(programs, wanted).err());
        if let Some(errno) = now.filter(|_| now != std::mem::replace(problem, now)) {
            log::warn!("{}; still trying", failure(errno));
        }
    }

    /// Brings the ports' counts up to date, and waits for no device.
    pub fn collect(&self) {
        self.ledger.table.flows().for_each(|flow| self.ledger.collect(flow, true));
        self.collect_drops();
    }

    fn collect_flows(&self, stay: bool) -> StandIns<'_> {
        let mut stand_ins = StandIns::default();
        for flow in self.ledger.table.flows() {
            self.ledger.collect(flow, stay);
            stand_ins.add(&self.ledger, flow);
        }
        stand_ins
    }

    fn collect_drops(&self) {
        let State { drops: Some(drops), wanted, buffers, .. } = &mut *lock(&self.state) else { return };
        drops.collect(&self.ledger.stages, wanted.iter().map(|route| route.port));
        buffers.iter().for_each(|buffers| drops.pass_on_hits(buffers));
    }

    fn sweep(&self) {
        let _sweeping = lock(&self.sweeping);
        self.ledger.set_overloaded(false);
        let stand_ins = self.collect_flows(true);
        self.collect_drops();
        let mut state = lock(&self.state);
        self.follow_interfaces(&mut state);
        let most_idle_sweeps = state.most_idle_sweeps;
        drop(state);
        self.ledger
            .table
            .flows()
            .filter(|flow| flow.age(most_idle_sweeps))
            .for_each(|flow| self.ledger.collect(flow, false));
        stand_ins.judge(&self.ledger);
    }
}
