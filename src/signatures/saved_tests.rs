//! Conversations that are cut by a save and a restore.

use std::io::Write;

use strum::EnumCount;

use super::model::{ACK, Field, SYN, Side, TCP, UDP};
use super::saved::{VERSION, pack};
use super::{Log, Memory, Note, Packet, Request, RuleSet, Settings, Source, Verdict, load};
use crate::error::Place;

const SHARDS: usize = 3;
const RULES: &str = r#"alert http any any -> any any (http.uri; content:"/secret-plans"; sid:1;)
alert http any any -> any any (http.request_body; content:"stolen goods"; sid:2;)
alert tls any any -> any any (tls.sni; content:"bad.example"; sid:3;)
drop tcp any any -> any any (content:"across the gap"; sid:4;)
alert tcp any any -> any any (content:"knock"; flowbits:set,knocked; flowint:knocks,+,1; noalert; sid:5;)
alert tcp any any -> any any (content:"enter"; flowbits:isset,knocked; flowint:knocks,==,1; sid:6;)
drop tcp any any -> any any (content:"poison"; sid:7;)
alert udp any any -> any any (content:"again"; threshold:type threshold,track by_src,count 3,seconds 60; sid:8;)
alert udp any any -> any any (content:"mark"; xbits:set,marked,track ip_src,expire 60; noalert; sid:9;)
alert udp any any -> any any (content:"check"; xbits:isset,marked,track ip_src; sid:10;)
alert tcp any any -> any any (content:"a long opening"; content:"end"; distance:0; sid:11;)
pass tcp any any -> any any (flow:established; content:"friend"; alert; sid:12;)
alert dns any any -> any any (dns.query; content:"bad.example"; sid:13;)
alert ssh any any -> any any (ssh.software; content:"oddssh"; sid:14;)
alert smtp any any -> any any (file.data; content:"hidden file"; sid:15;)
alert http any any -> any any (file.data; content:"hidden file"; sid:16;)
alert quic any any -> any any (quic.version; content:"Q046"; sid:17;)"#;

fn rules(text: &str) -> RuleSet {
    let request = Request {
        place: Place::flag("rules"),
        sources: text.lines().map(|rule| Source::Text(rule.into(), "rules".into())).collect(),
        variables: Vec::new(),
        disable: Default::default(),
        drop: Default::default(),
        syntax: None,
        backtrack_limit: 1000,
    };
    let settings = Settings {
        stream_depth: 1 << 20,
        body_limits: [1 << 16; 2],
        inspects_encrypted: false,
        picks_up: false,
        is_profiled: false,
        explained: None,
        flows: Default::default(),
    };
    let set = RuleSet::new(load(request).unwrap(), settings);
    assert_eq!(set.rules.len(), text.lines().count());
    set
}

#[derive(Clone)]
struct Step {
    protocol: u8,
    port: u16,
    side: Side,
    flags: u8,
    numbers: [u32; 2],
    payload: Vec<u8>,
}

/// A handshake, and then a segment for each piece.
fn tcp(port: u16, pieces: &[(Side, &[u8])]) -> Vec<Step> {
    let handshake = [(0, SYN, &[][..]), (1, SYN | ACK, &[]), (0, ACK, &[])];
    let mut next = [1000, 5000];
    let all = handshake.into_iter().chain(pieces.iter().map(|(side, bytes)| (*side, ACK, *bytes)));
    all.map(|(side, flags, bytes)| {
        let numbers = [next[side], next[1 - side]];
        next[side] += bytes.len() as u32 + u32::from(flags & SYN != 0);
        Step { protocol: TCP, port, side, flags, numbers, payload: bytes.to_vec() }
    })
    .collect()
}

fn udp(port: u16, payloads: &[&[u8]]) -> Vec<Step> {
    let step =
        |bytes: &&[u8]| Step { protocol: UDP, port, side: 0, flags: 0, numbers: [0; 2], payload: bytes.to_vec() };
    payloads.iter().map(step).collect()
}

/// A response whose compressed body is cut after so many bytes, and a request that follows it.
fn gzipped(cut: usize) -> Vec<Step> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(b"here is the hidden file").unwrap();
    let body = encoder.finish().unwrap();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", body.len());
    let (request, plain) = (b"GET / HTTP/1.1\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nhidden file");
    tcp(80, &[(0, request), (1, head.as_bytes()), (1, &body[..cut]), (1, &body[cut..]), (0, request), (1, plain)])
}

