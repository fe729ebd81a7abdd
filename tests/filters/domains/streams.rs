//! Hellos and requests over several TCP segments.

use fastrand::Rng;

use super::hellos::*;
use crate::support::*;

/// Requests for an unlisted host, with each kind of body.
const EARLIER_REQUESTS: [&str; 3] = [
    "GET / HTTP/1.1\r\nHost: fine.test\r\n\r\n",
    "POST / HTTP/1.1\r\nContent-Length: 12\r\nHost: fine.test\r\n\r\n\0\x01 not http\n",
    "PUT / HTTP/1.1\nHost: fine.test\nTransfer-Encoding: chunked\n\n\
     1A;x\r\nabcdefghijklmnopqrstuvwxyz\r\n0\r\nA: b\r\n\r\n",
];

/// A hello or a request, cut in any way, then sent again in other pieces.
pub fn random_connection(rng: &mut Rng, number: usize, bulk: usize) -> Connection {
    let (name, rule) = random_name(rng);
    let longest = rng.choice([1, 7, 100, 1460, 9000]).unwrap();
    let bulk = bulk.min(longest * 40);
    let record = rng.choice([3, 200, usize::MAX, usize::MAX]).unwrap();
    let hello = match rng.u8(..3) {
        0 => Hello::request(&name, rng.usize(..bulk)),
        _ => Hello::new(rng, Some(&name), if record == 3 { bulk / 4 } else { bulk }).in_records(rng, record),
    };
    let mut connection = Connection::new(number);
    let mut pieces = cut(rng, hello.bytes.len(), longest);
    if rng.u8(..5) > 0 {
        connection.syn();
        pieces = scatter(rng, hello.bytes.len(), longest);
    }
    let last = completing(&pieces, 0..hello.name_end);
    for (index, piece) in pieces.into_iter().enumerate() {
        connection.expect(rule.filter(|_| index >= last).map(Some)).part(&hello, piece);
        if rng.u8(..20) == 0 {
            connection.answer(ACK, b"\x17\x03\x03 the server's data");
        }
    }
    if rule.is_some() {
        for piece in cut(rng, hello.bytes.len(), 1000) {
            connection.part(&hello, piece);
        }
    }
    connection
}

#[test]
fn the_packet_that_completes_a_name_matches_and_so_does_the_rest_of_its_flow() {
    let rng = &mut Rng::with_seed(1);
    let connections = (0..600).map(|number| random_connection(rng, number, 2500)).collect();
    let traffic = Traffic::mix(rng, connections, 40);
    assert!((1000..traffic.frames.len() / 2).contains(&traffic.expected.len()));
    for backend in REAL_BACKENDS {
        traffic.check(backend, "", &[]);
    }
}

#[test]
fn follows_a_connection_from_request_to_request() {
    let rng = &mut Rng::with_seed(2);
    let connection = |number| {
        let (name, rule) = random_name(rng);
        let earlier: String = (0..rng.usize(1..4)).map(|_| rng.choice(EARLIER_REQUESTS).unwrap()).collect();
        let last = match rng.bool() {
            true => Hello::request(&name, 10),
            false => Hello::new(rng, Some(&name), 30).in_records(rng, 50), // as after a CONNECT
        };
        let mut connection = Connection::new(number);
        connection.syn();
        for piece in scatter(rng, earlier.len(), 20) {
            connection.segment(piece.start, ACK, &earlier.as_bytes()[piece]);
        }
        let pieces = scatter(rng, last.bytes.len(), 10);
        let completes = completing(&pieces, 0..last.name_end);
        for (index, piece) in pieces.into_iter().enumerate() {
            connection.expect(rule.filter(|_| index >= completes).map(Some));
            connection.segment(earlier.len() + piece.start, ACK, &last.bytes[piece]);
        }
        connection
    };
    let connections = (0..200).map(connection).collect();
    let traffic = Traffic::mix(rng, connections, 20);
    for backend in REAL_BACKENDS {
        traffic.check(backend, "", &[]);
    }
}

