use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use fastrand::Rng;
use ipnet::IpNet;

use crate::support::*;

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
struct Sent {
    time: u64,
    wire_len: u32,
    /// Source, destination and protocol; `None` for a frame that is not IP.
    flow: Option<(SocketAddr, SocketAddr, u8)>,
}

impl Sent {
    fn from(src: IpAddr, time: u64, wire_len: u32) -> Self {
        Self { time, wire_len, flow: Some((SocketAddr::new(src, 1), SocketAddr::new(src, 2), 17)) }
    }

    fn packet(&self) -> Packet {
        let bytes = match self.flow {
            Some((src, dst, 6)) => tcp(src, dst, 0, 0x10, b""),
            Some((src, dst, _)) => udp(src, dst, b""),
            None => ethernet(0x88b5, &[0; 46]),
        };
        Packet { nanoseconds: self.time, wire_len: self.wire_len, bytes }
    }
}

#[derive(Clone, Copy)]
struct Limit {
    /// `rate` and `burst`, which the next three fields spell out.
    args: &'static str,
    in_bits: bool,
    per_thousand_seconds: u128,
    /// In packets or bits.
    burst: u128,
    per: &'static str,
    prefixes: (u8, u8),
}

const fn packets(args: &'static str, per_thousand_seconds: u128, burst: u128) -> Limit {
    Limit { args, in_bits: false, per_thousand_seconds, burst, per: "src", prefixes: (32, 128) }
}

const fn bits(args: &'static str, per_second: u128, bytes: u128) -> Limit {
    Limit { in_bits: true, ..packets(args, 1000 * per_second, 8 * bytes) }
}

const LIMITS: [Limit; 6] = [
    packets("rate = '200pps', burst = 5", 200_000, 5),
    bits("rate = '1.5Mbps', burst = '3KB'", 1_500_000, 3000),
    packets("rate = '7 pps'", 7000, 7),
    bits("rate = '33333bps', burst = 9000", 33_333, 9000),
    packets("rate = '0.3pps'", 300, 1),
    packets("rate = '10 kpps', burst = 1", 10_000_000, 1),
];

impl Limit {
    /// The packets over the limit, by a textbook bucket for every key.
    fn expected(&self, traffic: &[Sent]) -> Vec<usize> {
        let unit = 1000 * u128::from(SECOND);
        let full = self.burst * unit;
        let new_clock = (full / self.per_thousand_seconds).max(SECOND.into());
        let network = |end: SocketAddr| {
            IpNet::new(end.ip(), if end.is_ipv4() { self.prefixes.0 } else { self.prefixes.1 }).unwrap().trunc()
        };
        let mut buckets = HashMap::new();
        let mut is_over = |sent: &Sent| {
            let Some((src, dst, protocol)) = sent.flow else { return false };
            let key = match self.per {
                "src" => (network(src), None),
                "dst" => (network(dst), None),
                _ => (network(src), Some((network(dst), src.port(), dst.port(), protocol))),
            };
            let now = u128::from(sent.time);
            let (tokens, filled) = buckets.entry(key).or_insert((full, now));
            if now >= *filled {
                (*tokens, *filled) = (full.min(*tokens + (now - *filled) * self.per_thousand_seconds), now);
            } else if *filled - now > new_clock {
                (*tokens, *filled) = (full, now);
            }
            let cost = unit * if self.in_bits { 8 * u128::from(sent.wire_len) } else { 1 };
            tokens.checked_sub(cost).map(|left| *tokens = left).is_none()
        };
        (0..traffic.len()).filter(|&index| is_over(&traffic[index])).collect()
    }

    fn config(&self, more: &str) -> String {
        let Self { args, per, prefixes: (four, six), .. } = self;
        format!(
            "[[filters]]\nuse = 'rate_limit'\nargs = {{ {args}, per = '{per}', prefix4 = {four}, prefix6 = {six}, {more} }}\n"
        )
    }

    /// Returns how many packets were over the limit.
    fn check(&self, backend: Backend, traffic: &[Sent], more: &str) -> usize {
        let (judged, expected) = (replay(backend, &self.config(more), traffic), self.expected(traffic));
        assert_eq!(evictions(&judged), 0);
        assert_eq!(judged.matched_packets(), expected, "{} on {backend:?}", self.config(more));
        expected.len()
    }

