//! Listening ports, other link types, and ports that cannot be opened.

use std::io::{Read, Write};
use std::net::Ipv4Addr;

use crate::daemon::{Daemon, FILTER, bridge_config};
use crate::net::{Net, next_datagram};
use crate::{eventually, frames, sys};

fn listener_config(interface: &str) -> String {
    format!("[ports.tap]\ninterface = \"{interface}\"\n{FILTER}")
}

#[test]
fn a_listening_port_judges_and_sends_nothing() {
    let Some(net) = Net::new() else { return };
    let is_promiscuous = || !net.middle.run("ip -details link show dev a").contains("promiscuity 0");
    let mut daemon = Daemon::start(&net, &listener_config("a"));
    assert!(is_promiscuous());
    let (left, right) = net.wires();
    left.send_all(&[&b"one"[..], b"evil", b"two"].map(frames::datagram));
    assert_eq!(daemon.stop().fates(), [2, 1, 0]);
    assert_eq!((left.rest(), right.rest()), (vec![], vec![]));
    assert!(!is_promiscuous());
}

#[test]
fn loopback_packets_are_seen_once_and_whole() {
    let Some(net) = Net::new() else { return };
    net.middle.run("ip link set dev lo up");
    let mut daemon = Daemon::start(&net, &listener_config("lo"));
    let socket = net.middle.udp_socket(Ipv4Addr::LOCALHOST);
    for payload in [frames::harmless(65_507), [&frames::harmless(65_503), &b"evil"[..]].concat()] {
        socket.send_to(&payload, socket.local_addr().unwrap()).unwrap();
        assert_eq!(next_datagram(&socket), payload);
    }
    let summary = daemon.stop();
    assert_eq!((summary.fates(), summary.get("bytes")), ([1, 1, 0], 2 * (frames::ETHERNET_LEN + 65_535)));
}

#[test]
fn tun_interfaces_are_bridged_as_raw_ip() {
    let Some(net) = Net::new() else { return };
    let tuns = ["a", "b"].map(|name| {
        net.middle.run(&format!("ip link delete dev {name}"));
        let tun = net.middle.needs_tun(name)?;
        net.middle.run(&format!("ip link set dev {name} up"));
        Some(tun)
    });
    let [Some(mut a), Some(mut b)] = tuns else { return };
    let mut daemon = Daemon::bridge(&net);
    let packet = frames::ip_udp(0, 1000, &frames::harmless(1472));
    a.write_all(&frames::ip_udp(0, 1000, b"evil")).unwrap();
    a.write_all(&packet).unwrap();
    let (mut room, mut len) = ([0; 2000], 0);
    assert!(eventually(|| b.read(&mut room).map(|read| len = read).is_ok()));
    assert_eq!(room[..len], packet);
    assert_eq!(daemon.stop().fates(), [1, 1, 0]);
}

#[test]
fn an_unknown_interface_is_refused_with_those_there_are() {
    let Some(net) = Net::new() else { return };
    for name in ["eth9", "a-name-too-long-for-any-interface", "a:1"] {
        let mut daemon = net.middle.enter(|| Daemon::spawn(&listener_config(name)));
        assert_eq!(daemon.await_exit().code(), Some(2));
        assert!(daemon.log().contains(&format!("there is no interface \"{name}\"; use one of: lo, ")));
        assert!(daemon.log().contains("a, b"));
    }
}

#[test]
fn one_interface_on_both_sides_is_refused() {
    let Some(net) = Net::new() else { return };
    net.middle.run("ip link delete dev b");
    net.middle.run("ip link property add dev a altname b");
    let mut daemon = net.middle.enter(|| Daemon::spawn(&bridge_config(1)));
    assert_eq!(daemon.await_exit().code(), Some(2));
}

#[test]
fn a_missing_capability_is_named() {
    let Some(net) = Net::new() else { return };
    let mut daemon = net.middle.enter(|| {
        sys::withhold(sys::CAP_NET_RAW);
        Daemon::spawn(&bridge_config(1))
    });
    assert_eq!(daemon.await_exit().code(), Some(1));
    assert!(daemon.log().contains("CAP_NET_RAW"));
}
