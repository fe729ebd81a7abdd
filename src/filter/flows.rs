//! What a filter needs of the flow table, and the buffers that this implies beside its own parameters.

use std::collections::HashMap;

use super::parameter::{Length, Parameter};
use super::{Binding, Bound, Chain, Definition, Link, Role};
use crate::config::{Decision, Flows, LONGEST_MATCH};
use crate::error::Result;
use crate::text::quote;

/// `PKS_WAYS` in `compute/flows/tables.h`.
pub const FLOWS_PER_BUCKET: usize = 32;
/// The sizes of a `pks_note` and of a `pks_stream`.
pub const NOTE_SIZE: usize = 16;
pub const STREAM_SIZE: usize = 72;

/// A filter's state can outlive a reload only if this stays the same.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct FlowUse {
    /// Whether later fragments get their datagram's ports. All that follows implies it.
    pub fragments: bool,
    /// How many flows it keeps something for, or 0.
    pub slots: usize,
    /// Set if it is sticky: whether it is inverted too.
    pub sticky: Option<bool>,
    /// Set if it scans streams: the memory for their bytes.
    pub stream: Option<u64>,
}

impl FlowUse {
    pub fn has_flows(self) -> bool {
        self.slots > 0
    }

    /// Whether a verdict can hold for the rest of a flow.
    pub fn sticks(self) -> bool {
        self.sticky.is_some() || self.stream.is_some()
    }
}

/// A buffer that the generated kernels use on a filter's behalf.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Implied {
    Notes,
    Streams,
    FlowEvictions,
    DatagramEvictions,
    Conflicts,
    PastCap,
    Midstream,
}

impl Implied {
    /// `None` where the filter has no use for it.
    fn parameter(self, uses: FlowUse) -> Option<Parameter> {
        let (has_flows, is_stream) = (uses.has_flows(), uses.stream.is_some());
        let (name, is_needed, bytes_per_flow) = match self {
            Self::Notes => ("flow_verdicts", has_flows, Some(NOTE_SIZE)),
            Self::Streams => ("flow_streams", is_stream, Some(2 * STREAM_SIZE)),
            Self::FlowEvictions => ("flow_evictions", has_flows, None),
            Self::DatagramEvictions => ("datagram_evictions", uses.fragments, None),
            Self::Conflicts => ("conflicts", is_stream, None),
            Self::PastCap => ("past_cap", is_stream, None),
            Self::Midstream => ("midstream", is_stream, None),
        };
        let (element, length) = bytes_per_flow.map_or(("statistic", 1), |bytes| ("ulong", uses.slots * bytes / 8));
        let role = Role::of(&["global", element, "*"], &HashMap::new()).ok().filter(|_| is_needed)?;
        let parameter = Parameter::new(name.into(), String::new(), format!("global {element} *"), role);
        Some(Parameter { length: Some(Length::Fixed(length as u64)), implied: Some(self), ..parameter })
    }
}

impl Definition {
    pub fn has_flow_state(&self) -> bool {
        self.parameters.iter().any(|parameter| parameter.is_per_flow)
    }

    /// Refuses what cannot go with the declarations about flows.
    pub(super) fn check_flow_use(&self) -> std::result::Result<(), &'static str> {
        let is_ordered_by_flow = self.has_flow_state() || self.stream.is_some();
        let mut passed = self.prepasses.iter().chain(&self.scans).flat_map(|pass| &pass.parameters);
        let is_plain =
            |ours: &Parameter| matches!(ours.role, Role::State(_)) && ours.length.is_none() && ours.shared.is_none();
        if self.raw.is_some() && (is_ordered_by_flow || self.fragment_ports.is_some()) {
            Err("a raw kernel has no FLOW_STATE, STREAM or FRAGMENT_PORTS; write a FILTER")
        } else if is_ordered_by_flow && self.order_key.is_some() {
            Err("a filter with FLOW_STATE or STREAM gets its packets in each flow's order; remove the ORDER_KEY")
        } else if passed.any(|&index| self.parameters[index].is_per_flow) {
            Err("only the FILTER can take a FLOW_STATE parameter; hand the pre-pass's result over in a SCRATCH")
        } else if self.parameters.iter().any(|ours| ours.is_per_flow && !is_plain(ours)) {
            Err("a FLOW_STATE parameter has one element a flow; remove its other declarations")
        } else {
            Ok(())
        }
    }

    /// The index of an implied buffer among the parameters.
    pub fn implied(&self, wanted: Implied) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.implied == Some(wanted))
    }
}

impl Link {
    /// Works out `flows`, and gives the filter the buffers that go with it.
    pub(super) fn join_flows(&mut self, table: &Flows) {
        let is_declared =
            |conditions: &Option<Vec<_>>| conditions.as_ref().is_some_and(|all| self.unmet(all).is_none());
        let stream = is_declared(&self.definition.stream).then_some(table.memory);
        let has_flows = self.settings.sticky || stream.is_some() || self.definition.has_flow_state();
        let uses = FlowUse {
            fragments: has_flows || is_declared(&self.definition.fragment_ports),
            // One more serves packets that have no flow.
            slots: if has_flows { table.size.next_multiple_of(FLOWS_PER_BUCKET) + 1 } else { 0 },
            sticky: self.settings.sticky.then_some(self.settings.invert),
            stream,
        };
        let parameters = &mut self.definition.parameters;
        for parameter in parameters.iter_mut().filter(|parameter| parameter.is_per_flow) {
            parameter.length = Some(Length::Fixed(uses.slots as u64));
        }
        use Implied::*;
        let all = [Notes, Streams, Conflicts, PastCap, Midstream, FlowEvictions, DatagramEvictions];
        parameters.extend(all.into_iter().filter_map(|implied| implied.parameter(uses)));
        self.flows = uses;
    }

