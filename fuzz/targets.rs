//! Each takes any bytes, and must neither panic nor hang.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::batch::{Answer, Batch, Capacity, LINK_ETHERNET, LINK_RAW_IP, Pool};
use crate::config::{Config, Filter, FilterFile, parse_duration, parse_size, parse_value};
use crate::daemon::protocol::{Data, Request};
use crate::engine::Plan;
use crate::error::Place;
use crate::port::answers::Question;
use crate::port::file::{CaptureSource, CaptureWriter, Inputs, MAX_RECORD, Surveyor};
use crate::port::live::netlink;
use crate::port::live::nfqueue::message;
use crate::port::{Sink, Stop};
use crate::signatures::{self, Log, Memory, Packet, RuleSet, Settings, Source};
use crate::table::{Kind, List, ListFile, Options, Subject, in_plain_form};
use crate::tools::hunt::Indicators;

pub type Target = (&'static str, fn(&[u8]));

/// Each with its name.
pub const TARGETS: [Target; 7] = [
    ("captures", captures),
    ("lists", lists),
    ("rules", rules),
    ("filters", filters),
    ("control", control),
    ("netlink", netlink),
    ("protocols", protocols),
];

pub(super) const KINDS: [&str; 6] = ["prefix_set", "domain_set", "pattern_set", "hash_set", "rule_set", "regex_set"];
pub(super) const PORTS: [u16; 6] = [80, 443, 53, 22, 25, 9];
/// The bits of a step's first byte, in `protocols`.
pub(super) const FROM_SERVER: u8 = 1;
const AFTER_GAP: u8 = 2;
const REPEATS: u8 = 4;

/// So that every reader fills every field.
pub(super) const RULES: &str = r#"alert http any any -> any any (http.uri; content:"a"; http.host; content:"e"; http.cookie; pcre:"/a/"; sid:1;)
alert http any any -> any any (http.request_body; content:"a"; http.header_names; content:"H"; http.header; content:"o"; sid:2;)
alert http any any -> any any (file.data; content:"a"; byte_test:2,>,3,0,relative; byte_jump:1,0,relative; sid:3;)
alert http any any -> any any (http.stat_code; content:"2"; http.content_type; content:"t"; flowbits:set,a; sid:4;)
alert tls any any -> any any (tls.sni; dotprefix; content:".e"; ja3.string; content:"7"; sid:5;)
alert tls any any -> any any (tls.cert_subject; content:"C"; tls.cert_issuer; content:"C"; sid:6;)
alert tls any any -> any any (ja3s.hash; content:"a"; sid:7;)
alert dns any any -> any any (dns.query; content:"e"; threshold:type limit,track by_src,count 1,seconds 60; sid:8;)
alert ssh any any -> any any (ssh.software; content:"o"; sid:9;)
alert smtp any any -> any any (file.data; content:"a"; sid:10;)
alert quic any any -> any any (quic.sni; content:"e"; sid:11;)
drop tcp $HOME_NET ![1:5,7] <> any any (msg:"m"; flow:established; content:"|41|b"; nocase; content:"c"; distance:0; within:9; base64_decode:relative; base64_data; content:"a"; sid:12;)"#;

fn as_file(name: &str, bytes: &[u8]) -> PathBuf {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());
    let path = FOLDER.with(|folder| folder.path().join(name));
    std::fs::write(&path, bytes).unwrap();
    path
}

fn captures(bytes: &[u8]) {
    thread_local!(static POOL: Pool = Pool::new(1, Capacity { bytes: MAX_RECORD + 512, packets: 3 }).unwrap());
    let path = as_file("capture", bytes);
    _ = Surveyor::new(true).unwrap().survey(&path);
    let Ok(inputs) = Inputs::open(&[path], true) else { return };
    let mut out = CaptureWriter::plan(Path::new("/dev/null"), &inputs).unwrap().keeping_secrets(true).create().unwrap();
    _ = CaptureSource::new(inputs, 0, 1).visit(POOL.with(Pool::clone), &Stop::default(), |batch: &Batch| {
        out.send(batch, &Vec::from_iter(0..batch.len() as u32)).is_ok()
    });
    _ = out.finish();
}

fn lists(bytes: &[u8]) {
    let Some((&choice, text)) = bytes.split_first() else { return };
    let path = as_file(if choice & 0x80 == 0 { "list" } else { "list.csv" }, text);
    let Some(kind) = KINDS.get(usize::from(choice & 7)).and_then(|name| Kind::named(name)) else {
        return drop(Indicators::read(&path));
    };
    let Ok(file) = ListFile::read(&path, &Place::flag("list")).and_then(|file| in_plain_form(file, kind.forms)) else {
        return;
    };
    let (list, is_set) = (List::from(file), |bit: u8| choice >> bit & 1 == 1);
    let options = Options {
        nocase: is_set(3),
        across_labels: is_set(3),
        pcre: is_set(4),
        streams: is_set(5),
        follows: is_set(6),
        drops: true,
    };
    _ = (kind.compile)(&list, &options);
    for (line, subject) in list.lines().zip(["192.0.2.1", "a.example"].into_iter().cycle()) {
        _ = ((kind.plain_entries)(&line), list.place(line.number), (kind.count_entries)(line, &options));
        _ = kind.covers.map(|covers| covers(&line, &Subject::parse(subject).unwrap(), &options));
    }
}

