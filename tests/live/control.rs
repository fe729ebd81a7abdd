//! The control socket and the metrics.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, THREADED, own_filter};
use crate::eventually;
use crate::mode::{Flows, Mode};
use crate::net::{LEFT_V4, Net, RIGHT_V4};

/// Sends one datagram, and says whether it is forwarded.
fn passes(daemon: &Daemon, flows: &mut Flows, start: &[u8; 4]) -> bool {
    flows.send(start, 0);
    daemon.stats_after(flows.sent);
    flows.rest().len() == 1
}

#[test]
fn buffers_and_scalars_change_between_packets() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let filter = own_filter("first_few") + "args = { most = 10 }\n";
    let mut daemon = Daemon::start(&net, &format!("{}{CONTROL}{THREADED}{filter}", Mode::Packet.ports(1)));
    let mut flows = Flows::new(&net);
    assert_eq!(fs::metadata(daemon.path("control.sock")).unwrap().permissions().mode() & 0o777, 0o660);
    let listed: Value = serde_json::from_str(&daemon.ctl(&["buffer", "list", "--json"])).unwrap();
    let counts =
        json!({ "name": "first_few.counts", "type": "ulong", "kind": "state", "elements": 4, "element_size": 8 });
    assert_eq!((&listed[0]["kind"], &listed[1]), (&json!("input"), &counts));

    daemon.ctl(&["buffer", "write", "weights", "--hex", "0004"]);
    daemon.ctl(&["buffer", "write", "first_few.counts", "--offset", "1", "6", "18446744073709551615"]);
    assert!(passes(&daemon, &mut flows, b"good") && !passes(&daemon, &mut flows, b"good"));
    assert_eq!(daemon.ctl(&["buffer", "read", "counts", "--json"]), "[0,14,18446744073709551615,0]\n");
    daemon.ctl(&["set", "most", "18"]);
    daemon.ctl(&["reload"]);
    assert!(passes(&daemon, &mut flows, b"good") && !passes(&daemon, &mut flows, b"good"));
    assert_eq!(daemon.ctl(&["buffer", "read", "counts", "--offset", "1", "--length", "1"]), "22\n");
    daemon.ctl(&["buffer", "clear", "counts"]);
    assert!(passes(&daemon, &mut flows, b"good"));
    assert_eq!(
        daemon.ctl(&["buffer", "read", "counts", "--length", "2", "--raw"]),
        "\0\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0"
    );

    for (words, reason) in [
        ("buffer read count", "first_few.counts"),
        ("buffer read first_few", "fits more than one buffer"),
        ("buffer read counts --offset 3 --length 2", "within its 4 elements"),
        ("buffer read counts --offset 5", "within its 4 elements"),
        ("buffer write counts --offset 18446744073709551615 1", "within its 4 elements"),
        ("buffer write counts --hex 00", "each takes 8"),
        ("buffer write weights 256", "256"),
        ("set most -1", "most"),
        ("list add counts x", "is no list"),
        ("events", "no filter has the action"),
    ] {
        daemon.ctl_fails(&words.split(' ').collect::<Vec<_>>(), 2, reason);
    }
    let second = Daemon::refusal(
        &net,
        &format!("{}[control]\nsocket = {:?}\n", Mode::Packet.ports(1), daemon.path("control.sock")),
        1,
    );
    assert!(second.contains("another daemon has it") && daemon.ctl(&["stats"]).contains("received   5 packets"));
    daemon.stop();
    daemon.ctl_fails(&["stats"], 1, "cannot reach a daemon");
}

