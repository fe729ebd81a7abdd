//! Filter files to a chain that is ready to compile: signatures read, arguments bound. No OpenCL.

mod arguments;
mod binding;
mod buffers;
pub mod bundled;
mod declarations;
mod definition;
mod directives;
mod division;
mod entries;
mod flows;
mod lexer;
mod number;
mod outline;
mod parameter;
mod raw;
pub mod records;
mod sharing;
mod source;
mod traffic;
mod types;
mod value;

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use toml::Value;

pub use binding::{Binding, Bindings, ListChange};
pub use definition::{Definition, Function};
pub use division::Division;
pub use flows::{FLOWS_PER_BUCKET, FlowUse, Implied, NOTE_SIZE, STREAM_SIZE};
pub use number::Numeric;
pub use parameter::Parameter;
pub use raw::{Amount, RawKernel};
pub use traffic::Rate;
pub use types::{Element, Role, Scalar};
pub use value::{Bound, BoundValue};

use crate::config::{self, BalanceBy, Config, Fallback};
use crate::error::{Place, Result};
use crate::expression::Expressions;

/// One filter in a chain.
#[derive(Clone)]
pub struct Link {
    pub name: String,
    pub settings: config::Filter,
    pub definition: Definition,
    pub flows: FlowUse,
}

/// A parameter of a filter in a chain, by their indices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub filter: usize,
    pub parameter: usize,
}

/// A parameter, with its place in the chain.
#[derive(Clone, Copy)]
pub struct ChainParameter<'a> {
    pub slot: Slot,
    pub link: &'a Link,
    pub parameter: &'a Parameter,
}

impl ChainParameter<'_> {
    /// `FILTER.PARAMETER`
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.link.name, self.parameter.name)
    }
}

/// One of a filter's tcpdump expressions.
pub struct Written<'a> {
    /// The parameter that takes it, or `None` for `when`.
    pub parameter: Option<usize>,
    text: &'a str,
    place: Place,
}

impl Link {
    /// Its `when`, then its arguments. One that is missing or no text counts as empty until binding refuses it.
    pub fn expressions(&self) -> impl Iterator<Item = Written<'_>> {
        let when = self.settings.when.iter();
        let when =
            when.map(|(text, place)| Written { parameter: None, text, place: Place::flag(format!("{place}: when")) });
        let parameters = self.definition.parameters.iter().enumerate();
        let arguments = parameters.filter(|(_, parameter)| matches!(parameter.role, Role::Scalar(Scalar::Expression)));
        when.chain(arguments.map(|(index, parameter)| {
            let (value, place) = self.given(parameter);
            Written { parameter: Some(index), text: value.and_then(Value::as_str).unwrap_or_default(), place }
        }))
    }

    /// Whether it may use a field that the parser fills in. Compilers keep the parser's loops even if none is used.
    pub fn needs_parser(&self) -> bool {
        self.settings.records_matches || self.definition.reads_packet || self.flows.fragments
    }
}

/// The filters in order, with the settings that hold for all of them.
#[derive(Clone)]
pub struct Chain {
    pub links: Vec<Link>,
    pub default_drop: bool,
    pub dry_run: bool,
    pub tunnels: bool,
    pub egress_ports: u32,
    /// `None` where no port is a group.
    pub balance_by: Option<BalanceBy>,
    pub flows: config::Flows,
    /// The link types known before the first packet; none means Ethernet.
    link_types: Vec<u16>,
}

impl Chain {
    /// Reads every filter's file. Arguments are bound later, by [`Self::bind`].
    pub fn load(config: &Config) -> Result<Self> {
        let chain = Self::read(config)?;
        chain.check_shared_types().map(|()| chain)
    }

    /// The same for a chain that will only be compiled, whose filters need not fit together.
    pub fn read(config: &Config) -> Result<Self> {
        let mut taken: HashSet<String> = config.filters.iter().filter_map(|filter| filter.name.clone()).collect();
        let mut links = Vec::new();
        for settings in &config.filters {
            let definition = Definition::load_with(&settings.file, &settings.build, &settings.place)?;
            let name = settings.name.clone().unwrap_or_else(|| {
                let own = &definition.filter.name;
                let numbered = (2..).map(|number| format!("{own}_{number}"));
                std::iter::once(own.clone()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
            });
            let mut link = Link { name, settings: settings.clone(), definition, flows: FlowUse::default() };
            link.name_shared_buffers()?;
            link.join_flows(&config.flows);
            links.push(link);
        }
        Ok(Self {
            links,
            default_drop: config.default == Fallback::Drop,
            dry_run: config.dry_run,
            tunnels: config.tunnels,
            egress_ports: config.egress_ports(),
            balance_by: config.has_groups().then_some(config.balance_by),
            flows: config.flows,
            link_types: Vec::new(),
        })
    }

    /// Those of every filter, in order.
    pub fn parameters(&self) -> impl Iterator<Item = ChainParameter<'_>> {
        self.links.iter().enumerate().flat_map(|(filter, link)| {
            let parameters = link.definition.parameters.iter().enumerate();
            parameters.map(move |(at, parameter)| ChainParameter {
                slot: Slot { filter, parameter: at },
                link,
                parameter,
            })
        })
    }

    /// Gives one of a filter's arguments another value.
    pub fn set_argument(&mut self, filter: usize, argument: config::Argument) {
        let args = &mut self.links[filter].settings.args;
        args.retain(|other| other.name != argument.name);
        args.push(argument);
    }

    /// Has expressions checked and compiled for these link types from the start. Others are compiled for as they come.
    pub fn expect_link_types(&mut self, link_types: impl IntoIterator<Item = u16>) {
        self.link_types.extend(link_types);
    }

    /// Every filter's expressions, in order.
    pub fn compile_expressions(&self) -> Result<Expressions> {
        let written = self.links.iter().flat_map(Link::expressions);
        Expressions::compile(written.map(|written| (written.text, written.place)), &self.link_types)
    }

    /// The indexes of these filters' expressions.
    pub fn expressions_of(&self, filters: Range<usize>) -> Range<usize> {
        let before = |filter: usize| self.links[..filter].iter().flat_map(Link::expressions).count();
        before(filters.start)..before(filters.end)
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

    /// The most events that one packet can raise.
    pub fn events_per_packet(&self) -> usize {
        self.links.iter().filter(|link| link.settings.records_matches).count()
    }

    /// The filters' own files, and every path that one of their arguments could name.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for Link { settings, definition, .. } in &self.links {
            let values = settings.args.iter().flat_map(|arg| match &arg.value {
                Value::Table(forms) => forms.values().collect(),
                other => vec![other],
            });
            files.extend(values.filter_map(Value::as_str).map(|path| settings.folder.join(path)));
            files.extend(definition.source.files.iter().cloned());
        }
        files
    }
}
