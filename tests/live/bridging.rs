//! Ordinary traffic through the bridge.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::thread;

use nix::sys::signal::Signal;

use crate::PATIENCE;
use crate::daemon::{Daemon, THREADED, bridge_config};
use crate::frames::{self, ETHERNET_LEN, IP_LEN};
use crate::net::{Net, RIGHT_ADDRESSES, next_datagram};
use crate::wire::{Wire, assert_crosses};

/// Sends `len` bytes over TCP to the right end and back, and asserts that they arrive intact each way.
pub fn assert_tcp_crosses(net: &Net, right: IpAddr, len: usize) {
    let listener = net.right.enter(|| TcpListener::bind((right, 0))).unwrap();
    let client = net.left.enter(|| TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE)).unwrap();
    let server = listener.accept().unwrap().0;
    let sent = frames::harmless(len);
    for (mut from, mut to) in [(&client, &server), (&server, &client)] {
        from.set_write_timeout(Some(PATIENCE)).unwrap();
        to.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut received = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| from.write_all(&sent).and_then(|()| from.shutdown(Shutdown::Write)).unwrap());
            to.read_to_end(&mut received).unwrap();
        });
        assert!(received == sent, "{} of {len} bytes arrived, or they differ", received.len());
    }
}

fn only_the_listed_pattern_is_stopped(processor: &str) {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::start(&net, &(bridge_config(1) + processor));
    net.add_ipv4();
    net.add_ipv6();
    for right in RIGHT_ADDRESSES {
        net.left.run(&format!("ping -c 1 -w 60 {right}"));
        // This one crosses in fragments.
        net.left.run(&format!("ping -c 1 -w 60 -s 5000 {right}"));
        assert_tcp_crosses(&net, right, 8 << 20);
        let (sender, receiver) = net.udp_pair(right);
        for payload in ["before", "something evil", "after"] {
            sender.send(payload.as_bytes()).unwrap();
        }
        assert_eq!([next_datagram(&receiver), next_datagram(&receiver)], [&b"before"[..], b"after"]);
    }
    let summary = daemon.stop();
    assert_eq!(summary.fates()[1..], [2, 0]);
    let mean_len = summary.get("bytes") / summary.get("received");
    assert!(summary.get("bytes") > 32 << 20 && mean_len > 1514, "TCP did not cross in super-frames: {summary:?}");
}

#[test]
fn ping_and_tcp_cross_and_a_listed_pattern_does_not() {
    only_the_listed_pattern_is_stopped("");
}

#[test]
fn the_same_holds_with_the_threaded_pipeline() {
    only_the_listed_pattern_is_stopped(THREADED);
}

#[test]
fn one_frame_in_is_exactly_one_out() {
    for threads in [1, 3] {
        let Some(net) = Net::new() else { continue };
        let mut daemon = Daemon::start(&net, &bridge_config(threads));
        let (left, right) = net.wires();
        // The middle host's own frame leaves by "a", and is not the bridge's to forward.
        assert_crosses(&Wire::open(&net.middle, "a"), &left, &[frames::datagram(b"own")]);
        assert_crosses(&left, &right, &[frames::datagram(b"there")]);
        assert_crosses(&right, &left, &[frames::datagram(b"back")]);
        let summary = daemon.stop_by(Signal::SIGINT);
        assert_eq!((left.rest(), right.rest()), (vec![], vec![]));
        assert_eq!([summary.port("a").fates(), summary.port("b").fates()], [[1, 0, 0]; 2]);
    }
}

/// Asserts that every frame arrives once, and those of each flow in order.
pub fn assert_flows_cross(from: &Wire, to: &Wire, count: usize) {
    let source_port = |frame: &Vec<u8>| frame[ETHERNET_LEN + IP_LEN..][..2].to_vec();
    for window in frames::numbered(count, 50).chunks_mut(2000) {
        from.send_all(window);
        let mut arrived: Vec<_> = window.iter().map(|_| to.receive(PATIENCE).expect("a frame arrives")).collect();
        // A stable sort keeps the order within each flow.
        arrived.sort_by_cached_key(source_port);
        window.sort_by_cached_key(source_port);
        assert!(arrived == window, "a flow was reordered");
    }
}

#[test]
fn several_threads_keep_each_flows_order() {
    for processor in ["", THREADED] {
        let Some(net) = Net::new() else { continue };
        let mut daemon = Daemon::start(&net, &(bridge_config(4) + processor));
        assert_eq!(daemon.receiving_sockets(), 8);
        let (left, right) = net.wires();
        assert_flows_cross(&left, &right, 20_000);
        assert_eq!(daemon.stop().fates(), [20_000, 0, 0]);
    }
}
