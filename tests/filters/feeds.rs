//! Lists of several files, with bad lines, guards and exceptions.

use serde_json::{Value, json};

use crate::support::*;

fn from(address: &str) -> Vec<u8> {
    let to = if address.contains(':') { "[fd00::1]:9" } else { "198.18.0.1:9" };
    udp((address.parse::<std::net::IpAddr>().unwrap(), 9).into(), socket(to), b"x")
}

fn query(name: &str) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    let message = [vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], labels.collect(), vec![0, 0, 1, 0, 1]].concat();
    udp(socket("192.0.2.1:999"), socket("192.0.2.2:53"), &message)
}

fn config(filter: &str, list: &str) -> String {
    let argument = if ["literals", "regex"].contains(&filter) { "patterns" } else { "list" };
    let argument = if filter == "acl" { "rules" } else { argument };
    format!("[[filters]]\nuse = '{filter}'\nargs.{argument} = {list}\n")
}

fn judge(sandbox: &Sandbox, filter: &str, list: &str, frames: &[Vec<u8>]) -> Judged {
    sandbox.judge(Backend::Native, &config(filter, list), &sandbox.capture("in.pcap", frames), &[])
}

fn check(sandbox: &Sandbox, filter: &str, list: &str) -> Ran {
    sandbox.write("c.toml", config(filter, list));
    sandbox.pktsieve(&["check", "-c", "c.toml"])
}

#[test]
fn each_hit_names_its_own_file_and_line() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("feeds/old")).unwrap();
    sandbox.write("a.txt", "# ours\n192.0.2.1\n\n");
    sandbox.write("feeds/b", "\u{feff}nonsense\r\n192.0.2.2\r\n192.0.2.999\r\n192.0.2.3");
    sandbox.write("feeds/c", "192.0.2.4\n203.0.113.7/24");
    ["feeds/.d", "feeds/b~", "feeds/e.part", "feeds/old/f"].iter().for_each(|it| _ = sandbox.write(it, "192.0.2.5"));
    let frames: Vec<_> = (1..=5).map(|host| from(&format!("192.0.2.{host}"))).collect();
    let judged = judge(&sandbox, "ip_list", "{ files = ['a.txt', 'feeds/', 'feeds/c'], bad_lines = 'Skip' }", &frames);
    let places = |hits: &[Value]| hits.iter().map(|hit| json!([hit["file"], hit["line"]])).collect::<Value>();
    let wanted = json!([["a.txt", 2], ["feeds/b", 2], ["feeds/b", 4], ["feeds/c", 1]]);
    assert_eq!(places(&judged.events), wanted);
    assert_eq!(places(judged.report["filters"]["ip_list"]["rules"].as_array().unwrap()), wanted);
    for part in ["feeds/b:1: ", "feeds/b:3: ", "feeds/b: bad lines skipped: 2", "past its length (line 2)"] {
        assert!(judged.stderr.contains(part), "{}", judged.stderr);
    }
    let replay = ["replay", "in.pcap", "-c", "judge.toml", "-w", "feeds/c"];
    sandbox.pktsieve(&replay).failed(2, &["also an input"]);
}

#[test]
fn every_kind_of_list_names_its_bad_lines_or_skips_them() {
    let sandbox = Sandbox::new();
    let kinds = [
        ("ip_list", "192.0.2.1", "x"),
        ("domains", "a.example", "a b"),
        ("literals", "evil", r"\q"),
        ("regex", "evil", "("),
        ("acl", "drop udp", "what"),
    ];
    for (filter, good, bad) in kinds {
        sandbox.write("list", format!("{good}\n{}", format!("{bad}\n").repeat(60)));
        let refused = check(&sandbox, filter, "'list'").failed(2, &["list:2: ", "list:51: ", "than these 50"]);
        assert!(!refused.stderr.contains("list:52: "));
        let skipped = check(&sandbox, filter, "{ files = 'list', bad_lines = 'skip' }").succeeded().stderr;
        assert!(skipped.contains("skipped: 60") && skipped.contains("list:4: ") && !skipped.contains("list:5: "));
    }
}

