mod corpus;
mod model;
mod traffic;

use std::net::{IpAddr, SocketAddr};

use fastrand::Rng;

use crate::support::*;
use model::anonymize;
use traffic::{Mapping, Traffic};

const KEY: &[u8] = b"0123456789abcdef";

fn config(key: &[u8], tunnels: bool) -> String {
    format!(
        "tunnels = {tunnels}\n[[filters]]\nuse = 'anonymize'\nargs = {{ key = {{ hex = '{}' }} }}\n",
        hex::encode(key)
    )
}

fn rewrite(backend: Backend, config: &str, packets: &[Packet]) -> Vec<Vec<u8>> {
    let sandbox = Sandbox::new();
    sandbox.judge(backend, config, &sandbox.write("in.pcap", encode_pcap(1, packets)), &["-w", "out.pcap"]);
    let rewritten = decode_pcap(&sandbox.read("out.pcap"));
    assert_eq!(rewritten.len(), packets.len());
    rewritten.into_iter().map(|packet| packet.bytes).collect()
}

fn whole(frames: &[Vec<u8>]) -> Vec<Packet> {
    frames.iter().map(|frame| Packet::at(0, frame)).collect()
}

fn mapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(address) => <[u8; 4]>::try_from(anonymize(KEY, &address.octets())).unwrap().into(),
        IpAddr::V6(address) => <[u8; 16]>::try_from(anonymize(KEY, &address.octets())).unwrap().into(),
    }
}

/// Each frame must come out as if it had been built from the mapped addresses. Every other one is cut short.
fn check_random_frames(backend: Backend, key: &[u8], tunnels: bool, count: u64) {
    let build = |seed: u64, map: Mapping, marker| {
        Traffic { rng: Rng::with_seed(seed), map, tunnels, marker, offloaded: seed.is_multiple_of(14) }.frame()
    };
    let rng = &mut Rng::with_seed(count);
    let packet = |seed| {
        let mut packet = Packet::at(0, &build(seed, &<[u8]>::to_vec, None));
        packet.bytes.truncate(if seed % 2 == 1 { rng.usize(1..packet.bytes.len()) } else { usize::MAX });
        packet
    };
    let packets: Vec<Packet> = (0..count).map(packet).collect();
    for (mut got, seed) in rewrite(backend, &config(key, tunnels), &packets).into_iter().zip(0..) {
        let mut expected = build(seed, &|address| anonymize(key, address), None);
        let (zeroes, ones) = (build(seed, &<[u8]>::to_vec, Some(0)), build(seed, &<[u8]>::to_vec, Some(0xffff)));
        let original = build(seed, &<[u8]>::to_vec, None);
        let len = packets[seed as usize].bytes.len();
        // A checksum cannot follow changes that were cut off.
        if original[len - 1..] != expected[len - 1..] && len < original.len() {
            (0..len).filter(|&at| zeroes[at] != ones[at]).for_each(|at| (got[at], expected[at]) = (0, 0));
        }
        assert_eq!(hex::encode(got), hex::encode(&expected[..len]), "seed {seed} on {backend:?}, tunnels {tunnels}");
    }
}

#[test]
fn agrees_with_frames_built_from_mapped_addresses() {
    check_random_frames(Backend::Native, KEY, true, 3000);
    check_random_frames(Backend::Native, b"a longer key, of an odd length!", false, 1500);
    check_random_frames(Backend::Wide, KEY, true, 1500);
}

#[test]
fn runs_clean_under_oclgrind() {
    let rng = &mut Rng::with_seed(5);
    let damaged = |seed| {
        let map: Mapping = &<[u8]>::to_vec;
        let mut frame =
            Traffic { rng: Rng::with_seed(seed), map, tunnels: true, marker: None, offloaded: false }.frame();
        for _ in 0..8 {
            *rng.choice(&mut frame[14..]).unwrap() = rng.choice([0, 1, 4, 43, 60, 255]).unwrap();
        }
        frame
    };
    let frames: Vec<Vec<u8>> = (0..40).map(damaged).collect();
    let simulated = rewrite(Backend::OclgrindRuns, &config(KEY, true), &whole(&frames));
    assert_eq!(simulated, rewrite(Backend::Native, &config(KEY, true), &whole(&frames)));
    check_random_frames(Backend::Oclgrind, KEY, true, 60);
}

#[test]
fn keeps_shared_prefixes_and_depends_on_the_whole_key() {
    let rng = &mut Rng::with_seed(1);
    let pair = |(bits, shared): (u32, u32)| {
        let one = rng.u128(..);
        let address = |top: u128| match bits {
            32 => IpAddr::from(((top >> 96) as u32).to_be_bytes()),
            _ => IpAddr::from(top.to_be_bytes()),
        };
        ip(address(one), address(one ^ (rng.u128(..) | 1 << 127) >> shared), 253, &[])
    };
    let cases: Vec<(u32, u32)> =
        [32, 128].iter().flat_map(|&bits| (0..bits).map(move |shared| (bits, shared))).collect();
    let packets = whole(&cases.iter().copied().map(pair).collect::<Vec<_>>());
    let keys = [KEY, b"0123456789abcdeF", b"0123456789abcdef!"];
    let outputs = keys.map(|key| rewrite(Backend::Native, &config(key, false), &packets));
    for (index, &(bits, shared)) in cases.iter().enumerate() {
        let [first, second, third] = outputs.each_ref().map(|frames| &frames[index]);
        assert!(first != second && first != third && *first != packets[index].bytes);
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        let (src, dst) = first[first.len() - bits as usize / 4..].split_at(bits as usize / 8);
        assert_eq!((number(src) ^ number(dst)).leading_zeros() - (128 - bits), shared);
    }
}

