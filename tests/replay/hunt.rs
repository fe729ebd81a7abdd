//! `hunt` and `replay --conversations`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use crate::support::*;

const OUTPUTS: [&str; 3] = ["hits.pcapng", "report.csv", "report.html"];
const SECOND: u64 = 1_000_000_000;
/// 2026-12-01.
const START: u64 = 1_796_083_200 * SECOND;

fn hunt(sandbox: &Sandbox, args: &str) -> Ran {
    sandbox.pktsieve(&format!("hunt {args}").split_whitespace().collect::<Vec<_>>())
}

fn rows(sandbox: &Sandbox, out: &str, columns: &[&str]) -> Vec<String> {
    let mut report = csv::Reader::from_path(sandbox.path(out).join("report.csv")).unwrap();
    let rows = report.deserialize::<BTreeMap<String, String>>().map(Result::unwrap);
    rows.map(|row| columns.iter().map(|column| row[*column].as_str()).collect::<Vec<_>>().join(" ")).collect()
}

fn page(sandbox: &Sandbox, out: &str) -> String {
    String::from_utf8(sandbox.read(&format!("{out}/report.html"))).unwrap()
}

/// A handshake, a request in two segments that part within the host, and an answer.
fn request(port: u16, host: &str, path: &str) -> Vec<Vec<u8>> {
    let (client, server) = (socket(&format!("10.0.0.1:{port}")), socket("192.0.2.80:80"));
    let text = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let (head, rest) = text.as_bytes().split_at(if path == "/split" { text.len() - 8 } else { text.len() - 2 });
    let segment = |from, to, tcp_seq, tcp_ack, tcp_flags, payload: &[u8]| {
        Headers { tcp_seq, tcp_ack, tcp_flags, tcp_window: 60_000, ..between(from, to, TCP) }.frame(payload).unwrap()
    };
    vec![
        segment(client, server, 0, 0, SYN, b""),
        segment(server, client, 0, 1, SYN | ACK, b""),
        segment(client, server, 1, 1, ACK, head),
        segment(client, server, 1 + head.len() as u32, 1, ACK, rest),
        segment(server, client, 1, 1 + text.len() as u32, ACK, b"HTTP/1.1 200 OK\r\n\r\n"),
    ]
}

/// A second apart.
fn timed(frames: Vec<Vec<u8>>) -> Vec<Packet> {
    frames.iter().zip(0..).map(|(frame, second)| Packet::at(START + second * SECOND, frame)).collect()
}

/// In files of three packets, whose names run against their time.
fn write_archive(sandbox: &Sandbox, packets: &[Packet]) {
    for (number, part) in packets.chunks(3).enumerate() {
        let (name, pcap) = (format!("archive/{}/{}", number % 2, 900 - number), encode_pcap(1, part));
        sandbox.write(&name, if number % 3 == 1 { zstd::encode_all(&pcap[..], 1).unwrap() } else { pcap });
    }
}

/// Each packet's second, and its comment.
fn hits(sandbox: &Sandbox, name: &str) -> Vec<(u64, String)> {
    let fields = tshark(&sandbox.path(name), &[], &["frame.time_epoch", "frame.comment"]);
    fields.iter().map(|it| (it[0].parse::<f64>().unwrap() as u64 - START / SECOND, it[1].clone())).collect()
}

const INDICATORS: &str = "\u{feff}# From a report\r\n\r\nEvil[.]Example\r\ncdn.evil.example\r\n- 198.51.100[.]7:8080 a beacon\r\n\
    198.51.100.0/24\r\nhxxp://files[.]example/drop.bin\r\n\"=cmd|<b>\" # a string\r\n\"cmd|\"\r\nnever.example, 2001:db8::1\r\n\
    e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855\r\nevil.example\r\n";

