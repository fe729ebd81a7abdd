//! The filter `signatures` between real stacks, and its log.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::bridging::assert_tcp_crosses;
use crate::ctl::CONTROL;
use crate::daemon::{Daemon, Summary};
use crate::mode::{Flows, Mode};
use crate::net::{Net, RIGHT_V4, await_deliveries};
use crate::{PATIENCE, eventually};

const LOG: &str = "[log]\neve = 'eve.json'\n";
const PHRASE: &str =
    r#"drop tcp any any -> any any (msg:"phrase"; flow:established,to_server; content:"open sesame"; sid:1;)"#;
const WORD: &str = r#"alert udp any any -> any any (msg:"word"; content:"evil"; sid:2;)"#;

fn config(mode: Mode, log: &str, rules: &[&str]) -> String {
    let filter = format!("[[filters]]\nuse = 'signatures'\nargs.rules = {}\n", json!(rules));
    mode.ports(1) + CONTROL + log + "[flows]\nsize = 4096\nmemory = '32MiB'\n" + &filter
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
}

impl Connection {
    fn open(net: &Net) -> Self {
        let listener = net.right.enter(|| TcpListener::bind((RIGHT_V4, 0))).unwrap();
        let client = net.left.enter(|| TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE)).unwrap();
        let server = listener.accept().unwrap().0;
        client.set_nodelay(true).and_then(|()| server.set_read_timeout(Some(PATIENCE))).unwrap();
        Self { client, server }
    }

    #[track_caller]
    fn crosses(&mut self, text: &str) {
        let mut arrived = vec![0; text.len()];
        self.client.write_all(text.as_bytes()).and_then(|()| self.server.read_exact(&mut arrived)).unwrap();
        assert_eq!(arrived, text.as_bytes());
    }

    /// Neither the text arrives, nor an answer after it.
    #[track_caller]
    fn is_cut_at(&mut self, text: &str, daemon: &Daemon) {
        let dropped = |port: &str| daemon.stats()["ports"][port]["dropped"].as_u64().unwrap_or(0);
        self.client.write_all(text.as_bytes()).unwrap();
        assert!(eventually(|| dropped("a") + dropped("host") > 0));
        let before = dropped("b") + dropped("host");
        self.server.write_all(b"an answer").unwrap();
        assert!(eventually(|| dropped("b") + dropped("host") > before));
        await_deliveries();
        for end in [&self.client, &self.server] {
            end.set_nonblocking(true).unwrap();
            assert_eq!(end.peek(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
        }
    }
}

/// Each record's sid and action.
fn logged(daemon: &Daemon, name: &str) -> Value {
    let lines = fs::read_to_string(daemon.path(name)).unwrap();
    let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.map(|record| json!([record["alert"]["signature_id"], record["alert"]["action"]])).collect()
}

fn a_drop_holds_back_the_last_segment_and_the_rest_of_its_flow(mode: Mode) {
    let Some(net) = mode.net(1) else { return };
    let mut daemon = Daemon::start(&net, &config(mode, LOG, &[PHRASE]));
    let mut connection = Connection::open(&net);
    connection.crosses("open ");
    connection.is_cut_at("sesame", &daemon);
    assert_tcp_crosses(&net, RIGHT_V4.into(), 200_000);
    let Summary(summary) = daemon.stop();
    assert_eq!((&summary["lost"], &summary["eve"]["written"]), (&json!(0), &json!(1)));
    assert_eq!(logged(&daemon, "eve.json"), json!([[1, "blocked"]]));
}

#[test]
fn packet_ports_enforce_a_drop() {
    a_drop_holds_back_the_last_segment_and_the_rest_of_its_flow(Mode::Packet);
}

#[test]
fn xdp_ports_enforce_a_drop() {
    a_drop_holds_back_the_last_segment_and_the_rest_of_its_flow(Mode::Xdp);
}

#[test]
fn nfqueue_ports_enforce_a_drop() {
    a_drop_holds_back_the_last_segment_and_the_rest_of_its_flow(Mode::Nfqueue);
}

#[test]
fn a_dry_run_only_counts() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let mut daemon = Daemon::start(&net, &format!("dry_run = true\n{}", config(Mode::Packet, LOG, &[PHRASE])));
    let mut connection = Connection::open(&net);
    ["open ", "sesame", "and more"].into_iter().for_each(|text| connection.crosses(text));
    let summary = daemon.stop();
    assert!(summary.get("dropped") == 0 && summary.get("would_drop") >= 2, "{summary:?}");
    assert_eq!(logged(&daemon, "eve.json"), json!([[1, "allowed"]]));
}

