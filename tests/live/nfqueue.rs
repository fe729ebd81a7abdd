//! NFQUEUE ports.

use std::collections::HashSet;
use std::io::Read;
use std::net::Ipv4Addr;

use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};

use crate::bridging::assert_tcp_crosses;
use crate::daemon::{Daemon, FILTER, own_filter};
use crate::mode::{Flows, Mode};
use crate::net::{self, RIGHT_V4, next_datagram};
use crate::{eventually, frames, sys};

const PORT: &str = "[ports.host]\nnfqueue = 0\n";
const FAIL_OPEN: &str = "[processor]\non_failure = \"forward\"\n";

#[test]
fn tcp_is_judged_in_super_packets_unless_the_chain_rewrites() {
    for rewriter in [String::new(), own_filter("swap")] {
        let Some(net) = Mode::Nfqueue.net(1) else { continue };
        // The right end then checks every checksum.
        net.middle.enter(|| sys::disable_transmit_offloads("b"));
        let mut daemon = Daemon::start(&net, &format!("{PORT}gso = true\n{FILTER}{rewriter}"));
        assert_tcp_crosses(&net, RIGHT_V4.into(), 4 << 20);
        let summary = daemon.stop();
        assert_eq!(summary.fates()[1..], [0, 0]);
        assert_eq!(summary.get("bytes") / summary.get("received") > 1500, rewriter.is_empty(), "{summary:?}");
    }
}

#[test]
fn each_datagram_of_a_udp_super_packet_is_judged_alone_and_in_order() {
    // The super-packet is found while it runs, or while it drains.
    for (gso, signal) in [(true, Signal::SIGCONT), (true, Signal::SIGTERM), (false, Signal::SIGCONT)] {
        let Some(net) = Mode::Nfqueue.net(1) else { continue };
        let mut daemon = Daemon::start(&net, &format!("{PORT}gso = {gso}\n{FILTER}"));
        let (sender, receiver) = net.udp_pair(RIGHT_V4.into());
        let mut payload = frames::harmless(39 * 1200 + 7);
        payload[5 * 1200 - 2..][..4].copy_from_slice(b"evil");
        payload[17 * 1200 + 9..][..4].copy_from_slice(b"evil");
        setsockopt(&sender, sockopt::UdpGsoSegment, &1200).unwrap();
        let mut expected = Vec::new();
        daemon.freeze();
        for message in [&b"before"[..], &payload, b"between", &payload].into_iter().chain([&b"after"[..]; 100]) {
            sender.send(message).unwrap();
            expected.extend(message.chunks(1200).enumerate().filter(|&(index, _)| index != 17).map(|(_, part)| part));
        }
        daemon.signal(signal);
        daemon.signal(Signal::SIGCONT);
        expected.iter().for_each(|datagram| assert_eq!(next_datagram(&receiver), *datagram));
        assert_eq!(daemon.stop().fates(), [expected.len(), 2, 0]);
        assert_eq!(daemon.times_logged("the kernel now cuts up"), usize::from(gso));
    }
}

#[test]
fn expressions_are_compiled_for_raw_ip() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    let mut daemon = Daemon::start(&net, &format!("{PORT}{FILTER}when = \"udp and len > 100\"\n"));
    let mut flows = Flows::new(&net);
    flows.send(b"evil", 100);
    let short = flows.send(b"evil", 0);
    flows.expect(vec![short]);
    assert_eq!(daemon.stop().fates(), [1, 1, 0]);
}

#[test]
fn a_truncated_copy_is_never_written_back() {
    for processor in ["", FAIL_OPEN] {
        let Some(net) = Mode::Nfqueue.net(1) else { continue };
        net.middle.run("ip link set dev lo up");
        net.middle.run("iptables -A INPUT -i lo -j NFQUEUE --queue-num 0");
        let mut daemon = Daemon::start(&net, &format!("{PORT}{FILTER}{}{processor}", own_filter("swap")));
        let socket = net.middle.udp_socket(Ipv4Addr::LOCALHOST);
        let payload = |start: &[u8], len: usize| [start, &frames::harmless(len - 4)].concat();
        // With their headers, the first two are 4 bytes more than a copy holds, and the last just fits.
        for (start, len) in [(b"good", 65_507), (b"<<>>", 65_507), (b"<<>>", 65_503)] {
            socket.send_to(&payload(start, len), socket.local_addr().unwrap()).unwrap();
        }
        assert!(next_datagram(&socket) == payload(b"good", 65_507));
        assert!(processor.is_empty() || next_datagram(&socket) == payload(b"<<>>", 65_507));
        assert!(next_datagram(&socket) == payload(b">><<", 65_503));
        let (summary, lost) = (daemon.stop(), usize::from(processor.is_empty()));
        assert_eq!((summary.fates(), summary.lost_as("truncated")), ([3 - lost, 0, lost], lost));
    }
}

