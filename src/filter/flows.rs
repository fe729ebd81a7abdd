//! What a filter needs of the flow table, and the buffers that this implies beside its own parameters.

use std::collections::HashMap;

use super::parameter::{Implied, Length, Parameter};
use super::types::Role;

pub const FLOWS_PER_BUCKET: usize = 32;
/// The size of a `pks_note`.
pub const NOTE_SIZE: usize = 16;

/// A filter's state can outlive a reload only if this stays the same.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct FlowUse {
    /// Whether later fragments get their datagram's ports. All that follows implies it.
    pub fragments: bool,
    /// How many flows it keeps something for, or 0.
    pub slots: usize,
    /// Whether it keeps that on the device: state, or a verdict.
    pub has_notes: bool,
    /// Whether the host counts each flow's packets for it.
    pub has_volumes: bool,
    /// Set if it is sticky: whether it is inverted too.
    pub sticky: Option<bool>,
    /// Set if it scans streams: the memory for their bytes.
    pub stream: Option<u64>,
    /// How many connections it has a table for, if it declares `READS_HELLO`.
    pub hello_slots: usize,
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

impl Implied {
    /// `None` where the filter has no use for it.
    pub(super) fn parameter(self, uses: FlowUse) -> Option<Parameter> {
        let (has_flows, is_stream) = (uses.has_flows(), uses.stream.is_some());
        let (name, is_needed, element, length) = match self {
            Self::Notes => ("flow_verdicts", uses.has_notes, "ulong", uses.slots * NOTE_SIZE / 8),
            Self::Streams => ("flow_streams", is_stream, "ulong", 1),
            Self::Volumes => ("flow_volumes", uses.has_volumes, "ulong", 1),
            Self::FlowEvictions => ("flow_evictions", has_flows, "statistic", 1),
            Self::DatagramEvictions => ("datagram_evictions", uses.fragments, "statistic", 1),
            Self::HelloVerdicts => ("hello_verdicts", uses.hello_slots > 0, "ulong", uses.hello_slots),
            Self::UnreadHellos => ("unread_hellos", uses.hello_slots > 0, "statistic", 1),
            Self::Conflicts => ("conflicts", is_stream, "statistic", 1),
            Self::PastCap => ("past_cap", is_stream, "statistic", 1),
            Self::Midstream => ("midstream", is_stream, "statistic", 1),
        };
        let role = Role::of(&["global", element, "*"], &HashMap::new()).ok().filter(|_| is_needed)?;
        let parameter = Parameter::new(name.into(), String::new(), format!("global {element} *"), role);
        Some(Parameter { length: Some(Length::Fixed(length as u64)), implied: Some(self), ..parameter })
    }
}