/// A hello for a listed name, and one that differs only in the name's last letter.
pub fn listed_and_decoy() -> [Hello; 2] {
    ["www.blocked.example", "www.blocked.examplf"].map(|name| {
        let rng = &mut Rng::with_seed(5);
        Hello::new(rng, Some(name), 300).in_records(rng, usize::MAX)
    })
}

#[test]
fn tells_a_new_connection_from_a_false_syn() {
    let [listed, clean] = listed_and_decoy();
    let (all, hit) = (0..usize::MAX, Some(Some(0)));
    let mut connections: Vec<Connection> = (0..7).map(Connection::new).collect();
    let [reused, same_seq, one_way, false_syn, midway, fast_open, starttls] = &mut connections[..] else {
        unreachable!()
    };

    reused.syn().answer(SYN | ACK, &[]).expect(hit).part(&listed, all.clone());
    reused.first_seq += 5000;
    reused.expect(None).syn().answer(SYN | ACK, &[]).part(&clean, all.clone());
    reused.first_seq += 5000;
    reused.syn().part(&listed, 20..usize::MAX).expect(hit).part(&listed, 0..20);

    same_seq.syn().answer(SYN | ACK, &[]).segment(0, ACK, EARLIER_REQUESTS[1].as_bytes());
    same_seq.syn().answer(SYN | ACK, &[]).part(&listed, 0..20).expect(hit).part(&listed, 20..usize::MAX);

    one_way.syn().expect(hit).part(&listed, all.clone());
    one_way.first_seq += 5000;
    one_way.expect(None).syn().part(&clean, 20..usize::MAX).part(&clean, 0..20);

    false_syn.syn().answer(SYN | ACK, &[]).part(&listed, 0..20).expect(hit).part(&listed, 20..usize::MAX);
    false_syn.expect(None).segment(9000, SYN, &[]).expect(hit).segment(9000, ACK, b"x").segment(20, RST, &[]);
    false_syn.part(&listed, 20..usize::MAX);

    midway.syn().answer(SYN | ACK, &[]).part(&listed, 0..20).segment(15, SYN, &[]).segment(20, RST, b"reset");
    midway.expect(hit).part(&listed, 20..usize::MAX);

    fast_open.segment(0, SYN, &listed.bytes[..20]).expect(hit).part(&listed, 20..usize::MAX);

    starttls.syn().segment(0, ACK, b"EHLO a\r\n").segment(8, ACK, b"STARTTLS\r\n").segment(18, ACK, &listed.bytes[..3]);
    starttls.expect(hit).segment(21, ACK, &listed.bytes[3..]);

    let traffic = Traffic::in_turn(connections);
    for backend in REAL_BACKENDS {
        traffic.check(backend, "", &[]);
    }
}

#[test]
fn two_copies_that_differ_are_a_conflict() {
    let [listed, decoy] = listed_and_decoy();
    let (letter, tail) = (listed.name_end - 2..listed.name_end, 20..usize::MAX);
    let [request, decoy_request] = ["blocked.example", "blocked.examplf"].map(|name| Hello::request(name, 0));
    for (args, conflict) in [("", Some(None)), ("on_conflict = 'pass'", None)] {
        let mut connections: Vec<Connection> = (0..8).map(Connection::new).collect();
        let [decoy_first, decoy_last, after, http, urgent, probe, telnet, starttls] = &mut connections[..] else {
            unreachable!()
        };
        decoy_first.syn().part(&decoy, tail.clone()).expect(conflict).part(&listed, letter.clone()).part(&decoy, 0..20);
        decoy_last.syn().part(&listed, tail.clone()).expect(conflict).part(&decoy, letter.clone());
        decoy_last.expect(conflict.or(Some(Some(0)))).part(&decoy, 0..20);
        after.syn().part(&decoy, 0..usize::MAX).expect(conflict).part(&listed, tail.clone());
        http.syn()
            .part(&decoy_request, 0..usize::MAX)
            .part(&request, 0..20)
            .expect(conflict)
            .part(&request, tail.clone());
        urgent.syn().expect(conflict).segment(0, ACK | URG, &decoy.bytes);
        probe.syn().part(&decoy_request, 0..usize::MAX).segment(request.bytes.len() - 1, ACK, &[0]);
        telnet.syn().segment(0, ACK, b"\xff\xfb\x01").segment(3, ACK, b"Y").segment(4, ACK | URG, b"\xff");
        telnet.segment(5, ACK, b"\xf2ls\r\n");
        starttls.syn().segment(0, ACK, b"STARTTLS\r\n").expect(conflict).segment(10, ACK | URG, &decoy.bytes);
        let traffic = Traffic::in_turn(connections);
        for backend in REAL_BACKENDS {
            traffic.check(backend, args, &[("conflicts", 6)]);
        }
    }
}

