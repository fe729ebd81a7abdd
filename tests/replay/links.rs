//! Link types, tags and tunnels, beside tshark; what is counted as unread; check sequences and secrets.

use serde_json::json;

use crate::support::*;

const INNER: [&str; 2] = ["192.0.2.1", "2001:db8::1"];
const LIST: &str = "tunnels = true\n[[filters]]\nuse = 'ip_list'\nargs.list = ['192.0.2.1', '2001:db8::1']\n";
const ANONYMIZE: &str = "tunnels = true\n[[filters]]\nuse = 'anonymize'\nargs.key.text = '0123456789abcdef'\n";

fn frames() -> [Vec<u8>; 2] {
    [datagram("hello"), udp(socket("[2001:db8::1]:1000"), socket("[2001:db8::2]:2000"), b"hello")]
}

fn block(kind: u32, body: &[u8]) -> Vec<u8> {
    let len = (12 + body.len().next_multiple_of(4) as u32).to_le_bytes();
    [&kind.to_le_bytes()[..], &len, body, &[0; 3][..body.len().next_multiple_of(4) - body.len()], &len].concat()
}

fn section() -> Vec<u8> {
    block(0x0a0d_0d0a, b"\x4d\x3c\x2b\x1a\x01\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff")
}

fn packet_block(interface: u32, frame: &[u8]) -> Vec<u8> {
    block(
        6,
        &[&[interface, 0, 0, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat(), frame].concat(),
    )
}

/// Each frame has an interface of its own.
fn pcapng(frames: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let both = |((link_type, frame), id): (&(u32, Vec<u8>), u32)| {
        [block(1, &u64::from(*link_type).to_le_bytes()), packet_block(id, frame)]
    };
    section().into_iter().chain(frames.iter().zip(0..).flat_map(both).flatten()).collect()
}

fn with_fcs(frame: &[u8]) -> Vec<u8> {
    let mut crc = flate2::Crc::new();
    crc.update(frame);
    [frame, &crc.sum().to_le_bytes()].concat()
}

/// `more` follows the third address's sequence number.
fn wifi(control: [u8; 2], more: &[u8], frame: &[u8]) -> Vec<u8> {
    [&control[..], &[0; 2], &[2; 18], &[0; 2], more, b"\xaa\xaa\x03\0\0\0", &frame[12..]].concat()
}

fn over_udp(from: u16, to: u16, parts: &[&[u8]]) -> Vec<u8> {
    udp(socket(&format!("203.0.113.1:{from}")), socket(&format!("203.0.113.2:{to}")), &parts.concat())
}

fn wrapped(frame: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let (macs, typed, packet, is_v6) = (&frame[..12], &frame[12..], &frame[14..], frame[12] != 8);
    let (len, air) = (|more: usize| (packet.len() + more) as u16, wifi([8, 1], &[], frame));
    let pktap =
        |link: u32, inner: &[u8]| [&[108, 1, link].map(u32::to_le_bytes).concat(), &[0; 96][..], inner].concat();
    let erf = |kind: u8, more: &[u8], inner: &[u8]| {
        let lengths = [16 + more.len() + inner.len(), 0, inner.len()].map(|len| (len as u16).to_be_bytes());
        [&[0; 8][..], &[kind, 4], lengths.as_flattened(), more, inner].concat()
    };
    let tag = |header: &[u8], inner: &[u8]| [macs, header, inner].concat();
    let in_ip = |protocol, header: &[u8]| {
        ip([203, 0, 113, 1].into(), [203, 0, 113, 2].into(), protocol, &[header, frame].concat())
    };
    let pbb = tag(b"\x88\xe7\0\0\0\x09", &tagged(0x8100, 7, frame));
    let on_ethernet = [
        tag(b"\x89\x26\0\0\0\x11", typed),
        tag(b"\x89\x3f\0\0\0\x11\0\0\x81\0\0\x07\x89\x09\x01\x01\0\x01\0\x11", typed),
        with_fcs(&tag(b"\x89\x03\0\x60", frame)),
        tagged(0x88a8, 5, &pbb),
        tag(b"\x22\xf3\0\x20\0\x01\0\x02", frame),
        tag(b"\x89\x2f\0\x40\0\x01", typed),
        tag(b"\xf1\xc1\0\0\0\x01", typed),
        over_udp(9, 37008, &[b"\x01\0\0\x01\0\x0a\x01\xc4\x01", &pbb]),
        over_udp(9, 37008, &[b"\x01\0\0\x12\x01", &air]),
        over_udp(5247, 9999, &[b"\0\x10\x42\0\0\0\0\0", frame]),
        over_udp(9999, 5247, &[b"\0\x10\x43\0\0\0\0\0\x01\x08", &air[2..]]),
        over_udp(9, 4790, &[b"\x0c\0\0\x03\0\0\x01\0", frame]),
        over_udp(1701, 1701, &[b"\0\x02\0\x01\0\x01\xff\x03\0", &[if is_v6 { 0x57 } else { 0x21 }], packet]),
        over_udp(9, 6635, &[b"\0\x01\x01\x40", packet]),
        in_ip(97, b"\x30\0"),
        in_ip(143, b""),
    ];
    let others = [
        (
            239,
            [
                &[if is_v6 { 10 } else { 2 }, 0, 0, 0, 9, 0, 10, 0][..],
                b"seen\0\0\0\0",
                &len(4).to_le_bytes(),
                &[9, 0],
                packet,
                &[0; 3],
            ]
            .concat(),
        ),
        (105, air.clone()),
        (105, wifi([0x88, 3], &[2, 2, 2, 2, 2, 2, 0, 0], frame)),
        (105, wifi([0x88, 0x81], &[0; 6], frame)),
        (105, wifi([0x88, 1], &[&[0x80, 0], macs, &len(8).to_be_bytes()].concat(), frame)),
        (127, [&b"\0\0\x09\0\x02\0\0\0\x20"[..], &wifi([0x88, 2], &[0; 4], frame)].concat()),
        (163, [&b"\x80\x21\x10\x01\0\0\0\x40"[..], &[0; 56], &air].concat()),
        (192, [b"\0\0\x08\0\x01\0\0\0", &tagged(0x8100, 7, frame)[..]].concat()),
        (258, pktap(1, frame)),
        (258, pktap(0, &[&[if is_v6 { 30 } else { 2 }, 0, 0, 0], packet].concat())),
        (197, erf(0x82, &[0x7f, 0, 0, 0, 0, 0, 0, 0, 0, 0], &with_fcs(frame))),
        (197, erf(22 + u8::from(is_v6), &[], packet)),
        (104, [&[0x0f, 0], typed].concat()),
        (117, [&[61, if is_v6 { 24 } else { 2 }][..], &[0; 62], packet].concat()),
        (10, [&[0x50], macs, b"\xaa\xaa\x03\0\0\0", typed].concat()),
        (107, [&[0x18, 0x41, 3, if is_v6 { 0x8e } else { 0xcc }], packet].concat()),
    ];
    on_ethernet.map(|frame| (1, frame)).into_iter().chain(others).collect()
}

#[test]
fn each_wrapping_is_seen_through_as_tshark_sees_through_it() {
    let (sandbox, all) = (Sandbox::new(), frames().iter().flat_map(|frame| wrapped(frame)).collect::<Vec<_>>());
    let capture = sandbox.write("in.pcapng", pcapng(&all));
    for (row, (link_type, frame)) in
        tshark(&capture, &["-Eoccurrence=l"], &["ip.src", "ipv6.src", "udp.dstport"]).iter().zip(&all)
    {
        assert!(
            (row[0] == INNER[0] || row[1] == INNER[1]) && row[2] == "2000",
            "{link_type} {}: {row:?}",
            hex::encode(frame)
        );
    }
    for backend in [Backend::Native, Backend::Wide, Backend::Oclgrind] {
        let judged = sandbox.judge(backend, LIST, &capture, &[]);
        assert_eq!(judged.matched_packets(), (0..all.len()).collect::<Vec<_>>());
        assert!(judged.events.iter().all(|event| event["dst_port"] == 2000) && judged.report["unread"]["no_ip"] == 0);
    }
    sandbox.judge(Backend::Native, ANONYMIZE, &capture, &["-w", "out.pcapng"]);
    let real = [&[192, 0, 2, 1][..], &[203, 0, 113, 1], &[0x20, 1, 0xd, 0xb8]];
    assert!(!sandbox.read("out.pcapng").windows(4).any(|bytes| real.contains(&bytes)));
}

#[test]
fn headers_in_the_other_byte_order_are_read() {
    let (sandbox, frame) = (Sandbox::new(), datagram("hello"));
    let nflog = [b"\x02\0\0\0\0\x08\0\x01\x08\0\x01\0\0\x25\0\x09", &frame[14..]].concat();
    let pktap = [&[108, 1, 1].map(u32::to_be_bytes).concat(), &[0; 96][..], &frame].concat();
    let capture = sandbox.write("in.pcapng", pcapng(&[(239, nflog), (258, pktap)]));
    assert_eq!(sandbox.judge(Backend::Native, LIST, &capture, &[]).matched_packets(), [0, 1]);
}

#[test]
fn what_is_not_read_is_counted_for_any_chain() {
    let (sandbox, frame) = (Sandbox::new(), datagram("hello"));
    let first = wifi([0x88, 1], &[&[0x80, 0], &frame[..12], &[0, 41]].concat(), &frame);
    let mut all =
        vec![(147, frame.clone()), (105, [&[8, 0x41][..], &[0; 60]].concat()), (105, [first, frame.clone()].concat())];
    all.extend([
        (1, frame.clone()),
        (1, ethernet(0x88cc, b"lldp")),
        (1, tagged(0x8100, 1, &ethernet(0x88cc, b"lldp"))),
    ]);
    let capture = sandbox.write("in.pcapng", pcapng(&all));
    let by_kind = json!({"ether_type_0x88cc": 2, "link_type_105": 1, "link_type_147": 1});
    for (backend, config) in [(Backend::Native, ""), (Backend::Native, LIST), (Backend::Wide, LIST)] {
        let judged = sandbox.judge(backend, config, &capture, &[]);
        assert_eq!(judged.report["unread"], json!({"cut": 0, "inner": 1, "no_ip": 4, "no_ip_by_kind": by_kind}));
        assert!(!judged.stderr.contains("warning"), "{}", judged.stderr);
    }
    let tzsp =
        |link: u8| udp(socket("10.0.0.1:37008"), socket("10.0.0.2:9"), &[&[1, 0, 0, link, 1], &frame[..]].concat());
    let tunnelled = sandbox.capture("tunnelled.pcap", &[tzsp(1), tzsp(99)]);
    let judged = sandbox.judge(Backend::Native, LIST, &tunnelled, &[]);
    assert_eq!((judged.matched_packets(), &judged.report["unread"]["inner"]), (vec![0], &json!(1)));
    let many: Vec<_> = (0..100).map(|kind| ethernet(0xa000 + kind, b"")).collect();
    let judged = sandbox.judge(Backend::Native, LIST, &sandbox.capture("many.pcap", &many), &[]);
    assert!(judged.report["unread"]["no_ip"] == 100 && judged.stderr.contains("many.pcap: none of its 100 packets"));

    let cut = sandbox.write("cut.pcap", encode_pcap(1, &[Packet { wire_len: 99, ..Packet::at(0, &frame) }]));
    let judged = sandbox.judge(Backend::Native, ANONYMIZE, &cut, &[]);
    assert!(judged.report["unread"]["cut"] == 1 && judged.stderr.contains("1 of its 1 packets are cut short"));
    let judged = sandbox.judge(Backend::Native, &format!("{ANONYMIZE}args.on_unparsed = 'drop'"), &capture, &[]);
    assert_eq!(judged.matched_packets(), [0, 1, 2, 4, 5]);
}

#[test]
fn anonymize_mends_check_sequences_inside_and_out() {
    let (sandbox, frame) = (Sandbox::new(), datagram("hello"));
    let tunnel = |inner: &[u8]| over_udp(9, 37008, &[b"\x01\0\0\x01\x01", inner]);
    let frames = [with_fcs(&frame), with_fcs(&tunnel(&with_fcs(&frame))), [&frame[..], b"tail"].concat()];
    sandbox.judge(Backend::Native, ANONYMIZE, &sandbox.capture("in.pcap", &frames), &["-w", "out.pcap"]);
    let out: Vec<Vec<u8>> = decode_pcap(&sandbox.read("out.pcap")).into_iter().map(|packet| packet.bytes).collect();
    let (hidden, outer) = (&out[2][..frame.len()], &out[1][..out[1].len() - 4]);
    assert!(hidden != frame && out[2].ends_with(b"tail"));
    assert_eq!([&out[0], &out[1]], [&with_fcs(hidden), &with_fcs(outer)]);
    assert!(outer.ends_with(&out[0]));
    let checked = tshark(&sandbox.path("out.pcap"), &["-oudp.check_checksum:true"], &["udp.checksum.status"]);
    assert_eq!(checked[1], ["1,1"]);
}

#[test]
fn secrets_are_kept_but_not_by_a_chain_that_rewrites() {
    let sandbox = Sandbox::new();
    let secrets =
        |letter: u8, len: usize| block(10, &[&b"KSLT"[..], &(len as u32).to_le_bytes(), &vec![letter; len]].concat());
    let (interface, packet) = (block(1, &[1, 0, 0, 0, 0, 0, 0, 0]), packet_block(0, &datagram("hello")));
    let plain = [section(), interface.clone(), packet.clone(), packet.clone()].concat();
    let keyed =
        [section(), interface, secrets(b'a', 2 << 20), packet.clone(), secrets(b'b', 9), packet, secrets(b'c', 5)]
            .concat();
    let capture = sandbox.write("in.pcapng", keyed.repeat(2));
    sandbox.judge(Backend::Native, ANONYMIZE, &capture, &["-w", "hidden.pcapng"]);
    assert_eq!(sandbox.read("hidden.pcapng").len(), 2 * plain.len());
    let judged = sandbox.judge(Backend::Native, "", &capture, &["-w", "out.pcapng"]);
    // The long one is kept only at the file's start.
    assert!(judged.stderr.contains("secrets are too long"));
    assert!(sandbox.read("out.pcapng") == [&keyed[..], &keyed[..48], &keyed[48 + 20 + (2 << 20)..]].concat());
}

#[test]
fn anonymize_mends_a_check_sequence_that_leaves_out_padding() {
    let (sandbox, mut crc) = (Sandbox::new(), flate2::Crc::new());
    let frame = wifi([0x88, 1], &[0, 0], &datagram("hello"));
    crc.update(&frame);
    let padded = [b"\0\0\x09\0\x02\0\0\0\x30", &frame[..26], &[0, 0], &frame[26..], &crc.sum().to_le_bytes()].concat();
    sandbox.write("in.pcapng", pcapng(&[(127, padded)]));
    sandbox.write("key", "0123456789abcdef");
    sandbox
        .pktsieve(&["replay", "in.pcapng", "--filter", "anonymize", "--arg", "key=key", "-w", "out.pcapng"])
        .succeeded();
    let rows = tshark(&sandbox.path("out.pcapng"), &["-o", "wlan.check_checksum:true"], &["wlan.fcs.status", "ip.src"]);
    assert!(rows[0][0] == "1" && rows[0][1] != "192.0.2.1", "{rows:?}");
}
