//! AF_XDP ports.

use nix::sys::signal::Signal;

use crate::bad_days::{assert_bridges, assert_rests, await_reception};
use crate::bridging::assert_tcp_crosses;
use crate::daemon::{Daemon, FILTER, THREADED};
use crate::frames::{self, DOT1AD, DOT1Q};
use crate::mode::{Mode, untuned_xdp_net, xdp_net};
use crate::net::{Net, RIGHT_ADDRESSES, RIGHT_V4};
use crate::offloads::{GSO_NONE, GSO_TCPV4, GSO_UDP_L4, send_unfinished};
use crate::wire::{Wire, assert_crosses};
use crate::{eventually, sys};

const SMALL_BATCHES: &str = "[processor]\nbatch_size = \"4KiB\"\n";

fn bridge(net: &Net) -> Daemon {
    Daemon::start(net, &(Mode::Xdp.ports(1) + FILTER))
}

fn port(name: &str, mode: &str, more: &str) -> String {
    format!("[ports.{name}]\ninterface = \"{name}\"\nmode = \"{mode}\"\n{more}\n")
}

/// Whether "a" has a program, and whether it is promiscuous.
fn holds(net: &Net) -> (bool, bool) {
    let details = net.middle.run("ip -details link show dev a");
    (details.contains("prog/xdp"), !details.contains("promiscuity 0"))
}

#[test]
fn ping_tcp_and_tagged_frames_cross() {
    let Some(net) = xdp_net(1) else { return };
    let mut daemon = bridge(&net);
    assert!(daemon.log().contains("a: AF_XDP in copy mode, with a native program (receive queues: 1)"));
    let (left, right) = net.wires();
    let tagged = [&[][..], &[(DOT1Q, 0)], &[(DOT1Q, 0xe005)]].map(|tags| frames::sized(tags, 1500));
    assert_crosses(&left, &right, &tagged);
    assert_crosses(&right, &left, &[frames::sized(&[(DOT1AD, 5), (DOT1Q, 5)], 100)]);
    // A frame too many would arrive before these.
    let marker = [frames::datagram(b"marker")];
    assert_crosses(&left, &right, &marker);
    assert_crosses(&right, &left, &marker);
    assert_eq!((left.rest(), right.rest()), (vec![], vec![]));
    drop((left, right));
    net.add_ipv4();
    net.add_ipv6();
    for right in RIGHT_ADDRESSES {
        net.left.run(&format!("ping -c 1 -w 60 -s 5000 {right}"));
        assert_tcp_crosses(&net, right, 1 << 20);
    }
    assert_eq!(daemon.stop().get("dropped"), 0);
    assert_eq!(daemon.times_logged("ethtool"), 0);
}

#[test]
fn the_interface_is_let_go_at_kill_9_and_can_be_taken_again_at_once() {
    let Some(net) = xdp_net(2) else { return };
    let mut daemon = bridge(&net);
    assert_eq!(holds(&net), (true, true));
    daemon.signal(Signal::SIGKILL);
    daemon.await_exit();
    assert!(eventually(|| holds(&net) == (false, false)));

    // The successor waits for the queues while they are still taken.
    let daemon = bridge(&net);
    let mut successor = net.middle.enter(|| Daemon::spawn(&(Mode::Xdp.ports(1) + FILTER)));
    assert!(eventually(|| net.middle.run("ip -details link show dev a").contains("promiscuity 2")));
    daemon.signal(Signal::SIGKILL);
    successor.await_log("ready", 1);
    assert_bridges(&net);
    assert_eq!(successor.stop().fates(), [200, 0, 0]);
    assert_eq!(holds(&net), (false, false));
}

#[test]
fn a_queue_that_stays_taken_is_refused() {
    let Some(net) = xdp_net(1) else { return };
    // This one has a socket on the queue, and no program.
    let _owner = Daemon::start(&net, &(port("a", "xdp", "direction = \"out\"") + &port("b", "packet", "") + FILTER));
    let log = Daemon::refusal(&net, &(port("a", "xdp", "") + FILTER), 1);
    assert!(log.contains("cannot bind an AF_XDP socket to queue 0") && log.contains("stop its owner"), "{log}");
}

