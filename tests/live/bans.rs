//! Entries that are added to running lists: their look-up, their expiry, and the state folder.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::ctl::CONTROL;
use crate::daemon::Daemon;
use crate::mode::Mode;
use crate::net::*;
use crate::support::*;
use crate::wire::Wire;

const MARKER: &str = "203.0.113.1";

fn from(source: &str, port: u16, payload: &[u8]) -> Vec<u8> {
    udp(socket(&format!("{source}:1000")), socket(&format!("192.0.2.2:{port}")), payload)
}

/// Which of the frames cross.
fn crossing((left, right): &(Wire, Wire), frames: &[Vec<u8>]) -> Vec<bool> {
    let marker = from(MARKER, 9, b"the last");
    left.send_all(&[frames, std::slice::from_ref(&marker)].concat());
    let crossed: Vec<_> =
        std::iter::repeat_with(|| right.receive(PATIENCE).unwrap()).take_while(|it| *it != marker).collect();
    frames.iter().map(|frame| crossed.contains(frame)).collect()
}

fn hits(daemon: &Daemon, filter: &str) -> Value {
    let rules = daemon.stats()["filters"][filter]["rules"].as_array().unwrap().clone();
    Value::Object(rules.iter().map(|rule| (rule["entry"].as_str().unwrap().into(), rule["hits"].clone())).collect())
}

fn ports() -> String {
    Mode::Packet.ports(1) + CONTROL
}

#[test]
fn added_entries_rank_among_the_lists_own_before_and_after_they_are_compiled_in() {
    let Some(net) = Net::new() else { return };
    let filters = "[[filters]]\nuse = 'ip_list'\nargs.list = { files = [], except = ['10.9.9.9'] }\nname = 'empty'\n\
        [[filters]]\nuse = 'ip_list'\nargs.list = ['10.1.0.0/16', '10.1.1.1']\n\
        [[filters]]\nuse = 'domains'\nargs.list = ['a.b.example', '@@||ok.example^']\n\
        [[filters]]\nuse = 'literals'\nargs.patterns = ['second']\n\
        [[filters]]\nuse = 'acl'\nargs.rules = ['forward udp to any port 7']\n";
    let (daemon, wires) = (Daemon::start(&net, &(ports() + filters)), net.wires());
    let added = [
        ("empty", &["10.9.0.0/16"][..]),
        ("ip_list", &["10.8.8.8", "10.0.0.0/14", "10.1.1.0/24"]),
        ("domains", &["example", "x.a.b.example"]),
        ("literals", &["gone", "first", "third"]),
        ("acl", &["drop udp to any port 7-8"]),
    ];
    added.iter().for_each(|(list, entries)| _ = daemon.ctl(&[&["list", "add", list], *entries].concat()));
    daemon.ctl(&["list", "remove", "ip_list", "10.8.8.8"]);
    daemon.ctl(&["list", "remove", "literals", "gone"]);
    let query = |name: &str| {
        let labels: Vec<u8> =
            name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect();
        from(MARKER, 53, &[b"\0\0\0\0\0\x01\0\0\0\0\0\0", &labels[..], b"\0\0\x01\0\x01"].concat())
    };
    let dropped = [
        ["10.9.0.1", "10.1.1.1", "10.1.1.2", "10.1.2.2", "10.2.2.2"].map(|source| from(source, 9, b"")).to_vec(),
        ["c.example", "y.a.b.example", "x.a.b.example"].map(query).to_vec(),
        ["first second", "second third", "third"].map(|text| from(MARKER, 9, text.as_bytes())).to_vec(),
        vec![from(MARKER, 8, b"")],
    ]
    .concat();
    let passed = [from("10.9.9.9", 9, b""), from("10.8.8.8", 9, b""), query("ok.example"), from(MARKER, 7, b"gone")];
    for round in 1..=2 {
        assert_eq!((crossing(&wires, &dropped), crossing(&wires, &passed)), (vec![false; 12], vec![true; 4]));
        let expected = [
            ("ip_list", &["10.1.1.1", "10.1.1.0/24", "10.1.0.0/16", "10.0.0.0/14"][..]),
            ("domains", &["example", "a.b.example", "x.a.b.example"]),
            ("literals", &["first", "second", "third"]),
        ];
        for (filter, entries) in expected {
            assert_eq!(hits(&daemon, filter), entries.iter().map(|entry| (*entry, round)).collect::<Value>());
            // More than fit beside a table.
            let filler = |n| {
                if filter == "ip_list" {
                    format!("11.{round}.{}.{}\n", n / 256, n % 256)
                } else {
                    format!("n{round}x{n}.test\n")
                }
            };
            daemon.write("more", (0..1100).map(filler).collect::<String>());
            daemon.ctl(&["list", "add", filter, "--file", "more"]);
        }
    }
    let why = |subject| serde_json::from_str::<Value>(&daemon.ctl(&["why", subject, "--json"])).unwrap();
    let brief = |subject| {
        why(subject).as_array().unwrap().iter().map(|it| json!([it["action"], it["entry"]])).collect::<Value>()
    };
    assert_eq!(brief("10.1.2.2"), json!([["drop", "10.1.0.0/16"], ["drop", "10.0.0.0/14"]]));
    assert_eq!(brief("10.9.9.9"), json!([["exception", "10.9.9.9"], ["drop", "10.9.0.0/16"]]));
    assert_eq!(brief("WWW.ok.example."), json!([["exception", "@@||ok.example^"], ["drop", "example"]]));
    assert_eq!(brief("first.test"), json!([["drop", "first"]]));
    assert_eq!(daemon.ctl(&["why", "10.8.8.8"]), "no entry matches \"10.8.8.8\"\n");
    daemon.ctl_fails(&["why", "10.0.0.0/8"], 2, "one address or name");
}