/// Each with the sids of its alerts.
fn conversations() -> Vec<(Vec<Step>, &'static [u32])> {
    let hello = [
        &b"\x16\x03\x01\x00\x43\x01\x00\x00\x3f\x03\x03"[..],
        &[7; 32],
        b"\x00\x00\x02\x13\x01\x01\x00\x00\x14\x00\x00\x00\x10\x00\x0e\x00\x00\x0bbad.example",
    ]
    .concat();
    let records = [[b"\x16\x03\x01\x00\x14", &hello[5..25]].concat(), [b"\x16\x03\x01\x00\x2f", &hello[25..]].concat()];
    let mut gap = tcp(9000, &[(0, b"it goes acr"), (0, b"oss t"), (0, b"he gap"), (0, b"and on")]);
    gap.swap(4, 5);
    let post: [&[u8]; 5] = [
        b"POST /secret-",
        b"plans HTTP/1.1\r\nHost: a",
        b".example\r\nContent-Length: 16\r\n\r\n",
        b"the stolen",
        b" goods",
    ];
    let upload: [&[u8]; 3] = [
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Type: multipart/form-data; boundary=b\r\n\r\n",
        b"28\r\n--b\r\nA: filename=f\r\n\r\nhidden",
        b" file\r\n--b--\r\n0\r\n\r\n",
    ];
    let mail: [&[u8]; 3] = [
        b"EHLO a\r\nMAIL FROM:<a>\r\nDATA\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n",
        b"Content-Type: a; name=f\r\nContent-Transfer-Encoding: base64\r\n\r\naGlkZG\r\n",
        b"VuIGZpbGU=\r\n--b--\r\n.\r\n",
    ];
    let query = b"\x00\x1d\x00\x01\x01\x00\x00\x01\0\0\0\0\0\0\x03bad\x07example\x00\x00\x01\x00\x01";
    vec![
        (tcp(80, &post.map(|bytes| (0, bytes))), &[1, 2]),
        (tcp(80, &upload.map(|bytes| (0, bytes))), &[16]),
        (gzipped(5), &[16, 16]),
        (tcp(443, &[(0, &hello[..66]), (0, &hello[66..])]), &[3]),
        (tcp(443, &[(0, &records[0]), (0, &records[1])]), &[3]),
        (gap, &[4]),
        (tcp(9000, &[(0, b"knock"), (1, b"who is it?"), (1, b"enter")]), &[6]),
        (tcp(9000, &[(0, b"poison"), (1, b"harmless"), (0, b"harmless")]), &[7]),
        (tcp(9000, &[(0, b"friend"), (0, b"poison")]), &[12]),
        (tcp(9000, &[(0, b"a long opening"), (0, b", a middle of some length, "), (0, b"an end")]), &[11]),
        (udp(9000, &[&b"again"[..]; 4]), &[8]),
        (udp(9000, &[b"check", b"mark", b"check"]), &[10]),
        (tcp(53, &[(0, &query[..20]), (0, &query[20..])]), &[13]),
        (tcp(22, &[(0, b"SSH-2.0-odd"), (0, b"ssh\r\n")]), &[14]),
        (tcp(25, &mail.map(|bytes| (0, bytes))), &[15]),
        (udp(443, &[&b"\xc0Q046\0\0\0"[..]; 2]), &[17]),
    ]
}

/// What has come of some packets. Rules go by their sids.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    verdicts: Vec<(usize, &'static str, Option<u32>)>,
    sids: Vec<u32>,
    log: String,
}

impl Outcome {
    fn add(&mut self, at: usize, notes: Vec<Note>, memory: &Memory, set: &RuleSet) {
        let (decision, sid) = (memory.decide(notes, set), |rule: u32| set.rules[rule as usize].id.sid);
        self.verdicts.extend(decision.verdicts.iter().map(|(_, verdict)| match *verdict {
            Verdict::Alert(rule) => (at, "alert", Some(sid(rule))),
            Verdict::Drop(rule) | Verdict::Reject(rule) => (at, "drop", rule.map(sid)),
        }));
        for alert in decision.alerts {
            let mut line = Vec::new();
            self.sids.push(sid(alert.hit.rule));
            Log::default().write(alert, &set.rules, &mut line);
            self.log += str::from_utf8(&line).unwrap();
        }
    }

