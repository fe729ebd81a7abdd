//! JA3 and JA4, and the parts of the header that they are made of.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use md5::{Digest, Md5};
use sha2::Sha256;

use crate::domains::hellos::{Connection, Hello, Traffic, completing, noise, scatter};
use crate::domains::quic::Sender;
use crate::support::*;

const ALL: &str = "[flows]\nsize = 16384\nmemory = '4MiB'\n[[filters]]\nuse = 'fingerprints'\nargs.list = ['*']";

fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

fn words(numbers: &[u16]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

#[derive(Default)]
struct Client {
    suites: Vec<u16>,
    extensions: Vec<u16>,
    groups: Vec<u16>,
    algorithms: Vec<u16>,
    versions: Vec<u16>,
    protocol: Vec<u8>,
}

impl Client {
    fn random(rng: &mut Rng) -> Self {
        let numbers = |rng: &mut Rng, most: usize| -> Vec<u16> {
            let one =
                |rng: &mut Rng| [0x0a0a + 0x1010 * rng.u16(..16), rng.u16(50..400), rng.u16(50..)][rng.usize(..3)];
            (0..rng.usize(..most)).map(|_| one(rng)).collect()
        };
        let (mut extensions, most) = (numbers(rng, 9), [4, 30, 200][rng.usize(..3)]);
        extensions.extend([0, 10, 11, 13, 16, 43].into_iter().filter(|_| rng.u8(..4) > 0));
        rng.shuffle(&mut extensions);
        let protocols: [&[u8]; 4] = [b"h2", b"http/1.1", b"x", b"\xab\x30\xcd"];
        Self {
            suites: numbers(rng, most),
            extensions,
            groups: numbers(rng, 6),
            algorithms: numbers(rng, 6),
            versions: vec![0x1a1a, rng.u16(0x300..0x305), 0x301],
            protocol: protocols[rng.usize(..4)].into(),
        }
    }

    fn hello(&self, rng: &mut Rng) -> Hello {
        let mut extension = |&kind: &u16| {
            let body = match kind {
                0 => sized(2, &[&[0], &sized(2, b"a.example")[..]].concat()),
                10 => sized(2, &words(&self.groups)),
                11 => sized(1, &[0, 1]),
                13 => sized(2, &words(&self.algorithms)),
                16 => sized(2, &sized(1, &self.protocol)),
                43 => sized(1, &words(&self.versions)),
                _ => noise(rng, usize::from(kind) % 300),
            };
            [words(&[kind]), sized(2, &body)].concat()
        };
        let extensions: Vec<u8> = self.extensions.iter().flat_map(&mut extension).collect();
        let fields =
            [vec![3; 34], sized(1, &[7; 32]), sized(2, &words(&self.suites)), sized(1, &[0]), sized(2, &extensions)];
        let bytes = [&[1], &sized(3, &fields.concat())[..]].concat();
        Hello { name_end: bytes.len(), bytes }
    }

    fn fingerprints(&self, transport: char) -> [String; 2] {
        let real = |all: &[u16]| all.iter().copied().filter(|it| it % 0x1010 != 0x0a0a).collect::<Vec<_>>();
        let has = |kind| self.extensions.contains(&kind);
        let given = |kind, all: &[u16]| if has(kind) { real(all) } else { Vec::new() };
        let decimal = |all: Vec<u16>| all.iter().map(u16::to_string).collect::<Vec<_>>().join("-");
        let lists = [real(&self.suites), real(&self.extensions), given(10, &self.groups), given(11, &[0, 1])];
        let ja3 = hex::encode(Md5::digest(format!("771,{}", lists.map(decimal).join(","))));

        let in_hex = |all: &[u16]| all.iter().map(|it| format!("{it:04x}")).collect::<Vec<_>>().join(",");
        let digest = |mut all: Vec<u16>, rest: String| {
            all.sort();
            if all.is_empty() { "0".repeat(12) } else { hex::encode(&Sha256::digest(in_hex(&all) + &rest)[..6]) }
        };
        let version = ["s3", "10", "11", "12", "13"]
            [usize::from(given(43, &self.versions).into_iter().max().unwrap_or(0x303) - 0x300)];
        let protocol = match &self.protocol[..] {
            _ if !has(16) => "00",
            b"h2" => "h2",
            b"http/1.1" => "h1",
            b"x" => "xx",
            _ => "ad",
        };
        let [suites, extensions] = [&self.suites, &self.extensions].map(|all| real(all).len().min(99));
        let algorithms = if has(13) && !self.algorithms.is_empty() {
            format!("_{}", in_hex(&real(&self.algorithms)))
        } else {
            String::new()
        };
        let others = real(&self.extensions).into_iter().filter(|kind| ![0, 16].contains(kind)).collect();
        let (named, first, second) =
            (if has(0) { 'd' } else { 'i' }, digest(real(&self.suites), String::new()), digest(others, algorithms));
        [ja3, format!("{transport}{version}{named}{suites:02}{extensions:02}{protocol}_{first}_{second}")]
    }
}

/// By the client's port.
fn found(judged: &Judged) -> BTreeMap<u64, [String; 2]> {
    let both = |event: &serde_json::Value| {
        let [ja3, ja4] = ["ja3", "ja4"].map(|key| event["fields"][key].as_str().map(str::to_owned));
        Some((event["src_port"].as_u64()?, [ja3?, ja4?]))
    };
    judged.events.iter().filter_map(both).collect()
}

fn check_random_clients(backend: Backend, count: usize) {
    let (rng, mut expected) = (&mut Rng::with_seed(7), BTreeMap::new());
    let mut connection = |number: usize| {
        let (client, mut connection, is_quic) =
            (Client::random(rng), Connection::new(number), number.is_multiple_of(3));
        let (mut hello, mut sender, longest) = (client.hello(rng), Sender::client(rng), [40, 1100][rng.usize(..2)]);
        expected.insert(connection.client.port().into(), client.fingerprints(if is_quic { 'q' } else { 't' }));
        if !is_quic {
            let longest_record = [100, usize::MAX][rng.usize(..2)];
            hello = hello.in_records(rng, longest_record);
            connection.syn();
        }
        let pieces = scatter(rng, hello.bytes.len(), longest);
        let last = completing(&pieces, 0..hello.bytes.len());
        for (index, piece) in pieces.into_iter().enumerate() {
            connection.expect((index >= last).then_some(Some(0)));
            if is_quic {
                connection.datagram(&sender.part(rng, &hello, piece))
            } else {
                connection.part(&hello, piece)
            };
        }
        if is_quic {
            connection.reply(b"\x40 later")
        } else {
            connection.answer(ACK, b"later")
        };
        connection
    };
    let connections = (0..count).map(&mut connection).collect();
    let (traffic, sandbox) = (Traffic::mix(rng, connections, 20), Sandbox::new());
    let judged = sandbox.judge(backend, ALL, &sandbox.capture("in.pcap", &traffic.frames), &[]);
    assert_eq!(found(&judged), expected, "{backend:?}");
    assert_eq!(judged.matches(), traffic.expected, "{backend:?}");
}

#[test]
fn hellos_cut_in_any_way_have_the_fingerprints_that_the_definitions_give() {
    REAL_BACKENDS.into_iter().for_each(|backend| check_random_clients(backend, 300));
    check_random_clients(Backend::Oclgrind, 4);
}

#[test]
fn the_example_in_ja4s_specification_is_found_in_a_feed() {
    let suites = [
        0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013, 0xc014, 0x9c, 0x9d, 0x2f, 0x35,
    ];
    let client = Client {
        suites: suites.into(),
        extensions: vec![0x1b, 0, 0x33, 0x10, 0x4469, 0x17, 0x2d, 0xd, 5, 0x23, 0x12, 0x2b, 0xff01, 0xb, 0xa, 0x15],
        algorithms: vec![0x403, 0x804, 0x401, 0x503, 0x805, 0x501, 0x806, 0x601],
        versions: vec![0x304],
        protocol: b"h2".into(),
        ..Client::default()
    };
    let (rng, sandbox, mut connection) = (&mut Rng::with_seed(1), Sandbox::new(), Connection::new(0));
    let hello = client.hello(rng).in_records(rng, usize::MAX);
    connection.part(&hello, 0..usize::MAX);
    let capture = sandbox.capture("in.pcap", &Traffic::in_turn(vec![connection]).frames);
    let other = "b386946a5a44d1ddcc843bc75336dfce";
    sandbox.write(
        "feed",
        format!("\u{feff}# ja3,seen\r\n{other},2017\r\n\r\n\"T13d1516h2_8daaf6152771_e5627efa2ab1\",x\r\n"),
    );
    let event = &sandbox.judge(Backend::Native, &ALL.replace("['*']", "'feed'"), &capture, &[]).events[0];
    assert_eq!((event["line"].as_u64(), event["name"].as_str()), (Some(4), Some("a.example")));
    assert!(sandbox.judge(Backend::Native, &ALL.replace('*', other), &capture, &[]).events.is_empty());
    sandbox.write("feed", "ja3_md5,Firstseen\n");
    let words = ["replay", "in.pcap", "--filter", "fingerprints", "--arg", "list=feed"];
    sandbox.pktsieve(&words).failed(2, &["feed:1", "is not a hash"]);
}

#[test]
fn ja3_agrees_with_tshark_on_real_traffic() {
    let Some(mix) = corpus("traffic/mix.pcap.zst") else { return };
    let sandbox = Sandbox::new();
    let judged = sandbox.judge(
        Backend::Native,
        "[[filters]]\nuse = 'fingerprints'\nargs.list = ['*']",
        &mix,
        &["--write-dropped", "hits.pcap"],
    );
    let ours: BTreeSet<(String, String)> =
        found(&judged).into_iter().map(|(port, [ja3, _])| (port.to_string(), ja3)).collect();
    sandbox
        .pktsieve(&["replay", mix.to_str().unwrap(), "--expr", "not (udp port 53 or tcp port 80)", "-w", "some.pcap"])
        .succeeded();
    let only = ["-Y", "tls.handshake.ja3 && !icmp && !openvpn"];
    let rows = tshark(&sandbox.path("some.pcap"), &only, &["tcp.srcport", "udp.srcport", "tls.handshake.ja3"]);
    let theirs: BTreeSet<_> = rows.into_iter().map(|row| (row[..2].concat(), row[2].clone())).collect();
    let ports: BTreeSet<_> = ours.iter().map(|(port, _)| port).collect();
    let missed: Vec<_> = theirs.iter().filter(|(port, _)| !ports.contains(port)).collect();
    let seen: BTreeSet<_> = theirs.iter().map(|(port, _)| port).collect();
    let wrong: Vec<_> = ours.difference(&theirs).filter(|(port, _)| seen.contains(port)).collect();
    assert!(theirs.len() > 300 && missed.is_empty() && wrong.is_empty(), "{}: {missed:?} {wrong:?}", theirs.len());
}

#[test]
fn digests_of_any_length_and_other_fields_reach_the_events() {
    let filter = r#"#include "pktsieve.h"
        FILTER sums(const packet *pkt) {
            for (uint kind = 0; kind < 2; kind++) {
                digester d = kind ? digester_sha256() : digester_md5();
                for (uint at = 0; at < pkt->payload_len; at++) digester_add(&d, pkt->payload[at]);
                uchar sum[32];
                uint len = digester_finish(&d, sum);
                if (kind) event_add_hex(pkt, "sha256", sum, len); else event_add_hex(pkt, "md5", sum, len);
            }
            event_add_number(pkt, "size", (ulong)pkt->payload_len << 32);
            event_add_text(pkt, "bytes", "\x1b[\\\"\xff", 5);
            return true;
        }"#;
    let (rng, sandbox) = (&mut Rng::with_seed(1), Sandbox::new());
    sandbox.write("sums.cl", filter);
    let payloads: Vec<_> = (0..200).map(|len| noise(rng, len)).collect();
    let capture = sandbox.capture("in.pcap", &payloads.iter().map(datagram).collect::<Vec<_>>());
    for backend in REAL_BACKENDS {
        let events = sandbox.judge(backend, "[[filters]]\nuse = 'sums.cl'", &capture, &[]).events;
        assert_eq!(events.len(), payloads.len());
        for (event, payload) in events.iter().zip(&payloads) {
            let (md5, sha256) = (hex::encode(Md5::digest(payload)), hex::encode(Sha256::digest(payload)));
            assert_eq!(
                event["fields"],
                serde_json::json!({ "md5": md5, "sha256": sha256, "size": payload.len() << 32 })
            );
            assert_eq!(event["bytes"], r#"\x1b[\\"\xff"#);
        }
    }
}
