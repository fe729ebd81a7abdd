//! What stands before a rule's options.

use std::sync::Arc;

use super::ranges::Ranges;
use crate::signatures::model::{Ends, ICMP, ICMPV6};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Any,
    Icmp,
    Only(u8),
}

impl Transport {
    pub fn allows(self, protocol: u8) -> bool {
        match self {
            Self::Any => true,
            Self::Icmp => matches!(protocol, ICMP | ICMPV6),
            Self::Only(ours) => ours == protocol,
        }
    }
}

#[derive(Clone)]
pub struct Header {
    pub transport: Transport,
    /// Whether it wants IPv6, if it minds.
    pub is_v6: Option<bool>,
    /// The source's first. `None` is `any`.
    pub addresses: [Option<Arc<Ranges>>; 2],
    pub ports: [Option<Arc<Ranges>>; 2],
    /// `<>`
    pub is_either_way: bool,
}

impl Header {
    #[inline]
    pub fn fits(&self, ends: &Ends) -> bool {
        let fits = |swap: usize| {
            let has_port = |end: usize| {
                self.ports[end]
                    .as_ref()
                    .is_none_or(|ours| ends.has_ports() && ours.contains(ends.ports[end ^ swap].into()))
            };
            let has_address =
                |end: usize| self.addresses[end].as_ref().is_none_or(|ours| ours.contains(ends.addresses[end ^ swap]));
            has_port(1) && has_port(0) && has_address(0) && has_address(1)
        };
        self.transport.allows(ends.protocol)
            && self.is_v6.is_none_or(|is_v6| is_v6 == ends.is_v6)
            && (fits(0) || (self.is_either_way && fits(1)))
    }
}
