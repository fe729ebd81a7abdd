//! What all shards read in one round, and how each finds its own packets there.

use std::sync::Mutex;

use super::answers::Room;
use super::datagrams::Joined;
use super::stream::Limits;
use super::tracked::{Kind, Piece, Sources, Tracked};
use crate::batch::prefetch;
use crate::kernel::Question;
use crate::kernel::records::{Answer, Fault, Sighting, hint};

/// A load from memory takes as long as the work on so many packets.
pub const AHEAD: usize = 8;

/// A fragment, with its flow's key and its side.
pub type Keyed = (Joined, u64, u8);

pub struct Round<'a, 'b> {
    pub question: &'a Question,
    pub offloads: bool,
    /// The batch's.
    pub port: u8,
    pub timestamp: u64,
    /// By packet, with each fragment's shard filled in.
    pub routes: &'a [u8],
    pub sightings: &'a [Sighting],
    /// In order.
    pub fragments: &'a [Keyed],
    pub sources: Sources<'a>,
    pub limits: Option<Limits>,
    pub room: Mutex<Room<'b>>,
}

impl Round<'_, '_> {
    /// Starts loading a later packet of these, and returns the key of a nearer one.
    #[inline(always)]
    pub fn look_ahead(&self, indices: &[u32]) -> Option<u64> {
        indices.get(3 * AHEAD).into_iter().for_each(|&index| prefetch(&self.sightings[index as usize]));
        indices.get(AHEAD).map(|&index| self.sightings[index as usize].key)
    }

    /// Inlined, as is all that takes it, so that it stays in registers. A copy of fields that were just stored one by one
    /// waits for every store before it.
    #[inline(always)]
    pub fn packet(&self, index: u32) -> Tracked {
        let Sighting { key, timestamp, source, len, seq, ack, amount, hints, tcp_flags, side } =
            self.sightings[index as usize];
        // No device is trusted with the host's memory.
        let is_within = u64::from(source) + u64::from(len) <= self.sources.batch.len() as u64;
        let (source, len) = if is_within { (source, len) } else { (0, 0) };
        let kind = if hints & hint::IS_SEGMENT != 0 { Kind::Segment } else { Kind::Datagram };
        let packet = Tracked {
            answer: Answer::about(index),
            key: if hints & hint::IS_IP != 0 { key } else { 0 },
            timestamp,
            amount,
            hints,
            line: 0,
            piece: Piece { source, len, seq, ack, tcp_flags, kind, is_whole: true, ..Piece::default() },
            fault: Fault::None,
            side: side & 1,
            start: None,
            acked: None,
            had_data: false,
            acks: false,
        };
        match packet.is(hint::IS_FRAGMENT).then(|| self.fragment(index)).flatten() {
            Some(&(Joined { answer, piece, fault, .. }, key, side)) => {
                Tracked { answer, piece, fault, key, side, ..packet }
            }
            None => packet,
        }
    }

    #[cold]
    fn fragment(&self, index: u32) -> Option<&Keyed> {
        self.fragments.get(self.fragments.binary_search_by_key(&index, |(joined, ..)| joined.answer.packet).ok()?)
    }
}
