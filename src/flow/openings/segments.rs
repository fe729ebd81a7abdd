//! Where a TCP client's stream starts, and which of its segments matter.
//!
//! A client can send a false SYN to have its hello forgotten, so a later SYN counts when the server answers it. Where the
//! server's packets take another path, the client's going on from that SYN has to do.

use super::connections::{Connection, PacketsBucket, state};
use super::reader::{Call, Reader, within_window};
use crate::flow::placing;
use crate::flow::tracked::{ACK, FIN, RST, SYN, Tracked};
use crate::kernel::records::{Fault, flag, hint};

/// How a TLS record of it starts.
const APPLICATION_DATA: [u8; 2] = [23, 3];

#[inline]
pub fn follow(packet: &Tracked, port: u8, bucket: &mut PacketsBucket, reader: &mut Reader) {
    let (piece, window) = (&packet.piece, bucket.window);
    let is_syn = piece.tcp_flags & (SYN | ACK) == SYN;
    let opens = packet.is(hint::OPENS) && !piece.has(RST);
    let (way, mut call, is_new) = match bucket.latest() {
        Some(way) => (way, Call::default(), false),
        None if !is_syn && !opens => return,
        None => match bucket.claim(!reader.limits.resumes) {
            Some((way, has_evicted)) => (way, Call::with_eviction(has_evicted), true),
            None => return reader.tell_alone(packet, Call::with_fault(Fault::PastCap)),
        },
    };
    let (slot, connection) = bucket.get_mut(way);
    let is_free = is_new || (is_syn && connection.is(state::IS_FINISHED) && !connection.is(state::IS_TOLD));
    if is_free {
        (connection.state, connection.port) = (0, port);
        reader.start(connection, packet, packet.side, piece.first_seq());
        connection.set(state::SAW_SYN, is_syn);
    } else if let Some(start) = renewal(connection, packet, port, window) {
        connection.state = 0;
        reader.start(connection, packet, connection.client, start);
        connection.state |= state::SAW_SYN;
    } else if opens && !is_syn && is_new_start(connection, packet, window) {
        reader.start(connection, packet, packet.side, piece.first_seq());
        connection.port = port;
        call.flags |= flag::RESTARTS;
    }

    if packet.side != connection.client {
        hear_server(connection, packet, port);
    } else if is_syn && !is_free && (piece.first_seq() != connection.start || has_read(connection)) {
        (connection.other_start, connection.state) = (piece.first_seq(), connection.state | state::SAW_OTHER_SYN);
        // It passes, so that the ports can be used again.
        if piece.first_seq() != connection.start {
            return bucket.touch(way);
        }
    }
    let has_data = packet.side == connection.client && piece.len > 0 && !piece.has(RST);
    if has_data && take(packet, connection, window, reader, &mut call) {
        reader.tell(packet, slot, connection, call);
    } else {
        let kept = flag::EVICTED_FLOW | if connection.is(state::IS_TOLD) { flag::RESTARTS } else { 0 };
        reader.pass_on(packet, slot, connection, Call::with_flags(call.flags & kept));
    }
    if let Some(lasting) = &mut reader.lasting {
        let is_past_hello = connection.is(state::HAS_HELLO) && connection.is(state::IS_FINISHED);
        if has_data && is_past_hello && reader.sources.bytes(piece).starts_with(&APPLICATION_DATA) {
            connection.state |= state::IS_ENCRYPTED;
        }
        let lasts = connection.is(state::IS_ENCRYPTED) && !connection.is(state::SAW_OTHER_SYN);
        lasting.extend((lasts && !packet.is(hint::OPENS | hint::MATCHES)).then_some(packet.answer.packet));
    }
    bucket.touch(way);
}

fn has_read(connection: &Connection) -> bool {
    connection.stream.read > connection.stream.first
}

/// Where a new connection starts, if the packet shows that one has taken the addresses and ports.
#[inline]
fn renewal(connection: &Connection, packet: &Tracked, port: u8, window: u32) -> Option<u32> {
    let (piece, start, other_start) = (&packet.piece, connection.start, connection.other_start);
    if !connection.is(state::SAW_OTHER_SYN) {
        None
    } else if packet.side == connection.client {
        let follows = piece.seq.wrapping_sub(other_start) < window.min(piece.seq.wrapping_sub(start));
        (follows && !piece.has(SYN) && !connection.is(state::SAW_SERVER)).then_some(other_start)
    } else {
        // An answer may also acknowledge data that came with the SYN.
        let is_beyond = u64::from(piece.ack.wrapping_sub(start)) > connection.stream.read - connection.stream.first;
        let answers = piece.has(SYN) && piece.has(ACK) && connection.believes_server(port);
        (answers && (piece.ack == other_start || is_beyond)).then_some(piece.ack)
    }
}

