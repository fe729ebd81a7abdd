//! The device's questions about a batch, and the host's answers. `flows/records.h` has their twins.

use bytemuck::{Pod, Zeroable};

/// The questions start with a byte for each packet: its shard's number, or one of the other two, and perhaps `SEEN`.
pub mod route {
    /// Only the host can tell its shard.
    pub const FRAGMENT: u8 = 0x20;
    /// It is no part of the question.
    pub const NOWHERE: u8 = 0x40;
    pub const SEEN: u8 = 0x80;
}

pub const MOST_SHARDS: usize = route::FRAGMENT as usize;
/// For an offset or a link.
pub const NONE: u32 = u32::MAX;

/// A packet as its flow sees it. For a fragment, `key` is its source's hash, and `seq` and `ack` its destination's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sighting {
    pub key: u64,
    pub timestamp: u64,
    /// Where its payload lies in the batch.
    pub source: u32,
    pub len: u32,
    pub seq: u32,
    pub ack: u32,
    /// Its length on the wire. For openings, see [`hint::IS_READ`].
    pub amount: u32,
    pub hints: u16,
    pub tcp_flags: u8,
    /// Which of the flow's two ends sent it.
    pub side: u8,
}

/// The bits of [`Sighting::hints`]. From `OPENS` on, they are what a filter that reads openings makes of the packet alone.
pub mod hint {
    pub const IS_IP: u16 = 1 << 0;
    /// It has a whole TCP header.
    pub const IS_SEGMENT: u16 = 1 << 1;
    pub const IS_FRAGMENT: u16 = 1 << 2;
    pub const IS_TRUNCATED: u16 = 1 << 3;
    /// It starts like something to read.
    pub const OPENS: u16 = 1 << 4;
    pub const MATCHES: u16 = 1 << 5;
    /// If a message starts with it, the filter need not see it again, nor the rest of `amount` bytes from its start.
    pub const IS_READ: u16 = 1 << 6;
    /// If a message starts with it, nothing after `amount` bytes matters.
    pub const IS_LAST: u16 = 1 << 7;
}

/// A packet as its datagram sees it. Places count from the start of the batch.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Fragment {
    pub key: u64,
    /// In its datagram.
    pub offset: u32,
    /// Where its share of the datagram starts; `NONE` if that is unclear.
    pub start: u32,
    pub transport: u32,
    pub payload: u32,
    pub payload_len: u32,
    pub ports: [u16; 2],
    pub protocol: u8,
    pub has_ports: u8,
    pub has_more: u8,
    pub is_truncated: u8,
    unused: u32,
}

impl Fragment {
    /// No device is trusted with the host's memory, so one that does not lie within so many bytes becomes unclear.
    pub fn within(self, len: usize) -> Self {
        let end = u64::from(self.payload) + u64::from(self.payload_len);
        if end > len as u64 || self.offset > u16::MAX.into() {
            Self { start: NONE, payload: 0, payload_len: 0, ..self }
        } else {
            Self { start: if u64::from(self.start) > end { NONE } else { self.start }, ..self }
        }
    }
}

/// A packet as a filter's stage on the host sees it. Its route has `SEEN` if it lies in a tunnel.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub sighting: Sighting,
    /// A bit for each block of the payload that is worth a search.
    pub marks: u64,
    /// Where its headers start in the batch.
    pub network: u32,
    pub transport: u32,
    pub ports: [u16; 2],
    pub protocol: u8,
    pub ip_version: u8,
    pub unused: [u8; 2],
}

/// A stage answers with one for each packet. `filter.h` has their twins.
pub mod verdict {
    pub const MATCH: u64 = 1;
    pub const DROP: u64 = 3;

    pub fn with_rule(kind: u64, rule: Option<u32>) -> u64 {
        kind << 61 | u64::from(rule.unwrap_or(crate::batch::Event::NO_RULE)) << 32
    }
}

