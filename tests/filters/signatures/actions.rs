//! Pass, drop and reject, and their order.

use super::messages::{OK, get};
use super::scene::{CLIENT, Scene};
use super::{config, numbered, wire};
use crate::support::*;

#[test]
fn pass_comes_first_and_may_hold_for_the_flow() {
    let mut scene = Scene::default();
    scene.exchange("trusted", 80, &[&get("/trusted"), OK, &get("/bad"), OK]);
    scene.exchange("other", 80, &[&get("/bad"), OK]);
    scene.talk("packet", 9).datagram(CLIENT, "fine but bad").datagram(CLIENT, "worse");
    scene.talk("told", 9).datagram(CLIENT, "noted but bad");
    scene.check(
        r#"http http.uri; content:"/bad"; ==> other
        pass http any any -> any any (http.uri; content:"/trusted";) ==>
        drop udp any any -> any any (content:"bad";) ==>
        pass udp any any -> any any (content:"fine";) ==>
        udp content:"worse"; ==> packet
        pass udp any any -> any any (content:"noted"; alert;) ==> told"#,
    );
}

#[test]
fn a_drop_takes_the_packet_that_completes_its_match_and_the_rest_of_the_flow() {
    let (mut scene, sandbox) = (Scene::default(), Sandbox::new());
    scene.talk("bad", 80).open().say(CLIENT, "GET /b").say(CLIENT, "ad HTTP/1.1\r\n\r\n").say(CLIENT, get("/fine"));
    scene.talk("fine", 80).open().say(CLIENT, get("/fine"));
    let stopped: Vec<bool> = (0..14).map(|packet| !(5..9).contains(&packet)).collect();
    let cases = [("drop", "", true), ("reject", "", true), ("alert", "drop = [1]", true), ("alert", "", false)];
    for (action, more, drops) in cases {
        let rule = format!(r#"{action} http any any -> any any (http.uri; content:"/bad";)"#);
        sandbox.write("test.rules", numbered([rule.as_str()]));
        let alerts = scene.replay(&sandbox, Backend::Native, &config("test.rules", more)).alerts;
        let expected = if drops { stopped.clone() } else { vec![true; 14] };
        assert_eq!(wire::forwarded(&sandbox, &scene.packets), expected, "{action} {more}");
        let actions: Vec<_> = alerts.iter().map(|alert| &alert["alert"]["action"]).collect();
        assert_eq!(actions, [if drops { "blocked" } else { "allowed" }]);
    }
}
