//! Tells the kernel's programs which interface is which port, and where they can forward to.

use std::collections::hash_map::{Entry, HashMap};
use std::os::fd::OwnedFd;

use crate::batch::LINK_ETHERNET;
use crate::port::live::bpf::link::{self, Place};
use crate::port::live::bpf::{Port, Programs};
use crate::port::live::{Interface, State};

/// Where a port's forwarded packets go.
#[derive(Clone, PartialEq, Eq)]
pub enum To {
    Nowhere,
    Interface(String),
    /// Somewhere that only the daemon can take them.
    Elsewhere,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    pub port: u8,
    pub from: String,
    pub to: To,
}

/// The link of each interface's forwarding program.
#[derive(Default)]
pub struct Routes(HashMap<u32, OwnedFd>);

impl Routes {
    /// To be called again and again, as interfaces change.
    pub fn follow(&mut self, programs: &Programs, routes: &[Route]) -> nix::Result<()> {
        let find = |name: &str| Interface::find(name).ok().filter(|found| found.link_type == LINK_ETHERNET);
        let found: Vec<(&Route, Interface)> =
            routes.iter().filter_map(|route| Some((route, find(&route.from)?))).collect();
        for (gone, _link) in self.0.extract_if(|index, _| found.iter().all(|(_, from)| from.index != *index)) {
            programs.change_port(gone, |port| port.offloaded = None)?;
        }
        for (route, from) in found {
            if let Entry::Vacant(place) = self.0.entry(from.index) {
                place.insert(link::attach(&programs.forwarder()?, from.index, Place::TcIngress, 0)?);
            }
            // The daemon counts what is lost on the way out, and the kernel would not.
            let carries_all = |to: &Interface| to.state == State::Up && to.mtu >= from.mtu;
            let to = match &route.to {
                To::Nowhere => Port::NOWHERE,
                To::Interface(name) => find(name).filter(carries_all).map_or(0, |to| to.index),
                To::Elsewhere => 0,
            };
            programs.change_port(from.index, |port| port.offloaded = Some((route.port, to)))?;
        }
        Ok(())
    }
}