fn rule_set(text: &[u8]) -> Option<RuleSet> {
    let (place, sources) = (Place::flag("rules"), vec![Source::Path(as_file("some.rules", text))]);
    let (variables, disable, drop) = Default::default();
    let loaded = signatures::load(signatures::Request {
        place,
        sources,
        variables,
        disable,
        drop,
        syntax: None,
        backtrack_limit: 1000,
    });
    let settings = Settings {
        stream_depth: 1 << 20,
        body_limits: [1 << 16; 2],
        inspects_encrypted: false,
        picks_up: false,
        is_profiled: false,
        explained: None,
        flows: Default::default(),
    };
    Some(RuleSet::new(loaded.ok()?, settings))
}

fn rules(bytes: &[u8]) {
    static TRAFFIC: LazyLock<Vec<Vec<u8>>> = LazyLock::new(super::seeds::conversations);
    rule_set(bytes).inspect(|set| TRAFFIC.iter().for_each(|script| _ = converse(set, script)));
}

pub(super) static OWN_RULES: LazyLock<RuleSet> = LazyLock::new(|| rule_set(RULES.as_bytes()).unwrap());

fn protocols(bytes: &[u8]) {
    converse(&OWN_RULES, bytes);
    // Anyone can seal QUIC's frames, but a fuzzer cannot.
    crate::quic::read_frames(bytes, |_, _| {});
}

/// The first byte picks the port and the protocol. Each step has a byte of flags, a length and a payload. Returns the alerts' count.
pub(super) fn converse(set: &RuleSet, script: &[u8]) -> usize {
    let Some((&choice, mut rest)) = script.split_first() else { return 0 };
    let (is_tcp, port) = (choice & 0x80 == 0, PORTS[usize::from(choice & 0x7f) % PORTS.len()]);
    let mut steps = if is_tcp { vec![(0, 2, &[][..]), (FROM_SERVER, 0x12, &[]), (0, 0x10, &[])] } else { Vec::new() };
    while let [flags, len, after @ ..] = rest {
        let payload;
        (payload, rest) = after.split_at(after.len().min(usize::from(*len)));
        steps.push((*flags, if *flags > 0xf0 { *flags & 0x17 } else { 0x10 }, payload));
    }
    let (memory, mut next, mut notes) = (Memory::new(1), [1000u32, 5000], Vec::new());
    let network = [
        [0x45, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2],
        [0x45, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0, 10, 0, 0, 2, 10, 0, 0, 1],
    ];
    for (index, (flags, tcp_flags, payload)) in (0..).zip(steps) {
        let side = usize::from(flags & FROM_SERVER);
        let seq = next[side] + u32::from(flags & AFTER_GAP) * 5 - u32::from(flags & REPEATS);
        next[side] = next[side].max(seq + payload.len() as u32 + u32::from(tcp_flags & 2 != 0));
        let numbers = if is_tcp { (6, tcp_flags, seq, next[1 - side]) } else { (17, 0, 0, 0) };
        let ((protocol, tcp_flags, seq, ack), ports) = (numbers, [[40_000, port], [port, 40_000]][side]);
        let (network, transport, end) = (&network[side], &[0xff; 20][..if is_tcp { 20 } else { 8 }], side as u8);
        let packet = Packet {
            index,
            key: 1,
            end,
            protocol,
            ports,
            tcp_flags,
            seq,
            ack,
            network,
            transport,
            payload,
            marks: u64::MAX,
            ..Packet::default()
        };
        notes.extend(memory.inspect(0, std::iter::once(packet), set, true));
    }
    let alerts = [notes, memory.finish(0, set, true)].map(|notes| memory.decide(notes, set).alerts);
    let log = Log::default();
    alerts.into_iter().flatten().map(|alert| log.write(alert, &set.rules, &mut Vec::new())).count()
}

fn filters(bytes: &[u8]) {
    let file = FilterFile::Text("some.cl".into(), String::from_utf8_lossy(bytes).into());
    _ = Plan::new(Config {
        filters: vec![Filter { file, ..Filter::new("", Path::new(""), Place::flag("f")) }],
        ..Config::default()
    });
}

/// The requests' own syntax, that of the values in them, and the config that they reload.
fn control(bytes: &[u8]) {
    let texts = match serde_json::from_slice(bytes) {
        Ok(Request::Set { value: text, .. } | Request::Why { subject: text }) => vec![text],
        Ok(Request::Write { data: Data::Values(texts), .. } | Request::Add { entries: texts, .. }) => texts,
        _ => Vec::new(),
    };
    texts.iter().for_each(|text| _ = (parse_value(text), parse_duration(text), parse_size(text), Subject::parse(text)));
    crate::daemon::http::respond(bytes, String::new);
    _ = Config::parse(Path::new("some.toml"), &String::from_utf8_lossy(bytes));
}

/// Messages, and the packets in them that are answered.
fn netlink(bytes: &[u8]) {
    _ = (message::refusal(bytes), netlink::find(bytes, &[1, 2, 1]));
    let packet = message::Packet::parse(bytes).map_or(bytes, |packet| packet.bytes);
    for question in [LINK_ETHERNET, LINK_RAW_IP].into_iter().filter_map(|link_type| Question::of(packet, link_type)) {
        let sinkhole = Answer::Sinkhole(Some([0; 4].into()), Some([0; 16].into()));
        _ = [Answer::Reject, Answer::Nxdomain, sinkhole].map(|answer| question.answer(answer));
    }
}