fn scene() -> Vec<Packet> {
    let (inside, listed) = (socket("10.0.0.2:5000"), socket("198.51.100.7:9"));
    let long = udp(socket("10.0.0.3:1"), socket("10.0.0.4:2"), &[&b"=cmd|<b>"[..], &[0; 40]].concat());
    let tunnelled = ip(listed.ip(), inside.ip(), 4, &datagram("inner")[14..]);
    let mut packets = timed(
        [
            request(1000, "cdn.evil.example", "/split"),
            request(1001, "files.example", "/other HTTP/1.1\r\nReferer: /drop.bin"),
            request(1002, "files.example", "/drop.bin"),
            vec![udp(socket("10.0.0.4:2"), socket("10.0.0.3:1"), b"first"), udp(inside, listed, b""), tunnelled],
            vec![fragment(&long, 7, 0..24), fragment(&long, 7, 24..56), udp(listed, inside, b"")],
        ]
        .concat(),
    );
    // The same ends, a day later.
    packets.push(Packet::at(START + 86_400 * SECOND, &udp(socket("10.0.0.3:1"), socket("10.0.0.4:2"), b"harmless")));
    packets
}

#[test]
fn whole_conversations_come_out_alike_from_any_parts_and_shards() {
    let sandbox = Sandbox::new();
    write_archive(&sandbox, &scene());
    sandbox.write("archive/notes.txt", "no capture");
    let cut = encode_pcap(
        1,
        &timed(vec![datagram("a"); 2])
            .into_iter()
            .map(|it| Packet { nanoseconds: START + 9000 * SECOND, ..it })
            .collect::<Vec<_>>(),
    );
    sandbox.write("archive/cut.pcap", &cut[..cut.len() - 5]);
    sandbox.write("list", INDICATORS);

    let ran = hunt(&sandbox, "archive --indicators list --out one")
        .failed(0, &["notes.txt: it is not", "cut.pcap: it is cut off after 1", "list:11"]);
    assert!(ran.text().lines().any(|line| line.starts_with("name ") && line.ends_with(" 3")), "{}", ran.text());
    assert_eq!(
        rows(&sandbox, "one", &["indicator", "source", "src", "dst_port", "packets", "matches", "name"]),
        [
            "evil.example list:3 10.0.0.1 80 5 1 cdn.evil.example",
            "cdn.evil.example list:4 10.0.0.1 80 5 1 cdn.evil.example",
            "http://files.example/drop.bin list:7 10.0.0.1 80 5 1 files.example",
            "\"=cmd|<b>\" list:8 10.0.0.4 1 3 1 ",
            "\"cmd|\" list:9 10.0.0.4 1 3 1 ",
            "198.51.100.7 list:5 10.0.0.2 9 2 2 ",
            "198.51.100.0/24 list:6 10.0.0.2 9 2 2 ",
            "198.51.100.7 list:5 192.0.2.1 2000 1 1 ",
            "198.51.100.0/24 list:6 192.0.2.1 2000 1 1 ",
        ]
        .map(String::from)
        .into_iter()
        .collect::<Vec<_>>()
    );
    assert_eq!(
        rows(&sandbox, "one", &["first_time", "last_time", "files"])[0],
        "2026-12-01T00:00:00.000000Z 2026-12-01T00:00:04.000000Z archive/0/900 | archive/1/899"
    );
    let found = hits(&sandbox, "one/hits.pcapng");
    assert_eq!(found.iter().map(|(second, _)| *second).collect::<Vec<_>>(), (0..5).chain(10..21).collect::<Vec<_>>());
    let commented = found.iter().filter(|(_, comment)| !comment.is_empty());
    assert_eq!(commented.map(|(second, _)| *second).collect::<Vec<_>>(), [3, 12, 16, 17, 18, 20]);
    assert_eq!(found[3].1, "name evil.example; name cdn.evil.example");
    let text = page(&sandbox, "one");
    let unseen = text.split_once("Never seen (2)").unwrap().1;
    assert!(
        ["never.example", "2001:db8::1", "e3b0c442", "notes.txt", "cut off after 1"]
            .iter()
            .all(|it| unseen.contains(it))
    );
    assert!(text.contains("=cmd|&lt;b&gt;") && !text.contains("<b>"));
    assert_eq!(sandbox.path("one").read_dir().unwrap().count(), 3);

    // Each file is a part, so that conversations and the split name cross shards.
    let sharded = |more: &str| hunt(&sandbox, &format!("archive --indicators list --out many --part-size 1 {more}"));
    sharded("--merge").failed(1, &["no shard"]);
    sharded("--shard 0/3").succeeded();
    sharded("--shard 2/3 --jobs 2").succeeded();
    sharded("--merge").failed(1, &["missing: 1/3;"]);
    sharded("--shard 2/3").failed(0, &["3 of 3 parts are done"]);
    sharded("--shard 1/3").succeeded();
    sharded("--merge").succeeded();
    let are_alike =
        || OUTPUTS.iter().all(|name| sandbox.read(&format!("one/{name}")) == sandbox.read(&format!("many/{name}")));
    assert!(are_alike());

    // A crash of the machine has left zeroes in a result.
    let files = walkdir::WalkDir::new(sandbox.path("many")).into_iter().map(|entry| entry.unwrap().into_path());
    let largest = files.filter(|it| it.ends_with("packets.bytes")).max_by_key(|it| it.metadata().unwrap().len());
    let largest = largest.unwrap();
    std::fs::write(&largest, vec![0; largest.metadata().unwrap().len() as usize]).unwrap();
    sharded("--merge").failed(1, &["results are damaged"]);
    (0..3).for_each(|index| _ = sharded(&format!("--shard {index}/3")).succeeded());
    sharded("--merge").succeeded();
    assert!(are_alike());

    // Results for another list, or for files that have changed, do not count.
    sandbox.write("list", format!("{INDICATORS}10.0.0.1"));
    sharded("--merge").failed(1, &["no shard"]);
    sandbox.write("list", INDICATORS);
    sandbox.write("archive/cut.pcap", &cut[..cut.len() - 6]);
    sharded("--merge").failed(1, &["have changed for the shards"]);
    sandbox.write("archive/cut.pcap", &cut[..cut.len() - 5]);
    hunt(&sandbox, "archive --indicators list --out many --to 2026-12-01").succeeded();
    sharded("").failed(0, &["parts are done already"]);
    assert!(are_alike());
}

