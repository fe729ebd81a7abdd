//! Names behind a PROXY header, in HTTP/2, in DNS over TCP and in aliases; and what is counted as unread.

use fastrand::Rng;

use super::hellos::*;
use super::{CONFIG, dns, question, to_port};
use crate::support::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x03\0\0\0\x64";
/// www.example.com, from RFC 7541, appendix C.4.1.
const CODED: &[u8] = b"\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
const NAME: &str = "www.example.com";

fn frame(kind: u8, flags: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[0, 0, parts.concat().len() as u8, kind, flags, 0, 0, 0, 1], &parts.concat()[..]].concat()
}

fn judge(args: &str, frames: &[Vec<u8>]) -> Judged {
    let sandbox = Sandbox::new();
    sandbox.write("list", format!("{NAME}\n@@||ok.example^"));
    sandbox.judge(
        Backend::Native,
        &CONFIG.replace(" }", &format!("{args} }}")),
        &sandbox.capture("in.pcap", frames),
        &[],
    )
}

#[test]
fn a_name_is_read_however_its_stream_is_cut() {
    let rng = &mut Rng::with_seed(1);
    let hello = Hello::new(rng, Some(NAME), 10).in_records(rng, usize::MAX);
    let request = |method: &str| format!("{method} / HTTP/1.1\r\nHost: {NAME}\r").into_bytes();
    let (line, binary) = (
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x16\x03\x01\0\0\0\0\0\0\0\0\0",
    );
    let earlier = [
        frame(1, 4, &[b"\x82\x41\x07a.other\x0f\x2b\x01x\xbe"]),
        frame(0, 1, &[&frame(1, 4, &[b"\x41\x0f", NAME.as_bytes()])]),
    ]
    .concat();
    let query = |name| [&[0, question(name).len() as u8], &question(name)[..]].concat();
    // Each ends with the byte that completes the name.
    let streams = [
        (443, [line, &hello.bytes[..hello.name_end]].concat()),
        (443, [binary, &hello.bytes[..hello.name_end]].concat()),
        (80, [&line[..], &request("GET")].concat()),
        (80, [&binary[..], &request("RPC_IN_DATA")].concat()),
        (80, request("get")),
        (80, request("X")),
        (80, request("3D.GET!")),
        (80, [PREFACE, &frame(1, 5, &[b"\x82\x86\x84\x41", CODED])].concat()),
        (
            80,
            [
                PREFACE,
                &earlier,
                &frame(1, 0x2c, &[b"\0\0\0\0\0\x10\x3f\xe1\x1f\0\x0a:authority\x14", NAME.as_bytes(), b":8080"]),
            ]
            .concat(),
        ),
        (53, [query("other.test"), query(NAME)[..31].to_vec()].concat()),
    ];
    let (mut frames, mut expected) = (Vec::new(), Vec::new());
    for (number, ((port, bytes), longest)) in
        streams.iter().flat_map(|it| [5, 6, 9, 17, 9000].map(|longest| (it, longest))).enumerate()
    {
        let (client, server) = (socket(&format!("10.0.0.{number}:9")), socket(&format!("192.0.2.2:{port}")));
        frames.push(tcp(client, server, 0, SYN, b""));
        frames.extend(
            bytes
                .chunks(longest)
                .enumerate()
                .map(|(at, piece)| tcp(client, server, 1 + (at * longest) as u32, ACK, piece)),
        );
        expected.push(frames.len() - 1);
    }
    let judged = judge("", &frames);
    assert_eq!(judged.matched_packets(), expected);
    assert!(judged.events.iter().all(|event| event["name"] == NAME));
    assert_counts(&judged, &[]);
}

#[test]
fn an_alias_matches_unless_it_is_turned_off_or_its_question_is_excepted() {
    let response = |asked: &str, kind: u8| {
        let mut message = [
            question(asked),
            b"\xc0\x0c\0\x10\0\x01\0\0\0\0\0\x01\0\xc0\x0c\0".into(),
            vec![kind],
            b"\0\x01\0\0\0\0\0\x11".into(),
        ]
        .concat();
        (message[2], message[7]) = (0x81, 2);
        to_port(53, false, &[&message[..], &question(NAME)[12..29]].concat())
    };
    let frames = [response("a.test", 5), response("a.test", 39), response("a.test", 2), response("www.ok.example", 5)];
    assert_eq!(judge("", &frames).matched_packets(), [0, 1]);
    assert!(judge(", cnames = false", &frames).events.is_empty());
}

#[test]
fn dns_is_read_behind_a_proxy_header_and_a_split_response_is_counted() {
    let (binary, mut response) = (b"\r\n\r\n\0\r\nQUIT\n\x21\x12\0\x02ab", question(NAME));
    response[2] = 0x81;
    let answer =
        |port: u16, bytes: &[u8]| tcp(socket("192.0.2.2:53"), socket(&format!("10.0.0.1:{port}")), 1, ACK, bytes);
    let frames = [
        to_port(53, false, &[&binary[..], &question(NAME)].concat()),
        to_port(53, true, &[&b"PROXY UNKNOWN\r\n\0\x21"[..], &question(NAME)].concat()),
        answer(1, &response),
        answer(2, &[&[0, 0x21], &response[..20]].concat()),
    ];
    let judged = judge("", &frames);
    assert_eq!(judged.matched_packets(), [0, 1, 2]);
    assert_eq!(judged.report["filters"]["domains"]["state"]["cut_dns"], 1);
}

#[test]
fn counts_what_it_could_not_read() {
    let sandbox = Sandbox::new();
    sandbox.write("list", NAME);
    let cut = |frame: Vec<u8>, by: usize| Packet {
        wire_len: frame.len() as u32,
        ..Packet::at(0, &frame[..frame.len() - by])
    };
    let packets = [
        cut(to_port(53, false, &question(NAME)), 9),
        cut(to_port(53, false, &dns(1, b"\x01a\0\0\x01\0\x01")), 2),
        cut(to_port(443, false, &[&b"\xc3\x12\x34\x56\x78\x08"[..], &[0; 1200]].concat()), 0),
        cut(to_port(80, true, &[PREFACE, &frame(1, 0, &[b"\x82"])].concat()), 0),
    ];
    let judged = sandbox.judge(Backend::Native, CONFIG, &sandbox.write("in.pcap", encode_pcap(1, &packets)), &[]);
    let state = &judged.report["filters"]["domains"]["state"];
    assert_eq!(["cut_dns", "unknown_quic", "unreadable"].map(|name| &state[name]), [1, 1, 1]);
}

#[test]
fn stars_span_labels_only_when_asked() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "*casino*\nshop.*\nads.*.example");
    let names = ["www.mycasino7.co.uk", "a.shop.co.uk", "ads.a.b.example", "shop.com", "myshop.co.uk", "cas.ino.com"];
    let capture = sandbox.capture("in.pcap", &names.map(super::query));
    assert_eq!(sandbox.judge(Backend::Native, CONFIG, &capture, &[]).matched_packets(), [3]);
    let across = sandbox.judge(Backend::Native, &CONFIG.replace(" }", ", across_labels = true }"), &capture, &[]);
    assert_eq!(across.matches(), [(0, Some(0)), (1, Some(1)), (2, Some(2)), (3, Some(1))]);
}
