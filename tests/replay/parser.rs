//! `pktsieve.h`'s parser, against tshark and against frames built by hand.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const FIELDS: [&str; 21] = [
    "ether_type",
    "vlan_count",
    "outer_vlan",
    "inner_vlan",
    "mpls_label",
    "pppoe_session",
    "arp_operation",
    "ip_version",
    "protocol",
    "ttl",
    "is_fragment",
    "fragment_offset",
    "dst_port",
    "tcp_flags",
    "icmp_type",
    "l3_offset",
    "l4_offset",
    "payload_len",
    "truncated",
    "malformed",
    "tunnel_depth",
];

/// Every field of every packet, which a chain of counting filters reports as its rule numbers.
fn parse(backend: Backend, settings: &str, link_type: u32, packets: &[Packet]) -> Vec<Value> {
    let sandbox = Sandbox::new();
    let cases: String =
        FIELDS.iter().enumerate().map(|(at, name)| format!("case {at}: return MATCH(pkt->{name});\n")).collect();
    let inside = "pkt->payload >= pkt->data && pkt->payload + pkt->payload_len <= pkt->data + pkt->cap_len";
    sandbox.write(
        "field.cl",
        format!(
            "FILTER field(const packet *pkt, uint which) {{ if ({inside}) switch (which) {{ {cases} }} return NEXT; }}"
        ),
    );
    let filter =
        |(at, name)| format!("[[filters]]\nuse = 'field.cl'\nname = '{name}'\naction = 'count'\nargs.which = {at}\n");
    let config = format!("{settings}\n{}", FIELDS.iter().enumerate().map(filter).collect::<String>());
    let judged = sandbox.judge(backend, &config, &sandbox.write("in.pcap", encode_pcap(link_type, packets)), &[]);
    assert_eq!(judged.events.len(), packets.len() * FIELDS.len(), "a payload lies outside its packet");
    let fields = |events: &[Value]| {
        let mut fields: Value =
            events.iter().map(|event| (event["filter"].as_str().unwrap(), event["rule"].clone())).collect();
        fields["addresses"] = json!([events[0]["src"], events[0]["dst"]]);
        fields
    };
    judged.events.chunks(FIELDS.len()).map(fields).collect()
}

fn assert_fields(settings: &str, link_type: u32, cases: &[(Vec<u8>, Value)]) {
    let packets: Vec<Packet> = cases.iter().map(|(frame, _)| Packet::at(0, frame)).collect();
    for (parsed, (frame, expected)) in parse(Backend::Native, settings, link_type, &packets).iter().zip(cases) {
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(&parsed[name], value, "{name} of {}", hex::encode(frame));
        }
    }
}

fn patched(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[at..at + bytes.len()].copy_from_slice(bytes);
    frame
}

fn v4(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    ip("203.0.113.1".parse().unwrap(), "203.0.113.2".parse().unwrap(), protocol, &parts.concat())
}

