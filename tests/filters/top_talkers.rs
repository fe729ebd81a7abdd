use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::support::*;

/// Source, destination and wire length.
type Sent = (IpAddr, IpAddr, u32);

/// The hosts' shares fall off as one over their rank.
fn skewed(seed: u64, len: usize, hosts: f64) -> Vec<Sent> {
    let rng = &mut Rng::with_seed(seed);
    let sent = |_| {
        let is_ipv4 = rng.u8(..3) > 0;
        let mut host = |spread: u32| -> IpAddr {
            let number = hosts.powf(rng.f64()) as u32 * spread;
            let ipv6 = Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(number) << 56);
            if is_ipv4 { Ipv4Addr::from(0x0a00_0000 + number).into() } else { ipv6.into() }
        };
        (host(100), host(77), rng.u32(60..=1514))
    };
    (0..len).map(sent).collect()
}

fn capture(traffic: &[Sent]) -> Vec<u8> {
    let packet = |&(src, dst, wire_len): &Sent| Packet { nanoseconds: 0, wire_len, bytes: ip(src, dst, 253, b"") };
    let not_ip = Packet { nanoseconds: 0, wire_len: u32::MAX, bytes: ethernet(0x88b5, b"") };
    encode_pcap(1, &traffic.iter().map(packet).chain([not_ip]).collect::<Vec<_>>())
}

fn config(args: &str) -> String {
    format!("[[filters]]\nuse = 'top_talkers'\nargs = {{ {args} }}")
}

fn talkers(judged: &Judged) -> Vec<(String, u64)> {
    assert_eq!(judged.report["filters"]["top_talkers"]["matched"], 0);
    let talker = |talker: &Value| (talker["address"].as_str().unwrap().to_owned(), talker["count"].as_u64().unwrap());
    judged.report["filters"]["top_talkers"]["state"]["talkers"].as_array().unwrap().iter().map(talker).collect()
}

fn replay(backend: Backend, args: &str, traffic: &[Sent]) -> Vec<(String, u64)> {
    let sandbox = Sandbox::new();
    talkers(&sandbox.judge(backend, &config(args), &sandbox.write("in.pcap", capture(traffic)), &[]))
}

/// Heaviest first, then by address, with IPv4 before the IPv6 of these tests.
fn exact<K: Ord + Copy + std::hash::Hash + ToString>(amounts: impl Iterator<Item = (K, u32)>) -> Vec<(String, u64)> {
    let mut counts: HashMap<K, u64> = HashMap::new();
    amounts.for_each(|(key, amount)| *counts.entry(key).or_default() += u64::from(amount));
    let mut counts: Vec<(K, u64)> = counts.into_iter().collect();
    counts.sort_by_key(|&(key, count)| (Reverse(count), key));
    counts.into_iter().map(|(key, count)| (key.to_string(), count)).collect()
}

fn bytes_by_source(traffic: &[Sent]) -> Vec<(String, u64)> {
    exact(traffic.iter().map(|&(src, _, len)| (src, len)))
}

#[test]
fn agrees_with_exact_counts() {
    let network = |host: IpAddr| IpNet::new(host, if host.is_ipv4() { 24 } else { 64 }).unwrap().trunc();
    for (seed, backend) in (0..).zip(REAL_BACKENDS) {
        let traffic = skewed(seed, 30_000, 2000.0);
        let cases = [
            ("", bytes_by_source(&traffic)),
            (", by = 'packets', side = 'dst'", exact(traffic.iter().map(|&(_, dst, _)| (dst, 1)))),
            (", prefix4 = 24, prefix6 = 64", exact(traffic.iter().map(|&(src, _, len)| (network(src), len)))),
        ];
        for (args, expected) in cases {
            assert_eq!(replay(backend, &format!("seed = {seed}{args}"), &traffic), expected[..100], "{args}");
        }
    }
}

#[test]
fn stays_within_its_bound_when_sources_outnumber_counters() {
    let traffic = skewed(5, 150_000, 150_000.0);
    let expected = bytes_by_source(&traffic);
    assert!(expected.len() > 8 * 4096);
    let bound = expected.iter().map(|(_, count)| count).sum::<u64>() * 16 / 4096;
    let counts: HashMap<String, u64> = expected.iter().cloned().collect();
    for backend in REAL_BACKENDS {
        let found = replay(backend, "counters = 4096, seed = 5", &traffic);
        assert!(found.iter().all(|(address, count)| *count >= counts[address]));
        // With this seed, one light source shares each of its four counters with a heavy one.
        assert!(found.iter().filter(|(address, count)| *count > counts[address] + bound).count() <= 1);
        assert!(expected[..10].iter().all(|(heavy, _)| found[..12].iter().any(|(address, _)| address == heavy)));
        assert_eq!(found, replay(backend, "counters = 4096, seed = 5", &traffic));
    }
}

#[test]
fn finds_a_late_talker_and_counts_past_32_bits() {
    let late: IpAddr = "192.0.2.1".parse().unwrap();
    let mut traffic = skewed(6, 20_000, 100_000.0);
    traffic.extend([(late, late, u32::MAX); 3000].into_iter().chain([(late, late, 60)]));
    for backend in REAL_BACKENDS {
        assert_eq!(replay(backend, "seed = 6", &traffic)[..5], bytes_by_source(&traffic)[..5]);
    }
}

#[test]
fn runs_clean_under_oclgrind() {
    let traffic = skewed(7, 400, 30.0);
    for backend in SIMULATED_BACKENDS {
        assert_eq!(replay(backend, "counters = 4096, seed = 7", &traffic), bytes_by_source(&traffic));
    }
}