/// Whether a segment that starts like something to read is where to read the connection from.
fn is_new_start(connection: &Connection, packet: &Tracked, window: u32) -> bool {
    let (stream, is_client) = (&connection.stream, packet.side == connection.client);
    let from = stream.position(packet.piece.first_seq());
    if connection.is(state::IS_FINISHED) {
        !is_client || from < stream.first || from >= connection.end
    } else if connection.is(state::SAW_SYN) {
        false
    } else if is_client {
        // Without a SYN, the start was a guess.
        from < stream.first || from >= stream.read + u64::from(window)
    } else {
        !connection.is(state::IS_UNANSWERED)
    }
}

#[inline]
fn hear_server(connection: &mut Connection, packet: &Tracked, port: u8) {
    let piece = &packet.piece;
    if !connection.believes_server(port) {
        return;
    }
    connection.state |= if piece.has(FIN | RST) { state::IS_CLOSED } else { 0 };
    if piece.has(ACK) && !piece.has(RST) {
        connection.hear_server(port);
        connection.state |= if piece.has(SYN) { state::SAW_SERVER } else { 0 };
        connection.acked = piece.ack;
        if connection.is(state::IS_UNANSWERED) && piece.len > 0 {
            connection.set(state::IS_UNANSWERED, connection.stream.position(piece.ack) < connection.stream.top);
        }
    }
}

/// Takes a client's data. Returns whether the filter has to be called for it.
fn take(packet: &Tracked, connection: &mut Connection, window: u32, reader: &mut Reader, call: &mut Call) -> bool {
    let (piece, limits) = (&packet.piece, reader.limits);
    let (is_told, is_finished) = (connection.is(state::IS_TOLD), connection.is(state::IS_FINISHED));
    let acked = connection.is(state::IS_ACKED).then_some(connection.acked);
    let stream = &mut connection.stream;
    let from = stream.position(piece.first_seq());
    let to = from + u64::from(piece.len);
    let own =
        from.max(stream.origin)..to.min(if is_finished { connection.end.min(stream.read) } else { connection.end });
    // A keep-alive probe may have any value in place of the last byte that the server has.
    let is_probe = piece.len == 1 && to == stream.read && acked.is_none_or(|ack| stream.position(ack) >= to);
    if own.is_empty() || is_probe {
        return false;
    }
    reader.pages.set_time(packet.timestamp, limits.tcp_timeout);
    // Only the filter knows whether a gap lies within a body that it steps over.
    let may_have_body = is_told && stream.read > stream.first && connection.end == u64::MAX;
    if let Some(ack) = acked.filter(|_| !is_finished) {
        // Where nothing may get through unread, the filter refuses a connection for any other gap.
        if limits.resumes || may_have_body {
            placing::skip_acknowledged(stream, ack, from, reader.pages, &limits);
        }
        stream.settle(ack, &limits);
    }
    let starts_message = from == stream.read && (!is_told || from == stream.first);
    let skipped = (own.start - from) as u32;
    let bytes = &reader.sources.bytes(piece)[skipped as usize..][..(own.end - own.start) as usize];
    let bytes = if may_have_body { bytes } else { within_window(stream, own.start, bytes, window) };
    let is_old = own.end <= stream.read;
    reader.take(stream, own.start, bytes, (!piece.is_spilled).then_some(piece.source + skipped), call);
    call.own = own;
    call.flags |= if is_finished { flag::IS_FROM_START } else { 0 };

    let is_surveyed = starts_message && call.fault == Fault::None;
    let end = from + u64::from(packet.amount);
    let is_read = is_surveyed && packet.is(hint::IS_READ) && !packet.is(hint::MATCHES) && !is_told;
    if is_surveyed && packet.is(hint::IS_LAST) {
        connection.end = end;
        connection.state |= if packet.amount > 0 { state::HAS_HELLO } else { 0 };
    } else if is_read {
        reader.skip_to(stream, end);
    }
    let is_over =
        stream.read >= connection.end || (is_surveyed && packet.is(hint::IS_READ) && packet.is(hint::IS_LAST));
    connection.state |= if is_over { state::IS_FINISHED } else { 0 };
    call.fault != Fault::None || !(is_read || is_old)
}
