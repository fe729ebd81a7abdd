//! `--eve` for filters other than signatures, and the keys that events share with it.

use serde_json::{Value, json};

use crate::support::*;

const SECOND: u64 = 1_000_000_000;

fn records(sandbox: &Sandbox) -> Vec<Value> {
    String::from_utf8(sandbox.read("eve.json")).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_blocked_download_has_one_alert_and_its_totals() {
    let (client, server) = (socket("192.0.2.1:1000"), socket("192.0.2.2:80"));
    let mut frames =
        vec![tcp(client, server, 0, SYN, b""), tcp(client, server, 1, ACK, b"GET / HTTP/1.1\r\nHost: cdn.A")];
    frames.push(tcp(client, server, 28, ACK, b"ds.example\r\n\r\n"));
    frames.extend((0..3000).map(|number| tcp(server, client, 1 + 100 * number, ACK, &[0; 100])));
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "# ours\n0.0.0.0 other.example ads.example\n");
    let (capture, config) =
        (sandbox.capture("in.pcap", &frames), "[[filters]]\nuse = 'domains'\nargs.list = 'hosts'\naction = 'reject'");
    for backend in REAL_BACKENDS {
        let judged = sandbox.judge(backend, config, &capture, &["--eve", "eve.json"]);
        let [alert, totals] = &records(&sandbox)[..] else { panic!("{:?}", records(&sandbox)) };
        let finding = json!({
            "filter": "domains", "rule": 1, "line": 2, "file": "hosts", "entry": "ads.example",
            "action": "reject", "verdict": "drop", "name": "cdn.ads.example",
        });
        assert_eq!((&alert["pktsieve"], &totals["pktsieve"]), (&finding, &finding));
        assert!(finding.as_object().unwrap().iter().all(|(key, value)| judged.events[0][key] == *value));
        assert_eq!(
            json!([alert["alert"]["action"], alert["pcap_cnt"], alert["src_ip"]]),
            json!(["blocked", 3, "192.0.2.1"])
        );
        let flow = &totals["flow"];
        assert_eq!(
            json!([flow["pkts_toserver"], flow["pkts_toclient"], flow["bytes_toclient"]]),
            json!([1, 3000, 462_000])
        );
        assert_eq!((&totals["flow_id"], judged.events.len()), (&alert["flow_id"], 3001));
    }
}

#[test]
fn each_rule_and_each_life_of_a_flow_has_its_own_records() {
    let at = |seconds: u64, payload: &[u8]| Packet::at(seconds * SECOND, &datagram(payload));
    let packets = [
        at(0, b"an EVIL\x1b thing"),
        at(50, b"evil\x1b"),
        at(100, b"worse"),
        at(105, b"evil\x1b"),
        at(200, b"evil\x1b"),
    ];
    let sandbox = Sandbox::new();
    let config = "[[filters]]\nuse = 'literals'\nargs = { patterns = ['evil\\x1b', 'worse'], nocase = true }\naction = 'event'\n\
                  [[filters]]\nuse = 'expr'\nargs.expr = 'len < 48'";
    sandbox.judge(Backend::Native, config, &sandbox.write("in.pcap", encode_pcap(1, &packets)), &["--eve", "eve.json"]);
    let brief = |record: &Value| {
        let ours = &record["pktsieve"];
        json!([
            record["event_type"],
            ours["bytes"],
            ours["action"],
            ours["verdict"],
            record["flow"]["pkts_toserver"],
            record["flow"]["reason"]
        ])
    };
    let expected = json!([
        ["alert", r"EVIL\x1b", "none", "forward", null, null],
        ["alert", "worse", "none", "drop", null, null],
        ["flow", r"EVIL\x1b", "none", "forward", 3, "timeout"],
        ["flow", "worse", "none", "drop", 1, "timeout"],
        ["alert", r"evil\x1b", "none", "drop", null, null],
        ["flow", r"evil\x1b", "none", "drop", 1, "shutdown"],
    ]);
    assert_eq!(records(&sandbox).iter().map(brief).collect::<Value>(), expected);
}