    /// A few hosts near the limit, on a clock that stalls, jitters and jumps both ways.
    fn traffic(&self, seed: u64, len: usize) -> Vec<Sent> {
        let rng = &mut Rng::with_seed(seed);
        let typical_cost = if self.in_bits { 6000 } else { 1 };
        let busy_keys = if self.per == "flow" { 50 } else { 10 };
        let gap = (typical_cost * 1000 * u128::from(SECOND) / self.per_thousand_seconds / busy_keys) as u64;
        let mut time = if seed.is_multiple_of(2) { 0 } else { 1_700_000_000 * SECOND };
        let sent = |_| {
            time = match rng.u16(..1000) {
                0 => time + 86_400 * SECOND,
                1 => time.saturating_sub(3600 * SECOND),
                2..50 => time.saturating_sub(rng.u64(..gap)),
                50..400 => time,
                _ => time + rng.u64(..gap),
            };
            let is_ipv4 = rng.bool();
            let mut end = || {
                let (network, host) = (rng.u8(..2), rng.u8(..3).saturating_sub(1));
                let ipv4 = Ipv4Addr::new(10, 0, network, host);
                let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, network.into(), 0, 0, 0, host.into());
                // An IPv6 packet that names a mapped address must not drain that IPv4 host's bucket.
                let ipv6 = if rng.u8(..8) == 0 { ipv4.to_ipv6_mapped() } else { ipv6 };
                SocketAddr::new(if is_ipv4 { ipv4.into() } else { ipv6.into() }, u16::from(rng.u8(..8) == 0))
            };
            let flow = (end(), end(), if rng.u8(..8) == 0 { 6 } else { 17 });
            Sent { time, wire_len: rng.u32(74..=1514), flow: (rng.u8(..20) > 0).then_some(flow) }
        };
        (0..len).map(sent).collect()
    }
}

fn capture(traffic: &[Sent]) -> Vec<u8> {
    encode_pcap(1, &traffic.iter().map(Sent::packet).collect::<Vec<_>>())
}

fn replay(backend: Backend, config: &str, traffic: &[Sent]) -> Judged {
    let sandbox = Sandbox::new();
    sandbox.judge(backend, config, &sandbox.write("in.pcap", capture(traffic)), &[])
}

fn evictions(judged: &Judged) -> u64 {
    judged.report["filters"]["rate_limit"]["state"]["evictions"].as_u64().unwrap()
}

fn host(number: u32) -> IpAddr {
    Ipv4Addr::from(0x0a00_0000 + number).into()
}

#[test]
fn agrees_with_the_model() {
    for backend in REAL_BACKENDS {
        for seed in 0..18 {
            let (per, prefixes) =
                (["src", "dst", "flow"][seed / 6], [(32, 128), (24, 64), (0, 0), (31, 127)][seed % 4]);
            let limit = Limit { per, prefixes, ..LIMITS[seed % 6] };
            let over = limit.check(backend, &limit.traffic(seed as u64, 3000), "keys = 50000");
            assert!((1..2900).contains(&over), "seed {seed} should both match and miss, but {over} matched");
        }
    }
}

#[test]
fn gives_the_same_verdicts_at_every_batch_size() {
    let traffic = LIMITS[1].traffic(1, 20_000);
    for (size, work_group) in [("4KiB", 1), ("4KiB", 64), ("50KiB", 1), ("4MiB", 64)] {
        let processor = format!("[processor]\nbatch_size = '{size}'\nwork_group = {work_group}");
        let judged = replay(Backend::Native, &(LIMITS[1].config("keys = 1000") + &processor), &traffic);
        assert_eq!(judged.matched_packets(), LIMITS[1].expected(&traffic), "{processor}");
    }
}

#[test]
fn runs_clean_under_oclgrind() {
    for backend in SIMULATED_BACKENDS {
        assert!(LIMITS[5].check(backend, &LIMITS[5].traffic(2, 300), "keys = 100") > 0);
        let crowd: Vec<Sent> = (0..100).map(|number| Sent::from(host(number), 0, 60)).collect();
        assert_eq!(evictions(&replay(backend, &LIMITS[0].config("keys = 16"), &crowd)), 100 - 16);
    }
}

