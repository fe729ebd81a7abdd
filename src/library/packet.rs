//! Packets, and what is said about them.

use std::net::IpAddr;
use std::time::Duration;

use super::filter::FilterId;
use crate::batch::{self, Batch, Descriptor, LINK_ETHERNET, Outcome};
use crate::port::memory::add_packet;

/// What the chain decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The packet passes.
    Forward,
    /// It does not.
    Drop,
}

impl Verdict {
    pub(super) fn of(outcome: &Outcome) -> Self {
        if outcome.fate == Outcome::DROP { Self::Drop } else { Self::Forward }
    }
}

/// A frame, and what is known about it. Any `&[u8]` or `&Vec<u8>` converts to one as by [`Packet::new`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// The captured bytes.
    pub data: &'a [u8],
    /// Since 1970. Rate limits and time-outs go by it.
    pub timestamp: Duration,
    /// Its length on the wire, which is more than that of `data` if the capture cut it short.
    pub wire_len: u32,
    /// A `LINKTYPE_` number, such as 1 for Ethernet or 101 for raw IP.
    pub link_type: u16,
}

impl<'a> Packet<'a> {
    /// A whole Ethernet frame, at time 0.
    pub fn new(data: &'a [u8]) -> Self {
        let wire_len = u32::try_from(data.len()).unwrap_or(u32::MAX);
        Self { data, timestamp: Duration::ZERO, wire_len, link_type: LINK_ETHERNET }
    }

    pub(super) fn of(batch: &'a Batch, descriptor: &Descriptor) -> Self {
        let Descriptor { timestamp, wire_len, link_type, .. } = *descriptor;
        Self { data: batch.packet(descriptor), timestamp: Duration::from_nanos(timestamp), wire_len, link_type }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Packet<'a> {
    fn from(data: &'a T) -> Self {
        Self::new(data.as_ref())
    }
}

/// The batch that a [`Source`](super::Source) is filling.
pub struct Packets<'a> {
    pub(super) batch: &'a mut Batch,
    /// The length of the last packet that did not fit.
    pub(super) refused: Option<usize>,
}

impl Packets<'_> {
    /// Copies a packet in. False if the batch is full: keep the packet for the next one.
    #[must_use]
    pub fn push<'p>(&mut self, packet: impl Into<Packet<'p>>) -> bool {
        let Packet { data, timestamp, wire_len, link_type } = packet.into();
        let timestamp = u64::try_from(timestamp.as_nanos()).unwrap_or(u64::MAX);
        let descriptor = Descriptor { timestamp, wire_len, link_type, ..Descriptor::default() };
        let fits = add_packet(self.batch, &(descriptor, data));
        self.refused = (!fits).then_some(data.len());
        fits
    }
}

/// A filter's match.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The packet's index among those of this `judge` or `run`.
    pub packet: u64,
    /// The packet's own.
    pub timestamp: Duration,
    /// The filter that matched.
    pub filter: FilterId,
    /// The rule that it named, if any.
    pub rule: Option<u32>,
    /// That rule's line in its file, or its position in a list, from 1.
    pub line: Option<u32>,
    /// Source and destination, for an IP packet.
    pub addresses: Option<(IpAddr, IpAddr)>,
    /// The IP protocol, or 0.
    pub protocol: u8,
    /// Source and destination; 0 where there are none.
    pub ports: (u16, u16),
}

impl Event {
    pub(super) fn of(batch: &Batch, event: &batch::Event, processor: u64) -> Self {
        let index = usize::from(event.filter);
        Self {
            packet: batch.origin.packets_before + u64::from(event.packet),
            timestamp: Duration::from_nanos(batch.descriptors()[event.packet as usize].timestamp),
            filter: FilterId { processor, index },
            rule: event.rule(),
            line: batch.filters[index].origin(event).map(|origin| origin.line),
            addresses: event.addresses(),
            protocol: event.protocol,
            ports: (event.src_port, event.dst_port),
        }
    }
}
