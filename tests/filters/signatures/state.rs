//! Bits, counters and thresholds.

use super::messages::{OK, get};
use super::scene::{CLIENT, SERVER, Scene};
use super::sid;

#[test]
fn variables_carry_from_one_match_to_the_next() {
    let mut scene = Scene::default();
    scene.exchange("in-order", 80, &[&get("/login"), OK, &get("/admin"), OK]);
    scene.exchange("reversed", 80, &[&get("/admin"), OK, &get("/login"), OK]);
    scene.exchange("left", 80, &[&get("/login"), OK, &get("/logout"), OK, &get("/admin"), OK]);
    for (name, seconds) in [("soon", 1), ("late", 20)] {
        let mut talk = scene.talk(name, 9);
        talk.datagram(CLIENT, "knock").wait(seconds).senders[SERVER].from.set_port(10);
        talk.datagram(SERVER, "enter");
    }
    scene.check(
        r#"http http.uri; content:"/login"; flowbits:set,in; flowbits:noalert; ==>
        http http.uri; content:"/logout"; flowbits:unset,in; ==> left
        http http.uri; content:"/admin"; flowbits:isset,in; ==> in-order
        http http.uri; content:"/admin"; flowbits:isnotset,in; ==> reversed left
        http http.uri; content:"/admin"; flowbits:isset,never|in; ==> in-order
        http http.method; content:"GET"; flowint:requests,+,1; noalert; ==>
        http http.stat_code; content:"200"; flowint:requests,>,2; ==> left
        udp content:"knock"; flowint:left,-,1; noalert; ==>
        udp content:"knock"; flowint:left,>,0; ==>
        udp content:"knock"; xbits:set,known,track ip_src,expire 10; noalert; ==>
        udp content:"enter"; xbits:isset,known,track ip_dst; ==> soon
        udp content:"enter"; xbits:isset,known,track ip_src; ==>"#,
    );
}

#[test]
fn thresholds_pick_among_the_matches() {
    let mut scene = Scene::default();
    let mut talk = scene.talk("seven, a pause, and three", 9);
    for number in 1..=10 {
        talk.wait(if number == 8 { 20 } else { 0 }).datagram(CLIENT, "ping");
    }
    let cases: [(&str, &[u64]); 5] = [
        ("threshold:type limit,track by_src,count 2,seconds 10;", &[1, 2, 8, 9]),
        ("threshold:type threshold,track by_dst,count 3,seconds 10;", &[3, 6, 10]),
        ("threshold:type both,track by_rule,count 3,seconds 10;", &[3, 10]),
        ("threshold:type backoff,track by_flow,count 2,multiplier 2;", &[2, 4, 8]),
        ("detection_filter:track by_src,count 5,seconds 10;", &[6, 7]),
    ];
    let rules = cases.map(|(option, _)| format!("udp content:\"ping\"; {option}"));
    let alerts = scene.run(&rules.each_ref().map(String::as_str), "").alerts;
    for ((option, expected), wanted) in cases.into_iter().zip(1..) {
        let packets =
            alerts.iter().filter(|alert| sid(alert) == wanted).map(|alert| alert["pcap_cnt"].as_u64().unwrap());
        assert_eq!(packets.collect::<Vec<_>>(), expected, "{option}");
    }
}
