//! TOML to a validated plan. Names of ports and marks are resolved here; filters' arguments are not.

mod actions;
mod build;
mod control;
mod fallback;
mod filters;
mod flows;
mod log;
mod ports;
mod processor;
mod syntax;

use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

pub use actions::Decision;
pub use build::Build;
pub use control::Control;
pub use fallback::Fallback;
pub use filters::{Argument, Filter, FilterFile};
pub use flows::{Flows, LONGEST_MATCH};
pub use log::Log;
pub use ports::{Mode, Port, PortKind, Rotation, bridges, find_egress, find_ingress, with_members};
pub use processor::{BATCH_SIZES, BATCHES_IN_FLIGHT, Processor, Selector, Transfer, WORK_GROUPS, Wait};
pub use syntax::{Document, one_or_many, parse_duration, parse_size, parse_value, size_value};

use crate::error::{Error, Result};
use crate::text;
use fallback::FALLBACKS;

const MAX_CONFIG_BYTES: u64 = 64 << 20;
/// The longest list still fits.
const MOST_VALUES: usize = 4_500_000;

/// What keeps packets on one member of a group.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum BalanceBy {
    #[default]
    Flow,
    Addresses,
}

const BALANCES: [(&str, BalanceBy); 2] = [("flow", BalanceBy::Flow), ("addresses", BalanceBy::Addresses)];

/// What makes use of filters' matches, beside `[log]`.
#[derive(Default, Clone, Copy)]
pub struct Audience {
    /// Events are followed: those of the filters with the action "event", or of all if none has it.
    pub follows_events: bool,
    /// File ports are written, which note the filter beside the packet.
    pub writes_files: bool,
    /// Answers, fwmarks and bans are acted on, and flows listed.
    pub reacts: bool,
}

/// Everything that a config says.
#[derive(Debug, Default, Clone)]
pub struct Config {
    pub default: Fallback,
    pub dry_run: bool,
    /// Whether the kernel carries a bridge's frames while no pktsieve judges them.
    pub is_relayed: bool,
    /// Whether the kernel carries or drops what needs no more judging.
    pub offload: bool,
    /// Whether filters see the packet inside a tunnel.
    pub tunnels: bool,
    pub balance_by: BalanceBy,
    pub processor: Processor,
    pub control: Control,
    pub log: Log,
    pub flows: Flows,
    /// In the file's order. A port's index is its bit in port sets.
    pub ports: Vec<Port>,
    pub filters: Vec<Filter>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    default: Option<Spanned<String>>,
    dry_run: bool,
    while_down: Option<Spanned<String>>,
    offload: bool,
    tunnels: bool,
    balance_by: Option<Spanned<String>>,
    processor: processor::Keys,
    control: control::Keys,
    log: log::Keys,
    flows: flows::Keys,
    ports: ports::Tables,
    filters: Vec<filters::Keys>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = text::read_string(path, MAX_CONFIG_BYTES)
            .map_err(|error| Error::invalid(format!("cannot read the config {}: {error}", path.display())))?;
        Self::parse(path, &text)
    }

    /// `path` is the file that the text stands in.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        // The parser takes 150 bytes for each, before anything can be checked.
        if memchr::memchr3_iter(b',', b'=', b'[', text.as_bytes()).count() > MOST_VALUES {
            let remedy = "put long lists in files of their own";
            return Err(Error::invalid(format!("{} has more than {MOST_VALUES} values; {remedy}", path.display())));
        }
        let document = Document::new(path, text);
        let keys: Keys = document.parse()?;
        let ports = ports::resolve(&document, keys.ports)?;
        let while_down = document.word("while_down", &keys.while_down, &FALLBACKS)?.unwrap_or(Fallback::Drop);
        if let Some(key) = keys.while_down.as_ref().filter(|_| while_down == Fallback::Forward) {
            ports::check_bridges(&ports).map_err(|why| document.place(key).invalid(format!("while_down: {why}")))?;
        }
        Ok(Self {
            default: document.word("default", &keys.default, &FALLBACKS)?.unwrap_or_default(),
            dry_run: keys.dry_run,
            is_relayed: while_down == Fallback::Forward,
            offload: keys.offload,
            tunnels: keys.tunnels,
            balance_by: document.word("balance_by", &keys.balance_by, &BALANCES)?.unwrap_or_default(),
            processor: keys.processor.resolve(&document)?,
            control: keys.control.resolve(&document)?,
            log: keys.log.resolve(&document)?,
            flows: keys.flows.resolve(&document)?,
            filters: filters::resolve(&document, keys.filters, &ports)?,
            ports,
        })
    }

    /// Decides which filters report their matches, and to whom.
    pub fn choose_events(&mut self, Audience { follows_events, writes_files, reacts }: Audience) {
        let is_any_chosen = self.filters.iter().any(|filter| filter.action.event);
        let signatures = FilterFile::Bundled("signatures".into());
        // Or the log would stay empty.
        let logs_all = !is_any_chosen && self.filters.iter().all(|filter| filter.file != signatures);
        let files = if writes_files { self.port_set(|port| matches!(port.kind, PortKind::File { .. })) } else { 0 };
        let reaches_file = |set: u32| with_members(&self.ports, set) & files != 0;
        let forwards_to_file = self.ports.iter().filter_map(|port| port.to).any(|to| reaches_file(1 << to));
        for filter in &mut self.filters {
            let Filter { action, args, .. } = filter;
            let steered = if let Some(Decision::To(ports)) = action.decision { ports } else { 0 };
            let words = args.iter().flat_map(|arg| one_or_many(&arg.value));
            // An argument that names a port may be a `port_set`.
            let named = words.filter_map(|word| self.ports.iter().position(|port| word.as_str() == Some(&port.name)));
            let targets = named.fold(action.copies | steered, |set, port| set | 1 << port);
            filter.is_logged = self.log.is_on() && (action.event || logs_all) && filter.file != signatures;
            action.event = follows_events && (action.event || !is_any_chosen);
            let reacts_to_each = reacts && (action.answer.is_some() || action.fwmark.is_some() || filter.ban.is_some());
            filter.lists_flows = reacts;
            filter.wants_fields = action.event || filter.is_logged;
            filter.records_matches = filter.wants_fields || reacts_to_each || forwards_to_file || reaches_file(targets);
        }
    }

    pub fn port_names(&self) -> Vec<String> {
        self.ports.iter().map(|port| port.name.clone()).collect()
    }

    pub fn has_groups(&self) -> bool {
        self.ports.iter().any(|port| !port.members().is_empty())
    }

    /// One bit for each port that packets can leave by.
    pub fn egress_ports(&self) -> u32 {
        self.port_set(|port| port.sends)
    }

    fn port_set(&self, belongs: impl Fn(&Port) -> bool) -> u32 {
        self.ports.iter().enumerate().filter(|(_, port)| belongs(port)).map(|(index, _)| 1 << index).sum()
    }
}
