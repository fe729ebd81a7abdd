//! What TCP's headers say about a connection.

use serde::{Deserialize, Serialize};

use crate::signatures::model::{ACK, FIN, Packet, RST, SYN, Side, TO_CLIENT, TO_SERVER};
use crate::signatures::rule::tcp_option;

/// A FIN further than this from what its sender has sent is taken for forged.
const FIN_REACH: i64 = 1 << 16;
/// The first ACK after a SYN belongs to it only within so many bytes.
const STALE_REACH: i64 = 1 << 20;
/// The option's kinds: the standard one, and that for experiments.
const FAST_OPEN: [u8; 2] = [34, 254];

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
struct End {
    /// The sequence number of its first byte.
    start: Option<u32>,
    /// The port that its packets come by.
    port: Option<u8>,
    /// These three are places in its stream: how far it has sent, how far that is acknowledged, and its FIN's.
    sent: u64,
    acked: u64,
    fin: Option<u64>,
    /// Whether it has sent a SYN-ACK.
    has_answered: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tcp {
    ends: [End; 2],
    /// The side and first number of a SYN that would begin the connection anew, if it were answered.
    rival: Option<(u8, u32)>,
    /// The start that the first SYN-ACK gave, if a later one gave another.
    earlier_start: Option<u32>,
    has_shaken_hands: bool,
    /// As `flow` sees the latest segment. To Suricata, the bare ACK that ends the handshake comes before.
    pub is_established: bool,
    is_reset: bool,
}

pub enum Segment {
    /// With where its payload starts in its stream.
    Placed(i64),
    /// Its direction has had no SYN.
    Midstream,
    /// A SYN or SYN-ACK that disagrees with an earlier one.
    Rival,
    /// The answer to a rival. The connection is another from here on.
    Restart(Tcp),
}

impl End {
    fn place(&self, number: u32) -> Option<i64> {
        let ahead = number.wrapping_sub(self.start?).wrapping_sub(self.sent as u32) as i32;
        Some(self.sent as i64 + i64::from(ahead))
    }
}

impl Tcp {
    pub fn follow(&mut self, side: Side, packet: &Packet, picks_up: bool) -> Segment {
        let first = packet.seq.wrapping_add(packet.has(SYN).into());
        // The sender of one side may have forged a packet of the other.
        let is_genuine = *self.ends[side].port.get_or_insert(packet.port) == packet.port;
        let answers_rival =
            self.rival.is_some_and(|(theirs, start)| usize::from(theirs) != side && start == packet.ack);
        // A server that still has an earlier connection answers a SYN with that one's numbers.
        let is_stale =
            picks_up && self.ends[1 - side].place(packet.ack).is_some_and(|at| !(0..=STALE_REACH).contains(&at));
        match (packet.tcp_flags & (SYN | ACK | RST), self.ends[side].start) {
            (flags, _) if flags == SYN | ACK && answers_rival && is_genuine => {
                let client = End { start: Some(packet.ack), port: self.ends[1 - side].port, ..End::default() };
                return Segment::Restart(Self { ends: [client, End::default()], ..Self::default() });
            }
            (SYN, None) if side == TO_SERVER || self.ends[TO_SERVER].start.is_some() => {
                self.ends[side].start = Some(first)
            }
            (SYN, start) if start != Some(first) => {
                self.rival = Some((side as u8, first));
                self.is_established = self.is_open();
                return Segment::Rival;
            }
            (flags, start) if flags == SYN | ACK && start != Some(first) => {
                // A server may answer each copy of a SYN with another number, until the client takes one.
                if !is_genuine || self.has_shaken_hands || self.ends[side].sent > 0 {
                    return Segment::Rival;
                } else if picks_up || self.ends[1 - side].start.is_some() {
                    self.earlier_start = self.earlier_start.or(start);
                    self.ends[side].start = Some(first);
                    self.ends[1 - side].start.get_or_insert(packet.ack);
                }
            }
            (ACK, None) if picks_up && !is_stale => {
                self.ends[side].start = Some(first);
                self.ends[1 - side].start.get_or_insert(packet.ack);
            }
            (ACK, Some(_))
                if side == TO_SERVER
                    && !self.has_shaken_hands
                    && self.ends[TO_CLIENT].sent == 0
                    && self.earlier_start == Some(packet.ack)
                    && is_genuine =>
            {
                self.ends[TO_CLIENT].start = self.earlier_start;
            }
            // The SYN-ACK was missed, or goes another way.
            (ACK, Some(_)) if side == TO_SERVER => drop(self.ends[TO_CLIENT].start.get_or_insert(packet.ack)),
            _ => {}
        }
        let Some(place) = self.ends[side].place(first) else { return Segment::Midstream };
        let (ours, end) = (&mut self.ends[side], (place + packet.payload.len() as i64).max(0) as u64);
        // A receiver ignores an end that is out of place, so it must not end the search.
        let expected = ours.acked as i64..=ours.sent as i64 + 1;
        self.is_reset |= packet.has(RST) && is_genuine && expected.contains(&place);
        ours.fin = if packet.has(FIN) && (place - ours.sent as i64).abs() <= FIN_REACH { Some(end) } else { ours.fin };
        ours.has_answered |= packet.has(SYN) && packet.has(ACK);
        ours.sent = if packet.payload.is_empty() && !packet.stands_in { ours.sent } else { ours.sent.max(end) };
        // A server takes a fast open's data at once, so rules for established flows must see it.
        let opens_fast =
            || !packet.payload.is_empty() && FAST_OPEN.iter().any(|kind| tcp_option(packet, *kind).is_some());
        self.is_established = self.has_shaken_hands || (packet.has(SYN) && opens_fast());
        if packet.has(ACK) && is_genuine {
            // A server's data shows that it has had the last ACK, even if the capture has not.
            let goes_on = self.ends[side].has_answered && !packet.payload.is_empty();
            let theirs = &mut self.ends[1 - side];
            theirs.acked = theirs.acked.max(theirs.place(packet.ack).unwrap_or(0).clamp(0, theirs.sent as i64) as u64);
            self.has_shaken_hands |=
                !packet.has(SYN | RST) && (picks_up || theirs.has_answered || goes_on) && theirs.start.is_some();
            self.is_established |= self.has_shaken_hands && !packet.payload.is_empty();
        }
        Segment::Placed(place)
    }

    pub fn acked(&self, side: Side) -> u64 {
        self.ends[side].acked
    }

    /// Whether the side has ended within so many bytes.
    pub fn ends_by(&self, side: Side, place: u64) -> bool {
        self.ends[side].fin.is_some_and(|fin| fin <= place)
    }

    pub fn is_open(&self) -> bool {
        self.has_shaken_hands && !self.is_closed()
    }

    pub fn is_closed(&self) -> bool {
        self.is_reset || self.ends.iter().all(|end| end.fin.is_some())
    }

    /// Sequence numbers used, as `stream_size` counts them.
    pub fn sizes(&self) -> Option<[u32; 2]> {
        self.ends[TO_SERVER].start?;
        Some(
            self.ends.map(|end| {
                (end.sent as u32).wrapping_add(u32::from(end.start.is_some()) + u32::from(end.fin.is_some()))
            }),
        )
    }
}
