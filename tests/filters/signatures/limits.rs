//! Each cap stops the work, is counted, and can be raised.

use super::messages::{get, gzip, with_body};
use super::scene::{CLIENT, SERVER, Scene};
use crate::support::*;

/// The first rule matches within the cap, and the second only once that is `raised`.
#[track_caller]
fn check(scene: &Scene, rules: [&str; 2], [capped, raised]: [&str; 2], count: &str) {
    let [capped, raised] = [capped, raised].map(|more| scene.run(&rules, more));
    assert_eq!((capped.sids(), capped.count(count).min(1)), (vec![1], 1), "{count}");
    assert_eq!((raised.sids(), raised.count(count)), (vec![1, 2], 0), "{count}");
}

fn padded(len: usize) -> String {
    format!("early{}later", ".".repeat(len))
}

fn download(headers: &str, body: &[u8]) -> Scene {
    let mut scene = Scene::default();
    scene.exchange("download", 80, &[get("/").into(), with_body(&format!("HTTP/1.1 200 OK{headers}"), body)]);
    scene
}

const IN_FILE: [&str; 2] = [r#"http file.data; content:"early";"#, r#"http file.data; content:"later";"#];

#[test]
fn a_stream_is_put_in_order_up_to_its_depth() {
    let mut scene = Scene::default();
    scene.talk("long", 9).open().say(CLIENT, padded(9000).trim_end_matches("ter")).say(CLIENT, "ter").close();
    let rules = [r#"tcp content:"early";"#, r#"tcp content:"later";"#];
    check(&scene, rules, ["stream_depth = '8KiB'", "stream_depth = 0"], "streams_past_depth");
}

#[test]
fn a_body_is_inspected_up_to_its_limit() {
    check(
        &download("", padded(110 << 10).as_bytes()),
        IN_FILE,
        ["", "response_body_limit = '1MiB'"],
        "bodies_past_limit",
    );
    let mut scene = Scene::default();
    scene.exchange("upload", 80, &[with_body("POST / HTTP/1.1", padded(5000))]);
    check(&scene, IN_FILE, ["request_body_limit = '4KiB'", ""], "bodies_past_limit");
}

#[test]
fn a_bomb_is_unpacked_only_up_to_the_limit() {
    let bomb = gzip(padded(4 << 20));
    let more = ["", "response_body_limit = '5MiB'"];
    check(&download("\r\nContent-Encoding: gzip", &bomb), IN_FILE, more, "decompression_capped");
    check(&download("\r\nContent-Encoding: gzip, gzip", &gzip(bomb)), IN_FILE, more, "decompression_capped");
}

#[test]
fn a_regex_backtracks_only_so_far() {
    let mut scene = Scene::default();
    scene.talk("slow", 9).datagram(CLIENT, "a".repeat(16) + "!b");
    let rules = [r#"udp pcre:"/^a+!/";"#, r#"udp pcre:"/^(?:(a+)+b|a+!)/";"#];
    check(&scene, rules, ["", "backtrack_limit = 10000000"], "backtracking_capped");
}

#[test]
fn contents_that_match_everywhere_are_not_tried_in_every_combination() {
    let mut scene = Scene::default();
    scene.talk("slow", 9).datagram(CLIENT, "a".repeat(1400));
    let rule =
        format!(r#"udp content:"aaaa"; {} byte_test:1,=,0,0,relative;"#, r#"content:"a"; within:200;"#.repeat(8));
    let outcome = scene.run(&[&rule], "");
    assert_eq!((outcome.sids(), outcome.count("backtracking_capped")), (vec![], 1));
}

#[test]
fn bytes_behind_a_gap_are_held_only_up_to_a_flows_memory() {
    let mut scene = Scene::default();
    let mut talk = scene.talk("gap", 9);
    (0..200).fold(talk.open(), |talk, number| talk.segment(CLIENT, 10 + number * 1000, ACK, padded(990)));
    let small = "[flows]\nmemory_per_flow = '64KiB'";
    let watching = scene.run(&[r#"tcp content:"laterearly";"#], small);
    assert_eq!((watching.sids(), watching.count("gaps"), &watching.report["dropped"]), (vec![1], 1, &0.into()));
    let enforcing = scene.run(&[r#"drop tcp any any -> any any (content:"absent";)"#], small);
    assert!((130..150).contains(&enforcing.count("past_cap")), "{}", enforcing.report);
    assert_eq!(enforcing.report["dropped"], enforcing.count("past_cap"));
}

#[test]
fn a_full_table_forgets_flows_and_goes_on_matching() {
    let mut scene = Scene::default();
    (0..3000).for_each(|_| _ = scene.talk("one of many", 9).datagram(CLIENT, "ping"));
    let outcome = scene.run(&[r#"udp content:"ping";"#], "[flows]\nsize = 1024");
    assert_eq!(outcome.alerts.len(), 3000);
    assert!(outcome.count("flow_evictions") >= 3000 - 1100, "{}", outcome.report);
}

#[test]
fn an_upload_that_is_given_up_midway_does_not_hide_the_next_request() {
    let mut scene = Scene::default();
    let body = format!("--b\r\n{}", ".".repeat(100));
    let upload = with_body("POST / HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=b", body);
    let (start, end) = upload.split_at(upload.len() - 1);
    let mut talk = scene.talk("upload", 80);
    talk.open().say(CLIENT, start);
    talk.segment(SERVER, 0, ACK, "HTTP/1.1 100 Continue\r\n\r\n".repeat(600)).advance(SERVER, 25 * 600);
    talk.say(CLIENT, end).say(CLIENT, get("/later"));
    assert_eq!(scene.run(&[IN_FILE[0], r#"http http.uri; content:"later";"#], "").sids(), [2]);
}

#[test]
fn requests_behind_a_gap_are_read_a_few_at_a_time() {
    let (mut scene, requests) = (Scene::default(), get("/").repeat(5000) + &get("/later"));
    let mut talk = scene.talk("many", 80);
    talk.open();
    for (number, piece) in requests.as_bytes().chunks(1400).enumerate().rev() {
        talk.segment(CLIENT, 1400 * number as i64, ACK, piece);
    }
    let outcome = scene.run(&[r#"drop http any any -> any any (http.uri; content:"later";)"#], "");
    assert_eq!((outcome.sids(), &outcome.report["dropped"]), (vec![1], &1.into()));
    assert_eq!((outcome.count("transaction_evictions"), outcome.count("gaps")), (5001 - 512, 0));
}