#[test]
fn list_edits_hold_at_once_and_outlast_a_reload() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let ports = Mode::Packet.ports(1) + CONTROL;
    let (mut daemon, mut flows) = (Daemon::start(&net, &ports), Flows::new(&net));
    let (left, right) = (LEFT_V4.to_string(), RIGHT_V4.to_string());
    daemon.write("banned.txt", format!("\u{feff}# banned\r\n203.0.113.9\r\n{right} ; the server\r\n"));
    daemon.write(
        "config.toml",
        format!("{ports}{FILTER}[[filters]]\nuse = \"ip_list\"\nargs = {{ list = \"banned.txt\" }}\n"),
    );
    daemon.ctl(&["reload"]);
    assert!(!passes(&daemon, &mut flows, b"good"));
    assert_eq!(
        daemon.ctl(&["list", "remove", "ip_list", &right, &left]),
        format!("ip_list.list: removed 1 (\"{right}\"); not in the list: 1\n")
    );
    assert!(passes(&daemon, &mut flows, b"good"));

    daemon.ctl_fails(&["list", "add", "ip_list", &left, "300.1.1.1"], 2, "entry 2");
    daemon.ctl_fails(&["list", "add", "ip_list", "1.1.1.1\n2.2.2.2"], 2, "not one line");
    daemon.ctl_fails(&["set", "nocase", "true"], 2, "reload");
    assert!(passes(&daemon, &mut flows, b"good"));
    daemon.ctl(&["list", "add", "ip_list", "198.51.100.1", &left]);
    assert!(!passes(&daemon, &mut flows, b"good"));
    daemon.ctl(&["list", "remove", "ip_list", "198.51.100.1"]);
    assert_eq!(
        daemon.stats()["filters"]["ip_list"]["rules"],
        json!([{ "rule": 2, "line": 5, "file": "ctl list add", "entry": left, "hits": 1 }])
    );

    daemon.write("banned.txt", format!("{right}\n"));
    daemon.ctl(&["reload"]);
    assert!(!passes(&daemon, &mut flows, b"good"));
    assert_eq!(daemon.ctl(&["list", "changes", "ip_list"]), format!("+{left}\n-{right}\n"));
    daemon.ctl(&["list", "remove", "ip_list", &left]);
    daemon.ctl(&["list", "add", "literals", "\\x76ile"]);
    daemon.ctl(&["list", "remove", "literals", "evil"]);
    assert_eq!([b"good", b"evil", b"vile"].map(|start| passes(&daemon, &mut flows, start)), [true, true, false]);
    daemon.stop();
}

#[test]
fn list_edits_follow_their_filter_and_no_other() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let filter =
        |name: &str| format!("[[filters]]\nuse = \"literals\"\nname = \"{name}\"\nargs = {{ patterns = [] }}\n");
    let ports = Mode::Packet.ports(1) + CONTROL;
    let mut daemon = Daemon::start(&net, &(ports.clone() + &filter("bans")));
    daemon.ctl(&["list", "add", "bans", "evil"]);
    daemon.write("config.toml", ports.clone() + &filter("bans") + "defines = { CHANGED = 1 }\n");
    daemon.ctl(&["reload"]);
    assert!(!passes(&daemon, &mut Flows::new(&net), b"evil"));
    daemon.write("config.toml", ports + &filter("allowed"));
    daemon.ctl(&["reload"]);
    assert_eq!(
        (daemon.ctl(&["list", "changes", "allowed"]).as_str(), daemon.times_logged("\"bans\" is gone")),
        ("", 1)
    );
    daemon.stop();
}

