//! What TCP's headers say about a flow.
//!
//! One end may lie, so nothing that it sends ends a flow or starts it anew until the other end has answered.

use bytemuck::{Pod, Zeroable};

use super::tracked::{ACK, FIN, RST, SYN, Tracked};
use crate::kernel::records::Fault;

const SYNCED: u8 = 1;
const CARRIED: u8 = 2;
const ACKED: u8 = 4;
const FINISHING: u8 = 8;
const FINISHED: u8 = 16;
const RENEWING: u8 = 32;
const HEARD: u8 = 64;

/// One end of a flow, as a sender.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct End {
    /// The sequence number after its SYN.
    start: u32,
    acked: u32,
    fin: u32,
    syn_len: u16,
    state: u8,
    port: u8,
}

impl End {
    fn is(&self, state: u8) -> bool {
        self.state & state != 0
    }

    fn add_if(&mut self, condition: bool, state: u8) {
        self.state |= if condition { state } else { 0 };
    }

    fn is_within_syn(&self, seq: u32) -> bool {
        self.is(SYNCED) && seq.wrapping_sub(self.start) <= self.syn_len.into()
    }

    /// Where the two ends are behind different ports, a packet that comes by the wrong one is forged.
    fn is_believed(&mut self, peer: &Self, port: u8) -> bool {
        if !self.is(HEARD) || (peer.is(HEARD) && self.port == peer.port) {
            self.port = port;
        }
        self.state |= HEARD;
        port == self.port || !peer.is(HEARD) || port != peer.port
    }
}

fn is_closed(own: &End, peer: &End) -> bool {
    own.is(FINISHED) && peer.is(FINISHED)
}

/// Whether it has had data or a handshake, and not both FINs acknowledged.
pub fn is_open([first, second]: &[End; 2]) -> bool {
    (first.is(CARRIED) || second.is(CARRIED) || (first.is(SYNCED) && second.is(SYNCED))) && !is_closed(first, second)
}

/// Takes a segment that came by `port`. Returns whether it answers a new connection on the same ports.
#[inline(always)]
pub fn follow(ends: &mut [End; 2], packet: &mut Tracked, port: u8) -> bool {
    let ([low, high], piece) = (ends, packet.piece);
    let (own, peer) = if packet.side == 0 { (low, high) } else { (high, low) };
    let is_believed = own.is_believed(peer, port);
    if piece.has(RST) {
        return false;
    }
    let (renews, conflicts) = if piece.has(SYN) {
        follow_syn([own, peer], [piece.first_seq(), piece.len, piece.ack], piece.has(ACK), is_believed)
    } else {
        (false, false)
    };
    packet.fault = if conflicts { Fault::Conflict } else { packet.fault };
    packet.had_data = own.is(CARRIED);
    own.add_if((piece.len > 0 || piece.has(FIN)) && packet.fault == Fault::None, CARRIED);
    if is_believed && piece.has(FIN) {
        (own.state, own.fin) = (own.state | FINISHING, piece.end_seq());
    }
    packet.acks = is_believed && piece.has(ACK);
    if packet.acks {
        (peer.state, peer.acked) = (peer.state | ACKED, piece.ack);
        peer.add_if(peer.is(FINISHING) && piece.ack == peer.fin.wrapping_add(1), FINISHED);
    }
    // A FIN that data follows was no FIN, whatever seemed to acknowledge it.
    if own.is(FINISHING) && piece.len > 0 && piece.end_seq().wrapping_sub(own.fin) as i32 > 0 {
        own.state &= !(FINISHING | FINISHED);
    }
    (packet.start, packet.acked) = (own.is(SYNCED).then_some(own.start), own.is(ACKED).then_some(own.acked));
    renews
}

/// Returns whether it answers a new connection, and whether it is a conflict.
#[cold]
fn follow_syn(
    [own, peer]: [&mut End; 2],
    [start, len, ack]: [u32; 3],
    answers: bool,
    is_believed: bool,
) -> (bool, bool) {
    let len = len.min(u16::MAX.into()) as u16;
    let (was_closed, may_renew) = (is_closed(own, peer), is_believed && !answers);
    let renews = is_believed && answers && peer.is(RENEWING) && (was_closed || !peer.is_within_syn(ack));
    if renews {
        own.state &= HEARD;
        (peer.state, peer.start, peer.syn_len) = (peer.state & HEARD | SYNCED, ack, 0);
    }
    if !own.is(SYNCED | CARRIED) && (answers || !peer.is(CARRIED)) {
        (own.state, own.start, own.syn_len) = (own.state | SYNCED, start, len);
    } else if own.is(SYNCED) && own.start == start {
        own.syn_len = own.syn_len.max(len);
        own.add_if(may_renew && was_closed, RENEWING);
    } else {
        own.add_if(may_renew, RENEWING);
        // It would be unclear where the stream starts, or which connection has these bytes.
        return (renews, if answers { own.is(SYNCED) } else { len > 0 || own.is_within_syn(start) });
    }
    (renews, false)
}
