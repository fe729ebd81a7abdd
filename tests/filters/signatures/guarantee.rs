//! The receiver never gets a whole match of a rule that drops, however its bytes are sent.

use std::ops::Range;

use fastrand::Rng;

use super::receiver::{Reassembly, Winner};
use super::scene::{CLIENT, Scene};
use super::{config, numbered, wire};
use crate::domains::hellos::cut;
use crate::support::*;

const RULES: [&str; 5] = [
    r#"drop tcp any any -> any any (flow:established,to_server; content:"forbidden words";)"#,
    r#"drop tcp any any -> any any (content:"open"; content:"sesame"; distance:1; within:6;)"#,
    r#"drop tcp any any -> any any (pcre:"/pin=\d{4}!/";)"#,
    r#"drop http any any -> any any (http.uri; content:"/secret/";)"#,
    r#"drop http any any -> any any (http.request_body; content:"password";)"#,
];

/// For each rule: what comes first, and what completes a match.
const TEXTS: [(&str, &str); 5] = [
    ("", "forbidden words"),
    ("", "open sesame"),
    ("", "pin=1234!"),
    ("GET /", "/%73ecret/ HTTP/1.1\r\n\r\n"),
    ("POST / HTTP/1.1\r\nContent-Length: 9000\r\n\r\n", "password"),
];

/// A segment, and the packets that carry it.
struct Sent {
    at: usize,
    bytes: Vec<u8>,
    packets: Range<usize>,
}

/// Some segments are repeated or fragmented, and with a `decoy` some are also sent with its bytes.
fn send(rng: &mut Rng, scene: &mut Scene, name: &str, text: &[u8], decoy: Option<&[u8]>) -> Vec<Sent> {
    let longest = [3, 20, 1400][rng.usize(usize::from(text.len() > 200) * 2..3)];
    let mut pieces: Vec<_> = cut(rng, text.len(), longest).into_iter().map(|piece| (piece, text)).collect();
    for _ in 0..rng.usize(..4) {
        let start = text.len() - rng.usize(1..text.len().min(40));
        let copy = (start..rng.usize(start + 1..=text.len()), decoy.filter(|_| rng.bool()).unwrap_or(text));
        pieces.insert(rng.usize(..=pieces.len()), copy);
    }
    if rng.bool() {
        rng.shuffle(&mut pieces);
    }
    let mut talk = scene.talk(name, 80);
    let (sender, tcp_ack) = (talk.senders[CLIENT], talk.senders[1].seq(0));
    let headers = talk.open().headers(CLIENT, TCP);
    let mut sent = Vec::new();
    for ((piece, source), id) in pieces.into_iter().zip(1..) {
        let (at, bytes, first) = (piece.start, source[piece].to_vec(), scene.packets.len());
        let frame = Headers { tcp_seq: sender.seq(at as i64), tcp_ack, ..headers }.frame(&bytes).unwrap();
        if bytes.len() > 4 && rng.u8(..4) == 0 {
            let mut parts = [0..24, 24..20 + bytes.len()];
            rng.shuffle(&mut parts);
            parts.into_iter().for_each(|part| scene.add(&fragment(&frame, id, part)));
        } else {
            scene.add(&frame);
        }
        sent.push(Sent { at, bytes, packets: first..scene.packets.len() });
    }
    sent
}

#[test]
fn no_match_gets_through_and_innocent_flows_do() {
    let (mut scene, sandbox, rng) = (Scene::default(), Sandbox::new(), &mut Rng::with_seed(1));
    let mut flows = Vec::new();
    for number in 0..600 {
        let ((start, end), is_guilty) = (TEXTS[number % TEXTS.len()], number % 3 > 0);
        // Some matches straddle the end of the first chunk that is searched.
        let padding = "x".repeat(if rng.u8(..4) == 0 { rng.usize(2400..2900) } else { rng.usize(..30) });
        let [guilty, innocent] =
            [end.to_owned(), end.replace(['o', 'e', '3'], "_")].map(|end| [start, &padding, &end].concat());
        let (text, decoy) = if is_guilty { (&guilty, Some(innocent.as_bytes())) } else { (&innocent, None) };
        let sent = send(rng, &mut scene, ["v4", "v6"][number % 2], text.as_bytes(), decoy);
        flows.push((guilty, is_guilty, sent));
    }
    sandbox.write("test.rules", numbered(RULES));
    for (backend, search) in [(Backend::Native, "host"), (Backend::Wide, "device")] {
        let outcome = scene.replay(&sandbox, backend, &config("test.rules", &format!("search = '{search}'")));
        assert!(outcome.sids() == [1, 2, 3, 4, 5] && outcome.count("conflicts") > 0, "{}", outcome.report);
        let passed = wire::forwarded(&sandbox, &scene.packets);
        for (number, (guilty, is_guilty, sent)) in flows.iter().enumerate() {
            let arrived: Vec<&Sent> = sent.iter().filter(|it| it.packets.clone().all(|at| passed[at])).collect();
            assert!(*is_guilty || arrived.len() == sent.len(), "innocent flow {number} lost packets with {search}");
            for winner in [Winner::First, Winner::Last] {
                let mut receiver = Reassembly::new(winner);
                arrived.iter().for_each(|it| receiver.receive(it.at, &it.bytes));
                assert!(receiver.delivered() != guilty.as_bytes(), "flow {number} got through with {search}");
            }
        }
    }
}
