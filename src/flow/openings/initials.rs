//! Follows a QUIC client's Initial packets. Their keys tell apart the connections that share addresses and ports.

use super::connections::{Connection, PacketsBucket, state};
use super::reader::{Call, Reader, within_window};
use crate::flow::placing::LARGEST_WINDOW;
use crate::flow::tracked::{Kind, Tracked};
use crate::kernel::records::{Fault, hint};
use crate::quic::{Initial, Initials, Keys};

/// Takes any packet that is no TCP segment. `frames` is room for an Initial's.
#[inline]
pub fn follow(packet: &Tracked, port: u8, bucket: &mut PacketsBucket, reader: &mut Reader, frames: &mut Vec<u8>) {
    let (piece, is_joined) = (&packet.piece, packet.is(hint::IS_FRAGMENT) && packet.piece.is_whole);
    let has_start = piece.kind == Kind::Datagram && piece.seq == 0 && (piece.is_whole || packet.is(hint::IS_TRUNCATED));
    if (packet.is(hint::OPENS) || is_joined) && has_start && read_initials(packet, port, bucket, reader, frames) {
        return;
    }
    if is_joined {
        reader.show_datagram(packet);
    } else if let Some(way) = bucket.latest() {
        let (slot, connection) = bucket.get_mut(way);
        reader.pass_on(packet, slot, connection, Call::default());
        bucket.touch(way);
    }
}

/// Returns whether the packet has had its answer. An Initial that no keys open is one that the server
/// cannot read either. Nor does a server take a datagram's packets for more than one connection.
fn read_initials(
    packet: &Tracked,
    port: u8,
    bucket: &mut PacketsBucket,
    reader: &mut Reader,
    frames: &mut Vec<u8>,
) -> bool {
    let mut initials = Initials::of(reader.sources.bytes(&packet.piece));
    let (mut chosen, mut call, window) = (None, Call::default(), bucket.window);
    reader.pages.set_time(packet.timestamp, reader.limits.tcp_timeout);
    let mut is_new = false;
    for initial in &mut initials {
        if reader.hellos.is_some() && !initial.version.has_tls()
            || hear_server(&initial, packet.side, port, bucket, frames)
        {
            continue;
        }
        let (way, number) = match open(&initial, packet.side, chosen, bucket, frames) {
            Some(Opened::Known(way, number)) => (way, number),
            Some(Opened::New(keys, number)) => {
                let Some((way, has_evicted)) = bucket.claim(!reader.limits.resumes) else {
                    reader.tell_alone(packet, Call::with_fault(Fault::PastCap));
                    return true;
                };
                let (_, connection) = bucket.get_mut(way);
                (connection.state, connection.keys, connection.next_number) = (0, keys, 0);
                let server_keys = Keys::derive(initial.version, initial.destination_id, false);
                (connection.server_keys, connection.port, is_new) = (server_keys.unwrap_or(keys), port, true);
                reader.start(connection, packet, packet.side, 0);
                (connection.state, call) = (state::SAW_SYN, Call::with_eviction(has_evicted));
                bucket.touch(way);
                (way, number)
            }
            None => continue,
        };
        let (_, connection) = bucket.get_mut(way);
        (chosen, connection.next_number) = (Some(way), connection.next_number.max(number + 1));
        let is_sound = initial.read(frames, |offset, bytes| {
            let from = connection.stream.first + offset.min(LARGEST_WINDOW);
            let own = from..from + bytes.len() as u64;
            call.own = if call.own.is_empty() { own } else { call.own.start.min(own.start)..call.own.end.max(own.end) };
            let bytes = within_window(&connection.stream, from, bytes, window);
            reader.take(&mut connection.stream, from, bytes, None, &mut call);
        });
        call.fault = if is_sound.is_none() && call.fault == Fault::None { Fault::Unreadable } else { call.fault };
    }
    if let Some(way) = chosen {
        let (slot, connection) = bucket.get_mut(way);
        reader.tell(packet, slot, connection, call);
        note_end(connection, reader);
        // A hello in one datagram is read again whenever it is sent again.
        connection.state &= if is_new && connection.is(state::IS_FINISHED) { !state::IS_UNANSWERED } else { u16::MAX };
        bucket.touch(way);
        return true;
    }
    let may_be_hello = |way| bucket.get(way).client == packet.side && !bucket.get(way).is(state::IS_FINISHED);
    let is_unreadable = initials.is_cut && packet.is(hint::IS_TRUNCATED) && bucket.latest().is_none_or(may_be_hello);
    if is_unreadable {
        reader.tell_alone(packet, Call::with_fault(Fault::Unreadable));
    }
    is_unreadable
}

/// A hello starts with its type and its length.
fn note_end(connection: &mut Connection, reader: &mut Reader) {
    let (stream, mut head) = (&connection.stream, Vec::new());
    if connection.end == u64::MAX && stream.read >= stream.first + 4 {
        stream.held(reader.pages, &reader.limits).read(stream.first + 1..stream.first + 4, &mut head);
        connection.end = stream.first + 4 + head.iter().fold(0, |len, byte| len << 8 | u64::from(*byte));
    }
    connection.set(state::IS_FINISHED, connection.stream.read >= connection.end);
}

/// Returns whether the Initial is a server's. One with a CRYPTO frame shows that the server has had the whole hello.
fn hear_server(initial: &Initial, side: u8, port: u8, bucket: &mut PacketsBucket, frames: &mut Vec<u8>) -> bool {
    let is_waiting = |way: &usize| {
        let connection = bucket.get(*way);
        connection.client != side && connection.believes_server(port) && connection.is(state::IS_UNANSWERED)
    };
    let opens = |way: &usize| initial.open(&bucket.get(*way).server_keys, 0, frames).is_some();
    let Some(way) = bucket.all().filter(is_waiting).find(opens) else { return false };
    let (_, connection) = bucket.get_mut(way);
    connection.hear_server(port);
    initial.read(frames, |_, _| connection.set(state::IS_UNANSWERED, false));
    bucket.touch(way);
    true
}

/// With the packet's number.
enum Opened {
    Known(usize, u64),
    New(Keys, u64),
}

/// A client keeps its keys when it takes up the server's id.
fn open(
    initial: &Initial,
    side: u8,
    chosen: Option<usize>,
    bucket: &PacketsBucket,
    frames: &mut Vec<u8>,
) -> Option<Opened> {
    let known =
        || bucket.all().filter(|&way| bucket.get(way).client == side && chosen.is_none_or(|chosen| chosen == way));
    let with_own_keys = |way: usize| {
        let number = initial.open(&bucket.get(way).keys, bucket.get(way).next_number, frames)?;
        Some(Opened::Known(way, number))
    };
    if let Some(opened) = known().find_map(with_own_keys) {
        return Some(opened);
    }
    let keys = Keys::derive(initial.version, initial.destination_id, true)?;
    let number = initial.open(&keys, 0, frames)?;
    let way = known().find(|&way| bucket.get(way).keys == keys);
    way.map(|way| Opened::Known(way, number)).or(chosen.is_none().then_some(Opened::New(keys, number)))
}
