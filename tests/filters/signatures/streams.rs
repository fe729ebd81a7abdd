//! What odd TCP makes of a stream.

use super::scene::{CLIENT, SERVER, Scene, Talk};
use crate::support::*;

fn in_halves(talk: &mut Talk, side: usize) {
    talk.say(side, "..EV").say(side, "IL..").close();
}

#[test]
fn a_match_spans_segments_however_the_connection_goes() {
    let mut scene = Scene::default();
    in_halves(scene.talk("plain", 9).open(), CLIENT);
    in_halves(scene.talk("v6", 9).open(), SERVER);
    scene
        .talk("reordered", 9)
        .open()
        .segment(CLIENT, 4, ACK, "IL..")
        .segment(CLIENT, 0, ACK, "..EV")
        .advance(CLIENT, 8)
        .close();
    in_halves(scene.talk("false-rst", 9).open().segment(CLIENT, 900_000, RST, ""), CLIENT);
    in_halves(
        scene.talk("false-fin", 9).open().segment(CLIENT, 900_000, FIN | ACK, "").segment(
            SERVER,
            900_000,
            FIN | ACK,
            "",
        ),
        CLIENT,
    );
    let mut talk = scene.talk("two-answers", 9);
    talk.segment(CLIENT, -1, SYN, "").segment(SERVER, -1, SYN | ACK, "").segment(SERVER, 999, SYN | ACK, "");
    in_halves(talk.segment(CLIENT, 0, ACK, ""), SERVER);
    let mut talk = scene.talk("reused", 9);
    talk.open().say(CLIENT, "first").close();
    (talk.senders[CLIENT].isn, talk.senders[SERVER].isn, talk.sent) = (70_000, u32::MAX - 3, [0; 2]);
    in_halves(talk.open(), SERVER);
    in_halves(scene.talk("after-gap", 9).open().say(CLIENT, "start").advance(CLIENT, 5), CLIENT);
    scene.talk("across-gap", 9).open().say(CLIENT, "..EV").advance(CLIENT, 5).say(CLIENT, "IL..").close();
    scene.talk("overwritten", 9).open().segment(CLIENT, 0, ACK, "..GOOD..").say(CLIENT, "..EVIL..").close();
    in_halves(&mut scene.talk("midstream", 9), CLIENT);
    scene.check(
        r#"tcp flow:established; content:"EVIL"; ==> plain v6 reordered false-rst false-fin two-answers reused after-gap
        tcp-pkt content:"EVIL"; ==> overwritten
        tcp content:"GOOD"; ==> overwritten"#,
    );
    assert!(scene.names(&scene.run(&[r#"tcp content:"EVIL";"#], "midstream = true").alerts, 1).ends_with("midstream"));
}

#[test]
fn a_connection_is_established_after_its_handshake() {
    let mut scene = Scene::default();
    scene.talk("opened", 9).open();
    scene.talk("used", 9).open().say(CLIENT, "hello");
    scene.talk("unanswered", 9).segment(CLIENT, -1, SYN, "").segment(CLIENT, 0, ACK, "").say(CLIENT, "hello");
    scene.check(
        r#"tcp flow:established; flags:A; ==> used
        tcp flow:not_established; flags:A; ==> opened used unanswered
        tcp flow:established; stream_size:client,=,6; ==> used"#,
    );
}

#[test]
fn a_fast_opens_data_counts_as_established() {
    let mut scene = Scene::default();
    let mut talk = scene.talk("fast", 9);
    let mut segment = body(&talk.senders[CLIENT].send(-1, SYN, b"\x22\x08cookie..EVIL..")).to_vec();
    // The header grows by the option's two words.
    segment[12] += 2 << 4;
    let (from, to) = (talk.senders[CLIENT].from.ip(), talk.senders[CLIENT].to.ip());
    talk.frame(&ip(from, to, TCP, &segment)).sent[CLIENT] = 8;
    talk.segment(SERVER, -1, SYN | ACK, "").segment(CLIENT, 0, ACK, "").close();
    scene.check(r#"tcp flow:established,to_server; content:"..EVIL"; startswith; ==> fast"#);
}

#[test]
fn an_earlier_connections_ack_is_not_picked_up() {
    let mut scene = Scene::default();
    let mut talk = scene.talk("again", 9);
    talk.segment(CLIENT, -1, SYN, "");
    talk.packet(SERVER, TCP, b"", |stale| (stale.tcp_flags, stale.tcp_seq, stale.tcp_ack) = (ACK, 77, 1 << 30));
    in_halves(talk.open(), SERVER);
    let outcome = scene.run(&[r#"tcp content:"EVIL";"#], "midstream = true");
    assert_eq!((outcome.sids(), outcome.count("conflicts")), (vec![1], 0));
}

#[test]
fn an_odd_request_is_dropped_wherever_it_is_cut() {
    let (mut scene, mut count) = (Scene::default(), 0);
    for before in ["\r\n", " ", "GET / HTTP/1.1\r\n\r\n"] {
        for method in ["GET", "get", "M2X"] {
            let text = format!("{before}{method} /evil HTTP/1.1\r\n\r\n");
            for cut in 1..text.len() {
                scene.talk("cut", 80).open().say(CLIENT, &text[..cut]).say(CLIENT, &text[cut..]);
                count += 1;
            }
        }
    }
    let outcome = scene.run(&[r#"drop http any any -> any any (http.uri; content:"/evil";)"#], "");
    assert_eq!(outcome.alerts.iter().filter(|alert| alert["alert"]["action"] == "blocked").count(), count);
}

#[test]
fn junk_does_not_end_a_flow_of_dns() {
    let query = |name: &str| [b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x04", name.as_bytes(), b"\0\0\x01\0\x01"].concat();
    let mut scene = Scene::default();
    let mut talk = scene.talk("junk", 53);
    talk.datagram(CLIENT, query("good")).datagram(SERVER, "!").datagram(CLIENT, "!").datagram(CLIENT, query("evil"));
    scene.check(r#"dns dns.query; content:"evil"; ==> junk"#);
}