#[test]
fn holds_a_million_keys_by_default() {
    let hosts = (0..1_000_000).chain((0..1_000_000).step_by(20));
    let traffic: Vec<Sent> = hosts.zip(0..).map(|(number, step)| Sent::from(host(number), 1000 * step, 60)).collect();
    // Only the keys that return within a second are over the limit.
    let limit = packets("rate = '1pps'", 1000, 1);
    let over = limit.check(Backend::Native, &traffic, "seed = 1");
    assert_eq!(over, 49_999);
}

#[test]
fn does_not_drift() {
    // A third of a second is no whole number of nanoseconds.
    let traffic: Vec<Sent> = (0..=10_000).map(|step| Sent::from(host(1), step * SECOND / 10, 60)).collect();
    let over = packets("rate = '3pps', burst = 2", 3000, 2).check(Backend::Native, &traffic, "keys = 16");
    assert_eq!(traffic.len() - over, 2 + 3 * 1000);
}

#[test]
fn does_not_overflow() {
    let lengths = [60, 65_550, 1_999_999_999, 2_000_000_000, 2_000_000_001, 2_305_843_010, u32::MAX];
    let times = [0, 1, 2, SECOND, u64::from(u32::MAX) * SECOND, 0];
    let traffic: Vec<Sent> = times.iter().flat_map(|&time| lengths.map(|len| Sent::from(host(1), time, len))).collect();
    for limit in [
        bits("rate = '1000Tbps'", 10u128.pow(15), 2_000_000_000),
        bits("rate = '1bps', burst = '2GB'", 1, 2_000_000_000),
        bits("rate = '1bps'", 1, 66_000),
        packets("rate = '0.001pps', burst = 10000000", 1, 10_000_000),
        packets("rate = '1000Tpps', burst = 1", 10u128.pow(18), 1),
    ] {
        limit.check(Backend::Native, &traffic, "keys = 16");
    }
}

#[test]
fn keeps_limiting_a_busy_source_while_a_flood_fills_the_table() {
    let sources = (1..=2000).flat_map(|number| [host(0), host(number)]);
    let traffic: Vec<Sent> = sources.zip(0..).map(|(src, time)| Sent::from(src, time, 60)).collect();
    for backend in REAL_BACKENDS {
        let judged = replay(backend, &LIMITS[0].config("keys = 64"), &traffic);
        assert_eq!(judged.matched_packets(), LIMITS[0].expected(&traffic));
        assert_eq!(evictions(&judged), 2001 - 64);
    }
}

#[test]
fn evicts_alike_on_every_backend_and_differently_at_each_start() {
    let rng = &mut Rng::with_seed(3);
    let traffic: Vec<Sent> = (0..3000).map(|time| Sent::from(host(rng.u32(..150)), time, 60)).collect();
    let over = |backend, more| replay(backend, &LIMITS[0].config(more), &traffic).matched_packets();
    assert_eq!(over(Backend::Native, "keys = 128, seed = 7"), over(Backend::Wide, "keys = 128, seed = 7"));
    assert_ne!(over(Backend::Native, "keys = 128"), over(Backend::Native, "keys = 128"));
}

#[test]
fn agrees_with_the_model_on_real_traffic() {
    let Some(capture) = corpus("captures/pcpp-example.pcap") else { return };
    let sent = |fields: &Vec<String>| {
        let (time, wire_len) = (fields[0].replace('.', "").parse().unwrap(), fields[1].parse().unwrap());
        let src = fields[2..].concat().parse();
        src.map_or(Sent { time, wire_len, flow: None }, |src| Sent::from(src, time, wire_len))
    };
    let fields = tshark(&capture, &["-E", "occurrence=f"], &["frame.time_epoch", "frame.len", "ip.src", "ipv6.src"]);
    let traffic: Vec<Sent> = fields.iter().map(sent).collect();
    for (backend, limit) in REAL_BACKENDS.into_iter().zip(LIMITS) {
        let over = Sandbox::new().judge(backend, &limit.config("keys = 50000"), &capture, &[]).matched_packets();
        assert!(!over.is_empty());
        assert_eq!(over, limit.expected(&traffic));
    }
}

