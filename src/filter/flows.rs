//! What a filter needs of the flow table, and the buffers that this implies beside its own parameters.

use std::collections::HashMap;

use super::parameter::{Implied, Length, Parameter};
use super::types::Role;

/// `PKS_WAYS` in `kernel/flows/tables.h`.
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

impl Implied {
    /// `None` where the filter has no use for it.
    pub(super) fn parameter(self, uses: FlowUse) -> Option<Parameter> {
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
