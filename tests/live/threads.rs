//! Several capture threads: their CPUs, their sockets, and fragments.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::bridging::assert_flows_cross;
use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, THREADED, bridge_config, own_filter};
use crate::mode::{Flows, Mode};
use crate::net::Net;
use crate::wire::assert_crosses;
use crate::{PATIENCE, eventually, frames};

#[test]
fn threads_are_pinned_to_the_listed_cpus_in_turn() {
    let Some(net) = Net::new() else { return };
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus: Vec<usize> = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).take(2).collect();
    let config = |cpus: &[usize]| format!("[ports.a]\ninterface = \"a\"\nthreads = 3\ncpus = {cpus:?}\n{FILTER}");
    let daemon = Daemon::start(&net, &config(&cpus));
    let sorted = |mut list: Vec<String>| {
        list.sort();
        list
    };
    let expected = sorted(cpus.iter().cycle().take(3).map(usize::to_string).collect());
    assert!(eventually(|| sorted(daemon.capture_cpus()) == expected), "{:?}", daemon.capture_cpus());
    assert!(Daemon::refusal(&net, &config(&[1023]), 2).contains("config.toml:1: cpus: CPU 1023 is absent"));
    assert!(Daemon::refusal(&net, &config(&[0; 4]), 2).contains("config.toml:4: cpus: list at least one CPU"));
}

#[test]
fn on_one_cpu_a_bridge_has_one_thread_unless_it_is_pinned() {
    let Some(net) = Net::new() else { return };
    let (allowed, mut only) = (sched_getaffinity(Pid::from_raw(0)).unwrap(), CpuSet::new());
    let cpu = (0..CpuSet::count()).find(|&cpu| allowed.is_set(cpu).unwrap()).unwrap();
    only.set(cpu).unwrap();
    // The daemon inherits this from the test's own thread.
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
    let (left, right) = net.wires();
    for (keys, threads) in [(String::new(), 1), (format!("cpus = [{cpu}]\n"), 2)] {
        let config = format!("{}{keys}{FILTER}", Mode::Packet.ports(1));
        let mut daemon = Daemon::start_with(&net, &config, &[("POCL_DEVICES", "basic")]);
        assert_crosses(&left, &right, &frames::numbered(100, 1));
        assert_crosses(&right, &left, &frames::numbered(50, 1));
        assert_eq!(daemon.capture_cpus().len(), threads);
        let summary = daemon.stop();
        assert_eq!(["a", "b"].map(|port| summary.port(port).fates()), [[100, 0, 0], [50, 0, 0]]);
    }
    sched_setaffinity(Pid::from_raw(0), &allowed).unwrap();
}

#[test]
fn a_busy_thread_polls_on_and_still_judges_counts_and_stops() {
    for mode in [Mode::Packet, Mode::Xdp, Mode::Nfqueue] {
        let Some(net) = mode.net(1) else { continue };
        let mut daemon = Daemon::start(&net, &format!("[processor]\nbusy_poll = '1h'\n{}{FILTER}", mode.ports(1)));
        let mut flows = Flows::new(&net);
        for _ in 0..2 {
            flows.send(b"evil", 0);
            let good = flows.send(b"good", 0);
            flows.expect(vec![good]);
            let before = daemon.processor_time();
            assert!(eventually(|| daemon.processor_time() > before + 10), "it sleeps in {mode:?} mode");
        }
        assert_eq!(daemon.stop().fates(), [2, 2, 0]);
    }
}

#[test]
fn a_thread_opens_a_socket_of_its_own_only_to_send() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::start(&net, &bridge_config(3));
    assert_eq!(daemon.sending_sockets(), 2);
    let (left, right) = net.wires();
    assert_flows_cross(&left, &right, 500);
    // One for each of the threads of "a", and the first one of "b".
    assert_eq!(daemon.sending_sockets(), 4);
    assert_eq!(daemon.stop().fates(), [500, 0, 0]);
}

#[test]
fn fragments_cross_several_threads_unchanged_and_in_order() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::start(&net, &bridge_config(4));
    let (left, right) = net.wires();
    for id in 0..50 {
        let sent = frames::fragments(id, &frames::harmless(5000), 1480);
        left.send_all(&sent);
        right.expect(&sent);
    }
    // A datagram that is never completed is not held back.
    let first = frames::fragments(99, &[0; 100], 8).remove(0);
    left.send(&first);
    assert_eq!(right.receive(PATIENCE), Some(first));
    assert_eq!(daemon.stop().fates(), [201, 0, 0]);
}

#[test]
fn lanes_take_turns_at_a_filter_that_has_state() {
    for processor in ["", THREADED] {
        let Some(net) = Mode::Packet.net(1) else { return };
        let config = format!("{}{CONTROL}{processor}{FILTER}{}", Mode::Packet.ports(4), own_filter("numbering"));
        let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
        for round in 1..=8 {
            (0..1000).for_each(|number| drop(flows.send(if number % 10 == 0 { b"evil" } else { b"good" }, 0)));
            daemon.stats_after(1000 * round);
        }
        assert!(daemon.ctl(&["buffer", "read", "numbering.count"]).contains("7200"));
        assert_eq!(daemon.stop().fates(), [3600, 4400, 0]);
    }
}

#[test]
fn without_threads_a_bridge_has_a_lane_for_each_queue_that_has_a_cpu() {
    let Some(net) = Mode::Xdp.net(3) else { return };
    let config = Mode::Xdp.ports(1).replace("threads = 1\n", "") + FILTER;
    let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
    let good = (0..500).map(|_| (flows.send(b"evil", 0), flows.send(b"good", 0)).1).collect();
    flows.expect(good);
    assert_eq!(daemon.capture_cpus().len(), std::thread::available_parallelism().unwrap().get().min(3));
    assert_eq!(daemon.stop().fates(), [500, 500, 0]);
}
