//! The forms in which rules come, and the arguments that change them.

use serde_json::json;

use super::messages::{OK, get, gzip};
use super::scene::{CLIENT, Scene};
use super::{Outcome, config, numbered};
use crate::support::*;

fn rule(sid: u32, more: &str) -> String {
    format!("alert udp any any -> any any (content:\"ping\"; {more} sid:{sid};)\n")
}

fn pings() -> Scene {
    let mut scene = Scene::default();
    scene.talk("first", 9).datagram(CLIENT, "ping").datagram(CLIENT, "ping");
    scene.talk("second", 9).datagram(CLIENT, "ping");
    scene
}

#[track_caller]
fn load(sandbox: &Sandbox, rules: &str, more: &str) -> Outcome {
    pings().replay(sandbox, Backend::Native, &config(rules, more))
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, rules: &str, more: &str, parts: &[&str]) {
    sandbox.write("refused.toml", config(rules, more));
    sandbox.pktsieve(&["check", "-c", "refused.toml"]).failed(2, parts);
}

#[test]
fn folders_archives_and_odd_text() {
    let (sandbox, mut archive) = (Sandbox::new(), tar::Builder::new(Vec::new()));
    for (name, text) in [("rules/a.rules", rule(4, "")), ("rules/LICENSE", rule(90, ""))] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    let windows = format!("\u{feff}{}\n  # {}", rule(1, "\\\n  nocase;"), rule(91, "")).replace('\n', "\r\n");
    sandbox.write("all/windows.rules", windows);
    sandbox.write("all/deeper/packed.rules.gz", gzip(rule(2, "")));
    sandbox.write("all/packed.rules.zst", zstd::encode_all(rule(3, "").as_bytes(), 1).unwrap());
    sandbox.write("all/download.tar.gz", gzip(archive.into_inner().unwrap()));
    sandbox.write("all/notes.txt", rule(92, ""));
    assert_eq!(load(&sandbox, "all", "strict = true").sids(), [1, 2, 3, 4]);
    assert_eq!(load(&sandbox, "all/download.tar.gz", "").sids(), [4]);

    sandbox.write("empty/notes.txt", "");
    sandbox.write("download.zip", b"PK\x03\x04");
    assert_refused(&sandbox, "empty", "", &["empty has no file whose name ends in .rules"]);
    assert_refused(&sandbox, "download.zip", "", &["download.zip", "unpack it"]);
    assert_refused(&sandbox, "missing.rules", "", &["missing.rules"]);
}

#[test]
fn the_configs_beside_the_rules_give_classes_and_thresholds() {
    let sandbox = Sandbox::new();
    let rules = [rule(1, "classtype:probe;"), rule(2, "classtype:probe; priority:4;"), rule(3, ""), rule(4, "")];
    sandbox.write("a.rules", rules.concat());
    sandbox.write("classification.config", "# classes\nconfig classification: probe,A probe,2\n");
    let thresholds = "threshold gen_id 1, sig_id 1, type limit, track by_src, count 1, seconds 60\n\
                      suppress gen_id 1, sig_id 2, track by_src, ip 10.0.0.1\n\
                      suppress gen_id 1, sig_id 3\n\
                      rate_filter gen_id 1, sig_id 4, track by_rule, count 2, seconds 60, new_action drop, timeout 9\n";
    sandbox.write("threshold.config", thresholds);
    let mut alerts = load(&sandbox, "a.rules", "").alerts;
    alerts.sort_by_key(super::sid);
    let told = alerts.iter().map(|it| {
        let alert = &it["alert"];
        json!([alert["signature_id"], it["pcap_cnt"], alert["category"], alert["severity"], alert["action"]])
    });
    let expected = json!([
        [1, 1, "A probe", 2, "allowed"],
        [1, 3, "A probe", 2, "allowed"],
        [2, 3, "A probe", 4, "allowed"],
        [4, 1, "", 3, "allowed"],
        [4, 2, "", 3, "allowed"],
        [4, 3, "", 3, "blocked"]
    ]);
    assert_eq!(json!(told.collect::<Vec<_>>()), expected);
    sandbox.write("threshold.config", "\nsupress gen_id 1, sig_id 3\n");
    assert_refused(&sandbox, "a.rules", "", &["threshold.config:2", "supress"]);
}