#[test]
fn events_reach_a_follower_and_no_client_holds_up_packets() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let config = format!("{}{CONTROL}{FILTER}action = [\"event\", \"drop\"]\n", Mode::Packet.ports(1));
    let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
    let connect = |bytes: &[u8]| {
        let mut client = UnixStream::connect(daemon.path("control.sock")).unwrap();
        client.write_all(bytes).unwrap();
        BufReader::new(client)
    };
    let (_silent, _halting, garbled) = (connect(b""), connect(b"{\"re"), connect(b"\xff\0\n"));
    assert!(garbled.lines().next().unwrap().unwrap().contains("cannot read the request"));
    let mut deaf = connect(b"\"events\"\n").lines();
    deaf.next();
    for _ in 0..100 {
        (0..300).for_each(|_| drop(flows.send(b"evil", 0)));
        let good = flows.send(b"good", 0);
        flows.expect(vec![good]);
    }
    let (mut shown, mut missed) = (0, 0);
    while shown + missed < 30_000 {
        let line: Value = serde_json::from_str(&deaf.next().unwrap().unwrap()).unwrap();
        *(if line["missed"].is_null() { &mut shown } else { &mut missed }) += line["missed"].as_u64().unwrap_or(1);
    }
    assert!(shown + missed == 30_000 && missed > 0, "{shown} and {missed}");

    let mut follower =
        daemon.ctl_command(&["events"]).stdout(fs::File::create(daemon.path("events")).unwrap()).spawn().unwrap();
    let events = || fs::read_to_string(daemon.path("events")).unwrap();
    assert!(eventually(|| !flows.send(b"evil", 0).is_empty() && events().contains('\n')));
    let event: Value = serde_json::from_str(events().lines().next().unwrap()).unwrap();
    let fields = ["port", "filter", "rule", "line", "src", "dst", "protocol"].map(|key| event[key].clone());
    assert_eq!(json!(fields), json!(["a", "literals", 0, 1, LEFT_V4, RIGHT_V4, 17]));
    assert!(humantime::parse_rfc3339(event["time"].as_str().unwrap()).unwrap().elapsed().unwrap() < crate::PATIENCE);
    assert_eq!(daemon.stop().fates(), [100, flows.sent - 100, 0]);
    assert!(follower.wait().unwrap().success());
}

fn fetch(net: &Net, request: &str) -> String {
    let (mut client, mut answer) = (net.middle.enter(|| TcpStream::connect("127.0.0.1:9464")).unwrap(), String::new());
    client.write_all(request.as_bytes()).and_then(|()| client.read_to_string(&mut answer)).unwrap();
    answer
}

#[test]
fn metrics_agree_with_the_traffic_and_pass_promtool() {
    let Some(net) = Mode::Packet.net(1) else { return };
    net.middle.run("ip link set dev lo up");
    let name = r#"name = "say \"no\"\n\\ 1\npktsieve_forged""#;
    let config = format!("{}{THREADED}{CONTROL}metrics = \"127.0.0.1:9464\"\n{FILTER}{name}\n", Mode::Packet.ports(1));
    let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
    let _silent = net.middle.enter(|| TcpStream::connect("127.0.0.1:9464")).unwrap();
    (0..100).for_each(|index| drop(flows.send(if index < 30 { b"evil" } else { b"good" }, 0)));
    let scrape = || fetch(&net, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    assert!(eventually(|| scrape().contains("\npktsieve_latency_seconds_count 100\n")));
    let answer = scrape();
    let page = answer.split_once("\r\n\r\n").unwrap().1;
    let value = |series: &str| -> f64 {
        let found =
            page.lines().find_map(|line| line.strip_prefix("pktsieve_")?.strip_prefix(series)?.strip_prefix(' '));
        found.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
    };
    for (series, expected) in [
        ("received_packets_total{port=\"a\"}", 100.0),
        ("sent_packets_total{port=\"b\"}", 70.0),
        ("lost_packets_total{port=\"a\",cause=\"ring_full\"}", 0.0),
        (r#"filter_dropped_packets_total{filter="say \"no\"\n\\ 1\npktsieve_forged"}"#, 30.0),
        ("latency_seconds_bucket{le=\"+Inf\"}", 100.0),
        ("device_up", 1.0),
    ] {
        assert_eq!(value(series), expected, "{series}");
    }
    for phase in ["transfer", "kernel"] {
        assert!(
            (1e-9..value("uptime_seconds")).contains(&value(&format!("device_seconds_total{{phase=\"{phase}\"}}")))
        );
    }
    assert!((1.0..=100.0).contains(&value("batch_fill_ratio_count")) && value("latency_seconds_sum") > 0.0);
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().expect("promtool");
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
    assert!(fetch(&net, "GET /other HTTP/1.0\n\n").starts_with("HTTP/1.1 404"));
    daemon.stop();
}
