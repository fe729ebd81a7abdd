//! The forms that a list may take, and those that it may not.

use super::{judge, query};
use crate::support::*;

/// For each name, the line of the list that matches it, or 0.
fn lines(list: impl AsRef<[u8]>, names: &[&str]) -> Vec<u64> {
    let mut lines = vec![0; names.len()];
    let judged = judge(Backend::Native, list, &names.iter().map(|name| query(name)).collect::<Vec<_>>());
    for (packet, event) in judged.matched_packets().into_iter().zip(&judged.events) {
        lines[packet] = event["line"].as_u64().unwrap();
    }
    lines
}

#[test]
fn reads_every_form_however_it_is_saved() {
    let list = "[Adblock Plus 2.0]\n! Title: x\n # note\n\t\n  Plain.Example.  # why\n.dotted.example\n\
        127.0.0.1 localhost LocalHost.localdomain local\n255.255.255.255\tbroadcasthost\nfe80::1%lo0 localhost\n\
        ff02::1 ip6-allnodes\n0.0.0.0 0.0.0.0\n0.0.0.0 one.example\ttwo.example#why\n:: ip6-six.example\n\
        ||adblock.example^\nBÜCHER.example\n*.טעסט\n\u{feff}; joined\n_srv.ads*.example\u{a0}\nplain.example\n";
    let cases = [
        ("www.plain.example", 5),
        ("dotted.example", 6),
        ("localhost", 0),
        ("localhost.localdomain", 0),
        ("printer.local", 0),
        ("broadcasthost", 0),
        ("ip6-allnodes", 0),
        ("0.0.0.0", 0),
        ("127.0.0.1", 0),
        ("one.example", 12),
        ("two.example", 12),
        ("ip6-six.example", 13),
        ("adblock.example", 14),
        ("xn--bcher-kva.example", 15),
        ("a.xn--deba0ad", 16),
        ("xn--deba0ad", 0),
        ("_srv.ads.example", 18),
        ("_srv.ads.x.example", 0),
        ("example", 0),
    ];
    let utf16 = format!("\u{feff}{list}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [list.to_owned(), format!("\u{feff}{}", list.replace('\n', "\r\n")), list.to_uppercase()];
    for text in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(lines(text, &cases.map(|case| case.0)), cases.map(|case| case.1));
    }
    assert_eq!(lines("# nothing\n", &["example.com"]), [0]);
}

#[test]
fn reads_real_lists() {
    let Some(folder) = corpus("lists") else { return };
    for file in ["wsb-hosts.txt", "wsb-hosts-v6.txt", "wsb-domains-wildcard.txt"] {
        let text = std::fs::read_to_string(folder.join(file)).unwrap();
        let listed = text.lines().zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let (names, numbers): (Vec<String>, Vec<u64>) =
            listed.map(|(line, number)| (line.rsplit(' ').next().unwrap().replace('*', "zz"), number)).unzip();
        let names: Vec<&str> = names.iter().map(String::as_str).chain(["microsoft.com", "0.0.0.0"]).collect();
        assert!(names.len() > 300);
        assert_eq!(lines(&text, &names), [numbers, vec![0, 0]].concat(), "{file}");
    }
}

fn refusal(list: &[u8], parts: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write("bad.txt", list);
    sandbox.capture("in.pcap", &[]);
    sandbox.pktsieve(&["replay", "in.pcap", "--filter", "domains", "--arg", "list=bad.txt"]).failed(2, parts);
}

#[test]
fn refuses_what_is_not_a_name_at_its_line() {
    let cases = [
        ("https://example.com/", "name alone"),
        ("example.com:443", "name alone"),
        ("192.0.2.1", "ip_list"),
        ("2001:db8::/32", "ip_list"),
        ("0.0.0.0 192.0.2.1", "ip_list"),
        ("|https://example.com", "write ||name^ alone"),
        ("@@/banner/", "write @@||name^ alone"),
        ("Blocked domains", "one name a line"),
        ("1,example.com", "has a \",\""),
        ("example..com", "extra dot"),
        (".", "extra dot"),
        ("bü*.example", "write that label out"),
        ("a\u{fffd}.example", "xn--"),
        ("a\x1b.example", "\\u{1b}"),
        (&"x".repeat(64), "at most 63"),
        (&"x.".repeat(128), "at most 253"),
    ];
    for (line, remedy) in cases {
        refusal(format!("fine.example\n\n{line}\n").as_bytes(), &["bad.txt:3", remedy]);
    }
    refusal(b"# caf\xe9\ncaf\xe9.example\n", &["bad.txt:2", "UTF-8"]);
}

#[test]
fn refuses_an_inline_entry_of_several_lines() {
    let sandbox = Sandbox::new();
    for entry in [r"# ads\nexample.com", r"example.com # ads\rexample.net"] {
        sandbox.write("c.toml", format!("[[filters]]\nuse = 'domains'\nargs.list = ['a.test', \"{entry}\"]"));
        sandbox.pktsieve(&["check", "-c", "c.toml"]).failed(2, &["entry 2", "several lines"]);
    }
}

#[test]
fn limits_the_wildcards_under_one_domain() {
    let full: String = (0..1000).map(|number| format!("n{number}-*.example.com\n")).collect();
    assert_eq!(lines(full.repeat(2) + "n*.example.net", &["n999-a.example.com", "n1000-a.example.com"]), [1000, 0]);
    refusal((full + "*.example.com").as_bytes(), &["bad.txt:1001", "more than 1000", "under \"example.com\""]);
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn refuses_more_than_ten_million_entries() {
    refusal(&b"a\n".repeat(10_000_001), &["bad.txt:10000001", "more than 10000000 entries"]);
}