#[test]
fn keeps_its_verdicts_beside_other_filters_that_follow_flows() {
    let rng = &mut Rng::with_seed(3);
    let connections = (0..150).map(|number| random_connection(rng, number, 1500)).collect();
    let (traffic, sandbox) = (Traffic::mix(rng, connections, 20), Sandbox::new());
    let capture = sandbox.capture("in.pcap", &traffic.frames);
    let before = "[flows]\nsize = 4096\n[[filters]]\nuse = 'flow_cutoff'\nargs = { packets = 100000 }\n";
    let after = "[[filters]]\nuse = 'domains'\nname = 'other'\nargs = { list = ['unseen.test'] }\n";
    let config = [before, &config("").replace("use =", "sticky = true\nuse ="), after].concat();
    for backend in REAL_BACKENDS {
        assert_eq!(sandbox.judge(backend, &config, &capture, &[]).matches(), traffic.expected);
    }
}

#[test]
fn a_repeated_request_does_not_move_the_reader() {
    let (earlier, next) = (EARLIER_REQUESTS[0].as_bytes(), Hello::request(LISTED[0], 0));
    let (mut connection, len, cut_at) = (Connection::new(0), earlier.len(), next.name_end - 3);
    connection.syn().segment(0, ACK, &earlier[..9]).segment(9, ACK, &earlier[9..]).segment(len, ACK, earlier);
    // Enough for a later batch.
    (0..100).for_each(|_| _ = connection.segment(len, ACK, earlier).answer(ACK, b"\r\n"));
    connection.segment(2 * len, ACK, &next.bytes[..cut_at]).expect(Some(Some(0)));
    connection.segment(2 * len + cut_at, ACK, &next.bytes[cut_at..]);
    Traffic::in_turn(vec![connection]).check(Backend::Native, "[processor]\nbatch_size = '4KiB'", &[]);
}

#[test]
fn steps_over_acknowledged_gaps_only_within_a_body() {
    let (head, next) = (b"POST / HTTP/1.1\r\nContent-Length: 5000\r\n\r\n", Hello::request(LISTED[0], 0));
    for (policy, skipped, expected) in [("pass", 0, Some(0)), ("drop", 0, Some(0)), ("drop", 10, None)] {
        let (mut connection, at) = (Connection::new(0), head.len() + 5000 + skipped);
        connection.syn().segment(0, ACK, &head[..9]).segment(9, ACK, &head[9..]);
        connection.first_seq = connection.first_seq.wrapping_add(at as u32);
        connection.answer(ACK, &[]).expect(expected.is_none().then_some(None)).part(&next, 0..9);
        connection.expect(Some(expected)).part(&next, 9..999);
        let counts = [("overflows", u64::from(expected.is_none()))];
        Traffic::in_turn(vec![connection]).check(Backend::Native, &format!("on_overflow = '{policy}'"), &counts);
    }
}
