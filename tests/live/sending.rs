//! `gen --send` and `replay --send`.

use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::net::{LEFT_V4, Net, RIGHT_V4, next_datagram};
use crate::wire::Wire;

/// Runs pktsieve on the left. Returns its log and how long it took.
fn on_the_left(net: &Net, folder: &TempDir, line: &str, status: i32) -> (String, Duration) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pktsieve"));
    command.args(line.split(' ')).current_dir(folder.path());
    let started = Instant::now();
    let output = net.left.enter(|| command.output().unwrap());
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{log}");
    (log, started.elapsed())
}

#[test]
fn generated_datagrams_reach_a_real_socket_in_order_and_no_sooner_than_their_rate() {
    let Some(net) = Net::new() else { return };
    net.middle.run("ip link add name br0 up type bridge");
    ["a", "b"].iter().for_each(|port| drop(net.middle.run(&format!("ip link set dev {port} master br0"))));
    net.add_silent_ipv4();
    let receiver = net.right.udp_socket(RIGHT_V4);
    let ends = format!("--src {LEFT_V4} --dst {}", receiver.local_addr().unwrap());
    let line = format!("gen --send end --count 1001 --rate 1kpps --size 60-1514 --sequence {ends}");
    let (log, took) = on_the_left(&net, &TempDir::new().unwrap(), &line, 0);
    assert!(log.contains("sent 1,001 packets") && took >= Duration::from_secs(1), "{log} in {took:?}");
    (0..1001u64).for_each(|number| assert_eq!(next_datagram(&receiver)[..8], number.to_be_bytes()));
}

#[test]
fn replay_sends_what_it_forwards_round_after_round() {
    let Some(net) = Net::new() else { return };
    let (folder, wire) = (TempDir::new().unwrap(), Wire::open(&net.middle, "a"));
    let traffic = format!("--count 40 --rate 20pps --size 100 --sequence --src {LEFT_V4} --dst {RIGHT_V4}:9");
    on_the_left(&net, &folder, &format!("gen -w in.pcap {traffic}"), 0);
    let numbers = || wire.rest().iter().map(|frame| frame[49]).collect::<Vec<u8>>();

    let (_, took) = on_the_left(&net, &folder, "replay in.pcap --send end --loop 2 --speed 2 --expr udp[15]&1=0", 0);
    assert_eq!(numbers(), (0..80).step_by(2).map(|number| number % 40).collect::<Vec<_>>());
    assert!(took > Duration::from_millis(1900), "{took:?}");
    on_the_left(&net, &folder, "replay in.pcap --send end --rate 1Mpps", 0);
    assert_eq!(numbers(), (0..40).collect::<Vec<_>>());

    let limit = "tc qdisc add dev end root tbf rate 200kbit burst 1600 limit 1600";
    if net.left.needs("the tbf queueing discipline", limit).is_some() {
        on_the_left(&net, &folder, "replay in.pcap --send end --loop 3 --speed max", 0);
        wire.receive(crate::PATIENCE).unwrap();
    }
    net.left.run("ip link set end down");
    assert!(on_the_left(&net, &folder, "replay in.pcap --send end --speed max", 1).0.contains("40 (link_down 40)"));
    on_the_left(&net, &folder, "replay in.pcap --send missing", 2);
}
