mod carriers;
mod corpus;
mod fragments;
pub mod hellos;
mod limits;
mod lists;
mod messages;
pub mod quic;
mod streams;

use std::cmp::Reverse;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

use fastrand::Rng;

use crate::support::*;
use messages::Message;

/// Little memory, as the simulator keeps a record for each byte.
const CONFIG: &str = "[[filters]]\nuse = 'domains'\nargs = { list = 'list', flows = 4096, total_bytes = 1000000 }";

fn label_matches(pattern: &[u8], label: &[u8]) -> bool {
    match pattern {
        [] => label.is_empty(),
        [b'*', rest @ ..] => (0..=label.len()).any(|skip| label_matches(rest, &label[skip..])),
        [byte, rest @ ..] => label.first() == Some(byte) && label_matches(rest, &label[1..]),
    }
}

/// The most specific entry for a name, by trying them all.
fn best_rule(entries: &[String], name: &str) -> Option<u64> {
    let name = name.to_ascii_lowercase();
    let covers = |entry: &str| {
        let mut labels = name.rsplit('.');
        entry
            .rsplit('.')
            .all(|pattern| labels.next().is_some_and(|it| label_matches(pattern.as_bytes(), it.as_bytes())))
    };
    let rank = |entry: &str| {
        (entry.split('.').count(), !entry.contains('*'), entry.replace('*', "").len(), Reverse(entry.len()))
    };
    let matching = entries.iter().zip(0..).filter(|(entry, _)| covers(entry));
    matching.max_by_key(|&(entry, rule)| (rank(entry), Reverse(rule))).map(|(_, rule)| rule)
}

fn judge(backend: Backend, list: impl AsRef<[u8]>, frames: &[Vec<u8>]) -> Judged {
    let sandbox = Sandbox::new();
    sandbox.write("list", list);
    sandbox.judge(backend, CONFIG, &sandbox.capture("in.pcap", frames), &[])
}

/// The only packet of a flow.
fn to_port(port: u16, is_tcp: bool, payload: &[u8]) -> Vec<u8> {
    static FLOWS: AtomicU32 = AtomicU32::new(0);
    let client = Ipv4Addr::from(0x0a00_0000 + FLOWS.fetch_add(1, Ordering::Relaxed));
    let (src, dst) = ((client, 40000).into(), socket(&format!("192.0.2.2:{port}")));
    if is_tcp { tcp(src, dst, 1, 0x18, payload) } else { udp(src, dst, payload) }
}

fn dns(questions: u8, body: &[u8]) -> Vec<u8> {
    [&[0, 7, 1, 0, 0, questions, 0, 0, 0, 0, 0, 0], body].concat()
}

fn question(name: &str) -> Vec<u8> {
    let labels: Vec<u8> = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect();
    dns(1, &[&labels[..], &[0, 0, 1, 0, 1]].concat())
}

pub fn query(name: &str) -> Vec<u8> {
    to_port(53, false, &question(name))
}

/// Few letters make names and entries overlap. Half of the packets are cut short. Returns how many matched.
fn check_random_case(backend: Backend, seed: u64, count: usize) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let name = |rng: &mut Rng, letters: &str, labels: std::ops::Range<usize>| {
        let label = |rng: &mut Rng| {
            (0..rng.usize(1..4)).map(|_| rng.choice(letters.chars().collect::<Vec<_>>()).unwrap()).collect()
        };
        (0..rng.usize(labels)).map(|_| label(rng)).collect::<Vec<String>>().join(".")
    };
    let (letters, fewest) = (["ab", "aaabbb*", "ab*"][seed as usize % 3], 1 + seed as usize / 3 % 3);
    let mut entries: Vec<String> = (0..4 * fewest.pow(3)).map(|_| name(rng, letters, fewest..5)).collect();
    entries.push("a.a".into());

    let (mut packets, mut expected) = (Vec::new(), Vec::new());
    for index in 0..count {
        let message = Message::random(rng, &mut |rng| name(rng, "aAbB", 1..6));
        let mut packet = Packet::at(0, &message.frame(rng, index));
        let cut = if rng.bool() { rng.usize(..message.bytes.len() + 30) } else { 0 };
        packet.bytes.truncate(packet.bytes.len() - cut);
        let mut readable = message.names.iter().filter(|(_, needs)| needs + cut <= message.bytes.len());
        expected.extend(readable.find_map(|(name, _)| best_rule(&entries, name)).map(|rule| (index, Some(rule))));
        packets.push(packet);
    }
    let sandbox = Sandbox::new();
    sandbox.write("list", entries.join("\n"));
    let judged = sandbox.judge(backend, CONFIG, &sandbox.write("in.pcap", encode_pcap(1, &packets)), &[]);
    assert_eq!(judged.matches(), expected, "seed {seed} on {backend:?}");
    expected.len()
}

