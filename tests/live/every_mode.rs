//! What holds for AF_PACKET, AF_XDP and NFQUEUE alike.

use std::thread;

use crate::daemon::{Daemon, FILTER, THREADED, own_filter};
use crate::frames::{ETHERNET_LEN, IP_LEN, UDP_LEN};
use crate::mode::{Flows, Mode};
use crate::net::next_datagram;

const MODES: [Mode; 3] = [Mode::Packet, Mode::Xdp, Mode::Nfqueue];

/// Sends rounds of datagrams of any size: some to be dropped, some that `swap` would change. Returns how many arrived.
fn send_rounds(flows: &mut Flows, rounds: usize, is_swapped: bool) -> usize {
    let mut rng = fastrand::Rng::with_seed(2);
    let round = |_| {
        let mut expected = Vec::new();
        for _ in 0..200 {
            let start = [b"evil", b"<<>>", b"<<>>", b"good", b"good", b"good"][rng.usize(..6)];
            let longest = if rng.usize(..8) == 0 { 1458 } else { 40 };
            let mut payload = flows.send(start, rng.usize(..=longest));
            if is_swapped && start == b"<<>>" {
                payload[..4].copy_from_slice(b">><<");
            }
            expected.extend((start != b"evil").then_some(payload));
        }
        let arrived = expected.len();
        flows.expect(expected);
        arrived
    };
    (0..rounds).map(round).sum()
}

fn counts_match_and_flows_keep_order(mode: Mode) {
    for (queues, threads, processor) in [(1, 1, ""), (4, if mode == Mode::Xdp { 3 } else { 4 }, ""), (2, 2, THREADED)] {
        let Some(net) = mode.net(queues) else { continue };
        let mut daemon = Daemon::start(&net, &(mode.ports(threads) + FILTER + processor));
        let mut flows = Flows::new(&net);
        // Several laps of a receive ring.
        let arrived = send_rounds(&mut flows, 60, false);
        let summary = daemon.stop();
        let headers_len = IP_LEN + UDP_LEN + if mode == Mode::Nfqueue { 0 } else { ETHERNET_LEN };
        assert_eq!(summary.fates(), [arrived, flows.sent - arrived, 0], "{queues} queues");
        assert_eq!((summary.get("bytes"), flows.rest().len()), (flows.bytes + flows.sent * headers_len, 0));
    }
}

#[test]
fn packet_counts_match_and_flows_keep_order() {
    counts_match_and_flows_keep_order(Mode::Packet);
}

#[test]
fn xdp_counts_match_and_flows_keep_order() {
    counts_match_and_flows_keep_order(Mode::Xdp);
}

#[test]
fn nfqueue_counts_match_and_flows_keep_order() {
    counts_match_and_flows_keep_order(Mode::Nfqueue);
}

#[test]
fn rewritten_packets_leave_rewritten_and_in_order() {
    for (mode, processor) in MODES.into_iter().flat_map(|mode| [(mode, ""), (mode, THREADED)]) {
        let Some(net) = mode.net(1) else { continue };
        let mut daemon = Daemon::start(&net, &(mode.ports(1) + FILTER + &own_filter("swap") + processor));
        let mut flows = Flows::new(&net);
        let arrived = send_rounds(&mut flows, 5, true);
        assert_eq!(daemon.stop().fates(), [arrived, flows.sent - arrived, 0], "{mode:?}");
    }
}

#[test]
fn overload_is_counted_and_outlived() {
    for mode in MODES {
        let Some(net) = mode.net(1) else { continue };
        let mut daemon = Daemon::start(&net, &(mode.ports(1) + FILTER));
        let mut flows = Flows::new(&net);
        let flood = |flows: &mut Flows| {
            daemon.freeze();
            (0..if mode == Mode::Nfqueue { 50_000 } else { 10_000 }).for_each(|_| drop(flows.send(b"good", 0)));
        };
        flood(&mut flows);
        daemon.signal(nix::sys::signal::Signal::SIGCONT);
        // Once a marker is through, so is everything before it.
        let mut arrived = Vec::new();
        assert!(crate::eventually(|| {
            flows.send(b"mark", 0);
            arrived.extend(flows.rest());
            arrived.last().is_some_and(|payload| payload.starts_with(b"mark"))
        }));
        // The ring has room now, so this one is not lost.
        let last = flows.send(b"last", 0);
        while arrived.last() != Some(&last) {
            arrived.push(next_datagram(&flows.receiver));
        }
        let arrived_between = send_rounds(&mut flows, 1, false);
        // This overflow is the last thing that happens, and the stop has to drain it.
        flood(&mut flows);
        let summary = daemon.stop();
        let (arrived, dropped) = (arrived.len() + arrived_between + flows.rest().len(), 200 - arrived_between);
        let lost = flows.sent - arrived - dropped;
        assert_eq!((summary.fates(), summary.lost_as("ring_full")), ([arrived, dropped, lost], lost), "{mode:?}");
        assert!(lost > 1000 && arrived > 4000, "{mode:?}: {summary:?}");
    }
}

#[test]
fn an_idle_daemon_uses_under_one_percent_of_a_core() {
    let start = |mode: Mode| {
        let net = mode.net(2)?;
        let daemon = Daemon::start(&net, &(mode.ports(2) + FILTER));
        send_rounds(&mut Flows::new(&net), 1, false);
        Some((mode, daemon, net))
    };
    let running: Vec<_> = MODES.into_iter().filter_map(start).collect();
    thread::scope(|scope| {
        for (mode, daemon, _) in &running {
            thread::Builder::new().name(format!("{mode:?}")).spawn_scoped(scope, || daemon.await_rest(1, 8)).unwrap();
        }
    });
}