/// A run has some 20,000 frames, so each of these ways would use them up if it kept any.
#[test]
fn frames_come_back_on_every_path() {
    let copies = "[[filters]]\nuse = \"literals\"\nargs = { patterns = [\"evil\"] }\naction = [\"copy:b\", \"drop\"]\n";
    let ways = [
        ("dropped", port("a", "xdp", "to = \"b\"") + &port("b", "xdp", "direction = \"out\"") + FILTER),
        ("dropped", port("a", "xdp", "") + &port("b", "packet", "") + copies + THREADED),
        ("dropped", port("a", "xdp", "") + &port("b", "xdp", "direction = \"out\"") + copies + SMALL_BATCHES),
        (
            "lost",
            port("a", "xdp", "to = \"b\"") + &port("b", "xdp", "direction = \"out\"") + &FILTER.replace("evil", "none"),
        ),
    ];
    for (fate, config) in ways {
        let Some(net) = xdp_net(1) else { continue };
        if fate == "lost" {
            net.middle.run("ip link set dev b mtu 576");
        }
        let mut daemon = Daemon::start(&net, &config);
        let (left, right) = net.wires();
        let evil = frames::datagram(&[&b"evil"[..], &[0; 600]].concat());
        for _ in 0..15 {
            (0..2000).for_each(|_| left.send(&evil));
            if config.contains("copy:b") {
                (0..2000).for_each(|_| assert!(right.receive(crate::PATIENCE).as_ref() == Some(&evil)));
            } else {
                assert_crosses(&left, &right, &[frames::datagram(b"good")]);
            }
        }
        assert_eq!(daemon.stop().get(fate), 30_000, "{config}");
    }
}

#[test]
fn a_large_mtu_gets_large_frames_or_several_or_a_refusal() {
    let Some(net) = xdp_net(1) else { return };
    net.set_mtus([20_000; 4]);
    let log = Daemon::refusal(&net, &(Mode::Xdp.ports(1) + FILTER), 2);
    assert!(log.contains("MTU 20000") && log.contains("at most 16384") && log.contains("mode = \"packet\""), "{log}");

    // This is more than a veth's own hook takes in one frame.
    net.set_mtus([3818; 4]);
    let mut daemon = bridge(&net);
    assert!(daemon.log().contains("a: the driver refuses XDP") && daemon.log().contains("with a generic program"));
    let (left, right) = net.wires();
    assert_crosses(&left, &right, &[frames::sized(&[], 3818), frames::sized(&[(DOT1Q, 1)], 3818)]);

    net.set_mtus([9000; 4]);
    daemon.await_log("several frames a packet", 2);
    let sizes = (0..300).map(|number| [100, 3826, 3827, 7666, 7667, 9000][number % 6]);
    let jumbos: Vec<_> = sizes.map(|len| frames::sized(&[], len)).collect();
    for seam in [3796, 7636] {
        left.send(&frames::datagram(&[&frames::harmless(seam)[..], b"evil", &frames::harmless(99)].concat()));
    }
    for _ in 0..10 {
        assert_crosses(&left, &right, &jumbos);
    }
    assert_eq!(daemon.stop().fates(), [3002, 2, 0]);
}

#[test]
fn what_cannot_work_is_refused() {
    let Some(net) = xdp_net(2) else { return };
    assert!(Daemon::refusal(&net, &Mode::Xdp.ports(3), 2).contains("ethtool -L a combined 3"));
    let mut daemon = net.middle.enter(|| {
        sys::withhold(sys::CAP_NET_RAW);
        Daemon::spawn(&(Mode::Xdp.ports(1) + FILTER))
    });
    assert_eq!(daemon.await_exit().code(), Some(1));
    assert!(daemon.log().contains("cap_net_raw"));
    let Some(_tun) = net.middle.needs_tun("t") else { return };
    assert!(Daemon::refusal(&net, &port("t", "xdp", ""), 2).contains("AF_XDP needs Ethernet"));
}

#[test]
fn offloads_that_it_cannot_see_are_explained_once() {
    let Some(net) = untuned_xdp_net(1) else { return };
    net.add_silent_ipv4();
    let mut daemon = bridge(&net);
    let (left, right) = net.wires();
    let mut damaged = frames::datagram(b"damaged");
    *damaged.last_mut().unwrap() ^= 1;
    assert_crosses(&left, &right, &[damaged]);
    assert_eq!(daemon.times_logged("unfinished checksums"), 0);
    let (sender, _receiver) = net.udp_pair(RIGHT_V4.into());
    for _ in 0..3 {
        sender.send(b"unfinished").unwrap();
        assert!(right.receive(crate::PATIENCE).is_some());
    }
    daemon.stop();
    assert_eq!(["ethtool -K PEER tx off", "ethtool -K a rxvlan off"].map(|text| daemon.times_logged(text)), [1, 1]);
}

