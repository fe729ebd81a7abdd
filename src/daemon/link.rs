//! The daemon's ports as they are now, and the way from those of one config to those of the next.

use super::traffic::Switchboard;
use crate::engine::Sizing;
use crate::engine::ports::{LivePorts, OpenPorts, Opening, Relays, Tenures};
use crate::error::Result;

pub struct Link {
    pub ports: LivePorts,
    pub open: OpenPorts,
    pub tenures: Tenures,
    pub relays: Option<Relays>,
    pub switchboard: Switchboard,
}

impl Link {
    /// Goes over to these ports, with `swap` in the pause between. After an error, the old ones are in use.
    pub fn change<T>(&mut self, new: LivePorts, sizing: &Sizing, swap: impl FnOnce() -> T) -> Result<T> {
        let changed = self.open_for(&new, sizing).and_then(|()| self.switch(&new, |ours| !new.wants(ours), swap));
        let ports = if changed.is_ok() { new } else { self.ports.clone() };
        if changed.is_err() {
            self.open_for(&ports, sizing).unwrap_or_else(|error| log::error!("{error}; reload to open it again"));
            self.switch(&ports, |ours| !ports.wants(ours), || ())?;
        }
        self.relays.iter().for_each(|relays| relays.follow(ports.config()));
        self.settle(ports);
        changed
    }

    /// Ends a pause in which everything was closed, for a process that then failed.
    pub fn open_again(&mut self, sizing: &Sizing) {
        let ports = self.ports.clone();
        let taken = self.tenures.take(ports.config(), |port| ports.forwards_from(port));
        taken
            .and(self.open_for(&ports, sizing))
            .unwrap_or_else(|error| log::error!("{error}; reload to open it again"));
        self.relays.iter().for_each(|relays| relays.follow(ports.config()));
        self.switchboard.resume(Some(self.switchboard.wire(&ports, &self.open)));
    }

    pub fn settle(&mut self, ports: LivePorts) {
        self.tenures.keep_only(ports.config(), |port| ports.forwards_from(port));
        self.ports = ports;
    }

    /// What is in the way is closed as late as it can be.
    fn open_for(&mut self, ports: &LivePorts, sizing: &Sizing) -> Result<()> {
        ports.open_live(&mut self.open, sizing)?;
        let wanted = ports.openings();
        let is_in_way = |ours: &Opening| wanted.iter().any(|(_, wanted)| wanted.excludes(ours));
        if wanted.iter().any(|(_, wanted)| self.open.any_excludes(wanted)) {
            self.switch(&self.ports.clone(), is_in_way, || ())?;
            ports.open_live(&mut self.open, sizing)?;
        }
        ports.open_files(&mut self.open, false)
    }

    fn switch<T>(
        &mut self,
        ports: &LivePorts,
        closes: impl Fn(&Opening) -> bool,
        between: impl FnOnce() -> T,
    ) -> Result<T> {
        let retired = self.open.retire(closes);
        let wiring = self.switchboard.wire(ports, &self.open);
        self.switchboard.pause()?;
        let outcome = between();
        self.switchboard.resume(Some(wiring));
        retired.close();
        Ok(outcome)
    }
}