#[test]
fn agrees_with_tshark_on_the_corpus() {
    for name in ["pcpp-example.pcap", "pcpp-example2.pcap", "pcpp-sll.pcap", "pcpp-dnspackets.pcap"] {
        let Some(capture) = corpus(&format!("captures/{name}")) else { continue };
        let fields = tshark(&capture, &["-E", "occurrence=f"], &["frame.len", "ip.src", "ipv6.src"]);
        let sent = |fields: &Vec<String>| {
            Some((fields[1..].iter().find_map(|text| text.parse::<IpAddr>().ok())?, fields[0].parse().unwrap()))
        };
        let mut expected = exact(fields.iter().filter_map(sent));
        expected.truncate(100);
        for backend in REAL_BACKENDS {
            assert_eq!(talkers(&Sandbox::new().judge(backend, &config("seed = 1"), &capture, &[])), expected, "{name}");
        }
    }
}

#[test]
fn the_summary_shows_ten_and_a_dump_has_all() {
    let (sandbox, traffic) = (Sandbox::new(), skewed(8, 2000, 100.0));
    sandbox.write("in.pcap", capture(&traffic));
    let dumps = ["--dump", "talkers=all.csv", "--dump", "top_talkers.talkers=all.JSON"];
    let mut command = sandbox.command(&["replay", "in.pcap", "--filter", "top_talkers", "--arg", "seed=8"]);
    let stderr = Ran::of(command.args(dumps)).succeeded().stderr;

    let expected = bytes_by_source(&traffic);
    let rows: Vec<String> = expected.iter().map(|(address, count)| format!("{address},{count}")).collect();
    let shown = stderr.lines().skip_while(|line| !line.starts_with("top_talkers.talkers")).skip(1);
    let shown = shown.map(|line| line.replace(',', "").split_whitespace().collect::<Vec<_>>().join(","));
    assert_eq!(shown.collect::<Vec<_>>(), rows[..10]);
    assert_eq!(String::from_utf8(sandbox.read("all.csv")).unwrap(), format!("address,count\n{}\n", rows.join("\n")));
    let records: Value =
        expected.iter().map(|(address, count)| json!({ "address": address, "count": count })).collect();
    assert_eq!(serde_json::from_slice::<Value>(&sandbox.read("all.JSON")).unwrap(), records);
}

const USERS_FILTER: &str = r#"
    #include "pktsieve.h"
    DEFAULT(weights, [[0.1, -2, inf]])
    LENGTH(last, 1)
    LENGTH(sizes, 3)
    LENGTH(halves, 2)
    SCRATCH(pair)
    ORDER_KEY one_line(const packet *pkt) { return 0; }
    FILTER own(const packet *pkt, global const float3 *weights, global talker *last, global short *sizes,
               global statistic *halves, global ulong2 *pair)
    {
        last->addr = pkt->src;
        last->count++;
        sizes[0] = sizeof(talker), sizes[1] = sizeof(map_entry), sizes[2] = -(short)sizeof(byte_hash);
        halves[pkt->index % 2] += ++(*pair).y;
        return NEXT;
    }"#;

#[test]
fn a_users_buffers_are_reported_and_dumped() {
    let sandbox = Sandbox::new();
    sandbox.write("own.cl", USERS_FILTER);
    let capture = sandbox.capture("in.pcap", &vec![datagram("x"); 3]);
    let files = [
        ("sizes=sizes.json", &b"[32,32,-16]\n"[..]),
        ("sizes=sizes.csv", b"32\n32\n-16\n"),
        ("own.sizes=sizes.bin", b"\x20\0\x20\0\xf0\xff"),
        ("weights=weights.json", b"[[0.1,-2.0,\"inf\"]]\n"),
        ("weights=weights.csv", b"0.1,-2.0,inf\n"),
    ];
    let dumps: Vec<&str> = files.iter().flat_map(|(request, _)| ["--dump", request]).collect();
    let report = sandbox.judge(Backend::Native, "[[filters]]\nuse = 'own.cl'", &capture, &dumps).report;
    let state = json!({ "last": [{ "address": "192.0.2.1", "count": 3 }], "halves": 3 });
    assert_eq!(report["filters"]["own"]["state"], state);
    for (request, contents) in files {
        assert_eq!(sandbox.read(request.split_once('=').unwrap().1), contents, "{request}");
    }
}

#[test]
fn a_bad_dump_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &[datagram("x")]);
    sandbox.write("two.toml", "[[filters]]\nuse = 'dedup'\n[[filters]]\nuse = 'dedup'");
    for (request, cause) in [
        ("dedup.recent", "write FILTER.BUFFER=FILE"),
        ("dedup.recnet=a.bin", "did you mean \"dedup.recent\""),
        ("dedup.window=a.bin", "not a state or input buffer"),
        ("recent=a.bin", "dedup.recent, dedup_2.recent"),
        ("dedup.recent=a.json", "no .json form"),
        ("dedup.recent=in.pcap", "also an input"),
        ("dedup.recent=two.toml", "also an input"),
        ("dedup.recent=out.pcap", "also the output of -w"),
        ("dedup.recent=missing/a.bin", "folder does not exist"),
    ] {
        let ran = sandbox.pktsieve(&["replay", "in.pcap", "-c", "two.toml", "-w", "out.pcap", "--dump", request]);
        ran.failed(2, &["--dump", cause]);
        assert!(!sandbox.path("out.pcap").exists());
    }
}
