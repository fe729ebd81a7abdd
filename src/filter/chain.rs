//! The filters of a config in order, and what holds for all of them together.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use toml::Value;

use super::definition::Definition;
use super::flows::FlowUse;
use super::lists::files_named_by;
use super::types::Role;
use super::{ChainParameter, Link, Written, naming, sharing};
use crate::batch::Event;
use crate::config::{self, BalanceBy, Config, Fallback, PortKind};
use crate::error::Result;
use crate::expression::Expressions;
use crate::signatures::files_at;

/// The filters in order, with the settings that hold for all of them.
#[derive(Clone)]
pub struct Chain {
    pub links: Vec<Link>,
    pub default_drop: bool,
    pub dry_run: bool,
    pub tunnels: bool,
    /// Whether outcomes are to say if they hold for the rest of their flows.
    pub offloads: bool,
    /// Whether each filter has launches of its own, to find the one that fails.
    pub is_traced: bool,
    pub egress_ports: u32,
    /// `None` where no port is a group.
    pub balance_by: Option<BalanceBy>,
    pub flows: config::Flows,
    /// Whether alerts are written, and by port the interface that they name.
    pub logs_alerts: bool,
    pub interfaces: Vec<Option<String>>,
    /// The link types known before the first packet; none means Ethernet.
    link_types: Vec<u16>,
}

impl Chain {
    /// Reads every filter's file. Arguments are bound later, by [`Self::bind`].
    pub fn load(config: &Config) -> Result<Self> {
        let mut chain = Self::read(config)?;
        naming::check_bans(&mut chain.links)?;
        sharing::check_types(&chain.links).map(|()| chain)
    }

    /// The same for a chain that will only be compiled, whose filters need not fit together.
    pub fn read(config: &Config) -> Result<Self> {
        let mut taken: HashSet<String> = config.filters.iter().filter_map(|filter| filter.name.clone()).collect();
        let mut links = Vec::new();
        for settings in &config.filters {
            let definition = Definition::load(&settings.file, &settings.build, &settings.place)?;
            let name = settings.name.clone().unwrap_or_else(|| {
                let own = &definition.filter.name;
                let numbered = (2..).map(|number| format!("{own}_{number}"));
                std::iter::once(own.clone()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
            });
            links.push(Link::new(name, settings.clone(), definition, &config.flows)?);
        }
        Ok(Self {
            links,
            default_drop: config.default == Fallback::Drop,
            dry_run: config.dry_run,
            tunnels: config.tunnels,
            offloads: config.offload && !config.dry_run,
            is_traced: false,
            egress_ports: config.egress_ports(),
            balance_by: config.has_groups().then_some(config.balance_by),
            flows: config.flows,
            logs_alerts: config.log.is_on(),
            interfaces: config
                .ports
                .iter()
                .map(|port| if let PortKind::Interface { name, .. } = &port.kind { Some(name.clone()) } else { None })
                .collect(),
            link_types: Vec::new(),
        })
    }

    /// Those of every filter, in order.
    pub fn parameters(&self) -> impl Iterator<Item = ChainParameter<'_>> {
        ChainParameter::all(&self.links)
    }

    /// See [`naming::find`].
    pub fn find(&self, name: &str, kind: &str, is_wanted: fn(&ChainParameter) -> bool) -> Result<ChainParameter<'_>> {
        naming::find(&self.links, name, kind, is_wanted)
    }

    pub fn find_list(&self, name: &str) -> Result<ChainParameter<'_>> {
        naming::find_list(&self.links, name)
    }

    /// Has expressions checked and compiled for these link types from the start. Others are compiled for as they come.
    pub fn expect_link_types(&mut self, link_types: impl IntoIterator<Item = u16>) {
        self.link_types.extend(link_types);
    }

    /// Every filter's expressions, in order.
    pub fn compile_expressions(&self) -> Result<Expressions> {
        let written = self.links.iter().flat_map(Link::expressions);
        Expressions::compile(written.map(|Written { text, place, .. }| (text, place)), &self.link_types)
    }

    /// The indexes of these filters' expressions.
    pub fn expressions_of(&self, filters: Range<usize>) -> Range<usize> {
        let before = |filter: usize| self.links[..filter].iter().flat_map(Link::expressions).count();
        before(filters.start)..before(filters.end)
    }

    /// The index of the first filter that uses flows in this way.
    pub fn first_with(&self, uses: impl Fn(FlowUse) -> bool) -> Option<usize> {
        self.links.iter().position(|link| uses(link.flows))
    }

    pub fn has_streams(&self) -> bool {
        self.first_with(|uses| uses.stream.is_some()).is_some()
    }

    pub fn has_signatures(&self) -> bool {
        self.links.iter().any(Link::runs_signatures)
    }

    /// Whether the host takes part in judging. Then a datagram's fragments must all go to one device.
    pub fn asks_host(&self) -> bool {
        self.links.iter().any(Link::asks_host)
    }

    pub fn writes_packets(&self) -> bool {
        self.links.iter().any(|link| link.definition.writes_packet)
    }

    /// Expressions aside.
    pub fn reads_only_headers(&self) -> bool {
        !self.tunnels
            && !self.writes_packets()
            && !self.has_streams()
            && self.links.iter().all(|link| link.definition.headers_only)
    }

    /// With the records of their fields, for a batch of so many packets.
    pub fn most_events(&self, packets: usize) -> usize {
        match self.links.iter().filter(|link| link.reports_matches()).count() {
            0 => 0,
            filters => packets * (filters + Event::FIELDS_PER_PACKET) + Event::SPARE_FIELDS,
        }
    }

    /// The filters' own files, and every path that one of their arguments could name.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for Link { settings, definition, .. } in &self.links {
            let values = settings.args.iter().flat_map(|arg| match &arg.value {
                Value::Table(forms) => forms.values().collect(),
                other => config::one_or_many(other)
                    .iter()
                    .filter(|_| !other.is_array() || definition.stage.is_some())
                    .collect::<Vec<_>>(),
            });
            files.extend(values.filter_map(Value::as_str).map(|path| settings.folder.join(path)));
            files.extend(definition.source.files.iter().cloned());
        }
        for ChainParameter { link, parameter, .. } in self.parameters() {
            let list = link.given(parameter).0.filter(|_| matches!(parameter.role, Role::Table(_)));
            files.extend(list.into_iter().flat_map(|list| files_named_by(list, &link.settings.folder)));
            let rules = link.given(parameter).0.filter(|_| matches!(parameter.role, Role::Signatures));
            let paths = rules.into_iter().flat_map(config::one_or_many).filter_map(Value::as_str);
            files.extend(paths.flat_map(|path| files_at(&link.settings.folder.join(path)).unwrap_or_default()));
        }
        files
    }
}