#[test]
fn a_period_skips_files_and_packets() {
    let sandbox = Sandbox::new();
    for (number, part) in timed(vec![datagram("a"); 40]).chunks(4).enumerate() {
        let pcap = encode_pcap(1, part);
        sandbox.write(&format!("zstd/day-{number}.pcap.zst"), zstd::encode_all(&pcap[..], 1).unwrap());
        sandbox.write(&format!("plain/{}.pcap", 9 - number), pcap);
    }
    sandbox.write("list", "192.0.2.1");
    for (folder, skipped) in [("plain", 8), ("zstd", 7)] {
        let args =
            format!("{folder} --indicators list --out out --from 2026-12-01T01:00:18+01:00 --to 2026-12-01T00:00:21");
        let said = hunt(&sandbox, &args).succeeded().text();
        assert!(said.contains(&format!("; {skipped} files lie outside")), "{said}");
        assert_eq!(hits(&sandbox, "out/hits.pcapng").iter().map(|hit| hit.0).collect::<Vec<_>>(), [18, 19, 20, 21]);
    }
    hunt(&sandbox, "plain --indicators list --out out --to 2026-12-01").succeeded();
    assert_eq!(rows(&sandbox, "out", &["packets"]), ["40"]);
    hunt(&sandbox, "plain --indicators list --out out --from 2026-12-02").succeeded();
    assert!(hits(&sandbox, "out/hits.pcapng").is_empty() && page(&sandbox, "out").contains("0 of 1 indicators"));
}