/// The bits of [`Answer::flags`].
pub mod flag {
    pub const IS_REPLY: u16 = 1 << 0;
    /// Its first fragment has been seen, and the answer has that one's protocol and ports.
    pub const KNOWS_FIRST: u16 = 1 << 1;
    pub const HAS_PORTS: u16 = 1 << 2;
    pub const EVICTED_FLOW: u16 = 1 << 3;
    pub const EVICTED_DATAGRAM: u16 = 1 << 4;
    /// No earlier answer has its slot.
    pub const HEADS_LINE: u16 = 1 << 5;
    /// On a leader: by the end of the batch, its slot is another flow's.
    pub const IS_SUPERSEDED: u16 = 1 << 6;
    /// It has a text. For openings: the filter is called, and otherwise its leader's verdict holds.
    pub const IS_SCANNED: u16 = 1 << 7;
    /// Its text is among the held bytes that come with the answers.
    pub const IS_HELD: u16 = 1 << 8;
    /// The device joins its text, by copying its payload behind that of the segment before it.
    pub const IS_JOINED: u16 = 1 << 9;
    /// There is no such segment, so the bytes before it are copied too, from the held bytes.
    pub const OPENS_RUN: u16 = 1 << 10;
    /// More of its stream may follow its text.
    pub const CONTINUES: u16 = 1 << 11;
    pub const FOLLOWS_GAP: u16 = 1 << 12;
    /// These three are for openings. The filter has not been called for this connection before.
    pub const IS_NEW: u16 = 1 << 13;
    /// Its reading starts anew, and its verdict stays.
    pub const RESTARTS: u16 = 1 << 14;
    /// Where its bytes start is no guess.
    pub const IS_FROM_START: u16 = 1 << 15;
}

/// Why a packet cannot be vouched for.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    Conflict,
    PastCap,
    Midstream,
    /// Only for openings.
    Unreadable,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Answer {
    pub packet: u32,
    pub slot: u32,
    /// Tells the flow from those that had the slot before.
    pub generation: u32,
    /// The flow's first packet in the batch.
    pub leader: u32,
    /// How many answers further on the next one with this slot is, or 0.
    pub step: u32,
    pub ports: [u16; 2],
    pub flags: u16,
    pub fault: u8,
    pub protocol: u8,
    pub unused: u32,
}

impl Answer {
    pub fn about(packet: u32) -> Self {
        Self { packet, ..Zeroable::zeroed() }
    }
}

/// What a filter has seen of a flow before a packet.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Volume {
    pub packets: u64,
    pub bytes: u64,
}

/// A packet's bytes between their neighbours in its stream.
///
/// For openings it has only the unread bytes, and `before` and `source` are where the packet's own start and end, as
/// signed distances from `offset`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Text {
    /// In the stream.
    pub offset: i64,
    /// In the batch, the held bytes or the joined texts: see [`flag`].
    pub at: u32,
    pub len: u32,
    /// How many bytes come before the packet's own.
    pub before: u32,
    /// For one that is joined: where the packet's bytes are in the batch, and those before them in the held bytes.
    pub source: u32,
    pub lead: u32,
    /// How many bytes at its end are next for a filter that reads the stream in order.
    pub unread: u32,
}

impl Text {
    /// `PKS_OFFSET_UNKNOWN` in `window.h`.
    pub const ADRIFT: i64 = -(1 << 40);
}

/// Where the questions about so many packets have their sightings and their fragments, and where they end. Behind them,
/// the device keeps the verdicts of a filter that reads openings.
pub fn question_parts(packets: usize) -> [usize; 3] {
    let sightings = packets.next_multiple_of(64);
    let fragments = sightings + packets * size_of::<Sighting>();
    [sightings, fragments, fragments + packets * size_of::<Fragment>()]
}

/// Likewise for a stage's headers and extras. An extra is a [`Fragment`], or a tunnel's outermost [`Header`].
pub fn stage_parts(packets: usize) -> [usize; 3] {
    [0, 1, 2].map(|parts| packets.next_multiple_of(64) + parts * packets * size_of::<Header>())
}

/// Likewise for the answers' volumes, texts and held bytes.
pub fn answer_parts(packets: usize, has_volumes: bool, has_texts: bool) -> [usize; 3] {
    let volumes = packets * size_of::<Answer>();
    let texts = volumes + if has_volumes { packets * size_of::<Volume>() } else { 0 };
    [volumes, texts, texts + if has_texts { packets * size_of::<Text>() } else { 0 }]
}
