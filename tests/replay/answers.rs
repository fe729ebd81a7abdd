//! `--write-answers`, as tshark reads it.

use serde_json::{Value, json};

use crate::support::*;

const QUERY: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x03aDs\x07example\0\0\x01\0\x01";

/// The answers' fields, and their counts.
fn answers(settings: &str, frames: &[Vec<u8>], fields: &[&str]) -> (Vec<String>, Value) {
    let sandbox = Sandbox::new();
    let config = format!("{settings}\nuse = 'ip_list'\nargs.list = ['0.0.0.0/0', '::/0']");
    let judged =
        sandbox.judge(Backend::Native, &config, &sandbox.capture("in.pcap", frames), &["--write-answers", "out.pcap"]);
    let checks = ["ip", "tcp", "udp"].map(|layer| format!("-o{layer}.check_checksum:true"));
    let sums = ["ip", "tcp", "udp", "icmp", "icmpv6"].map(|layer| format!("{layer}.checksum.status"));
    let options = [&checks[0], &checks[1], &checks[2], "-otcp.relative_sequence_numbers:false", "-Eoccurrence=f"];
    let fields = [&sums.each_ref().map(String::as_str), fields].concat();
    let rows = tshark(&sandbox.path("out.pcap"), &options, &fields);
    assert!(rows.iter().all(|row| !row[..5].contains(&"0".into())), "a bad checksum: {rows:?}");
    let joined = |row: &Vec<String>| row[5..].iter().filter(|it| !it.is_empty()).cloned().collect::<Vec<_>>().join(" ");
    (rows.iter().map(joined).collect(), judged.report["filters"]["ip_list"]["answers"].clone())
}

fn counts([sent, limited, withheld]: [usize; 3]) -> Value {
    json!({ "sent": sent, "limited": limited, "withheld": withheld, "failed": 0 })
}

#[test]
fn both_ends_get_resets_that_they_accept_behind_the_same_tags() {
    for (client, server) in [("192.0.2.1:1000", "192.0.2.2:80"), ("[2001:db8::1]:1000", "[2001:db8::2]:80")] {
        let ends = between(socket(client), socket(server), TCP);
        let segment = |tcp_flags, payload: &[u8]| {
            Headers { tcp_seq: u32::MAX, tcp_ack: 77, tcp_flags, ..ends }.frame(payload).unwrap()
        };
        let frames = [segment(SYN, b""), tagged(0x88a8, 5, &tagged(0x8100, 6, &segment(ACK | FIN, b"abc")))];
        let fields =
            ["eth.dst", "ieee8021ad.id", "vlan.id", "tcp.dstport", "tcp.flags", "tcp.seq", "tcp.ack", "tcp.len"];
        let expected = [
            "02:00:00:00:00:01 1000 0x0014 0 0 0",
            "02:00:00:00:00:01 5 6 1000 0x0014 77 3 0",
            "02:00:00:00:00:02 5 6 80 0x0014 4294967295 77 0",
        ];
        assert_eq!(
            answers("[[filters]]\naction = 'reject'", &frames, &fields),
            (expected.map(Into::into).into(), counts([2, 0, 0]))
        );
    }
}

#[test]
fn other_protocols_get_the_shortest_icmp_error() {
    let [v4, v6] =
        [["192.0.2.1:1", "192.0.2.2:2"], ["[2001:db8::1]:1", "[2001:db8::2]:2"]].map(|ends| ends.map(socket));
    let frames = [(v4, UDP), (v6, UDP), (v4, ICMP), (v6, ICMPV6), (v4, 47)];
    let frames = frames.map(|([from, to], protocol)| between(from, to, protocol).frame(&[0; 900]).unwrap());
    let fields = ["frame.len", "ip.dst", "ipv6.dst", "icmp.type", "icmp.code", "icmpv6.type", "icmpv6.code"];
    let expected =
        ["70 192.0.2.1 3 3", "110 2001:db8::1 1 4", "70 192.0.2.1 3 13", "110 2001:db8::1 1 1", "70 192.0.2.1 3 13"];
    assert_eq!(answers("[[filters]]\naction = 'nxdomain'", &frames, &fields).0, expected);
}

