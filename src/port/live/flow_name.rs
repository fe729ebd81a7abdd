//! Says which way of which conversation a frame belongs to, for the few decisions that no device makes.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::ethernet::{self, field};
use super::ip::{Layers, TCP, UDP};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum FlowName {
    /// Ports are 0 where the protocol has none.
    Ip { from: SocketAddr, to: SocketAddr, protocol: u8 },
    /// The Ethernet header.
    Other(Vec<u8>),
}

impl FlowName {
    pub fn of(frame: &[u8], link_type: u16) -> Self {
        let Some(layers) = Layers::of(frame, link_type) else {
            return Self::Other(frame[..frame.len().min(ethernet::HEADER_LEN)].into());
        };
        let has_ports = matches!(layers.protocol, TCP | UDP);
        let end =
            |address: IpAddr, at| (address, field(frame, layers.transport + at).filter(|_| has_ports).unwrap_or(0));
        let [from, to] = layers.addresses(frame);
        Self::Ip { from: end(from, 0).into(), to: end(to, 2).into(), protocol: layers.protocol }
    }
}

impl fmt::Display for FlowName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip { from, to, protocol } => write!(f, "of protocol {protocol} from {from} to {to}"),
            Self::Other(start) => write!(f, "that start with {}", hex::encode(start)),
        }
    }
}
