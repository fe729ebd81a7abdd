//! The flows that are the kernel's, and what it has counted of them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use crate::batch::{LINK_ETHERNET, LINK_RAW_IP, Outcome};
use crate::config::{Config, PortKind};
use crate::engine::counters::PortCounters;
use crate::engine::stages::Stages;
use crate::port::live::Programs;
use crate::port::live::handover::{Flow, Marks, Setting, Table};
use crate::process::lock;

#[derive(Clone, Copy)]
pub struct PortFacts {
    pub is_queue: bool,
    pub to: Option<u8>,
    /// With `tunnels`, a datagram's flow says nothing of what the next one carries.
    pub takes_udp: bool,
}

impl PortFacts {
    pub fn link_type(self) -> u16 {
        if self.is_queue { LINK_RAW_IP } else { LINK_ETHERNET }
    }
}

pub struct Ledger {
    pub stages: Arc<Stages>,
    /// `None` where every port is a queue.
    pub programs: Option<&'static Programs>,
    pub table: Table,
    pub marks: Mutex<Marks>,
    ports: RwLock<Vec<PortFacts>>,
    /// Orders hold while it is theirs. 0 while none may be given.
    epoch: AtomicU64,
    is_overloaded: AtomicBool,
}

impl Ledger {
    pub fn new(stages: Arc<Stages>, programs: Option<&'static Programs>) -> nix::Result<Self> {
        let (marks, ports, epoch, is_overloaded) = Default::default();
        Ok(Self { stages, programs, table: Table::new(programs)?, marks, ports, epoch, is_overloaded })
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub fn set_epoch(&self, epoch: u64) {
        self.epoch.store(epoch, Ordering::Release);
        self.programs.inspect(|programs| programs.setting(Setting::Epoch).store(epoch, Ordering::Release));
    }

    pub fn is_overloaded(&self) -> bool {
        self.is_overloaded.load(Ordering::Relaxed)
    }

    pub fn set_overloaded(&self, is_overloaded: bool) {
        self.is_overloaded.store(is_overloaded, Ordering::Relaxed);
        self.programs
            .inspect(|ours| ours.setting(Setting::IsOverloaded).store(is_overloaded.into(), Ordering::Relaxed));
    }

    pub fn follow(&self, config: &Config) {
        let facts = config.ports.iter().map(|port| PortFacts {
            is_queue: matches!(port.kind, PortKind::Nfqueue { .. }),
            to: port.to,
            takes_udp: !config.tunnels,
        });
        self.ports.write().into_iter().for_each(|mut ports| *ports = facts.clone().collect());
    }

    pub fn port(&self, port: u8) -> Option<PortFacts> {
        self.ports.read().ok()?.get(usize::from(port)).copied()
    }

    /// Counts what the kernel has done with a flow. Unless it `stays`, a queue's loses its marks.
    pub fn collect(&self, flow: Flow, stays: bool) {
        for direction in 0..2 {
            let order = flow.order(direction);
            let Some(facts) = self.port(order.port) else { continue };
            let [packets, bytes] = match facts.is_queue {
                true => lock(&self.marks).take_count(&flow.key(), direction, stays),
                false => flow.take_count(direction),
            };
            if packets == 0 {
                continue;
            }
            flow.add_unshown(direction, packets);
            let (dropped, mut counters) =
                (if order.fate == Outcome::DROP { packets } else { 0 }, lock(&self.stages.counters));
            let forwarded = packets - dropped;
            *counters.port(order.port) +=
                PortCounters { received: packets, offloaded: packets, bytes, forwarded, dropped, ..Default::default() };
            facts
                .to
                .into_iter()
                .for_each(|to| *counters.port(to) += PortCounters { sent: forwarded, ..Default::default() });
        }
    }
}
