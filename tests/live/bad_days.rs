//! Links that go down, and interfaces that go away.

use crate::bridging::assert_flows_cross;
use crate::daemon::{Daemon, bridge_config};
use crate::eventually;
use crate::frames::{self, DOT1AD};
use crate::net::{Net, await_deliveries};
use crate::wire::{Wire, assert_crosses};

#[track_caller]
pub fn assert_rests(daemon: &Daemon) {
    daemon.await_rest(5, 6);
}

pub fn assert_bridges(net: &Net) {
    let (left, right) = net.wires();
    assert_flows_cross(&left, &right, 100);
    assert_flows_cross(&right, &left, 100);
}

#[test]
fn a_flap_is_logged_once_and_waited_out() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::start(&net, &bridge_config(2));
    assert_bridges(&net);
    assert_rests(&daemon);
    // First the interface itself goes down, then its carrier.
    for (flap, (namespace, interface)) in [(1, (&net.middle, "b")), (2, (&net.right, "end"))] {
        namespace.run(&format!("ip link set dev {interface} down"));
        daemon.await_log("b: the link is down", flap);
        assert_rests(&daemon);
        namespace.run(&format!("ip link set dev {interface} up"));
        daemon.await_log("b: the link is up", flap);
        net.right.await_link("end");
        assert_bridges(&net);
    }
    assert_eq!(daemon.stop().fates(), [600, 0, 0]);
    assert_eq!(
        ["b: the link is down", "b: the link is up", "a: the link"].map(|text| daemon.times_logged(text)),
        [2, 2, 0]
    );
}

#[test]
fn a_renamed_interface_is_left_alone_until_it_has_its_name_back() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::bridge(&net);
    let rename = |from: &str, to: &str| {
        for change in [format!("{from} down"), format!("{from} name {to}"), format!("{to} up")] {
            net.middle.run(&format!("ip link set dev {change}"));
        }
        net.left.await_link("end");
    };
    let (left, right) = net.wires();
    rename("a", "other");
    daemon.await_log("a: the interface is gone", 1);
    // The socket stays, with a filter that takes nothing.
    assert!(eventually(|| net.middle.run("ss --packet --bpf").contains("bpf filter (1)")));
    left.send_all(&frames::numbered(2, 1));
    await_deliveries();
    rename("other", "a");
    assert_eq!(first_to_cross(&left, &right), frames::datagram(b"probe"));
    daemon.stop();
}

#[test]
fn frames_for_a_dead_link_are_counted_as_lost() {
    let Some(net) = Net::new() else { return };
    let left = Wire::open(&net.left, "end");
    let outages = [
        (&net.right, "ip link set dev end down", "b: the link is down"),
        (&net.middle, "ip link set dev b down", "b: the link is down"),
        (&net.middle, "ip link delete dev b", "b: the interface is gone"),
    ];
    for (namespace, command, logged) in outages {
        net.right.run("ip link set dev end up");
        net.middle.run("ip link set dev b up");
        net.middle.await_link("b");
        let mut daemon = Daemon::bridge(&net);
        namespace.run(command);
        daemon.await_log(logged, 1);
        left.send_all(&frames::numbered(10, 1));
        let summary = daemon.stop();
        assert_eq!((summary.fates(), summary.lost_as("link_down")), ([0, 0, 10], 10), "after {command}");
    }
}

#[test]
fn a_port_that_starts_down_works_once_it_is_up() {
    let Some(net) = Net::new() else { return };
    net.middle.run("ip link set dev a down");
    let mut daemon = Daemon::bridge(&net);
    daemon.await_log("a: the link is down", 1);
    assert_rests(&daemon);
    net.middle.run("ip link set dev a up");
    daemon.await_log("a: the link is up", 1);
    net.left.await_link("end");
    assert_bridges(&net);
    assert_eq!(daemon.stop().fates(), [200, 0, 0]);
}

#[test]
fn super_frames_waiting_through_a_flap_are_not_mixed_up() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::bridge(&net);
    // Larger than the ring's slots, these wait in the socket's queue, behind the error of the flap.
    net.set_mtus([9000; 4]);
    let (left, right) = net.wires();
    let large = [frames::sized(&[], 5000), frames::sized(&[], 6000)];
    daemon.freeze();
    left.send_all(&large);
    net.middle.run("ip link set dev a down");
    assert_eq!(daemon.stop().fates(), [2, 0, 0]);
    right.expect(&large);
}

#[test]
fn an_interface_made_again_is_reopened() {
    for threads in [1, 3] {
        let Some(net) = Net::new() else { continue };
        let mut daemon = Daemon::start(&net, &bridge_config(threads));
        for round in 1..=2 {
            net.middle.run("ip link delete dev b");
            daemon.await_log("b: the interface is gone", round);
            if round == 1 {
                assert_rests(&daemon);
            }
            net.plug("b");
            net.set_mtus([1504, 1500, 1500, 1500]);
            daemon.await_log("b: the link is up", round);
            assert!(eventually(|| daemon.receiving_sockets() == 2 * threads));
            await_reception(&net);
            assert_bridges(&net);
            let (left, right) = net.wires();
            assert_crosses(&left, &right, &[frames::sized(&[(DOT1AD, 1)], 1500)]);
            assert!(net.middle.run("ip -details link show dev b").contains(&format!("promiscuity {threads}")));
        }
        assert_eq!(daemon.stop().fates()[1..], [0, 0]);
        assert_eq!(
            ["b: the interface is gone", "b: the interface is back"].map(|text| daemon.times_logged(text)),
            [2, 2]
        );
    }
}

/// Sends probes until any frame arrives.
fn first_to_cross(from: &Wire, to: &Wire) -> Vec<u8> {
    let mut arrived = Vec::new();
    assert!(eventually(|| {
        from.send(&frames::datagram(b"probe"));
        arrived = to.rest();
        !arrived.is_empty()
    }));
    arrived.remove(0)
}

/// Sends probes from the right until one crosses, then waits until none is under way.
pub fn await_reception(net: &Net) {
    let (left, right) = net.wires();
    first_to_cross(&right, &left);
    let last = frames::datagram(b"last probe");
    right.send(&last);
    assert!(eventually(|| left.rest().contains(&last)));
}

#[test]
fn an_interface_made_again_with_another_link_type_is_not_used() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::bridge(&net);
    net.middle.run("ip link delete dev b");
    let Some(_tun) = net.middle.needs_tun("b") else { return };
    net.middle.run("ip link set dev b up");
    daemon.await_log("b: the link type has changed", 1);
    Wire::open(&net.left, "end").send(&frames::datagram(b"Ethernet"));
    assert_eq!(daemon.stop().lost_as("link_down"), 1);
}