#[test]
fn files_side_by_side_are_no_series_and_share_their_conversations() {
    let sandbox = Sandbox::new();
    for sensor in 0..5 {
        let first = if sensor == 0 { "needle" } else { "reply" };
        let packets = [(sensor, first), (1000, "later"), (5000, "needle")];
        let packets = packets.map(|(second, text)| Packet::at(START + second * SECOND, &datagram(text)));
        sandbox.write(&format!("all/sensor{sensor}.zst"), zstd::encode_all(&encode_pcap(1, &packets)[..], 1).unwrap());
    }
    sandbox.write("list", "'needle'");
    hunt(&sandbox, "all --indicators list --out all/first").succeeded();
    assert_eq!(rows(&sandbox, "all/first", &["packets", "matches"]), ["5 1", "5 5"]);
    hunt(&sandbox, "all --indicators list --out all/second --from 2026-12-01T01:00").succeeded();
    assert_eq!(rows(&sandbox, "all/second", &["packets"]), ["5"]);
}

#[test]
fn rules_and_chains_hunt_and_replay_does_too() {
    let sandbox = Sandbox::new();
    let packets = scene();
    write_archive(&sandbox, &packets);
    let rule = |sid: u32, text: &str| {
        format!("alert http any any -> any any (msg:\"=Ours\"; http.uri; content:\"{text}\"; sid:{sid};)\n")
    };
    sandbox.write("our.rules", rule(1, "/drop") + &rule(2, ".bin"));
    hunt(&sandbox, "archive --rules our.rules --out out").succeeded();
    let found = BTreeSet::from_iter(rows(&sandbox, "out", &["indicator", "source", "src_port", "packets", "name"]));
    assert_eq!(found, [1, 2].map(|sid| format!("sid {sid}: =Ours our.rules:{sid} 1002 5 files.example")).into());

    sandbox.write("c.toml", "[[filters]]\nuse = 'literals'\nargs.patterns = ['=cmd', 'no IP']\n");
    let lone = [&datagram("")[..12], b"\x88\xb5no IP"].concat();
    sandbox.write(
        "archive/lone",
        encode_pcap(1, &[Packet::at(START + 99 * SECOND, &lone), Packet::at(START + 99 * SECOND, &lone[..16])]),
    );
    hunt(&sandbox, "archive -c c.toml --out out").failed(0, &["lone: none of its packets has an IP header"]);
    assert_eq!(rows(&sandbox, "out", &["indicator", "kind", "packets"]), ["'=cmd literals 3", "no IP literals 1"]);

    sandbox.write("all.pcap", encode_pcap(1, &packets));
    sandbox.pktsieve(&["replay", "all.pcap", "-c", "c.toml", "--conversations", "whole.pcapng"]).succeeded();
    assert_eq!(hits(&sandbox, "whole.pcapng"), [(15, "".into()), (18, "literals =cmd".into()), (19, "".into())]);
}

#[test]
fn a_start_that_has_left_the_window_is_read_again() {
    let sandbox = Sandbox::new();
    let filler = Packet::at(START + SECOND, &udp(socket("10.9.9.9:1"), socket("10.9.9.8:1"), &[0; 60_000]));
    let ends = timed(vec![datagram("start"), datagram("between"), datagram("a needle")]);
    sandbox.write("long.pcap", encode_pcap(1, &[&ends[..2], &vec![filler; 1300], &ends[2..]].concat()));
    sandbox.write("list", "'needle'");
    let mut command = sandbox.command(&["hunt", "long.pcap", "--indicators", "list", "--out", "out"]);
    Ran::of(command.env("PKTSIEVE_LOG", "debug")).failed(0, &["of 1 files again"]);
    assert_eq!(rows(&sandbox, "out", &["packets", "matches"]), ["3 1"]);
}