#[test]
fn agrees_with_a_linear_scan() {
    for backend in REAL_BACKENDS {
        let matched: usize = (0..9).map(|seed| check_random_case(backend, seed, 600)).sum();
        assert!((1000..4400).contains(&matched), "the cases should both match and miss, but {matched} matched");
    }
}

#[test]
fn runs_clean_under_oclgrind() {
    for (backend, seed) in SIMULATED_BACKENDS.into_iter().zip([4, 5]) {
        assert!(check_random_case(backend, seed, 150) > 0);
    }
    let rng = &mut Rng::with_seed(1);
    let damaged = |index| {
        let mut message = Message::random(rng, &mut |_| "www.example.com".into());
        for _ in 0..3 {
            *rng.choice(&mut message.bytes).unwrap() = rng.choice([0, 1, 10, 12, 63, 0xc0, 0xff]).unwrap();
        }
        message.frame(rng, index)
    };
    let frames: Vec<Vec<u8>> = (0..200).map(damaged).collect();
    let [simulated, native] = [Backend::Oclgrind, Backend::Native].map(|backend| judge(backend, "e*.com", &frames));
    assert_eq!(simulated.matches(), native.matches());
}

#[test]
fn reads_odd_messages_and_nothing_that_only_looks_like_one() {
    let longest = format!("{0}.{0}.{0}.{1}.example.com", "x".repeat(63), "x".repeat(49));
    let http = |text: &str| to_port(80, true, text.as_bytes());
    let mut later_fragment = query("example.com");
    later_fragment[21] = 1;
    let hits = [
        query(&longest),
        to_port(53, true, &question("example.com")), // its length went ahead in a segment of its own
        to_port(53, false, &dns(1, b"\xc0\x12\0\x01\0\x01\x07example\x03com\0")),
        to_port(53, false, &dns(2, b"\0\0\x01\0\x01\x07example\x03com\0")),
        http(&format!("GET / HTTP/1.1\r\nHost: {longest}.\r\n")),
        http("\r\nM-SEARCH  http://example.com HTTP/1.0\r\n\r\n"),
        http("GET / HTTP/1.1\r\nHost: [::1]:80\r\nHost:\r\nHost: example.com\r\n\r\n"),
    ];
    let misses = [
        query(&longest.replace(".example", "x.example")),
        query("notexample.com"),
        query("example.com.au"),
        to_port(54, false, &question("example.com")),
        to_port(53, false, &dns(1, b"\x0bexample.com\0\0\x01\0\x01")),
        to_port(53, false, &dns(255, b"\xc0\x0c")),
        to_port(53, false, &dns(255, b"\x07example\x03com\xc0\x0c")),
        to_port(53, false, &dns(0, b"\x07example\x03com\0\0\x01\0\x01")),
        to_port(53, true, &[0; 1400]),
        later_fragment,
        to_port(80, false, b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n"),
        http("GET / HTTP/1.1\r\nHost: example.com"),
        http("POST / HTTP/1.1\r\nHost: other.test\r\n\r\nHost: example.com\r\n"),
        http("HTTP/1.1 200 OK\r\nHost: example.com\r\n\r\n"),
        http("DESCRIBE rtsp://example.com/ RTSP/1.0\r\nHost: example.com\r\n\r\n"),
        http("GET http://example.com@other.test/ HTTP/1.1\r\n\r\n"),
    ];
    for backend in REAL_BACKENDS {
        let judged = judge(backend, "example.com", &[&hits[..], &misses].concat());
        assert_eq!(judged.matched_packets(), (0..hits.len()).collect::<Vec<_>>());
    }
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn takes_a_million_names() {
    let name = |number: usize| format!("host{number:07}.zone{}.example.com", number % 1000);
    let list: String = (0..1_000_000).map(|at| format!("{}{}\n", ["", "*."][at / 999_000], name(at * 2))).collect();
    // Enough misses that some share a slot's bits of hash with an entry of the same length.
    let frames: Vec<Vec<u8>> =
        (0..20_000).map(|number| query(&format!("www.{}", name(number * 99 + 20_000)))).collect();
    let expected: Vec<_> =
        (0..20_000).step_by(2).map(|number| (number, Some(number as u64 * 99 / 2 + 10_000))).collect();
    assert_eq!(judge(Backend::Native, list, &frames).matches(), expected);
}