#[test]
fn changes_outlast_a_crash_and_bans_expire() {
    let Some(net) = Net::new() else { return };
    let (state, wires) = (tempfile::tempdir().unwrap(), net.wires());
    let config = format!(
        "{}state = {:?}\n[[filters]]\nuse = 'ip_list'\nname = 'bans'\nargs.list = ['10.0.0.1']\n",
        ports(),
        state.path()
    );
    let probes = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"].map(|source| from(source, 9, b""));
    let mut daemon = Daemon::start(&net, &config);
    daemon.ctl(&["list", "remove", "bans", "10.0.0.1"]);
    daemon.ctl(&["list", "add", "bans", "10.0.0.2", "10.0.0.5"]);
    assert_eq!(
        daemon.ctl(&["list", "add", "bans", "10.0.0.3", "--ttl", "1h"]),
        "bans.list: added 1 (\"10.0.0.3\") for 1h\n"
    );
    daemon.ctl(&["list", "remove", "bans", "10.0.0.5"]);
    daemon.ctl(&["list", "add", "bans", "10.0.0.4", "--ttl", "1s"]);
    daemon.await_log("expired 1 (\"10.0.0.4\")", 1);
    for _ in 0..2 {
        assert_eq!(crossing(&wires, &probes), [true, false, false, true, true]);
        assert_eq!(daemon.ctl(&["list", "changes", "bans"]), "+10.0.0.2\n+10.0.0.3\n-10.0.0.1\n");
        assert!(daemon.ctl(&["why", "10.0.0.3"]).contains("ctl list add, for "));
        daemon.signal(Signal::SIGKILL);
        daemon.await_exit();
        // As if the power had failed in the middle of a line.
        let file = state.path().join("changes-1.jsonl");
        fs::write(&file, fs::read_to_string(&file).unwrap() + "{\"list\":\"bans.li").unwrap();
        daemon = Daemon::start(&net, &config);
    }
    // These are compiled in by now, and the time goes on in the next process.
    daemon.ctl(&["list", "add", "bans", "10.0.0.3", "--ttl", "2s"]);
    daemon.restart();
    daemon.await_log("expired 1 (\"10.0.0.3\")", 1);
    assert_eq!(crossing(&wires, &probes), [true, false, true, true, true]);
    daemon.ctl(&["list", "reset", "bans"]);
    daemon.stop();
    let _daemon = Daemon::start(&net, &config);
    assert_eq!(crossing(&wires, &probes), [false, true, true, true, true]);
}