    /// A stream filter that does also drops the packets that it cannot vouch for.
    pub fn drops_matches(&self) -> bool {
        self.settings.action.decision == Some(Decision::Drop) && !self.settings.invert
    }

    /// How many held bytes a stream filter needs on each side of a packet: its longest match, and one for assertions.
    pub fn reach(&self, binding: &Binding, table: &Flows) -> Result<u32> {
        if self.flows.stream.is_none() {
            return Ok(0);
        }
        let mut longest = None;
        for (parameter, value) in self.definition.parameters.iter().zip(&binding.values) {
            let Bound::Table(bound) = &**value else { continue };
            let Some(lengths) = bound.kind.match_lengths(&bound.table) else { continue };
            if lengths.longest > LONGEST_MATCH {
                return Err(self.given(parameter).1.invalid(format!(
                    "a pattern has {} bytes, and stream scope follows up to {LONGEST_MATCH}; list a part of it",
                    lengths.longest
                )));
            }
            let unbounded = if lengths.first_unbounded > 0 { table.context } else { 0 };
            longest = longest.max(Some(lengths.longest.max(unbounded)));
        }
        Ok(longest.unwrap_or(table.context) + 1)
    }

    pub(super) fn warn_of_unbounded_matches(&self, binding: &Binding, table: &Flows) {
        for value in binding.values.iter().filter(|_| self.flows.stream.is_some()) {
            if let Bound::Table(bound) = &**value
                && let Some(lengths) = bound.kind.match_lengths(&bound.table).filter(|all| all.first_unbounded > 0)
            {
                log::warn!(
                    "{}: this regex has no bound on its length, so {} follows it across packets for only {} bytes; \
                     give its repeats a bound, or raise context under [flows]",
                    bound.list.place(lengths.first_unbounded),
                    quote(&self.name),
                    table.context.max(lengths.longest)
                );
            }
        }
    }

    /// Held bytes do not depend on the patterns, so a filter whose arguments have changed can go on with them.
    pub(super) fn keep_streams(&self, binding: &mut Binding, (earlier, theirs): (&Self, &Binding)) {
        if let Some(index) = self.definition.implied(Implied::Streams).filter(|_| self.flows == earlier.flows) {
            binding.values[index] = theirs.values[index].clone();
        }
    }
}

impl Chain {
    /// The index of the first filter that uses flows in this way.
    pub fn first_with(&self, uses: impl Fn(FlowUse) -> bool) -> Option<usize> {
        self.links.iter().position(|link| uses(link.flows))
    }

    pub fn has_streams(&self) -> bool {
        self.first_with(|uses| uses.stream.is_some()).is_some()
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::config::Config;
    use crate::filter::Bindings;

    const STICKY: &str = "[[filters]]\nuse = 'literals'\nargs.patterns = ['a']\nsticky = true\n";
    const STREAM: &str = "[[filters]]\nuse = 'literals'\nargs = { patterns = ['b'], scope = 'Stream' }\n";

    fn bind(config: &str, earlier: Option<&(Chain, Bindings)>) -> (Chain, Bindings) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let chain = Chain::load(&Config::load(file.path()).unwrap()).unwrap();
        let bindings = chain.bind(&[], &|_, _| unreachable!(), earlier.map(|(chain, bindings)| (chain, bindings)));
        (chain, bindings.unwrap())
    }

    #[test]
    fn a_reload_keeps_verdicts_and_streams_wherever_the_filters_move() {
        let earlier = bind(&[STICKY, STREAM].concat(), None);
        let old: Vec<_> = earlier.1.0.iter().flat_map(|binding| &binding.values).collect();
        let kept = |config: &[&str]| {
            let (chain, Bindings(new)) = bind(&config.concat(), Some(&earlier));
            let is_kept = |(link, binding): (&Link, &Binding)| {
                let indices = [Implied::Notes, Implied::Streams].map(|buffer| link.definition.implied(buffer));
                indices.map(|index| index.is_some_and(|at| old.iter().any(|old| **old == binding.values[at])))
            };
            chain.links.iter().zip(&new).map(is_kept).collect::<Vec<_>>()
        };
        assert_eq!(kept(&[STREAM, STICKY]), [[true, true], [true, false]]);
        assert_eq!(kept(&[STICKY, &STREAM.replace("'b'", "'c'")]), [[true, false], [false, true]]);
        assert_eq!(kept(&["flows.memory = '1MiB'\n", STICKY, STREAM]), [[true, false], [false, false]]);
        assert_eq!(kept(&["flows.size = 64\n", STICKY, STREAM]), [[false; 2]; 2]);
    }

    #[test]
    fn packet_scope_needs_no_flows() {
        let (chain, _) = bind(&STREAM.replace("Stream", "packet"), None);
        assert_eq!(chain.links[0].flows, FlowUse::default());
        assert!(chain.links[0].definition.parameters.iter().all(|parameter| parameter.implied.is_none()));
    }
}
