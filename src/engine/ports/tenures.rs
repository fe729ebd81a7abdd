//! Which interfaces a daemon forwards from, and what that means for relays that other runs have left.
//!
//! Nobody renews such a relay's lease, so it carries every frame, also past a daemon that judges them.

use std::collections::HashMap;
use std::io;

use crate::config::{Config, PortKind, bridges};
use crate::error::{Error, Result};
use crate::port::live::relay::Relay;
use crate::port::live::{Interface, Tenure};
use crate::process::Passed;
use crate::text::{printable, quote};

/// By interface.
#[derive(Default)]
pub struct Tenures(HashMap<String, Tenure>);

/// The config's that exist, each with its port.
fn interfaces(config: &Config) -> Vec<(usize, Interface)> {
    let found = |(index, kind): (usize, &PortKind)| match kind {
        PortKind::Interface { name, .. } => Some((index, Interface::find(name).ok()?)),
        _ => None,
    };
    config.ports.iter().map(|port| &port.kind).enumerate().filter_map(found).collect()
}

/// Those that carry frames from any of its interfaces.
pub fn relays_of(config: &Config) -> Result<Vec<Relay>> {
    interfaces(config).iter().filter_map(|(_, ours)| Relay::on(&ours.name, ours.index).transpose()).collect()
}

impl Tenures {
    pub fn hand_over(&self) -> io::Result<Vec<(String, Passed)>> {
        self.0.iter().filter_map(|(name, tenure)| Some(tenure.hand_over()?.map(|it| (name.clone(), it)))).collect()
    }

    pub fn adopt(handed: Vec<(String, Passed)>) -> Self {
        Self(handed.into_iter().map(|(name, socket)| (name, Tenure::adopt(socket))).collect())
    }

    /// Gives up the interfaces of all but the ports that `forward`.
    pub fn keep_only(&mut self, config: &Config, forwards: impl Fn(usize) -> bool) {
        let has = |kind: &PortKind, held: &str| matches!(kind, PortKind::Interface { name, .. } if name == held || Interface::find(name).is_ok_and(|it| it.name == held));
        self.0
            .retain(|held, _| config.ports.iter().enumerate().any(|(at, port)| forwards(at) && has(&port.kind, held)));
    }

    /// Takes the interfaces of the ports that `forward`.
    pub fn claim(&mut self, config: &Config, forwards: impl Fn(usize) -> bool) -> Result<()> {
        for (_, Interface { name, .. }) in interfaces(config).iter().filter(|(port, _)| forwards(*port)) {
            match (!self.0.contains_key(name)).then(|| Tenure::take(name)) {
                Some(Ok(tenure)) => drop(self.0.insert(name.clone(), tenure)),
                Some(Err(process)) if config.is_relayed => {
                    let cause = format!("another pktsieve, process {process}, forwards from {}", quote(name));
                    return Err(Error::failed(format!("{cause}; stop that one first")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Claims them, and removes the relays that would bypass this config.
    pub fn take(&mut self, config: &Config, forwards: impl Fn(usize) -> bool) -> Result<()> {
        self.claim(config, forwards)?;
        self.0.values().for_each(Tenure::announce);
        let interfaces = interfaces(config);
        let port_of = |index: u32| interfaces.iter().find(|(_, ours)| ours.index == index);
        for relay in if self.0.is_empty() { Vec::new() } else { relays_of(config)? } {
            let is_wanted = |(port, _)| config.is_relayed && port_of(relay.from).is_some_and(|ours| ours.0 == port);
            let is_abandoned = || port_of(relay.to).is_some() && Tenure::take(&relay.name).is_ok();
            if !bridges(&config.ports).any(is_wanted) && (self.0.contains_key(&relay.name) || is_abandoned()) {
                relay.remove()?;
                log::info!("{}: while_down has ended here, after {} packets", printable(&relay.name), relay.packets);
            }
        }
        Ok(())
    }

    /// Names the relays that may be another instance's, or be forgotten.
    pub fn warn_of_other_relays(&self) {
        let is_idle = |relay: &&Relay| !self.0.contains_key(&relay.name) && Tenure::take(&relay.name).is_ok();
        for Relay { name, .. } in Relay::all().unwrap_or_default().iter().filter(is_idle) {
            let remedy = "unless its pktsieve is only stopped, run `pktsieve detach`";
            log::warn!("{}: the kernel carries all its frames unjudged, by while_down; {remedy}", printable(name));
        }
    }
}