#[test]
fn spells_a_checksum_of_zero_as_its_protocol_does() {
    let (src, dst) = (socket("192.0.2.1:1"), socket("198.51.100.2:2"));
    let [new_src, new_dst] = [src, dst].map(|end| SocketAddr::new(mapped(end.ip()), end.port()));
    // A payload that is the checksum of the rest brings the checksum to zero.
    let (for_udp, for_tcp) = (udp(new_src, new_dst, &[0, 0]), tcp(new_src, new_dst, 0, 16, &[0, 0]));
    let frames = |src, dst| vec![udp(src, dst, &for_udp[40..42]), tcp(src, dst, 0, 16, &for_tcp[50..52])];
    let rewritten = rewrite(Backend::Native, &config(KEY, false), &whole(&frames(src, dst)));
    assert_eq!((&rewritten[0][40..42], &rewritten[1][50..52]), (&[0xff, 0xff][..], &[0, 0][..]));
    assert_eq!(rewritten, frames(new_src, new_dst));
}

#[test]
fn counts_the_frames_that_may_keep_real_addresses() {
    let (src, dst, inner) = (socket("192.0.2.1:1"), socket("192.0.2.2:2"), datagram("x"));
    let carried = |protocol, header: &[u8]| ip(src.ip(), dst.ip(), protocol, &[header, &inner[14..]].concat());
    let to_port = |port, header: &[u8]| udp(src, SocketAddr::new(dst.ip(), port), &[header, &inner].concat());
    let arp = ethernet(0x0806, &[&[0, 1, 8, 0, 6, 4, 0, 1][..], &[7; 20]].concat());
    let rewritten = [inner.clone(), inner[..30].to_vec(), arp, carried(1, &[3, 0, 0, 0, 0, 0, 0, 0])];
    let pseudowire = ethernet(0x8847, &[&[0, 1, 1, 64, 0, 0, 0, 0][..], &inner].concat());
    let unreadable = [pseudowire, ethernet(0x86dd, &inner[14..]), ethernet(0x88b5, &inner)];
    let known_tunnels = [carried(4, &[]), to_port(4789, &[8, 0, 0, 0, 0, 0, 1, 0])];
    let (l2tp, unreadable_in_gre) = (to_port(1701, &[0, 3, 0, 0, 0, 0, 0, 1]), carried(47, &[0, 0, 0x88, 0xb5]));
    let sandbox = Sandbox::new();
    let frames = [&rewritten[..], &unreadable, &known_tunnels, &[l2tp, unreadable_in_gre]].concat();
    let ethernet = sandbox.capture("in.pcap", &frames);
    let wireless = sandbox.write("wireless.pcap", encode_pcap(105, &whole(&frames)));
    for (backend, tunnels, capture, unparsed, unopened) in [
        (Backend::Native, false, &ethernet, 3, 4),
        (Backend::Wide, true, &ethernet, 4, 1),
        (Backend::Native, true, &wireless, frames.len(), 0),
    ] {
        let report = sandbox.judge(backend, &config(KEY, tunnels), capture, &[]).report;
        let expected = serde_json::json!({ "unparsed": unparsed, "unopened_tunnels": unopened });
        assert_eq!(report["filters"]["anonymize"]["state"], expected, "{capture:?}, tunnels {tunnels}");
    }
}

#[test]
fn a_later_filter_sees_the_new_addresses() {
    let sandbox = Sandbox::new();
    sandbox.write("all.cl", "#include \"pktsieve.h\"\nFILTER all_packets(const packet *pkt) { return MATCH(0); }\n");
    let ends = [["192.0.2.1:1", "192.0.2.2:2"], ["[2001:db8::1]:1", "[2001:db8::2]:2"]].map(|ends| ends.map(socket));
    let capture = sandbox.capture("in.pcap", &ends.map(|[src, dst]| udp(src, dst, b"")));
    let judged = sandbox.judge(Backend::Native, &(config(KEY, false) + "[[filters]]\nuse = 'all.cl'"), &capture, &[]);
    let seen = |event: &serde_json::Value| ["src", "dst"].map(|side| event[side].as_str().unwrap().parse().unwrap());
    let seen: Vec<[IpAddr; 2]> = judged.events.iter().map(seen).collect();
    assert_eq!(seen, ends.map(|ends| ends.map(|end| mapped(end.ip()))));
}

#[test]
fn a_users_filter_can_edit_headers_and_payloads() {
    let sandbox = Sandbox::new();
    let source = r#"#include "pktsieve.h"
        WRITES_PACKET
        FILTER edit_udp(const packet *pkt)
        {
            for (packet_edit edit = {0}; edit_next_layer(pkt, &edit);) {
                edit_bytes(&edit, edit.layer.l4_offset + 2, 2, 8080);
                edit_bytes(&edit, edit.layer.l4_offset + 9, 5, 0x4142434445);
            }
            return NEXT;
        }"#;
    let config = format!("[[filters]]\nuse = '{}'", sandbox.write("edit.cl", source).display());
    let padded = |frame: Vec<u8>| vec![[frame, vec![0; 9]].concat()];
    let expected = padded(udp(socket("192.0.2.1:1000"), socket("192.0.2.2:8080"), b"aABC"));
    assert_eq!(rewrite(Backend::Native, &config, &whole(&padded(datagram("abcd")))), expected);
}

#[test]
fn refuses_a_short_or_missing_key() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &[]);
    sandbox.pktsieve(&["replay", "in.pcap", "--filter", "anonymize"]).failed(2, &["needs the argument key"]);
    let short = ["replay", "in.pcap", "--filter", "anonymize", "--arg", "key={ text = 'secret' }"];
    sandbox.pktsieve(&short).failed(2, &["at least 16"]);
}
