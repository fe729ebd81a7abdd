//! The records that the host and the device share. `launch.h` and `batch.h` have their twins.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

/// The most filters in a chain.
pub const MAX_FILTERS: usize = 64;

/// `LINKTYPE_ETHERNET`.
pub const LINK_ETHERNET: u16 = 1;
/// `LINKTYPE_RAW`: an IPv4 or IPv6 packet with no link header.
pub const LINK_RAW_IP: u16 = 101;

/// Where one packet lies in its batch, and what its source knows about it.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Descriptor {
    /// Nanoseconds since 1970.
    pub timestamp: u64,
    /// Of the packet's first byte in the batch's bytes.
    pub offset: u32,
    pub cap_len: u32,
    pub wire_len: u32,
    /// A `LINKTYPE_` number.
    pub link_type: u16,
    /// Length of the source's own header right before the packet: see [`super::Framing`].
    pub prefix_len: u8,
    pub flags: u8,
}

impl Descriptor {
    /// The TCP or UDP checksum holds only the pseudo-header's sum; the egress device finishes it.
    pub const CHECKSUM_PENDING: u8 = 1;
    /// The packet comes from a big-endian capture file, which matters to the loopback link type.
    pub const BIG_ENDIAN_CAPTURE: u8 = 2;
    /// A live chain drops it, and shows it to no filter.
    pub const BARRED: u8 = 4;

    /// It is made up, and counts for as many offloaded packets as its last four bytes say.
    pub const STANDS_IN: u8 = 8;

    /// The source has seen an IP header right behind an Ethernet header, so a device need not look.
    pub const IS_PLAIN_IP: u8 = 16;

    pub fn is_barred(&self) -> bool {
        self.flags & Self::BARRED != 0
    }
}

/// What the chain decided for one packet.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Outcome {
    /// One bit for each port that gets a copy.
    pub copies: u32,
    /// [`Self::FORWARD`], [`Self::DROP`] or [`Self::STEER`].
    pub fate: u8,
    /// Where a steered packet leaves. For any other, see [`Self::LASTS`].
    pub port: u8,
    /// Picks the member of a group of ports.
    pub balance_hash: u16,
}

impl Outcome {
    pub const FORWARD: u8 = 1;
    pub const DROP: u8 = 2;
    pub const STEER: u8 = 3;
    /// Another device judges this packet's flow. It never reaches the output.
    pub const ELSEWHERE: u8 = 4;

    /// In `port`: the flow's later packets will fare the same, if the host agrees as many times as the rest of it says.
    pub const LASTS: u8 = 0x80;
}

/// One filter's counts for one batch.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct FilterTally {
    pub seen: u32,
    pub matched: u32,
    pub dropped: u32,
    pub would_drop: u32,
}

/// The device's counts for one batch, so that the host need not walk the outcomes to count.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Tally {
    pub dropped: u32,
    pub would_drop: u32,
    /// Packets that are steered or copied.
    pub rerouted: u32,
    pub events: u32,
    /// A CPU changes it as it gets on with a live batch.
    pub pulse: u32,
    /// How many records of fields filters have asked for.
    fields: u32,
    pub filters: [FilterTally; MAX_FILTERS],
    pub unread: UnreadTally,
}

/// The packets of one batch that filters cannot read, or not to their end.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct UnreadTally {
    pub cut: u32,
    /// Those with no IP header: of the kinds that found no room, and each kind with its count. A kind is an EtherType,
    /// [`Self::LINK`] and a link type, or [`Self::INNER`].
    pub other_kinds: u32,
    pub kinds: [[u32; 2]; 15],
}

impl UnreadTally {
    pub const LINK: u32 = 0x10000;
    /// It has an IP header, and holds packets that have not been read.
    pub const INNER: u32 = 2 * Self::LINK;

    pub fn without_ip(&self) -> u64 {
        let counts = self.kinds.iter().filter(|[kind, _]| *kind != Self::INNER).map(|[_, count]| u64::from(*count));
        u64::from(self.other_kinds) + counts.sum::<u64>()
    }

    pub(super) fn joined(mut self, other: &Self) -> Self {
        for [kind, count] in other.kinds.into_iter().filter(|[_, count]| *count > 0) {
            let slot = self.kinds.iter_mut().find(|[ours, _]| *ours == kind || *ours == 0);
            let sum = slot.map_or(&mut self.other_kinds, |[ours, sum]| {
                *ours = kind;
                sum
            });
            *sum = sum.saturating_add(count);
        }
        Self {
            cut: self.cut.saturating_add(other.cut),
            other_kinds: self.other_kinds.saturating_add(other.other_kinds),
            ..self
        }
    }
}

impl Tally {
    /// The pulse of a batch that waits for another lane's.
    pub const AWAITS_TURN: u32 = u32::MAX;
}

/// A match that a filter was asked to report.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Event {
    /// High and low halves; IPv4 addresses are mapped into IPv6.
    pub src: [u64; 2],
    pub dst: [u64; 2],
    /// Index in the batch.
    pub packet: u32,
    /// [`Self::NO_RULE`] where the filter named none.
    pub rule: u32,
    /// Index in the chain.
    pub filter: u16,
    pub src_port: u16,
    pub dst_port: u16,
    pub ip_version: u8,
    pub protocol: u8,
    /// What the filter has done: one of [`Outcome`]'s fates, [`Self::WOULD_DROP`], or 0 for nothing final.
    pub effect: u8,
    /// For a drop: 0 to answer as the config says, [`Self::SILENTLY`] or [`Self::REJECTING`].
    pub answer: u8,
    pub tcp_flags: u8,
    /// The type and the code.
    pub icmp: [u8; 2],
    pub tunnel_depth: u8,
    /// Where in the frame the payload starts, or the most that fits.
    pub payload_at: u16,
}

impl Event {
    pub const WOULD_DROP: u8 = 4;
    /// The packet has not matched, but could not be vouched for.
    pub const SILENTLY: u8 = 1;
    pub const REJECTING: u8 = 2;
    /// A batch's room for the records of [`super::Fields`].
    pub const FIELDS_PER_PACKET: usize = 4;
    pub const SPARE_FIELDS: usize = 4096;

    pub const NO_RULE: u32 = (1 << 29) - 1;
    /// The `filter` of an event which says that tagged packets have passed an expression that cannot see behind the
    /// tag. Its `packet` is the expression's index, and its `rule` the tags.
    pub const NO_FILTER: u16 = u16::MAX;

    pub fn rule(&self) -> Option<u32> {
        (self.rule != Self::NO_RULE).then_some(self.rule)
    }

    /// Source and destination, for IP packets.
    pub fn addresses(&self) -> Option<(IpAddr, IpAddr)> {
        let v4 = |[_, low]: [u64; 2]| IpAddr::from(Ipv4Addr::from(low as u32));
        let v6 = |[high, low]: [u64; 2]| IpAddr::from(Ipv6Addr::from(u128::from(high) << 64 | u128::from(low)));
        match self.ip_version {
            4 => Some((v4(self.src), v4(self.dst))),
            6 => Some((v6(self.src), v6(self.dst))),
            _ => None,
        }
    }
}
