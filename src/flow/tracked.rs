//! What is known about one packet of the batch.

use crate::kernel::records::{Answer, Fault};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const ACK: u8 = 16;

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A datagram's payload, or part of it.
    #[default]
    Datagram,
    /// It has a TCP header's fields.
    Segment,
    /// Its place is unknown.
    Adrift,
}

/// What a packet brings to its stream.
#[derive(Default, Clone, Copy)]
pub struct Piece {
    pub source: u32,
    pub len: u32,
    /// Outside TCP, its position in the datagram's payload.
    pub seq: u32,
    pub ack: u32,
    pub tcp_flags: u8,
    pub kind: Kind,
    /// Whether its bytes are in the spill, where fragments were joined, and not in the batch.
    pub is_spilled: bool,
    /// Whether more of its datagram may follow it.
    pub continues: bool,
    /// Whether it is a whole datagram that no packet has brought before.
    pub is_whole: bool,
}

impl Piece {
    pub fn has(&self, tcp_flags: u8) -> bool {
        self.tcp_flags & tcp_flags != 0
    }

    /// The sequence number of its first byte.
    pub fn first_seq(&self) -> u32 {
        self.seq.wrapping_add(self.has(SYN).into())
    }

    pub fn end_seq(&self) -> u32 {
        self.first_seq().wrapping_add(self.len)
    }
}

#[derive(Clone, Copy)]
pub struct Tracked {
    /// As far as it is the same for every filter.
    pub answer: Answer,
    /// 0 for a packet that has no flow.
    pub key: u64,
    pub timestamp: u64,
    /// These two are its sighting's.
    pub amount: u32,
    pub hints: u16,
    /// Numbers the slots that the shard has met in this batch.
    pub line: u32,
    pub piece: Piece,
    pub fault: Fault,
    pub side: u8,
    /// Its direction's first sequence number, and the receiver's latest acknowledgement.
    pub start: Option<u32>,
    pub acked: Option<u32>,
    /// Whether its direction had data before it.
    pub had_data: bool,
    /// Whether its own acknowledgement is believed.
    pub acks: bool,
}

impl Tracked {
    pub fn is(&self, hints: u16) -> bool {
        self.hints & hints != 0
    }
}

/// Where pieces lie.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub batch: &'a [u8],
    pub spill: &'a [u8],
}

impl<'a> Sources<'a> {
    pub fn bytes(&self, piece: &Piece) -> &'a [u8] {
        &(if piece.is_spilled { self.spill } else { self.batch })[piece.source as usize..][..piece.len as usize]
    }
}
