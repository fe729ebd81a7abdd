//! A packet as the device has parsed it, or a datagram that was joined from fragments.

use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ESP: u8 = 50;
pub const ICMPV6: u8 = 58;
pub const SCTP: u8 = 132;

pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const ACK: u8 = 16;

#[derive(Default, Clone, Copy)]
pub struct Packet<'a> {
    /// In its batch.
    pub index: u32,
    /// Its flow's, and which of that flow's two ends sent it.
    pub key: u64,
    pub end: u8,
    /// The one that it came in by.
    pub port: u8,
    pub time: u64,
    pub wire_len: u32,
    pub is_v6: bool,
    pub protocol: u8,
    pub ports: [u16; 2],
    /// These three are 0 unless it `is_segment`.
    pub tcp_flags: u8,
    pub seq: u32,
    pub ack: u32,
    /// IP's headers, and the transport's. A fragment has only the former.
    pub network: &'a [u8],
    pub transport: &'a [u8],
    pub payload: &'a [u8],
    pub is_fragment: bool,
    /// Whether it is a datagram that was joined from fragments.
    pub is_joined: bool,
    /// A bit for each block of the payload in which a pattern's key may start.
    pub marks: u64,
    /// Whether to say so if no rule can tell its flow's later packets from it.
    pub asks_if_lasting: bool,
    /// Whether it is made up, for packets up to its number that went by in the kernel.
    pub stands_in: bool,
}

impl<'a> Packet<'a> {
    /// The datagram that this fragment completes. Its bytes start with its transport header.
    pub fn joined(self, ports: [u16; 2], bytes: &'a [u8]) -> Self {
        let len = match self.protocol {
            TCP => bytes.get(12).map(|byte| usize::from(byte >> 4) * 4).filter(|len| *len >= 20).unwrap_or(0),
            UDP | ICMP | ICMPV6 => 8,
            SCTP => 12,
            _ => 0,
        };
        let (transport, payload) = bytes.split_at_checked(len).unwrap_or((&[], bytes));
        let whole = Self { ports, transport, payload, is_fragment: false, is_joined: true, marks: u64::MAX, ..self };
        let [seq, ack, flags] =
            [(4, 4), (8, 4), (13, 1)].map(|(at, len)| whole.transport_field(&[TCP], at, len).unwrap_or(0));
        Self { seq: seq as u32, ack: ack as u32, tcp_flags: flags as u8, ..whole }
    }

    /// Leaves only the payload that Suricata finds in it.
    #[inline(always)]
    pub fn trim(&mut self) {
        let skipped = match self.protocol {
            ICMP if matches!(self.transport.first(), Some(13 | 14)) => 12,
            TCP | UDP | ICMP | ICMPV6 | SCTP => return,
            ESP => 8,
            _ => usize::MAX,
        };
        (self.payload, self.marks) = (self.payload.get(skipped..).unwrap_or_default(), u64::MAX);
    }

    pub fn has_flow(&self) -> bool {
        !self.is_fragment && matches!(self.protocol, TCP | UDP | ICMP | ICMPV6 | SCTP | ESP)
    }

    pub fn is_segment(&self) -> bool {
        self.protocol == TCP && !self.transport.is_empty()
    }

    pub fn has(&self, tcp_flags: u8) -> bool {
        self.tcp_flags & tcp_flags != 0
    }

    pub fn ends(&self) -> Ends {
        let address = |which: usize| match self.is_v6 {
            true => big_endian(self.network, 8 + 16 * which, 16),
            false => big_endian(self.network, 12 + 4 * which, 4).map(|v4| 0xffff << 32 | v4),
        };
        let addresses = [0, 1].map(|which| address(which).unwrap_or(0));
        Ends { addresses, ports: self.ports, protocol: self.protocol, is_v6: self.is_v6 }
    }

    /// A field of the transport header, if that is one of these protocols'.
    pub fn transport_field(&self, protocols: &[u8], at: usize, len: usize) -> Option<u64> {
        big_endian(self.transport, at, len).filter(|_| protocols.contains(&self.protocol)).map(|field| field as u64)
    }

    pub fn ipv4_field(&self, at: usize, len: usize) -> Option<u64> {
        big_endian(self.network, at, len).filter(|_| !self.is_v6).map(|field| field as u64)
    }
}

pub fn big_endian(bytes: &[u8], at: usize, len: usize) -> Option<u128> {
    Some(bytes.get(at..at + len)?.iter().fold(0, |value, byte| value << 8 | u128::from(*byte)))
}

/// The source comes first. IPv4 addresses are mapped into IPv6.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ends {
    pub addresses: [u128; 2],
    pub ports: [u16; 2],
    pub protocol: u8,
    pub is_v6: bool,
}

impl Ends {
    /// Swapped for side 1.
    #[inline]
    pub fn on(self, side: usize) -> Self {
        let (from, to) = (side & 1, !side & 1);
        Self {
            addresses: [self.addresses[from], self.addresses[to]],
            ports: [self.ports[from], self.ports[to]],
            ..self
        }
    }

    pub fn has_ports(&self) -> bool {
        matches!(self.protocol, TCP | UDP | SCTP)
    }

    pub fn address(&self, which: usize) -> IpAddr {
        let address = Ipv6Addr::from(self.addresses[which]);
        if self.is_v6 { address.into() } else { address.to_canonical() }
    }
}