#[test]
fn entries_expire_while_another_is_renewed_without_a_pause() {
    let Some(net) = Net::new() else { return };
    let filter = "[[filters]]\nuse = 'ip_list'\nname = 'bans'\nargs.list = []\n";
    let (daemon, wires) = (Daemon::start(&net, &(ports() + filter)), net.wires());
    daemon.write("many", (0..1100).map(|n| format!("11.0.{}.{}\n", n / 256, n % 256)).collect::<String>());
    daemon.ctl(&["list", "add", "bans", "--file", "many", "--ttl", "1s"]);
    assert!(eventually(|| {
        daemon.ctl(&["list", "add", "bans", "10.0.0.1", "--ttl", "1h"]);
        daemon.ctl(&["list", "changes", "bans"]) == "+10.0.0.1\n"
    }));
    assert_eq!(crossing(&wires, &["11.0.0.1", "10.0.0.1"].map(|source| from(source, 9, b""))), [true, false]);
    assert!(daemon.ctl(&["why", "10.0.0.1"]).contains("ctl list add, for "));
}

#[test]
fn version_1_of_the_stored_changes_loads() {
    let Some(net) = Net::new() else { return };
    let state = tempfile::tempdir().unwrap();
    let lines = r#"{"list":"bans.list","kind":"prefix_set","change":"remove","entries":["10.0.0.1"]}
{"list":"bans.list","kind":"prefix_set","change":"add","entries":["10.0.0.2","no address"],"until":99999999999999}
{"list":"bans.list","kind":"prefix_set","change":"add","entries":["10.0.0.3"],"until":1}
{"list":"ip_list.list","kind":"prefix_set","digest":"0011223344556677","change":"add","entries":["10.0.0.4"]}
"#;
    fs::write(state.path().join("changes-1.jsonl"), lines).unwrap();
    let filter = "[[filters]]\nuse = 'ip_list'\nargs.list = ['10.0.0.1']\n";
    let daemon =
        Daemon::start(&net, &format!("{}state = {:?}\n{filter}name = 'bans'\n{filter}", ports(), state.path()));
    assert_eq!(["bans", "ip_list"].map(|list| daemon.ctl(&["list", "changes", list])), ["+10.0.0.2\n-10.0.0.1\n", ""]);
    assert_eq!(daemon.times_logged("\"ip_list.list\" is gone or another"), 1);
}

#[test]
fn a_match_bans_its_sender_but_not_the_other_end_of_its_flow() {
    let Some(net) = Net::new() else { return };
    let filters = "[[filters]]\nuse = 'ip_list'\nname = 'bans'\nargs = { list = [], side = 'src' }\n\
        [[filters]]\nuse = 'literals'\nargs.patterns = ['evil']\nsticky = true\naction = ['drop', 'ban:bans']\nban_for = '1h'\n\
        [[filters]]\nuse = 'literals'\nargs.patterns = ['trial']\naction = ['drop', 'ban:bans']\ndry_run = true\n\
        [[filters]]\nuse = 'signatures'\nargs.rules = ['alert udp any any -> any any (content:\"worse\"; sid:1;)']\naction = 'ban:bans'\n";
    let (daemon, wires) = (Daemon::start(&net, &(ports() + filters)), net.wires());
    let reply = udp(socket("192.0.2.2:9"), socket("10.0.0.1:1000"), b"reply");
    let frames = [from("10.0.0.1", 9, b"evil"), reply, from("10.0.0.2", 9, b"trial"), from("10.0.0.3", 9, b"worse")];
    assert_eq!(crossing(&wires, &frames), [false, false, true, true]);
    daemon.await_log("\"10.0.0.3\") for 10m", 1);
    daemon.await_log("\"10.0.0.1\") for 1h", 1);
    let probes = ["10.0.0.1", "192.0.2.2", "10.0.0.2", "10.0.0.3"].map(|source| from(source, 10, b""));
    assert_eq!(crossing(&wires, &probes), [false, true, true, false]);

    // Enough, one batch after another, that some are compiled in while others come.
    let flood: Vec<_> = (0..1500).map(|n| from(&format!("11.0.{}.{}", n / 250, n % 250), 9, b"evil")).collect();
    for part in flood.chunks(100) {
        let before = daemon.stats()["lists"][0]["entries"].as_u64().unwrap();
        crossing(&wires, part);
        assert!(eventually(|| daemon.stats()["lists"][0]["entries"] == before + 100));
    }
    let probes: Vec<_> = (0..1500).map(|n| from(&format!("11.0.{}.{}", n / 250, n % 250), 10, b"")).collect();
    assert_eq!(crossing(&wires, &probes), [false; 1500]);
}
