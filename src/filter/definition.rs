//! What a filter's file defines: its function, its pre-passes and its parameters.

use std::collections::HashSet;

use toml::Value;

use super::parameter::{Implied, Parameter};
use super::raw::RawKernel;
use super::source::Source;
use super::types::Role;

/// A filter's file, read but not compiled.
#[derive(Debug, Default, Clone)]
pub struct Definition {
    pub source: Source,
    pub filter: Function,
    /// Set if `filter` is a whole kernel.
    pub raw: Option<RawKernel>,
    /// For the compiler.
    pub options: String,
    /// The text of the declarations, which `source` has lost.
    pub(super) declared: String,
    pub tunables: Vec<Tunable>,
    pub doc: String,
    /// The filter's parameters after the packet.
    pub parameters: Vec<Parameter>,
    pub prepasses: Vec<Function>,
    pub scans: Vec<Function>,
    pub order_key: Option<Function>,
    pub map_step: Option<MapStep>,
    /// Set if it reads only how connections open: see `opening.h`.
    pub opening: Option<Function>,
    /// Set if the host gives its verdicts: see `signature_set.h`.
    pub stage: Option<Function>,
    /// The table parameter whose entries the rule numbers mean.
    pub rules: Option<usize>,
    pub headers_only: bool,
    pub writes_packet: bool,
    /// Set if its state is per flow, provided that these parameters have these values.
    pub per_flow: Option<Vec<(usize, Value)>>,
    /// In the same way, if it scans streams, and if it wants later fragments to have ports.
    pub stream: Option<Vec<(usize, Value)>>,
    pub fragment_ports: Option<Vec<(usize, Value)>>,
    /// Whether the filter gets its streams' bytes in order, and its flows' counts.
    pub reads_stream: bool,
    pub counts_flows: bool,
    /// Whether it is called only with whole ClientHellos.
    pub reads_hello: bool,
    /// Entry points that take its place where a parameter has a value.
    pub(super) stand_ins: Vec<((usize, Value), String)>,
    /// The arguments that have made it take another's place.
    pub(super) chosen_by: Vec<String>,
    /// False where the packet is used for nothing but tcpdump expressions.
    pub reads_packet: bool,
    /// The same, for the `FILTER` alone.
    pub entry_reads_packet: bool,
    /// The names that the file adds to a program, or `None` where macros make that unknowable.
    pub names: Option<HashSet<String>>,
}

/// Something whose value is declared to change only the filter's speed.
#[derive(Debug, Clone)]
pub struct Tunable {
    pub name: String,
    /// The index of the argument that it is, or `None` for a macro: see [`crate::config::Build::define`].
    pub parameter: Option<usize>,
    pub values: Vec<i64>,
}

#[derive(Debug, Default, Clone)]
pub struct Function {
    pub name: String,
    /// Which of the filter's parameters it takes.
    pub parameters: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct MapStep {
    pub function: Function,
    /// The parameter that holds each packet's `map_request`.
    pub request: usize,
}

impl Definition {
    /// Whether the host zeroes a buffer before each batch. A filter's private scratch it zeroes itself, after use.
    pub fn is_zeroed_by_host(&self, parameter: &Parameter) -> bool {
        let is_private = self.raw.is_none() && !parameter.is_output && parameter.shared.is_none();
        parameter.is_transient() && !(is_private && matches!(parameter.role, Role::Scratch(_)))
    }

    /// The source as it compiles with nothing rewritten.
    pub fn text_without_kernel(&self) -> String {
        let mut source = self.source.clone();
        source.blank_code(self.raw.as_ref().map(|raw| raw.whole.clone()).as_slice());
        source.text
    }

    pub fn has_flow_state(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.is_per_flow)
    }

    /// The index of an implied buffer among the parameters.
    pub fn implied(&self, wanted: Implied) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.implied == Some(wanted))
    }

    /// The parameters that a config can set.
    pub fn arguments(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.is_argument())
    }
}