#[test]
fn offloads_from_a_packet_port_are_finished() {
    let Some(net) = untuned_xdp_net(1) else { return };
    net.right.enter(|| sys::disable_transmit_offloads("end"));
    let mut daemon =
        Daemon::start(&net, &(port("a", "packet", "to = \"b\"") + &port("b", "xdp", "to = \"a\"") + FILTER));
    let (left, right) = net.wires();
    let payload = frames::harmless(39_501);
    let parts = || payload.chunks(1000).zip(0..);
    for tags in [&[][..], &[(DOT1Q, 7)]] {
        let datagram = frames::ip_udp(0, 1000, b"odd");
        send_unfinished(&left, tags, datagram.clone(), GSO_NONE);
        right.expect(&[frames::ethernet(tags, &datagram)]);

        send_unfinished(&left, tags, frames::ip_udp(0, 1000, &payload), GSO_UDP_L4);
        let datagrams = parts().map(|(part, id)| frames::ethernet(tags, &frames::ip_udp(id, 1000, part)));
        right.expect(&datagrams.collect::<Vec<_>>());

        send_unfinished(&left, tags, frames::ip_tcp(0, 0, &payload), GSO_TCPV4);
        let segments = parts().map(|(part, id)| frames::ethernet(tags, &frames::ip_tcp(id, 1000 * id as u32, part)));
        right.expect(&segments.collect::<Vec<_>>());
    }
    drop((left, right));
    net.add_ipv4();
    net.add_ipv6();
    for right in RIGHT_ADDRESSES {
        assert_tcp_crosses(&net, right, 1 << 20);
    }
    assert_eq!(daemon.stop().port("a").fates()[1..], [0, 0]);
}

#[test]
fn a_flap_is_logged_once_and_waited_out() {
    let Some(net) = xdp_net(1) else { return };
    let mut daemon = bridge(&net);
    for (flap, (namespace, interface)) in [(1, (&net.middle, "b")), (2, (&net.right, "end"))] {
        namespace.run(&format!("ip link set dev {interface} down"));
        daemon.await_log("b: the link is down", flap);
        assert_rests(&daemon);
        Wire::open(&net.left, "end").send_all(&frames::numbered(10, 1));
        assert_rests(&daemon);
        namespace.run(&format!("ip link set dev {interface} up"));
        daemon.await_log("b: the link is up", flap);
        net.right.await_link("end");
        assert_bridges(&net);
    }
    let summary = daemon.stop();
    assert_eq!((summary.fates(), summary.lost_as("link_down")), ([400, 0, 20], 20));
    assert_eq!(
        ["b: the link is down", "b: the link is up", "AF_XDP in"].map(|text| daemon.times_logged(text)),
        [2, 2, 2]
    );
}

/// Every binding leaves 4,096 frames a queue behind, so these rounds would use up the frames if they were lost.
#[test]
fn an_interface_made_again_or_given_more_queues_is_bound_again() {
    let Some(net) = xdp_net(4) else { return };
    let mut daemon = Daemon::start(&net, &(Mode::Xdp.ports(2) + FILTER));
    let await_binding = |queues: usize, times| {
        daemon.await_log(&format!("b: AF_XDP in copy mode, with a native program (receive queues: {queues})"), times);
        await_reception(&net);
        assert_bridges(&net);
    };
    for round in 1..=3 {
        net.middle.run("ip link delete dev b");
        daemon.await_log("b: the interface is gone", round);
        net.plug("b");
        await_binding(4, round + 1);
    }
    assert_rests(&daemon);
    assert_eq!(daemon.stop().fates()[1..], [0, 0]);

    net.right.enter(|| sys::set_queues("end", 1));
    net.middle.enter(|| sys::set_queues("b", 1));
    let mut daemon = bridge(&net);
    net.middle.enter(|| sys::set_queues("b", 3));
    net.right.enter(|| sys::set_queues("end", 3));
    daemon.await_log("(receive queues: 3)", 1);
    await_reception(&net);
    assert_bridges(&net);
    assert_eq!(daemon.stop().fates()[1..], [0, 0]);
}

#[test]
fn frames_that_the_device_discards_are_not_counted_as_sent() {
    let Some(net) = xdp_net(1) else { return };
    net.set_mtus([1500, 1500, 1500, 1000]);
    let mut daemon = bridge(&net);
    let (left, right) = net.wires();
    let sent: Vec<_> = (0..3000).map(|n| frames::sized(&[], if n % 7 < 2 { 1200 } else { 100 + n % 500 })).collect();
    daemon.freeze();
    left.send_all(&sent);
    let summary = daemon.stop();
    let small: Vec<_> = sent.iter().filter(|frame| frame.len() < 1000).cloned().collect();
    assert!(right.rest() == small);
    assert_eq!((summary.get("forwarded"), summary.lost_as("send_queue_full")), (small.len(), sent.len() - small.len()));
}