#[test]
fn a_match_spans_a_reload_that_changes_the_rules() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let mut daemon = Daemon::start(&net, &config(Mode::Packet, LOG, &[PHRASE]));
    let (mut guilty, mut innocent) = (Connection::open(&net), Connection::open(&net));
    guilty.crosses("open ");
    innocent.crosses("open ");
    daemon.write("config.toml", config(Mode::Packet, LOG, &[WORD, PHRASE]));
    daemon.ctl(&["reload"]);
    innocent.crosses("house");
    guilty.is_cut_at("sesame", &daemon);
    let Summary(summary) = daemon.stop();
    assert_eq!((&summary["lost"], &summary["filters"]["signatures"]["signatures"]["loaded"]), (&json!(0), &json!(2)));
    assert_eq!(logged(&daemon, "eve.json"), json!([[1, "blocked"]]));
}

#[test]
fn a_stop_logs_the_alerts_that_were_waiting_for_more_of_their_flow() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let rule = r#"alert tcp any any -> any any (flow:only_stream; content:"evil"; content:!"good"; sid:3;)"#;
    let mut daemon = Daemon::start(&net, &config(Mode::Packet, LOG, &[rule]));
    let mut connection = Connection::open(&net);
    connection.crosses("so evil");
    assert_eq!(daemon.stats_after(5)["filters"]["signatures"]["state"]["alerts"], 0);
    daemon.stop();
    assert_eq!(logged(&daemon, "eve.json"), json!([[3, "allowed"]]));
}

#[test]
fn reloads_add_rotate_move_and_remove_the_log_and_a_full_disk_costs_no_packet() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let mut daemon = Daemon::start(&net, &config(Mode::Packet, "", &[WORD]));
    let mut flows = Flows::new(&net);
    let mut alert = |times: usize| {
        let sent = (0..times).map(|_| flows.send(b"evil", 0)).collect();
        flows.expect(sent);
        daemon.stats_after(flows.sent);
    };
    let name_log = |log: &str| daemon.write("config.toml", config(Mode::Packet, log, &[WORD]));
    let reload = |log: &str| {
        name_log(log);
        daemon.ctl(&["reload"]);
    };
    alert(1);
    reload(LOG);
    alert(2);
    assert!(eventually(|| daemon.stats()["eve"]["written"] == 2));

    // A reload that fails still lets go of the rotated file.
    fs::rename(daemon.path("eve.json"), daemon.path("eve.json.1")).unwrap();
    name_log("[log]\neve = 'config.toml'\n");
    daemon.signal(Signal::SIGHUP);
    daemon.await_log("config.toml: this is also an input", 1);
    alert(3);
    reload("[log]\neve = '/dev/full'\n");
    (0..4).for_each(|_| alert(1));
    reload("[log]\neve = 'eve.json.1'\n");
    alert(5);
    reload("");
    alert(6);

    assert!(eventually(|| daemon.ctl(&["stats"]).contains("eve log    10 records, and lost 4 (disk_failed 4)")));
    assert_eq!(daemon.stop().fates(), [21, 0, 0]);
    assert_eq!(["eve.json", "eve.json.1"].map(|name| logged(&daemon, name).as_array().unwrap().len()), [3, 7]);
    assert_eq!(daemon.times_logged("cannot write alerts to /dev/full"), 1);
}

#[test]
fn ctl_refuses_to_change_it() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let daemon = Daemon::start(&net, &config(Mode::Packet, "", &[WORD]));
    for words in [
        &["set", "midstream", "true"][..],
        &["set", "signatures.rules", "other.rules"],
        &["list", "add", "signatures", PHRASE],
        &["list", "changes", "rules"],
    ] {
        daemon.ctl_fails(words, 2, "edit its rules or its arguments, and reload");
    }
}