#[test]
fn a_feed_that_is_no_list_or_covers_too_much_is_refused() {
    let sandbox = Sandbox::new();
    let cases = [
        ("ip_list", "# nothing today\n", "has 0 addresses", Some("min_entries = 0")),
        ("ip_list", "0.0.0.0/1\n0.0.0.0/2\n128.0.0.0/2\n", "covers 75%", Some("max_coverage = 0.75")),
        ("ip_list", "::/0\n", "covers 100%", Some("max_coverage = 1")),
        ("domains", "a.example\n*\n", "covers 100%", Some("max_coverage = 1")),
        ("literals", "\n<!DOCTYPE html>\n<p>Sorry", "is a web page", None),
        ("domains", "a.example\n@@||*^\n", "covers 100%", Some("max_coverage = 1")),
        ("literals", "<!-- blocked -->\n<html>", "is a web page", None),
        ("literals", "\0\0\0\0", "only NUL bytes", None),
    ];
    for (filter, text, cause, remedy) in cases {
        sandbox.write("feed", text);
        check(&sandbox, filter, "{ files = ['feed'], bad_lines = 'skip' }").failed(2, &["feed ", cause]);
        remedy.inspect(|key| _ = check(&sandbox, filter, &format!("{{ files = ['feed'], {key} }}")).succeeded());
    }
    let mistakes = [
        ("{ file = 'feed' }", "did you mean \"files\""),
        ("{ bad_lines = 'skip' }", "name its files"),
        ("{ files = 'feed', bad_lines = 'skipp' }", "did you mean \"skip\""),
        ("{ files = 'feed', max_shrink = 50 }", "from 0 to 1"),
        ("{ files = 'feed', except = ['a'] }", "only addresses and domains"),
    ];
    mistakes.iter().for_each(|(list, remedy)| _ = check(&sandbox, "literals", list).failed(2, &[remedy]));
}

#[test]
fn an_exception_beats_every_address_entry() {
    let sandbox = Sandbox::new();
    sandbox.write("feed", "192.0.2.9\n192.0.2.0/24\n10.0.0.0/8\n2001:db8::/32\n");
    let list = "{ files = 'feed', except = ['192.0.2.8/30', '10.0.0.0/8', '2001:db8::5'] }";
    let sources = ["192.0.2.7", "192.0.2.8", "192.0.2.9", "192.0.2.12", "10.1.1.1", "2001:db8::5", "2001:db8::6"];
    let judged = judge(&sandbox, "ip_list", list, &sources.map(from));
    assert_eq!(judged.matched_packets(), [0, 3, 6]);
    assert!(!judged.stderr.contains("local network"), "{}", judged.stderr);
}

#[test]
fn an_exception_beats_every_domain_entry() {
    let sandbox = Sandbox::new();
    sandbox
        .write("feed", "@@||ok.ads.test^\n||ads.test^\nx.ok.ads.test\ncdn*.ads.test\nsame.test\nimg*.b.test\nb.test");
    sandbox.write("allowed", "Same.test\ncdn*.ads.test\nimg1.b.test\n");
    let cases = [
        ("ads.test", true),
        ("ok.ads.test", false),
        ("x.ok.ads.test", false),
        ("nok.ads.test", true),
        ("a.cdn7.ads.test", false),
        ("same.test", false),
        ("img1.b.test", false),
        ("img2.b.test", true),
    ];
    let judged =
        judge(&sandbox, "domains", "{ files = 'feed', except = 'allowed' }", &cases.map(|(name, _)| query(name)));
    assert_eq!(judged.matched_packets(), (0..cases.len()).filter(|at| cases[*at].1).collect::<Vec<_>>());
    assert_eq!(judged.events.iter().map(|event| event["line"].clone()).collect::<Value>(), json!([2, 2, 6]));
}

#[test]
fn patterns_that_look_like_comments_or_are_very_short_get_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "evil\n#\n# from a feed\nab\n");
    let warnings = check(&sandbox, "literals", "'list'").succeeded().stderr;
    assert!(warnings.contains("list:2: \"#\" (and 1 more) looks like a comment"), "{warnings}");
    assert!(warnings.contains("list:4: \"ab\" is so short"), "{warnings}");
    sandbox.write("list", "#!/bin/sh\n\\x23\n\\x61b\n");
    assert!(!check(&sandbox, "literals", "'list'").succeeded().stderr.contains("warning"));
}