    /// Sends the steps from `first` on, a batch each.
    fn feed(&mut self, client: u32, steps: &[Step], first: usize, memory: &Memory, set: &RuleSet) {
        for (at, Step { protocol, port, side, flags, numbers, payload }) in steps.iter().enumerate().skip(first) {
            let (addresses, ports) = ([0x0a00_0000 + client, 0xc000_0201].map(u32::to_be_bytes), [40_000, *port]);
            let network = [&[0x45; 12][..], &addresses[*side], &addresses[1 - side]].concat();
            let packet = Packet {
                key: client.into(),
                end: *side as u8,
                time: 1_700_000_000_000_000_000 + at as u64 * 1_000_000,
                wire_len: 54 + payload.len() as u32,
                protocol: *protocol,
                ports: [ports[*side], ports[1 - side]],
                tcp_flags: *flags,
                seq: numbers[0],
                ack: numbers[1],
                network: &network,
                transport: &[0; 20],
                payload,
                marks: u64::MAX,
                ..Packet::default()
            };
            self.add(at, memory.inspect(client as usize % SHARDS, [packet].into_iter(), set, true), memory, set);
        }
    }

    fn finish(mut self, memory: &Memory, set: &RuleSet) -> Self {
        (0..SHARDS).for_each(|shard| self.add(usize::MAX, memory.finish(shard, set, true), memory, set));
        self
    }
}

fn restored(parts: &[Vec<u8>], set: &RuleSet) -> Memory {
    let memory = Memory::new(SHARDS);
    memory.restore(parts, set).unwrap();
    memory
}