#[test]
fn lists_are_read_as_people_paste_them_or_refused_by_line() {
    let sandbox = Sandbox::new();
    write_archive(&sandbox, &scene());
    let forms = [
        (
            "a.csv",
            "First seen;IOC Type;IOC Value;Reference\n2026;domain;\"evil[.]example\";http://files.example/\n2026;MD5;00000000000000000000000000000000;\n",
        ),
        ("b.csv", "\"evil.example\"\n"),
        ("c.txt", "ip\tdomain\n\tEVIL(dot)example.\n"),
        ("h.csv", "sep=,\nOur report\nindicator,note\nevil.example,\"two\nlines\"\n"),
        ("f.txt", "Evil.example - C2 server\n"),
        ("g.txt", "Its host is evil.example.\nMD5: 00000000000000000000000000000000\n"),
        ("d.txt", "0.0.0.0 evil.example # hosts\n"),
        ("e.txt", "hXXps[://]user@evil [.] example:8443/secret?a=b\n"),
    ];
    for (name, text) in forms {
        sandbox.write(name, text);
        hunt(&sandbox, &format!("archive --indicators {name} --out out")).succeeded();
        assert_eq!(rows(&sandbox, "out", &["src_port", "packets"]), ["1000 5"], "{name}");
        assert!(page(&sandbox, "out").contains("1 of 1 indicators"), "{name}");
    }
    sandbox.write("quoted", "\"198.51.100[.]7\",\n");
    hunt(&sandbox, "archive --indicators quoted --out out").succeeded();
    assert_eq!(rows(&sandbox, "out", &["packets"]), ["2", "1"]);
    sandbox.write(
        "bad",
        "ok.example\nmimikatz\ninvoice.exe\n192.0.2.1 seen by vendor.example\n192.0.2.010\n\"a\" \"b\"\n",
    );
    hunt(&sandbox, "archive --indicators bad --out none")
        .failed(2, &["bad:2: \"mimikatz\"", "bad:3", "a file's name", "bad:4", "bad:5", "bad:6"]);
    for (args, part) in [
        ("missing --indicators d.txt --out none", "cannot open missing"),
        ("d.txt --indicators d.txt --out none", "no capture"),
        ("archive --indicators d.txt --out archive", "is the archive"),
        ("archive --filter anonymize --out none", "rewrites packets"),
        ("archive --indicators d.txt --out none --shard 3/3", "from 0 to N - 1"),
        ("archive --indicators d.txt --out none --from monday", "not a time"),
    ] {
        hunt(&sandbox, args).failed(2, &[part]);
    }
    assert!(!sandbox.path("none").exists());
}

#[test]
fn real_traffic_in_pieces_gives_the_conversations_that_tshark_finds() {
    let Some(capture) = corpus("captures/pcpp-example.pcap") else { return };
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("archive")).unwrap();
    Ran::of(Command::new("editcap").args(["-c", "400"]).arg(&capture).arg(sandbox.path("archive/piece.pcapng")))
        .succeeded();
    let fields =
        ["tcp.stream", "udp.stream", "frame.time_epoch", "tls.handshake.ja3", "http.host", "dns.qry.name", "ip.dst"];
    let packets = tshark(&capture, &[], &fields);
    let rarest = |column: usize| {
        let mut counts = BTreeMap::<&str, usize>::new();
        packets
            .iter()
            .filter(|it| !it[column].is_empty() && !it[column].contains([':', ',']))
            .for_each(|it| *counts.entry(&it[column]).or_default() += 1);
        counts.into_iter().min_by_key(|(_, count)| *count).map(|(value, _)| value)
    };
    let list: Vec<&str> = (3..7).filter_map(rarest).collect();
    sandbox.write("list", list.join("\n"));
    let is_listed = |seen: &String| list.iter().any(|entry| seen == entry || seen.ends_with(&format!(".{entry}")));
    let streams: BTreeSet<_> = packets.iter().filter(|it| it[3..].iter().any(is_listed)).map(|it| &it[..2]).collect();
    let expected: Vec<_> =
        packets.iter().filter(|it| streams.contains(&it[..2])).map(|it| vec![it[2].clone()]).collect();
    hunt(&sandbox, "archive --indicators list --out out --part-size 1MB").succeeded();
    assert!(list.len() >= 3 && streams.len() >= 3 && expected.len() < packets.len(), "{list:?}");
    assert_eq!(tshark(&sandbox.path("out/hits.pcapng"), &[], &["frame.time_epoch"]), expected);
}