#[test]
fn arguments_set_variables_and_choose_rules() {
    let sandbox = Sandbox::new();
    sandbox.write("all/a.rules", [rule(1, ""), rule(2, "classtype:probe;"), rule(10, ""), rule(11, "")].concat());
    sandbox.write("all/b.rules", rule(20, "").replacen("any any -> any any", "$HOME_NET any -> any $MINE", 1));
    let cases: [(&str, &[u64]); 5] = [
        ("", &[1, 2, 10, 11]),
        ("vars = { MINE = '[7:9]' }", &[1, 2, 10, 11, 20]),
        ("vars = { MINE = '9', HOME_NET = '[172.16.0.0/12]' }", &[1, 2, 10, 11]),
        ("disable = [1, '10-11']", &[2]),
        ("disable = ['classtype:probe', 'file:b.rules']\nstrict = true", &[1, 10, 11]),
    ];
    for (more, sids) in cases {
        assert_eq!(load(&sandbox, "all", more).sids(), sids, "{more}");
    }
    assert_refused(&sandbox, "all", "vars = { HOME_NET = '10.0.0.300' }", &["HOME_NET", "10.0.0.300"]);
    assert_refused(&sandbox, "all", "disable = ['sometimes']", &["sometimes", "classtype:NAME"]);
    assert_refused(&sandbox, "all", "strict = true", &["b.rules:1", "sid 20", "$MINE"]);
}

#[test]
fn a_rule_that_cannot_run_exactly_is_skipped_and_counted_by_cause() {
    let sandbox = Sandbox::new();
    let rules = [
        r#"udp content:"ping";"#,
        r#"udp content:"ping"; depth:2;"#,
        r#"udp content:"|7";"#,
        r#"http http.uri; content:"a"; flow:to_client;"#,
        r#"udp content:"ping"; lua:a.lua;"#,
        r#"udp content:"ping"; requires:version >= 99;"#,
        r#"modbus content:"ping";"#,
        "log udp any any -> any any ()",
        "alert udp $NOWHERE any -> any any ()",
        r#"udp pcre:"/ping(/";"#,
    ];
    sandbox.write("a.rules", numbered(rules) + &rule(1, "rev:2; msg:\"newer\";"));
    let outcome = load(&sandbox, "a.rules", "");
    let causes =
        json!({"syntax": 3, "keyword": 2, "protocol": 1, "action": 1, "variable": 1, "regex": 1, "duplicate": 1});
    assert_eq!((&outcome.rules()["loaded"], &outcome.rules()["skipped"]), (&json!(1), &causes));
    assert_eq!(outcome.alerts.iter().map(|it| &it["alert"]["signature"]).collect::<Vec<_>>(), ["newer"; 3]);
}

#[test]
fn snorts_rules_keep_their_meaning() {
    let (mut scene, sandbox) = (Scene::default(), Sandbox::new());
    scene.exchange("web", 80, &[&get("/Shop/cart"), OK]);
    scene.talk("udp", 9).datagram(CLIENT, "ping!");
    let snort_2 = [
        r#"tcp file_data; content:"ok"; content:"200"; http_stat_code; fast_pattern:only;"#,
        "udp dsize:5<>9;",
        r#"udp content:"ping"; isdataat:1,relative;"#,
    ];
    let snort_3 = [
        "alert http (\n  http_uri;\n  content:\"/shop\",nocase,depth 5;\n  content:\"cart\",distance 1;)",
        r#"udp content:"ping",fast_pattern; bufferlen:1,relative;"#,
        r#"tcp content:"cart"; http_method; content:"POST"; service:http;"#,
    ];
    for (rules, more) in [(snort_2, "syntax = 'snort2'"), (snort_3, "")] {
        sandbox.write("a.rules", numbered(rules));
        let outcome = scene.replay(&sandbox, Backend::Native, &config("a.rules", more));
        assert_eq!((outcome.sids(), outcome.skipped()), (vec![1, 2], 0), "{rules:?}");
    }
}

#[test]
fn slips_that_would_hide_alerts_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.rules", "");
    assert_refused(&sandbox, "empty.rules", "strict = true", &["no rules"]);
    sandbox.write("one.rules", rule(1, ""));
    let ran = sandbox.pktsieve(&["check", "one.rules", "--arg", "vars={HOMENET='any',HOME_NET='any'}"]).succeeded();
    assert!(ran.stderr.contains("variable \"HOMENET\"") && !ran.stderr.contains("HOME_NET"), "{}", ran.stderr);
    sandbox.write("threshold.config", "suppress gen_id 1, sig_id 1, ip 192.0.2.1");
    assert_refused(&sandbox, "one.rules", "", &["threshold.config:1", "track"]);
}
