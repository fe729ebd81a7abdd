//! What lines mean, and which are refused.

use super::judge;
use super::traffic::*;
use crate::support::*;

fn from(src: &str) -> Vec<u8> {
    let src = src.parse().unwrap();
    ip(src, src, 253, b"")
}

/// The line that each frame matches, or 0, and what was logged.
fn lines(list: impl AsRef<[u8]>, frames: &[Vec<u8>]) -> (Vec<u64>, String) {
    let sandbox = Sandbox::new();
    let judged = judge(Backend::Native, list, "either", &sandbox.capture("in.pcap", frames));
    let mut lines = vec![0; frames.len()];
    for (packet, event) in judged.matched_packets().into_iter().zip(&judged.events) {
        lines[packet] = event["line"].as_u64().unwrap();
    }
    (lines, judged.stderr)
}

#[test]
fn reads_every_form_however_it_is_saved() {
    // Each line, and the first and the last address that it holds.
    let forms = [
        ("192.0.2.1", "192.0.2.1", "192.0.2.1"),
        ("192.0.2.4/30 ; SBL000001", "192.0.2.4", "192.0.2.7"),
        ("192.0.2.10-192.0.2.12,", "192.0.2.10", "192.0.2.12"),
        ("192.0.2.20 - 192.0.2.22 # was 192.0.2.23", "192.0.2.20", "192.0.2.22"),
        ("192.0.2.30\t12", "192.0.2.30", "192.0.2.30"),
        ("192.0.2.40/255.255.255.252\t// four", "192.0.2.40", "192.0.2.43"),
        ("Café #2; a:b, Inc:192.0.2.50-192.0.2.52", "192.0.2.50", "192.0.2.52"),
        ("192.0.2.61 and more:192.000.002.060-192.000.002.062", "192.0.2.60", "192.0.2.62"),
        ("\"192.0.2.70\",\"3\"", "192.0.2.70", "192.0.2.70"),
        (r#"{"cidr":"192.0.2.80/31","sblid":"SBL2"}"#, "192.0.2.80", "192.0.2.81"),
        ("::ffff:192.0.2.96/126", "192.0.2.96", "192.0.2.99"),
        ("2001:db8:a::/48", "2001:db8:a::", "2001:db8:a:ffff:ffff:ffff:ffff:ffff"),
        ("2001:db8::f-2001:0db8::1:0", "2001:db8::f", "2001:db8::1:0"),
    ];
    let (mut frames, mut expected) = (Vec::new(), Vec::new());
    for (line, (_, first, last)) in (5..).zip(forms) {
        let (is_ipv6, first, last) =
            (first.contains(':'), number(first.parse().unwrap()), number(last.parse().unwrap()));
        frames.extend([first - 1, first, last, last + 1].map(|src| from(&address(is_ipv6, src).to_string())));
        expected.extend([0, line, line, 0]);
    }
    let clean = format!("# one\n; two\n,,\n{}\n{}\n", r#"{"type":"metadata"}"#, forms.map(|form| form.0).join("\n"));
    let texts = [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n").trim_end()),
        clean.replace('\n', " \u{a0}\n\u{feff}\t"),
        clean.to_uppercase(),
    ];
    let latin1 = clean.chars().map(|character| character as u8).collect();
    for list in texts.map(String::into_bytes).into_iter().chain([latin1]) {
        let (found, log) = lines(&list, &frames);
        assert_eq!(found, expected, "{}", String::from_utf8_lossy(&list));
        assert!(!log.contains("list:"), "{log}");
    }
}

#[test]
fn keeps_families_apart_and_ignores_arp() {
    let frames =
        [from("192.0.2.1"), from("::ffff:192.0.2.1"), from("::192.0.2.1"), from("::"), arp(), ethernet(0x88b5, b"")];
    assert_eq!(lines("0.0.0.0/0", &frames).0, [1, 0, 0, 0, 0, 0]);
    assert_eq!(lines("::/0", &frames).0, [0, 1, 1, 1, 0, 0]);
    assert_eq!(lines("::ffff:0:0/96", &frames).0, [0, 1, 0, 0, 0, 0]);
    assert_eq!(lines("::ffff:192.0.2.1", &frames).0, [1, 1, 0, 0, 0, 0]);
    assert_eq!(lines("# nothing", &frames).0, [0; 6]);
}

#[test]
fn refuses_what_it_cannot_read_at_its_line() {
    for (line, part) in [
        ("0.0.0.0 ads.example.com", "hosts file"),
        ("127.0.0.1\tlocalhost", "hosts file"),
        ("192.0.2.1 192.0.2.2", "second address"),
        ("192.0.2.1,7,192.0.2.2", "second address"),
        ("192.0.2.1; 192.0.2.2", "second address"),
        ("192.0.2.0 255.255.255.0", "ADDRESS/MASK"),
        ("192.0.2.1 label:192.0.2.5-192.0.2.6", "second address"),
        (r#"{"cidr":"192.0.2.0/25","also":"192.0.2.200"}"#, "second address"),
        (r#"{"cidr":"192.0.2.0/25"}{"cidr":"192.0.2.128/25"}"#, "one object"),
        (r#"{"ip":"192.0.2.1"}"#, "one object"),
        ("192.0.2.1 scanner", "start a comment with #"),
        ("192.0.2.010", "octal"),
        ("192.0.2.010-192.0.2.020", "octal"),
        ("192.0.2.9-192.0.2.1", "backwards"),
        ("192.0.2.1-2001:db8::1", "mixes"),
        ("192.0.2.1-9", "not an IP address"),
        ("192.0.2.0/33", "0 to 32"),
        ("192.0.2.0/", "0 to 32"),
        ("192.0.2.0/0.0.0.255", "not a netmask"),
        ("192.0.2.1/0.0.0.0", "not a netmask"),
        ("192.0.2.1:80000", "not an IP address"),
        ("<html>\x1b[2J", "\"<html>\\u{1b}[2J\" is not"),
    ] {
        assert_refused("ip_list", "list", &format!("192.0.2.1\n\n{line}\n"), 3, part);
    }
}

#[test]
fn warns_once_of_local_ranges_and_of_host_bits() {
    let list = "198.51.100.7/24\n10.1.0.0/16\n10.0.0.1\n0.0.0.0/8\n224.0.0.0/3\nfe80::1\n";
    let (found, log) = lines(list, &[from("198.51.100.0"), from("10.0.0.1")]);
    assert_eq!(found, [1, 3]);
    let warning = |start: &str| log.lines().filter(|line| line.contains(start)).collect::<Vec<_>>();
    assert_eq!(warning("list:1: a prefix has bits set past its length").len(), 1, "{log}");
    let [local] = warning("list:2: ")[..] else { panic!("{log}") };
    let ranges = ["private 10.0.0.0/8 (line 2 and 1 more)", "0.0.0.0/8 (line 4)", "fe80::/10 (line 6)", "multicast"];
    for part in ranges.into_iter().chain(["broadcast", "allow list", "`side`", "dry_run"]) {
        assert!(local.contains(part), "expected {part:?} in {local}");
    }
}

#[test]
fn the_examples_drop_and_allow() {
    let sandbox = Sandbox::new();
    let between = |src, dst| udp(socket(src), socket(dst), b"");
    let sources = ["198.51.100.10:1", "198.51.100.99:1", "192.0.2.200:1"];
    sandbox.capture("in.pcap", &sources.map(|src| between(src, "192.0.2.201:1")));
    for (name, dropped) in [("ip_list", 2), ("allow_list", 1)] {
        let config = example_config(name);
        sandbox.pktsieve(&["check", "-c", &config]).succeeded();
        let ran = sandbox.pktsieve(&["replay", "in.pcap", "-c", &config, "--as-port", "wan", "--json"]).succeeded();
        assert_eq!(ran.json()["dropped"], dropped, "{name}");
    }
}