#[test]
fn queries_get_no_such_name_or_the_sinkholes_address() {
    let (client, server) = (socket("192.0.2.1:1000"), socket("192.0.2.2:53"));
    let of_type = |kind: u8| udp(client, server, &[&QUERY[..QUERY.len() - 3], &[kind, 0, 1]].concat());
    let response = udp(server, client, &[b"\x12\x34\x81\x80", &QUERY[4..]].concat());
    let over_tcp = tcp(client, server, 1, ACK, &[&[0, QUERY.len() as u8], QUERY].concat());
    let frames = [of_type(1), of_type(28), of_type(65), response, over_tcp];
    let fields = ["ip.dst", "dns.id", "dns.flags", "dns.qry.name", "dns.a", "dns.aaaa", "tcp.flags"];
    let rows = |flags: &str, tails: [&str; 5]| {
        let rows = tails.map(|tail| format!("192.0.2.1 0x1234 {flags} aDs.example{tail}"));
        [&rows[..], &["192.0.2.2 0x0014".into()]].concat()
    };
    assert_eq!(
        answers("[[filters]]\naction = 'nxdomain'", &frames, &fields).0,
        rows("0x8183", ["", "", "", "", " 0x0019"])
    );
    let sinkhole = "[[filters]]\naction = ['sinkhole:10.0.0.9', 'sinkhole:fd00::9']";
    let tails = [" 10.0.0.9", " fd00::9", "", " 10.0.0.9", " 10.0.0.9 0x0019"];
    assert_eq!(answers(sinkhole, &frames, &fields).0, rows("0x8180", tails));
}

#[test]
fn some_packets_are_never_answered_and_a_dry_run_answers_none() {
    let (from, to) = (socket("192.0.2.1:1"), socket("192.0.2.2:2"));
    let icmp = |kind| Headers { icmp_type_and_code: [kind, 0], ..between(from, to, ICMP) }.frame(&[0; 28]).unwrap();
    let frames = [
        tcp(from, to, 1, RST | ACK, b""),
        icmp(3),
        icmp(11),
        Headers { icmp_type_and_code: [2, 0], ..between(socket("[fd00::1]:1"), socket("[fd00::2]:1"), ICMPV6) }
            .frame(&[0; 48])
            .unwrap(),
        udp(from, socket("255.255.255.255:67"), b""),
        udp(from, socket("224.0.0.251:5353"), QUERY),
        udp(socket("[fd00::1]:1"), socket("[ff02::fb]:5353"), QUERY),
        udp(socket("0.0.0.0:68"), to, b""),
        Headers { destination_mac: [255; 6].into(), ..between(from, socket("192.0.2.255:137"), UDP) }
            .frame(b"")
            .unwrap(),
        fragment(&udp(from, to, &[0; 64]), 1, 16..32),
        tcp(from, to, 1, SYN, b"")[..40].to_vec(),
        between(from, to, 4).frame(&udp(from, to, b"")[ETHERNET_LEN..]).unwrap(),
    ];
    let reject = "[[filters]]\naction = 'reject'";
    assert_eq!(answers(&format!("tunnels = true\n{reject}"), &frames, &[]), (vec![], counts([0, 0, frames.len()])));
    for dry in [format!("dry_run = true\n{reject}"), format!("{reject}\ndry_run = true")] {
        assert_eq!(answers(&dry, &[udp(from, to, b"")], &[]), (vec![], counts([0; 3])));
    }
}

#[test]
fn one_sender_gets_a_tenth_of_the_rate() {
    let from = |host: usize| udp(socket(&format!("10.0.0.{host}:1")), socket("192.0.2.2:2"), b"");
    let frames: Vec<_> = (0..500).map(|_| from(0)).chain((1..=200).map(from)).collect();
    let (rows, counted) = answers("[[filters]]\naction = 'reject'\nanswer_rate = 100", &frames, &["ip.dst"]);
    assert_eq!((rows.iter().filter(|host| *host == "10.0.0.0").count(), counted), (10, counts([100, 600, 0])));
}

#[test]
fn actions_that_cannot_work_are_refused() {
    let sandbox = Sandbox::new();
    for (settings, message) in [
        ("action = ['reject', 'drop']", "keep only one"),
        ("action = 'sinkhole:here'", "is not an address"),
        ("action = ['sinkhole:10.0.0.1', 'sinkhole:10.0.0.2']", "at most one IPv4"),
        ("action = 'fwmark:-1'", "is not a fwmark"),
        ("action = 'fwmark:1'\n[ports.a]\ninterface = 'a'", "only netfilter"),
        ("action = 'ban:nowhere'", "is no list"),
        ("action = 'ban:literals'", "holds no addresses"),
        ("ban_for = '1m'", "bans nothing"),
    ] {
        sandbox.write("c.toml", format!("[[filters]]\nuse = 'literals'\nargs.patterns = ['evil']\n{settings}"));
        sandbox.pktsieve(&["check", "-c", "c.toml"]).failed(2, &["c.toml:", message]);
    }
}