#[test]
fn refuses_arguments_that_it_could_misread() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &[]);
    let refusals: [(&[&str], &str); 6] = [
        (&[], "needs the argument rate"),
        (&["rate=10MB/s"], "rate: \"10MB/s\" could mean bytes"),
        (&["rate=200"], "200 is not a rate"),
        (&["rate=200pps", "burst=64KB"], "burst: \"64KB\" does not suit a rate in pps"),
        (&["rate=1Mbps", "burst=0"], "give 1 to 2000000000 bytes"),
        (&["rate=1Mbps", "buckets=3"], "too few"),
    ];
    for (args, cause) in refusals {
        let mut command = sandbox.command(&["replay", "in.pcap", "--filter", "rate_limit"]);
        Ran::of(command.args(args.iter().flat_map(|arg| ["--arg", arg]))).failed(2, &[cause]);
    }
}

#[test]
fn limits_only_the_packets_with_a_signature_first_as_a_dry_run() {
    let config = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("config/signature_limit.toml"));
    let (config, sandbox) = (config.unwrap(), Sandbox::new());
    let (client, server) = (socket("192.0.2.1:1000"), socket("192.0.2.2:11211"));
    let (stats, get) = (b"\0\0\0\0\0\x01\0\0stats\r\n", b"\0\0\0\0\0\x01\0\0get key\r\n");
    let limited = udp(client, server, stats);
    // Only `when` tells the last three from the first.
    let others = [
        udp(client, server, get),
        udp(client, socket("192.0.2.2:11212"), stats),
        udp(server, client, stats),
        tcp(client, server, 0, 0x10, stats),
    ];
    let round = [&[limited][..], &others].concat();
    let capture = sandbox.capture("in.pcap", &round.iter().cycle().take(500).cloned().collect::<Vec<_>>());
    for (config, dropped) in [(config.clone(), 0), (config.replace("dry_run = true", ""), 80)] {
        let report = sandbox.judge(Backend::Native, &config, &capture, &["--as-port", "wan"]).report;
        let counts = ["seen", "dropped", "would_drop"].map(|key| report["filters"]["rate_limit"][key].clone());
        assert_eq!(counts, [100, dropped, 80 - dropped]);
        assert_eq!(report["dropped"], dropped);
        assert_eq!(report["filters"]["literals"]["seen"], 200);
    }
}

#[test]
fn a_users_filter_keeps_state_in_a_map() {
    let source = r#"
        #include "pktsieve.h"
        LENGTH(flows, 1)
        ORDER_KEY by_flow(const packet *pkt, secret seed, global map_entry *flows)
        {
            return map_order(flows, flow_hash(pkt, seed));
        }
        FILTER unopened(const packet *pkt, secret seed, global map_entry *flows)
        {
            ulong key = flow_hash(pkt, seed);
            if (pkt->tcp_flags == TCP_SYN)
                map_claim(flows, key, pkt->timestamp, 4000, 0).values[1] = pkt->tcp_seq;
            global ulong *opened = map_find(flows, key, pkt->timestamp, 4000);
            return opened ? MATCH(opened[1]) : NEXT;
        }"#;
    let sandbox = Sandbox::new();
    sandbox.write("unopened.cl", source);
    let (client, other, server) = (socket("[2001:db8::1]:1"), socket("[2001:db8::1]:2"), socket("[2001:db8::2]:80"));
    let (reply, stray) = (tcp(server, client, 0, 0x10, b""), tcp(server, other, 0, 0x10, b""));
    let frames = [&reply, &tcp(client, server, 77, 2, b""), &reply, &stray, &stray, &reply, &reply].map(Vec::clone);
    let judged =
        sandbox.judge(Backend::Wide, "[[filters]]\nuse = 'unopened.cl'", &sandbox.capture("in.pcap", &frames), &[]);
    assert_eq!(judged.matches(), [1, 2, 5].map(|packet| (packet, Some(77))));
}

