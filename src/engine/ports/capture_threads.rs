//! How many capture threads there are, and which reads what.

use std::sync::Arc;

use super::opened::Opening;
use crate::config::{Config, Mode, Port, PortKind};
use crate::port::Source;
use crate::port::live::xdp::ethtool::Queues;
use crate::port::live::{Batcher, Inlet, Pause, Timing, cpus_near};

/// With no more CPUs than this, a second thread for one queue would only compete with the kernel's work on its packets.
const FEW_CPUS: usize = 2;
/// Each takes memory for its rings and batches, and more would seldom be needed.
const MOST_BY_DEFAULT: usize = 16;

fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Gives each interface whose port has no `threads` what suits it, or else what it has among the `running`.
pub fn settle_threads(config: &mut Config, running: &[Opening]) {
    for port in config.ports.iter_mut().filter(|port| port.is_automatic) {
        let PortKind::Interface { name, mode, threads } = &mut port.kind else { continue };
        let had = running.iter().find_map(|opening| match (opening, *mode) {
            (Opening::PacketIn { interface, threads, .. }, Mode::Packet)
            | (Opening::Xdp { interface, threads: threads @ 1.., .. }, Mode::Xdp) => {
                (interface == name).then_some(*threads)
            }
            _ => None,
        });
        *threads = had.unwrap_or_else(|| {
            let near = cpus_near(name).map_or(usize::MAX, |near| near.len()).min(cpus());
            let queues = Queues::of(name).map_or(1, |queues| queues.receive);
            near.min(if *mode == Mode::Xdp || near <= FEW_CPUS { queues } else { near }).min(MOST_BY_DEFAULT)
        });
    }
}

/// Whether its nth inlet shares a thread with other ports' nth, so that a reply finds that thread awake.
fn shares(port: &Port) -> bool {
    let is_lone = matches!(port.kind, PortKind::Interface { threads: 1, .. });
    port.is_automatic || (is_lone && port.cpus.is_empty() && cpus() <= FEW_CPUS)
}

pub fn count(config: &Config) -> usize {
    let threads =
        |is_shared| config.ports.iter().filter(move |port| shares(port) == is_shared).map(Port::capture_threads);
    threads(true).max().unwrap_or(0) + threads(false).sum::<usize>()
}

/// Makes a source for each thread. `inlets` is by port.
pub fn assign(config: &Config, inlets: Vec<Vec<Inlet>>, pause: &Arc<Pause>) -> Vec<Box<dyn Source>> {
    let timing = Timing { max_delay: config.processor.max_delay, busy_poll: config.processor.busy_poll };
    let (mut batchers, mut shared) = (Vec::new(), Vec::<(Vec<Inlet>, Vec<usize>)>::new());
    for (port, inlets) in config.ports.iter().zip(inlets) {
        let near = if let PortKind::Interface { name, .. } = &port.kind { cpus_near(name) } else { None };
        for (member, inlet) in inlets.into_iter().enumerate() {
            if shares(port) {
                shared.resize_with(shared.len().max(member + 1), Default::default);
                shared[member].0.push(inlet);
                shared[member].1.extend(near.iter().flatten());
            } else {
                let pinned = port.cpus.iter().cycle().nth(member).map(|cpu| vec![*cpu]);
                batchers.push(Batcher::new(vec![inlet], timing).on_cpus(pinned.or(near.clone()).unwrap_or_default()));
            }
        }
    }
    batchers.extend(shared.into_iter().map(|(inlets, near)| Batcher::new(inlets, timing).on_cpus(near)));
    // With no thread at all, the run would end.
    if batchers.is_empty() {
        batchers.push(Batcher::new(Vec::new(), timing));
    }
    batchers.into_iter().map(|batcher| Box::new(batcher.with_pause(pause)) as _).collect()
}