fn v6(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    ip("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap(), protocol, &parts.concat())
}

fn ethernet_cases() -> Vec<(Vec<u8>, Value)> {
    let plain = datagram("hello");
    let (packet, segment) = (&plain[14..], &plain[34..]);
    let syn = tcp(socket("192.0.2.1:1"), socket("192.0.2.2:80"), 7, 2, b"data");
    let arp = [&[0, 1, 8, 0, 6, 4, 0, 2][..], &[0; 6], &[192, 0, 2, 1], &[0; 6], &[192, 0, 2, 2]].concat();
    let extensions =
        [&[60, 0, 1, 4, 0, 0, 0, 0][..], &[51, 1], &[0; 14], &[44, 1], &[0; 10], &[17, 0, 0, 1, 0, 0, 0, 9]].concat();
    vec![
        (
            [plain.clone(), vec![0; 13]].concat(),
            json!({"ttl": 64, "l3_offset": 14, "l4_offset": 34, "payload_len": 5, "malformed": 0}),
        ),
        (patched([plain.clone(), vec![0; 13]].concat(), 16, &[0, 0]), json!({"payload_len": 18, "malformed": 0})),
        (
            tagged(0x88a8, 0xe005, &tagged(0x8100, 7, &plain)),
            json!({"vlan_count": 2, "outer_vlan": 5, "inner_vlan": 7, "dst_port": 2000}),
        ),
        (
            (0..40).fold(plain.clone(), |frame, _| tagged(0x8100, 1, &frame)),
            json!({"vlan_count": 40, "dst_port": 2000}),
        ),
        (
            ethernet(0x8847, &[&[0, 1, 0, 9, 0, 2, 1, 9], packet].concat()),
            json!({"mpls_label": 16, "ether_type": 0x800, "payload_len": 5}),
        ),
        (
            ethernet(0x8864, &[&[0x11, 0, 0, 3, 0, 35, 0, 0x21], packet].concat()),
            json!({"pppoe_session": 3, "dst_port": 2000}),
        ),
        (ethernet(41, &[&[0xaa, 0xaa, 3, 0, 0, 0, 8, 0], packet].concat()), json!({"ip_version": 4, "dst_port": 2000})),
        (ethernet(0x0806, &arp), json!({"arp_operation": 2, "ip_version": 0, "l4_offset": null, "payload_len": 0})),
        (ethernet(0x88cc, b"other"), json!({"ether_type": 0x88cc, "l3_offset": null, "payload_len": 5})),
        (
            patched(v4(17, &[&[1; 8], segment]), 14, &[0x47]),
            json!({"l4_offset": 42, "dst_port": 2000, "payload_len": 5}),
        ),
        (patched(plain.clone(), 20, &[0x20, 0]), json!({"is_fragment": 1, "dst_port": 2000, "payload_len": 5})),
        (
            patched(plain.clone(), 20, &[0, 3]),
            json!({"fragment_offset": 24, "dst_port": 0, "l4_offset": null, "payload_len": 13}),
        ),
        (v6(0, &[&extensions, segment]), json!({"protocol": 17, "is_fragment": 1, "dst_port": 2000, "payload_len": 5})),
        (
            v6(44, &[&[6, 0, 0, 16, 0, 0, 0, 9], segment]),
            json!({"protocol": 6, "fragment_offset": 16, "dst_port": 0, "payload_len": 13}),
        ),
        (syn.clone(), json!({"tcp_flags": 2, "dst_port": 80, "payload_len": 4})),
        (v4(132, &[segment]), json!({"dst_port": 2000, "payload_len": 1})),
        (v4(1, &[&[8, 0, 0, 0, 0, 0, 0, 0], b"ping"]), json!({"icmp_type": 8, "dst_port": 0, "payload_len": 4})),
        (v6(58, &[&[128, 0, 0, 0, 0, 0, 0, 0], b"ping"]), json!({"icmp_type": 128, "payload_len": 4})),
        (patched(syn, 46, &[0x40]), json!({"malformed": 1, "dst_port": 80, "payload_len": 24})),
        (patched(plain.clone(), 14, &[0x44]), json!({"malformed": 1, "dst_port": 0})),
        (patched(plain.clone(), 16, &[9, 9]), json!({"malformed": 1, "truncated": 0, "payload_len": 5})),
        (patched(plain.clone(), 14, &[0x65]), json!({"malformed": 1, "ip_version": 0})),
        (v6(0, &[&[17, 200, 0, 0, 0, 0, 0, 0]]), json!({"malformed": 1, "l4_offset": null})),
    ]
}

fn tunnel_cases() -> Vec<(Vec<u8>, Value)> {
    let frame = datagram("hello");
    let packet = &frame[14..];
    let over_udp = |port: u16, parts: &[&[u8]]| {
        udp(socket("203.0.113.1:9"), socket(&format!("203.0.113.2:{port}")), &parts.concat())
    };
    let entered = [
        v4(4, &[packet]),
        v6(4, &[packet]),
        v4(47, &[&[0, 0, 8, 0], packet]),
        v4(47, &[&[0xb0, 0, 0x65, 0x58], &[0; 12], &tagged(0x8100, 1, &frame)]),
        v4(47, &[&[0, 0, 0x88, 0xbe], &frame]),
        v4(47, &[&[0x10, 0, 0x88, 0xbe], &[0; 4], &[0x10, 0, 0, 0, 0, 0, 0, 0], &frame]),
        v4(47, &[&[0, 0, 0x22, 0xeb], &[0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1], &[0; 8], &frame]),
        over_udp(4789, &[&[8, 0, 0, 0, 0, 0, 1, 0], &frame]),
        over_udp(6081, &[&[1, 0, 0x65, 0x58, 0, 0, 1, 0], &[0; 4], &frame]),
        over_udp(2152, &[&[0x30, 255, 0, 0, 0, 0, 0, 1], packet]),
        over_udp(2152, &[&[0x34, 255, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0x85, 1, 0, 0, 0], packet]),
    ];
    let inner = json!({"tunnel_depth": 1, "addresses": ["192.0.2.1", "192.0.2.2"], "dst_port": 2000, "payload_len": 5});
    let mut cases: Vec<_> = entered.into_iter().map(|frame| (frame, inner.clone())).collect();
    let nested = |depth| (0..depth).fold(frame.clone(), |inner: Vec<u8>, _| v4(4, &[&inner[14..]]));
    cases.extend([
        (nested(4), json!({"tunnel_depth": 4, "dst_port": 2000})),
        (nested(5), json!({"tunnel_depth": 4, "protocol": 4})),
        (over_udp(4789, &[b"not a tunnel"]), json!({"tunnel_depth": 0, "dst_port": 4789, "payload_len": 12})),
        (over_udp(2152, &[&[0x30, 1, 0, 0, 0, 0, 0, 0], packet]), json!({"tunnel_depth": 0, "dst_port": 2152})),
    ]);
    cases
}

#[test]
fn reads_each_header() {
    assert_fields("", 1, &ethernet_cases());
}

#[test]
fn reads_each_link_type() {
    let (four, six) = (datagram("hello")[14..].to_vec(), v6(17, &[&datagram("hello")[34..]])[14..].to_vec());
    let links: [(u32, &[u8], &[u8]); 8] = [
        (0, &[2, 0, 0, 0], &four),
        (0, &[0, 0, 0, 30], &six),
        (108, &[0, 0, 0, 2], &four),
        (101, &[], &six),
        (228, &[], &four),
        (9, &[0xff, 3, 0, 0x57], &six),
        (113, &[0, 0, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0, 8, 0], &four),
        (276, &[0x86, 0xdd, 0, 0, 0, 0, 0, 1, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0], &six),
    ];
    for (link_type, header, packet) in links {
        assert_fields(
            "",
            link_type,
            &[([header, packet].concat(), json!({"l3_offset": header.len(), "payload_len": 5}))],
        );
    }
    assert_fields("", 147, &[(four.clone(), json!({"ip_version": 0, "payload_len": four.len(), "malformed": 0}))]);
}

#[test]
fn enters_tunnels_only_when_asked() {
    assert_fields("tunnels = true", 1, &tunnel_cases());
    assert_fields("tunnels = true", 1, &ethernet_cases());
    let outer: Vec<_> = tunnel_cases().into_iter().map(|(frame, _)| (frame, json!({"tunnel_depth": 0}))).collect();
    assert_fields("", 1, &outer);
}

/// A record's timestamp lies right after the packet before it, so a read past the end would show.
#[test]
fn cut_packets_are_flagged_and_nothing_past_the_cut_is_read() {
    let frames: Vec<Vec<u8>> = ethernet_cases().into_iter().chain(tunnel_cases()).map(|(frame, _)| frame).collect();
    let cuts = |nanoseconds, frames: &[Vec<u8>]| -> Vec<Packet> {
        let cut =
            |frame: &Vec<u8>, len| Packet { nanoseconds, wire_len: frame.len() as u32, bytes: frame[..len].to_vec() };
        frames.iter().flat_map(|frame| (0..frame.len()).map(move |len| cut(frame, len))).collect()
    };
    for settings in ["", "tunnels = true"] {
        let before_zeroes = parse(Backend::Native, settings, 1, &cuts(0, &frames));
        for (backend, seconds) in [(Backend::Wide, 0x4545_4545), (Backend::Native, 0xffff_ffff)] {
            let before_others = parse(backend, settings, 1, &cuts(seconds * 1_000_000_000 + 999_999_999, &frames));
            assert!(before_zeroes == before_others, "{settings} on {backend:?}");
        }
    }
    for parsed in parse(Backend::Oclgrind, "tunnels = true", 1, &cuts(0, &[tagged(0x8100, 1, &datagram("hello"))])) {
        assert_eq!((&parsed["truncated"], &parsed["malformed"]), (&json!(1), &json!(0)));
    }
}

const TSHARK_FIELDS: [&str; 16] = [
    "frame.protocols",
    "ip.src",
    "ip.dst",
    "ip.proto",
    "ipv6.src",
    "ipv6.dst",
    "ipv6.nxt",
    "ipv6.hopopts.nxt",
    "ipv6.routing.nxt",
    "ipv6.fraghdr.nxt",
    "ipv6.dstopts.nxt",
    "ah.next_header",
    "tcp.port",
    "udp.port",
    "sctp.port",
    "ip.cur_rt",
];

/// Addresses, protocol and ports of the outermost IP header, or of the innermost.
fn as_tshark_reads(row: &[String], innermost: bool) -> Value {
    let field = |name: &str| -> Vec<&str> {
        row[TSHARK_FIELDS.iter().position(|ours| *ours == name).unwrap()].split(',').collect()
    };
    let all: Vec<&str> = row[0].split(':').collect();
    // ICMP errors quote a header, which is no tunnel.
    let own = all.iter().position(|layer| layer.starts_with("icmp")).unwrap_or(all.len());
    let mut starts = (0..own).filter(|&at| ["ip", "ipv6"].contains(&all[at]));
    let start = if innermost { starts.next_back() } else { starts.next() };
    let Some(mut at) = start.filter(|_| !(innermost && all.contains(&"arp"))) else {
        return json!([null, null, null, 0, 0]);
    };
    let earlier = |at: usize| all[..at].iter().filter(|layer| **layer == all[at]).count();
    let of_layer = |at: usize, suffix: &str| field(&format!("{}.{suffix}", all[at]))[earlier(at)];
    // With a source route, tshark gives the final destination as ip.dst.
    let next_hop = Some(field("ip.cur_rt")[0]).filter(|hop| !hop.is_empty());
    let (src, dst, is_v6) = (of_layer(at, "src"), next_hop.unwrap_or(of_layer(at, "dst")), all[at] == "ipv6");
    let mut protocol = of_layer(at, if is_v6 { "nxt" } else { "proto" });
    at += 1;
    while is_v6 && all.get(at).is_some_and(|layer| layer.starts_with("ipv6.") || *layer == "ah") {
        protocol = of_layer(at, if all[at] == "ah" { "next_header" } else { "nxt" });
        at += 1;
    }
    let mut ports = [0, 0];
    if all.get(at).is_some_and(|layer| ["tcp", "udp", "sctp"].contains(layer)) {
        ports = [0, 1].map(|side| field(&format!("{}.port", all[at]))[2 * earlier(at) + side].parse::<u16>().unwrap());
    }
    json!([src, dst, protocol.parse::<u8>().unwrap(), ports[0], ports[1]])
}

fn assert_agrees_with_tshark(capture: &Path, tunnels: bool) -> usize {
    let sandbox = Sandbox::new();
    sandbox.write("all.cl", "FILTER all_packets(const packet *pkt) { return MATCH(pkt->tunnel_depth); }");
    let config = format!("tunnels = {tunnels}\n[[filters]]\nuse = 'all.cl'");
    let events = sandbox.judge(Backend::Native, &config, capture, &[]).events;
    let options = ["-o", "ip.defragment:false", "-o", "ipv6.defragment:false", "-o", "tcp.desegment_tcp_streams:false"];
    let rows = tshark(capture, &options, &TSHARK_FIELDS);
    assert_eq!(events.len(), rows.len(), "{capture:?}");
    let differences = events.iter().zip(&rows).filter_map(|(event, row)| {
        let ours = json!([event["src"], event["dst"], event["protocol"], event["src_port"], event["dst_port"]]);
        let theirs = as_tshark_reads(row, tunnels);
        (ours != theirs).then(|| format!("packet {}, {}: {ours}, not {theirs}", event["packet"], row[0]))
    });
    let differences: Vec<String> = differences.collect();
    assert!(differences.is_empty(), "{capture:?}: {}\n{}", differences.len(), differences.join("\n"));
    events.iter().filter(|event| event["rule"] != 0).count()
}

#[test]
fn agrees_with_tshark_on_the_corpus() {
    let Some((mut captures, cases)) = corpus_captures().zip(corpus("signatures")) else { return };
    let cases = cases.read_dir().unwrap().flat_map(|case| case.unwrap().path().read_dir()).flatten();
    captures.extend(cases.map(|file| file.unwrap().path()).filter(|path| path.to_string_lossy().contains(".pcap")));
    captures.extend(corpus("traffic/mix.pcap.zst"));
    captures.sort();
    // In one file, as tshark is slow to start.
    let (sandbox, paths) = (Sandbox::new(), captures.iter().map(|path| path.to_str().unwrap()));
    let merge = ["replay", "--keep-going", "-w", "all.pcapng"].into_iter().chain(paths).collect::<Vec<_>>();
    // One capture is damaged on purpose, which fails the run at its end.
    sandbox.pktsieve(&merge);
    assert!(captures.len() > 150 && sandbox.path("all.pcapng").metadata().unwrap().len() > 30 << 20);
    assert_agrees_with_tshark(&sandbox.path("all.pcapng"), false);
}

#[test]
fn agrees_with_tshark_inside_the_corpus_tunnels() {
    let is_tunnelled = |path: &std::path::PathBuf| {
        ["erspan", "geneve", "vxlan", "4in4", "gre", "gtp", "6-in-ipv4"]
            .iter()
            .any(|word| path.file_name().unwrap().to_string_lossy().contains(word))
    };
    let Some(captures) = corpus_captures() else { return };
    let entered: usize =
        captures.into_iter().filter(is_tunnelled).map(|capture| assert_agrees_with_tshark(&capture, true)).sum();
    assert!(entered > 150, "only {entered} packets were tunnelled");
}
