//! What the commands say of Suricata's and Snort's rules.

use std::process::Command;

use serde_json::{Value, json};

use crate::assert_has;
use crate::support::{Ran, Sandbox, datagram};

const RULES: &str = "alert udp any any -> any any (msg:\"bad\x1b[2J\"; content:\"evil\"; sid:1;)
drop udp any any -> any any (msg:\"worse\"; content:\"evil\"; content:\"plan\"; distance:0; sid:2;)
alert udp any any -> any any (no_such_keyword; sid:3;)
alert udp $OFFICE any -> any any (content:\"memo\"; sid:4;)
";
const FILTER: [&str; 4] = ["--filter", "signatures", "--arg", "rules=rules/my.rules"];
const CONFIG: &str = "[[filters]]\nuse = 'signatures'\nargs.rules = ['rules']\n";

fn folder() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("rules/my.rules", RULES);
    sandbox.write("site.toml", CONFIG);
    sandbox.capture("in.pcap", &["good", "evil", "evil plan"].map(datagram));
    sandbox
}

#[test]
fn check_lists_every_skipped_rule_of_a_file_a_folder_an_archive_or_a_config() {
    let sandbox = folder();
    Ran::of(Command::new("tar").args(["czf", "all.tar.gz", "rules"]).current_dir(sandbox.path(""))).succeeded();
    for subject in [&["rules/my.rules"][..], &["rules"], &["all.tar.gz"], &["-c", "site.toml"]] {
        let ran = sandbox.pktsieve(&[&["check"], subject].concat()).succeeded();
        let counts = "rules loaded 2, skipped 2 (keyword 1, variable 1)\n";
        assert_has(&ran.text(), &["skipped (keyword) ", "my.rules:3: sid 3: ", "my.rules:4: sid 4: ", counts]);
        assert!(!ran.stderr.contains("pktsieve check"), "{}", ran.stderr);
    }
    let mended = sandbox.pktsieve(&["check", "rules", "--arg", "vars={OFFICE='192.0.2.1'}", "--arg", "disable=3"]);
    assert_eq!(mended.succeeded().text(), "rules: ok\nrules loaded 3, disabled 1\n");

    let many: String = (1..=30).map(|sid| format!("alert udp any any -> any any (nothing; sid:{sid};)\n")).collect();
    sandbox.write("many.rules", many);
    sandbox.pktsieve(&["check", "many.rules"]).failed(2, &["30 of 30 rules cannot run", "many.rules:30: sid 30"]);
    sandbox.pktsieve(&["check", "rules", "--arg", "strict=true"]).failed(2, &["2 of 4 rules cannot run"]);
    sandbox.pktsieve(&["check", "absent.rules"]).failed(2, &["cannot read absent.rules"]);
    sandbox.pktsieve(&["check", "-c", "many.rules"]).failed(2, &["run `pktsieve check many.rules`"]);
    sandbox.pktsieve(&["check", "mine.cl", "--arg", "a=1"]).failed(2, &["--arg is for rules"]);
}

#[test]
fn the_summary_names_rules_by_sid_and_leaves_out_zeroes() {
    let ran = folder().pktsieve(&[&["replay", "in.pcap", "--arg", "profile=true"], &FILTER[..]].concat()).succeeded();
    let counts = "signatures: rules loaded 2, skipped 2 (keyword 1, variable 1)\n";
    assert_has(&ran.stderr, &["signatures, sid 1 bad\\u{1b}[2J", counts, "dearest rules", "\nsid 2 worse"]);
    assert!(ran.stderr.contains("signatures.alerts") && !ran.stderr.contains("signatures.gaps"), "{}", ran.stderr);
}

#[test]
fn the_log_takes_the_place_of_no_input() {
    let sandbox = folder();
    sandbox.write("rules/threshold.config", "");
    for (chain, input) in [(&["-c", "site.toml"][..], "rules/my.rules"), (&FILTER, "rules/threshold.config")] {
        sandbox.pktsieve(&[&["replay", "in.pcap", "--eve", input], chain].concat()).failed(2, &["also an input"]);
    }
    assert_eq!(sandbox.read("rules/my.rules"), RULES.as_bytes());
    sandbox.write("rules/eve.json", "");
    sandbox.pktsieve(&["replay", "in.pcap", "-c", "site.toml", "--eve", "rules/eve.json"]).succeeded();
    assert_has(&String::from_utf8_lossy(&sandbox.read("rules/eve.json")), &["\"signature_id\":2"]);
}

#[test]
fn explain_shows_all_alerts_and_why_one_sid_did_or_did_not_match() {
    let sandbox = folder();
    let explain = |more: &[&str]| sandbox.pktsieve(&[&["explain", "in.pcap"], more].concat());
    let output = explain(&["-c", "site.toml", "--sid", "2", "--json"]).succeeded().text();
    let parts: Vec<Value> =
        output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["filters"][0].clone()).collect();
    let column = |key: &str| json!(parts.iter().map(|part| &part[key]).collect::<Vec<_>>());
    let misses = ["evil", "plan"].map(|word| format!("no match: it fails at content:\"{word}\""));
    assert_eq!(column("explanations"), json!([[misses[0]], [misses[1]], ["it matches"]]));
    assert_eq!([column("sid"), column("line")], [json!([null, 1, 2]), json!([null, 1, 2])]);
    assert_eq!([&parts[2]["file"], &parts[2]["text"]], ["rules/my.rules", RULES.lines().nth(1).unwrap()]);

    assert_has(
        &explain(&["-c", "site.toml"]).succeeded().text(),
        &[
            "signatures: match, sid 2 at rules/my.rules:2\n  rule       drop udp",
            "alert      sid 1 at rules/my.rules:1: bad\\u{1b}[2J",
            "alert      sid 2 at rules/my.rules:2: worse",
            "verdict    drop, by signatures",
        ],
    );
    explain(&["-c", "site.toml", "--sid", "3"]).failed(2, &["it is skipped", "my.rules:3"]);
    explain(&["--sid", "3"]).failed(2, &["--sid: no filter is `signatures`"]);

    let other = "[[filters]]\nuse = 'signatures'\nargs.rules = 'alert udp any any -> any any (dsize:99; sid:9;)'\n";
    sandbox.write("two.toml", format!("{other}{CONFIG}"));
    assert_has(&explain(&["-c", "two.toml", "--sid", "2"]).succeeded().text(), &["why        sid 2: it matches"]);
    explain(&["-c", "two.toml", "--sid", "3"]).failed(2, &["it is skipped"]);
}