#[test]
fn with_on_failure_forward_an_overflow_passes_and_is_counted() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    let mut daemon = Daemon::start(&net, &format!("{PORT}{FILTER}{FAIL_OPEN}"));
    let mut flows = Flows::new(&net);
    daemon.freeze();
    // In rounds, so that no queue but the daemon's overflows.
    let round = |_| {
        (0..500).for_each(|_| drop(flows.send(b"evil", 0)));
        flows.rest().len()
    };
    let passed: usize = (0..100).map(round).sum();
    assert!((1..50_000).contains(&passed));
    assert_eq!(daemon.stop().fates(), [passed, 50_000 - passed, 0]);
    assert_eq!((flows.rest().len(), daemon.times_logged("passes unjudged")), (0, 1));
}

#[test]
fn filters_see_unfinished_checksums_and_steer_to_a_file() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    let file = "[ports.file]\nfile = \"pending.pcapng\"\n";
    let mut daemon = Daemon::start(
        &net,
        &format!("{PORT}gso = true\n{file}{}args = {{ ports = \"file\" }}\n", own_filter("pending")),
    );
    let mut flows = Flows::new(&net);
    flows.send(b"open", 0);
    net.left.enter(|| sys::disable_transmit_offloads("end"));
    let finished = flows.send(b"done", 0);
    flows.expect(vec![finished]);
    let summary = daemon.stop();
    assert_eq!((summary.fates(), summary.port("file").get("sent"), flows.rest().len()), ([2, 0, 0], 1, 0));
}

#[test]
fn copies_reach_a_tun_finished_and_are_refused_for_ethernet() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    let config = |interface: &str, filter: &str| {
        format!("{PORT}[ports.ids]\ninterface = \"{interface}\"\ndirection = \"out\"\n{filter}")
    };
    let copier = format!("{FILTER}action = [\"copy:ids\", \"drop\"]\n");
    for filter in [
        &copier,
        &format!("{FILTER}action = \"to:ids\"\n"),
        &(own_filter("pending") + "args = { ports = [\"ids\"] }\n"),
    ] {
        let log = Daemon::refusal(&net, &config("b", filter), 2);
        assert!(
            log.contains("config.toml:7: port \"host\" carries raw IP, which cannot leave by port \"ids\""),
            "{log}"
        );
    }

    let Some(mut tun) = net.middle.needs_tun("t") else { return };
    net.middle.run("ip link set dev t up");
    let mut daemon = Daemon::start(&net, &config("t", &copier));
    net.left
        .enter(|| std::net::UdpSocket::bind((net::LEFT_V4, 1000)))
        .unwrap()
        .send_to(b"evil", (RIGHT_V4, 9))
        .unwrap();
    let (mut room, mut len) = ([0; 100], 0);
    assert!(eventually(|| tun.read(&mut room).map(|read| len = read).is_ok()));
    assert_eq!(room[frames::IP_LEN..len], frames::ip_udp(0, 1000, b"evil")[frames::IP_LEN..]);
    assert_eq!(daemon.stop().fates(), [0, 1, 0]);
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    let mut daemon = net.middle.enter(|| {
        sys::withhold(sys::CAP_NET_ADMIN);
        Daemon::spawn(&format!("{PORT}{FILTER}"))
    });
    assert_eq!(daemon.await_exit().code(), Some(1));
    assert!(daemon.log().contains("CAP_NET_ADMIN"));

    let _owner = Daemon::start(&net, &format!("[ports.host]\nnfqueue = 2\n{FILTER}"));
    let log = Daemon::refusal(&net, &format!("[ports.host]\nnfqueue = \" 0 : 3 \"\n{FILTER}"), 1);
    assert!(log.contains("queue 2 is in use by another program; stop it, or choose"), "{log}");
    for (keys, complaint) in [
        ("nfqueue = 65536", "from 0 to 65535"),
        ("nfqueue = \"3-0\"", "a rising range"),
        ("nfqueue = \"0-65535\"", "more than 64 queues"),
        ("nfqueue = 0\ninterface = \"a\"", "exactly one of"),
        ("nfqueue = 0\ndirection = \"in\"", "remove `to`, `direction`"),
        ("nfqueue = 0\nthreads = 2", "each queue has one thread"),
        ("nfqueue = \"0-3\"\n[ports.other]\nnfqueue = 3", "the same place"),
        ("nfqueue = 0\n[ports.a]\ninterface = \"a\"\nto = \"host\"", "takes back only its own packets"),
    ] {
        let log = Daemon::refusal(&net, &format!("[ports.host]\n{keys}\n"), 2);
        assert!(log.contains(complaint), "{log}");
    }
}