#[test]
fn agrees_with_the_model_on_long_runs_of_one_key() {
    let rng = &mut Rng::with_seed(4);
    for limit in [LIMITS[0], LIMITS[1]] {
        // The clock still stalls and jumps. With 16 keys, the few strangers wait in the same line.
        let heat = |sent: &Sent| Sent::from(host(rng.u32(..50).saturating_sub(46)), sent.time, sent.wire_len);
        let traffic: Vec<Sent> = limit.traffic(1, 20_000).iter().map(heat).collect();
        for backend in REAL_BACKENDS {
            assert!((1..19_900).contains(&limit.check(backend, &traffic, "keys = 16")));
        }
    }
}

#[test]
fn rate_allows_in_a_users_filter_matches_and_evicts_as_the_bundled_one_does() {
    let (sandbox, rng) = (Sandbox::new(), &mut Rng::with_seed(5));
    sandbox.write("mine.cl", include_str!("../releases/01579cc/filters/rate_limit.cl"));
    let crowd = |sent: &Sent| Sent::from(host(rng.u32(..200) >> rng.u8(..6)), sent.time, sent.wire_len);
    let traffic: Vec<Sent> = LIMITS[1].traffic(1, 20_000).iter().map(crowd).collect();
    let capture = sandbox.write("in.pcap", capture(&traffic));
    for more in ["", "sticky = true"] {
        let config = LIMITS[1].config("keys = 32, seed = 7") + more;
        for backend in REAL_BACKENDS {
            let bundled = sandbox.judge(backend, &config, &capture, &[]);
            let config = config.replace("use = 'rate_limit'", "name = 'rate_limit'\nuse = 'mine.cl'");
            let mine = sandbox.judge(backend, &config, &capture, &[]);
            assert!(evictions(&mine) > 0 && !mine.matched_packets().is_empty());
            assert_eq!((bundled.matched_packets(), evictions(&bundled)), (mine.matched_packets(), evictions(&mine)));
        }
    }
}

#[test]
fn a_users_map_step_gets_each_keys_requests_in_order() {
    // With a pre-pass, even a small CPU sorts the packets into lines.
    let source = r#"
        #include "pktsieve.h"
        LENGTH(hosts, 4096) SCRATCH(request)
        PREPASS nothing(const packet *pkt) {}
        ORDER_KEY by_host(const packet *pkt, global map_entry *hosts, global map_request *request)
        {
            return pkt->ip_version ? map_ask(request, hosts, pkt->src.low & 0xff, pkt->timestamp, pkt->wire_len) : 0;
        }
        MAP_STEP fold(map_turn *turn, global map_entry *hosts)
        {
            turn_claim(turn, hosts, ULONG_MAX, 0);
            return turn->values[1] = (turn->values[1] * 31 + turn->amount) % 1000003;
        }
        FILTER history(const packet *pkt, global map_entry *hosts, global map_request *request)
        {
            return MATCH(request->answer);
        }"#;
    let sandbox = Sandbox::new();
    sandbox.write("history.cl", source);
    for backend in [REAL_BACKENDS, SIMULATED_BACKENDS].concat() {
        let (rng, mut hashes) = (&mut Rng::with_seed(6), [0; 256]);
        let step = |time| {
            let (key, wire_len) = (rng.u8(..) >> rng.u8(..8), rng.u32(60..1500));
            if rng.u8(..10) == 0 {
                return (Sent { time, wire_len, flow: None }, Some(0));
            }
            let hash = &mut hashes[usize::from(key)];
            *hash = (*hash * 31 + u64::from(wire_len)) % 1_000_003;
            (Sent::from(host(key.into()), time, wire_len), Some(*hash))
        };
        let count = if REAL_BACKENDS.contains(&backend) { 30_000 } else { 300 };
        let (traffic, expected): (Vec<Sent>, Vec<_>) = (0..count).map(step).unzip();
        let capture = sandbox.write("in.pcap", capture(&traffic));
        let judged = sandbox.judge(backend, "[[filters]]\nuse = 'history.cl'", &capture, &[]);
        assert!(judged.matches().into_iter().map(|(_, rule)| rule).eq(expected), "{backend:?}");
    }
}
