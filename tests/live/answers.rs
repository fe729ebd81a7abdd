//! Linux's own sockets take the answers, in every inline mode.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};

use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER};
use crate::mode::Mode;
use crate::net::*;
use crate::support::*;
use crate::uninterrupted;

/// The left end's, and the right one's.
pub fn connect(net: &Net, right: IpAddr) -> [TcpStream; 2] {
    let listener = net.right.enter(|| TcpListener::bind((right, 0))).unwrap();
    let client = net.left.enter(|| TcpStream::connect(listener.local_addr().unwrap())).unwrap();
    [client, listener.accept().unwrap().0].map(|end| (end.set_read_timeout(Some(PATIENCE)).unwrap(), end).1)
}

#[track_caller]
fn assert_reset(ends: [TcpStream; 2], request: &[u8]) {
    (&ends[0]).write_all(request).unwrap();
    for mut end in ends {
        assert_eq!(uninterrupted(|| end.read(&mut [0])).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    }
}

#[test]
fn sockets_are_reset_and_refused_over_ipv4_and_ipv6() {
    let filters = format!(
        "[[filters]]\nuse = 'signatures'\nargs.rules = ['reject tcp any any -> any any (content:\"worse\"; sid:1;)']\n\
         {FILTER}action = 'reject'\nsticky = true\n"
    );
    for mode in [Mode::Packet, Mode::Xdp, Mode::Nfqueue] {
        let Some(net) = mode.net(1) else { continue };
        net.add_ipv6();
        if mode == Mode::Nfqueue {
            net.route_ipv6();
            net.middle.run("ip6tables -A FORWARD -j NFQUEUE --queue-num 0");
            // The answers belong to flows that are being dropped.
            net.middle.run("iptables -A OUTPUT -j NFQUEUE --queue-num 0");
        }
        let mut daemon = Daemon::start(&net, &(mode.ports(1) + &filters));
        for right in RIGHT_ADDRESSES {
            assert_reset(connect(&net, right), b"evil");
            assert_reset(connect(&net, right), b"worse");
            let (sender, _receiver) = net.udp_pair(right);
            sender.send(b"evil").unwrap();
            assert_eq!(uninterrupted(|| sender.recv(&mut [0])).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        }
        let filters = &daemon.stop().0["filters"];
        let sent = ["signatures", "literals"].map(|name| filters[name]["answers"]["sent"].as_u64().unwrap());
        assert!(sent[0] >= 2 && sent[1] >= 4, "{mode:?}: {filters}");
    }
}

#[test]
fn a_port_that_only_listens_answers_nothing() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let daemon = Daemon::start(&net, &format!("{CONTROL}[ports.a]\ninterface = 'a'\n{FILTER}action = 'reject'\n"));
    let (left, _right) = net.wires();
    left.send(&datagram("evil"));
    assert_eq!(daemon.stats_after(1)["filters"]["literals"]["answers"]["withheld"], 1);
    assert_eq!(left.rest(), [[0; 0]; 0]);
}

#[test]
fn netfilter_acts_on_a_fwmark_unless_it_is_a_dry_run() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    net.middle.run("iptables -t mangle -A POSTROUTING -m mark --mark 0x2a -j DROP");
    let (sender, receiver) = net.udp_pair(RIGHT_V4.into());
    for (dry_run, first) in [(false, "good"), (true, "evil")] {
        let mut daemon = Daemon::start(
            &net,
            &format!("dry_run = {dry_run}\n{}{FILTER}action = 'fwmark:0x2A'", Mode::Nfqueue.ports(1)),
        );
        ["evil", "good"].iter().for_each(|payload| _ = sender.send(payload.as_bytes()).unwrap());
        assert_eq!(next_datagram(&receiver), first.as_bytes());
        assert_eq!(daemon.stop().fates(), [2, 0, 0]);
    }
}
