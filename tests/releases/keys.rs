//! The keys of everything that is printed as JSON, and the metrics.

use std::fs::File;

use serde_json::Value;

use crate::release::{Facts, Release};
use crate::support::*;

/// The chain that most other tests use too, so that its kernel is in the cache.
const CHAIN: &str = "--filter literals --arg patterns=['passwd']";
const CAPTURE: &str = "captures/traffic.pcap";

/// Its filters have between them every kind of state that a summary shows.
const DAEMON: &str = r#"
control = { socket = "control.sock", metrics = "127.0.0.1:9464" }
ports.loop = { interface = "lo" }
filters = [
    { use = "literals", args.patterns = ["evil"], action = ["event", "count"] },
    { use = "sample", args.one_in = 1 },
]
"#;

/// Adds the path of each key, and the type of each value that is not null.
fn add_keys(path: &str, value: &Value, facts: &mut Facts) {
    facts.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(&format!("{path}[]"), item, facts));
            "array"
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| add_keys(&format!("{path}.{key}"), member, facts));
            "object"
        }
    };
    facts.insert(format!("{path}: {kind}"));
}

fn add_lines(path: &str, lines: &[u8], facts: &mut Facts) {
    let lines = serde_json::Deserializer::from_slice(lines).into_iter();
    lines.for_each(|line| add_keys(path, &line.unwrap(), facts));
}

#[test]
fn every_json_key_of_the_commands_is_kept() {
    for release in Release::all() {
        let mut facts = Facts::new();
        for (name, line) in [
            ("filters", "filters".to_owned()),
            ("devices", "devices".into()),
            ("bench --list", "bench --list".into()),
            ("replay", format!("replay {CAPTURE} {CHAIN} --events events")),
            ("explain", format!("explain {CAPTURE} {CHAIN} -p 1-")),
        ] {
            add_lines(name, &release.run(&format!("{line} --json")).stdout, &mut facts);
        }
        add_lines("replay --events", &release.sandbox.read("events"), &mut facts);
        let talkers = release.simulate(&format!("replay {CAPTURE} -c config/top_talkers.toml --json"));
        add_keys("replay", &talkers.json(), &mut facts);

        // Which of these values are null, and what `changes` holds, depends on the machine.
        let mut measured = Facts::new();
        for (name, line) in [
            ("doctor", "doctor".to_owned()),
            ("bench", format!("bench {CAPTURE} {CHAIN} --runs 1 --device auto")),
            ("tune", format!("tune {CAPTURE} {CHAIN} --only batches_in_flight --budget 1h")),
        ] {
            add_keys(name, &release.run(&format!("{line} --json")).json(), &mut measured);
        }
        facts.extend(measured.into_iter().filter(|fact| !fact.contains(':') && !fact.contains(".changes.")));
        release.assert_kept("keys", &facts);
    }
}

/// Each family with its type, and each series with its labels. Those of buckets and devices may change.
fn metrics(page: &str) -> Facts {
    let mut facts: Facts = found("(?m)^# TYPE (.*)", page).into_iter().collect();
    for series in found(r"(?m)^(pktsieve_.*) \S+$", page) {
        let name = series.split('{').next().unwrap();
        let labels = found(r#"[{,]((?:le|device|version)=|\w+="[^"]*")"#, &series);
        facts.insert(name.to_owned());
        facts.extend(labels.iter().map(|label| format!("{name}{{{label}}}")));
    }
    facts
}

#[test]
fn every_json_key_and_metric_of_the_daemon_is_kept() {
    let Some(()) = needs_own_loopback() else { return };
    for release in Release::all() {
        let (sandbox, mut facts) = (&release.sandbox, Facts::new());
        let daemon = LoopbackDaemon::start(sandbox, DAEMON);
        let mut follow = sandbox.command(&["ctl", "--socket", "control.sock", "events"]);
        let mut follower = follow.stdout(File::create(sandbox.path("events")).unwrap()).spawn().unwrap();
        assert!(eventually(|| {
            daemon.send("evil", 1);
            sandbox.read("events").contains(&b'\n')
        }));
        for question in ["stats", "buffer list", "buffer read packets_in_sample"] {
            let answer = release.run(&format!("ctl --socket control.sock {question} --json"));
            add_keys(&format!("ctl {question}"), &answer.json(), &mut facts);
        }
        release.assert_kept("metrics", &metrics(&daemon.metrics()));
        add_keys("run", &daemon.stop(), &mut facts);
        assert!(follower.wait().unwrap().success());
        add_lines("ctl events", &sandbox.read("events"), &mut facts);
        release.assert_kept("daemon_keys", &facts);
    }
}