#[test]
fn the_shipped_rules_bypass_the_queues_only_while_nothing_listens() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    net.middle.run("iptables -F FORWARD");
    let rules = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/config/nfqueue.iptables")).unwrap();
    let restore = || std::process::Command::new("iptables-restore").arg("--noflush").stdin(rules).status();
    assert!(net.middle.enter(restore).unwrap().success());
    let mut flows = Flows::new(&net);
    let mut assert_passes = |start| {
        flows.send(b"evil", 0);
        flows.send(b"good", 0);
        assert!(next_datagram(&flows.receiver).starts_with(start));
        flows.rest();
    };
    assert_passes(b"evil");
    let mut daemon = Daemon::start(&net, &(Mode::Nfqueue.ports(4) + FILTER));
    assert_passes(b"good");
    assert_eq!(daemon.stop().fates(), [1, 1, 0]);
    assert_passes(b"evil");
}

#[test]
fn random_nat_splits_new_flows_unless_they_are_queued_before_conntrack_as_doctor_says() {
    const FLOWS: usize = 200;
    for (chain, is_early) in
        [("mangle -A FORWARD", false), ("mangle -A PREROUTING", false), ("raw -A PREROUTING", true)]
    {
        let Some(net) = Mode::Nfqueue.net(1) else { return };
        net.middle.run("iptables -F FORWARD");
        net.middle.run("ip address add 192.0.2.9/32 dev b");
        let Some(()) = net.middle.needs("NAT", "iptables -t nat -A POSTROUTING -j MASQUERADE") else { return };
        net.middle.run(&format!("iptables -t {chain} -j NFQUEUE --queue-num 0"));
        let mut daemon = Daemon::start(&net, &format!("{PORT}{FILTER}"));
        let doctor =
            format!("env {} doctor -c {}", env!("CARGO_BIN_EXE_pktsieve"), daemon.path("config.toml").display());
        let finding = || {
            let report = net.middle.try_run(&doctor).unwrap_or_else(|report| report);
            report.lines().find(|line| line.contains(" nat ")).map(str::to_owned)
        };
        assert!(is_early || finding().is_none());
        net.middle.run("iptables -t nat -R POSTROUTING 1 -j MASQUERADE --random-fully");
        let finding = finding().unwrap();
        assert!(finding.starts_with(if is_early { "ok" } else { "WARNING" }) && finding.contains("--random-fully"));

        let receiver = net.right.udp_socket(RIGHT_V4);
        let senders: Vec<_> = (0..FLOWS).map(|_| net.left.udp_socket(net::LEFT_V4)).collect();
        daemon.freeze();
        for (flow, sender) in senders.iter().enumerate().flat_map(|flow| [flow; 2]) {
            sender.send_to(&[flow as u8], receiver.local_addr().unwrap()).unwrap();
        }
        net::await_deliveries();
        assert_eq!(daemon.stop().fates(), [2 * FLOWS, 0, 0]);
        net::await_deliveries();
        receiver.set_nonblocking(true).unwrap();
        let mut flow = [0];
        let arrived: Vec<_> = std::iter::from_fn(|| Some((receiver.recv_from(&mut flow).ok()?.1, flow))).collect();
        let sources = arrived.iter().collect::<HashSet<_>>().len();
        let is_as_said =
            if is_early { (arrived.len(), sources) == (2 * FLOWS, FLOWS) } else { sources > FLOWS * 3 / 2 };
        assert!(is_as_said, "{chain}: {} datagrams came from {sources} sources", arrived.len());
    }
}