/// The totals, and each rule's alerts.
type Counts = (Vec<(&'static str, u64)>, Vec<u64>);

fn counts(memory: &Memory, set: &RuleSet) -> Counts {
    let statistics = memory.statistics(set);
    (statistics.counts, statistics.alerts)
}

/// Runs a conversation whose rules change at `cut`, with the memory that `between` gives then. Counts are from there on.
fn run(steps: &[Step], cut: usize, [old, new]: [&RuleSet; 2], between: impl Fn(Memory) -> Memory) -> (Outcome, Counts) {
    let (memory, mut outcome) = (Memory::new(SHARDS), Outcome::default());
    outcome.feed(1, &steps[..cut], 0, &memory, old);
    let memory = between(memory);
    let (totals, alerts) = counts(&memory, new);
    outcome.feed(1, steps, cut, &memory, new);
    let (outcome, mut since) = (outcome.finish(&memory, new), counts(&memory, new));
    since.0.iter_mut().zip(totals).for_each(|((_, count), (_, before))| *count -= before);
    since.1.iter_mut().zip(alerts).for_each(|(count, before)| *count -= before);
    (outcome, since)
}

/// The second restart comes before any packet.
fn restarted_twice(memory: &Memory, set: &RuleSet) -> Memory {
    restored(&restored(&memory.save(), set).save(), set)
}

#[test]
fn with_the_same_rules_no_cut_shows() {
    let (old, new) = (rules(RULES), rules(RULES));
    for (steps, sids) in conversations() {
        for cut in 0..=steps.len() {
            let uncut = run(&steps, cut, [&old, &old], |memory| memory);
            assert_eq!(uncut.0.sids, sids);
            assert_eq!(run(&steps, cut, [&old, &new], |memory| restarted_twice(&memory, &new)), uncut, "cut at {cut}");
        }
    }
}

#[test]
fn with_other_rules_a_cut_is_a_reload() {
    let fewer: Vec<&str> = RULES.lines().skip(1).step_by(2).collect();
    for text in [fewer.join("\n"), RULES.replace("a long opening", "middle")] {
        let (old, new, mut elsewhere) = (rules(RULES), rules(&text), rules(&text));
        // Each process numbers its own sets.
        elsewhere.generation = old.generation;
        for (steps, _) in conversations() {
            for cut in 0..=steps.len() {
                let restarted = run(&steps, cut, [&old, &elsewhere], |memory| restarted_twice(&memory, &elsewhere));
                assert_eq!(restarted, run(&steps, cut, [&old, &new], |memory| memory), "cut at {cut}");
            }
        }
    }
}

#[test]
fn a_flow_that_has_slept_through_a_reload_still_takes_up_the_rules() {
    let (old, new) = (rules(RULES), rules(RULES.lines().nth(1).unwrap()));
    let outcome = run(&conversations()[0].0, 7, [&old, &new], |memory| {
        Outcome::default().feed(1 + SHARDS as u32, &udp(9000, &[b"other"]), 0, &memory, &new);
        restored(&memory.save(), &new)
    });
    assert_eq!(outcome.0.sids, [1, 2]);
}

#[test]
fn a_half_decompressed_body_is_given_up_and_its_flow_goes_on() {
    let (set, steps) = (rules(RULES), gzipped(25));
    assert_eq!(run(&steps, 6, [&set, &set], |memory| memory).0.sids, [16, 16]);
    let (outcome, _) = run(&steps, 6, [&set, &set], |memory| restored(&memory.save(), &set));
    assert_eq!(outcome.verdicts, [(8, "alert", Some(16))]);
}

/// Every conversation at every cut after a handshake, each with a client of its own.
fn cuts() -> impl Iterator<Item = (u32, (Vec<Step>, usize))> {
    (0..).zip(conversations().into_iter().flat_map(|(steps, _)| {
        (if steps[0].protocol == TCP { 4 } else { 1 }..steps.len()).map(move |cut| (steps.clone(), cut))
    }))
}

fn up_to_the_cuts(set: &RuleSet) -> Memory {
    let memory = Memory::new(SHARDS);
    cuts().for_each(|(client, (steps, cut))| Outcome::default().feed(client, &steps[..cut], 0, &memory, set));
    memory
}

fn from_the_cuts(memory: &Memory, set: &RuleSet) -> Outcome {
    let mut outcome = Outcome::default();
    cuts().for_each(|(client, (steps, cut))| outcome.feed(client, &steps, cut, memory, set));
    outcome.finish(memory, set)
}

#[test]
fn saving_changes_nothing_and_counts_can_stay_behind() {
    let set = rules(RULES);
    let (old, new) = (up_to_the_cuts(&set), Memory::new(SHARDS));
    new.restore(&old.save(), &set).unwrap();
    assert_eq!(counts(&new, &set), counts(&Memory::new(SHARDS), &set));
    let expected = from_the_cuts(&up_to_the_cuts(&set), &set);
    assert_eq!(from_the_cuts(&old, &set), expected);
    assert_eq!(from_the_cuts(&new, &set), expected);
}

#[test]
fn wrong_parts_are_refused_and_leave_it_fresh() {
    let (set, memory, mut random) = (rules(RULES), Memory::new(SHARDS), fastrand::Rng::with_seed(1));
    let (parts, fresh) = (up_to_the_cuts(&set).save(), memory.save());
    let refusal = |change: &mut dyn FnMut(&mut Vec<Vec<u8>>)| {
        let mut parts = parts.clone();
        change(&mut parts);
        let error = memory.restore(&parts, &set).unwrap_err();
        assert!(memory.save() == fresh);
        error.to_string()
    };
    for (place, part) in parts.iter().enumerate() {
        for at in [0, 3, 35, 36, part.len() - 1].into_iter().chain((0..10).map(|_| random.usize(..part.len()))) {
            refusal(&mut |parts| parts[place].truncate(at));
            refusal(&mut |parts| parts[place][at] ^= 1);
        }
        refusal(&mut |parts| parts[place] = pack(place, SHARDS + 1, &"another layout"));
    }
    assert!(refusal(&mut |parts| parts[1][0] += 1).contains("version"));
    assert!(refusal(&mut |parts| parts.swap(1, 2)).contains("order"));
    assert!(refusal(&mut |parts| *parts = Memory::new(SHARDS + 1).save()).contains("parts"));
    refusal(&mut Vec::clear);
}

/// Another process wrote the fixture, so this also shows that nothing in it is tied to one.
#[test]
fn the_layout_is_that_of_its_version() {
    const ADVICE: &str = "what is saved has changed: raise saved::VERSION, and commit the new fixture for the old";
    let mut set = rules(RULES);
    (set.generation, set.digest) = (1, 1);
    let (memory, path) =
        (up_to_the_cuts(&set), format!("{}/src/signatures/saved-{VERSION}.bin", env!("CARGO_MANIFEST_DIR")));
    let parts: Vec<_> = memory.save().into_iter().map(serde_bytes::ByteBuf::from).collect();
    let Ok(fixture) = std::fs::read(&path) else {
        std::fs::write(&path, rmp_serde::to_vec(&(Field::COUNT, &parts)).unwrap()).unwrap();
        panic!("wrote {path}; commit it");
    };
    let (fields, stored): (usize, Vec<serde_bytes::ByteBuf>) = rmp_serde::from_slice(&fixture).unwrap();
    // The first part has a random secret in it.
    assert!(fields == Field::COUNT && stored[1..] == parts[1..], "{ADVICE}");
    let carried = Memory::new(SHARDS);
    carried.restore(&stored.into_iter().map(|part| part.into_vec()).collect::<Vec<_>>(), &set).expect(ADVICE);
    assert_eq!(from_the_cuts(&carried, &set), from_the_cuts(&memory, &set), "{ADVICE}");
}