#[test]
fn a_case_expects_the_exact_set_of_sids() {
    let sandbox = folder();
    let case = |alerts| format!("[[cases]]\nname = 'a'\npackets = [{{ payload = 'evil plan', alerts = {alerts} }}]\n");
    sandbox.write("a.test.toml", format!("{CONFIG}{}", ["[2, 1]", "[1]", "[1, 2, 4]"].map(case).concat()));
    let report = sandbox.pktsieve(&["test"]).failed(1, &[]).text();
    assert_has(&report, &["alerts: expected 1, got 1, 2", "alerts: expected 1, 2, 4, got 1, 2", "1 passed, 2 failed"]);
    sandbox.write("a.test.toml", format!("[[filters]]\nuse = 'dedup'\n{}", case("[]")));
    sandbox.pktsieve(&["test"]).failed(2, &["alerts: no filter is `signatures`"]);
}

#[test]
fn a_rule_among_patterns_or_regexes_is_pointed_to_signatures() {
    let sandbox = folder();
    let advice = "list:2: this looks like a Suricata or Snort rule";
    for filter in ["literals", "regex"] {
        let replay = |line: &str| {
            sandbox.write("list", format!("evil\n{line}\n"));
            sandbox.pktsieve(&["replay", "in.pcap", "--filter", filter, "--arg", "patterns=list"])
        };
        assert_has(&replay("alert tcp any any -> any any (dsize:1; sid:1;)").succeeded().stderr, &[advice]);
        replay(r#"alert tcp any any -> any any (pcre:"/\q(/"; sid:1;)"#).failed(2, &[advice, "`signatures`"]);
        assert!(!replay("alert (1);(2)").succeeded().stderr.contains("Suricata"));
    }
}
