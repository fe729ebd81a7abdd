//! What an engine is asked to run.

use std::collections::HashMap;

use crate::batch::{Anchor, Capacity};
use crate::config::{Audience, Config};
use crate::error::Result;
use crate::filter::{Bindings, BoundValue, Chain, Imprint, Kinship, Slot};
use crate::port::file::Inputs;
use crate::signatures::RuleSet;

/// The ingress port of packets that come from no port of the config.
pub const NO_PORT: u8 = u8::MAX;

/// A config, with its filters read.
#[derive(Clone)]
pub struct Plan {
    pub config: Config,
    pub chain: Chain,
    /// Without them, the engine reads the arguments and lists.
    pub bindings: Option<Bindings>,
    /// Whether batches get their `device_seconds`, which costs speed.
    pub is_timed: bool,
    /// The filters of an earlier process that it is to go on from, and once it is bound, each filter's kinship with them.
    pub forebears: Vec<Imprint>,
    pub kinship: Vec<Kinship>,
    /// By device, the memory of their state, by its parameter's full name.
    pub forebears_homes: Vec<HashMap<String, Anchor>>,
    /// By port, where it is not the index: see [`crate::batch::Origin::lasting_port`].
    pub lasting_ports: Vec<u8>,
}

impl Plan {
    pub fn new(config: Config) -> Result<Self> {
        Chain::load(&config).map(|chain| Self::with_chain(config, chain))
    }

    pub fn with_chain(config: Config, chain: Chain) -> Self {
        let (forebears, kinship, forebears_homes, lasting_ports) = Default::default();
        Self { config, chain, bindings: None, is_timed: false, forebears, kinship, forebears_homes, lasting_ports }
    }

    /// By name.
    pub fn lasting_ports(&self) -> Vec<(String, u8)> {
        let number = |index: u8| self.lasting_ports.get(usize::from(index)).copied().unwrap_or(index);
        self.config.port_names().into_iter().zip((0..).map(number)).collect()
    }

    /// Lets flows know each port by the number that its namesake had.
    pub fn continue_ports(&mut self, earlier: &[(String, u8)]) {
        let mut unused = (0..).filter(|number| earlier.iter().all(|(_, theirs)| theirs != number));
        let number =
            |name| earlier.iter().find(|(theirs, _)| *theirs == name).map(|(_, it)| *it).or_else(|| unused.next());
        self.lasting_ports = self.config.port_names().into_iter().filter_map(number).collect();
    }

    /// With the events and the times that the daemon reports.
    pub fn for_daemon(mut config: Config) -> Result<Self> {
        let follows_events = config.filters.iter().any(|filter| filter.action.event);
        config.choose_events(Audience { follows_events, writes_files: true, reacts: true });
        Ok(Self { is_timed: config.control.metrics.is_some(), ..Self::new(config)? })
    }

    /// A filter's rules, if it runs signatures and they have been read.
    pub fn signatures(&self, filter: usize) -> Option<&RuleSet> {
        self.bindings.as_ref()?.0[filter].values.iter().find_map(|value| Some(&*value.signatures()?.set))
    }

    /// The first parameter that is bound to this value.
    pub fn slot_of(&self, value: &BoundValue) -> Option<Slot> {
        let bindings = self.bindings.as_ref()?;
        self.chain.parameters().map(|found| found.slot).find(|slot| bindings.at(*slot) == value)
    }

    /// Has the device report every filter's matches, with their rules.
    pub fn with_all_matches(mut config: Config) -> Result<Self> {
        config.filters.iter_mut().for_each(|filter| filter.action.event = true);
        config.choose_events(Audience { follows_events: true, ..Audience::default() });
        Self::new(config)
    }
}

/// What a pipeline is for. Only a live one outlasts a failure of its device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Small batches and a short round trip.
    Live,
    /// Sized as a live one, for packets that are only copies.
    Listen,
    /// The highest rate.
    Replay,
    /// A packet at a time, on the first device alone, so that a buffer has one set of contents.
    Inspect,
    /// No packets. Its batches are as large as any other purpose's, so it refuses whatever they would.
    Check,
}

impl Purpose {
    pub fn has_live_packets(self) -> bool {
        matches!(self, Self::Live | Self::Listen)
    }
}

/// What is known of a pipeline's ports before they open. The default is one source, of Ethernet frames.
#[derive(Debug, Clone, Default)]
pub struct Ports {
    /// Expressions are compiled for others as they come.
    pub link_types: Vec<u16>,
    pub capture_threads: usize,
    /// The size of the input, if several threads can read it.
    pub file_bytes: Option<u64>,
    /// For a source that lays its packets out itself.
    pub capacity: Option<Capacity>,
    /// How much of the input the caller holds on to, in batches that have been judged.
    pub held_bytes: usize,
    /// How many run side by side on the same devices. 0 is 1.
    pub pipelines: usize,
}

impl From<&Inputs> for Ports {
    fn from(inputs: &Inputs) -> Self {
        let file_bytes = inputs.total_bytes().filter(|_| inputs.any_plain_file());
        Self { link_types: inputs.link_types(), file_bytes, ..Self::default() }
    }
}
