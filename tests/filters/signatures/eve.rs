//! The records of alerts.

use serde_json::{Value, json};

use super::messages::*;
use super::scene::{CLIENT, SERVER, Scene};
use super::sid;
use crate::support::*;

#[track_caller]
fn assert_has(record: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        match value {
            Value::Object(_) => assert_has(&record[key], value),
            _ => assert_eq!(&record[key], value, "{key} in {record}"),
        }
    }
}

#[test]
fn a_record_has_the_packet_the_rule_and_the_transaction() {
    let mut scene = Scene::default();
    let request = "GET /a%20b HTTP/1.1\r\nHost: a.test:81\r\nUser-Agent: me\r\n\r\n";
    scene.exchange(
        "http",
        81,
        &[request.into(), with_body("HTTP/1.1 200 OK\r\nContent-Type: text/html; a=b", "hello")],
    );
    scene.talk("dns6", 53).datagram(CLIENT, dns_query("a.test", 1)).datagram(SERVER, dns_alias("a.test", "b.test"));
    scene.exchange("tls", 443, &[client_hello("www.a.test"), server_hello()]);
    let rules = [
        r#"http msg:"say \"hi\"\; twice"; file.data; content:"hello"; rev:3; priority:1; target:dest_ip; metadata:tag a, tag b, by me;"#,
        r#"dns dns.answers.rrname; content:"a.test";"#,
        r#"tls tls.cert_issuer; content:"Test";"#,
        r#"http http.uri; content:"a b";"#,
    ];
    let mut alerts = scene.run(&rules, "").alerts;
    alerts.sort_by_key(sid);
    let [http, dns, tls, asked] = &alerts[..] else { panic!("{alerts:?}") };
    let expected = json!({
        "timestamp": "2023-11-14T22:13:20.000006+0000", "pcap_cnt": 6, "proto": "TCP", "app_proto": "http", "tx_id": 0,
        "src_ip": "192.0.2.1", "src_port": 81, "dest_ip": "10.0.0.1", "dest_port": 20001, "direction": "to_client",
        "alert": {
            "action": "allowed", "gid": 1, "rev": 3, "severity": 1, "signature": "say \"hi\"; twice",
            "metadata": { "tag": ["a", "b"], "by": ["me"] }, "target": { "ip": "10.0.0.1", "port": 20001 }
        },
        "http": {
            "hostname": "a.test", "http_port": 81, "url": "/a%20b", "http_user_agent": "me", "http_method": "GET",
            "protocol": "HTTP/1.1", "status": 200, "http_content_type": "text/html", "length": 5
        },
        "flow": { "pkts_toserver": 3, "pkts_toclient": 3, "src_ip": "10.0.0.1" }
    });
    assert_has(http, &expected);
    let answers = json!([{ "rrname": "a.test", "rrtype": "CNAME", "ttl": 60, "rdata": "b.test" }]);
    let expected = json!({ "type": "response", "id": 7, "flags": "8180", "rcode": "NOERROR", "answers": answers });
    assert_has(dns, &json!({ "src_ip": "2001:0db8:0000:0000:0000:0000:0000:0002", "dns": expected }));
    let expected = json!({
        "sni": "www.a.test", "subject": "CN=www.a.test", "issuerdn": "CN=Test CA", "serial": "12:AB",
        "version": "TLS 1.2", "notbefore": "2020-01-01T00:00:00", "notafter": "2030-01-01T00:00:00"
    });
    assert_has(&tls["tls"], &expected);
    assert!(http["flow_id"] == asked["flow_id"] && http["flow_id"] != tls["flow_id"]);
}

/// The values are from the baseline of github.com/corelight/community-id-spec.
#[test]
fn community_ids_are_the_published_ones() {
    let cases = [
        ("128.232.110.120:34855", "66.35.250.204:80", TCP, "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        ("66.35.250.204:80", "128.232.110.120:34855", TCP, "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        ("192.168.1.52:54585", "8.8.8.8:53", UDP, "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
        ("192.168.0.89:0", "192.168.0.1:0", ICMP, "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
    ];
    let mut scene = Scene::default();
    for (from, to, protocol, _) in cases {
        scene.add(&between(socket(from), socket(to), protocol).frame(b"hello").unwrap());
    }
    let alerts = scene.run(&[r#"ip content:"hello";"#], "").alerts;
    assert_eq!(alerts.iter().map(|alert| &alert["community_id"]).collect::<Vec<_>>(), cases.map(|case| case.3));
}
