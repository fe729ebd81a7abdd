//! Hellos, requests and questions in IP fragments.

use fastrand::Rng;

use super::hellos::*;
use super::question;
use super::quic::Sender;
use crate::support::*;

/// Sends a frame in fragments of any order. `needed` is how much of its transport header and payload shows the name.
fn send_fragments(rng: &mut Rng, connection: &mut Connection, frame: &[u8], needed: usize, rule: Option<u64>) {
    let (len, id, longest) = (body(frame).len(), connection.client.port(), rng.choice([1, 3, 50]).unwrap());
    let in_bytes = |piece: &std::ops::Range<usize>| 8 * piece.start..len.min(8 * piece.end);
    // The first fragment has the whole transport header, as RFC 7112 asks.
    let mut pieces: Vec<_> = cut(rng, len.div_ceil(8) - 3, longest).iter().map(|it| it.start + 3..it.end + 3).collect();
    pieces.insert(0, 0..3);
    if rng.bool() {
        rng.shuffle(&mut pieces);
    }
    let pieces: Vec<_> = pieces.iter().map(in_bytes).collect();
    let last = completing(&pieces, 0..needed.min(len));
    for piece in &pieces[..last] {
        connection.send(fragment(frame, id, piece.clone()));
    }
    // A retransmission of the one that was dropped must not get through either.
    connection.expect(rule.map(Some));
    for _ in 0..2 {
        connection.send(fragment(frame, id, pieces[last].clone()));
    }
}

#[test]
fn the_fragment_that_completes_a_name_matches() {
    let rng = &mut Rng::with_seed(1);
    let connection = |number| {
        let ((name, rule), mut connection) = (random_name(rng), Connection::new(number));
        let (client, server, hello) = (connection.client, connection.server, Hello::new(rng, Some(&name), 400));
        let (frame, needed) = match number / 2 % 4 {
            0 => (udp(client, server, &Sender::client(rng).part(rng, &hello, 0..usize::MAX)), usize::MAX),
            1 => (udp(client, std::net::SocketAddr::new(server.ip(), 53), &question(&name)), usize::MAX),
            kind => {
                let hello = if kind == 2 { hello.in_records(rng, 100) } else { Hello::request(&name, 200) };
                (tcp(client, server, connection.syn().first_seq, ACK, &hello.bytes), 20 + hello.name_end)
            }
        };
        send_fragments(rng, &mut connection, &frame, needed, rule);
        connection
    };
    let connections = (0..240).map(connection).collect();
    let traffic = Traffic::mix(rng, connections, 20);
    assert!(traffic.expected.len() > 100);
    for backend in REAL_BACKENDS {
        assert_eq!(traffic.judge(backend, "").matches(), traffic.expected);
    }
}
