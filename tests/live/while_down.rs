//! The kernel carries a bridge whenever no pktsieve judges it.
//!
//! On a busy machine a lease can lapse at any time, so these tests ask only that every frame is accounted for.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::bridging::assert_tcp_crosses;
use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, Summary};
use crate::eventually;
use crate::mode::{Flows, Mode};
use crate::net::{Net, RIGHT_V4, await_deliveries};

const RELAYED: &str = "while_down = 'forward'\n";

fn config(mode: Mode) -> String {
    RELAYED.to_owned() + &mode.ports(1) + FILTER + CONTROL
}

fn pktsieve(net: &Net, words: &str) -> String {
    net.middle.try_run(&format!("env {} {words}", env!("CARGO_BIN_EXE_pktsieve"))).unwrap_or_else(|said| said)
}

fn relays(net: &Net) -> [bool; 2] {
    ["a", "b"].map(|name| net.middle.run(&format!("tc filter show dev {name} ingress")).contains("pktsieve"))
}

/// Whether a datagram that the filter would drop gets across.
fn evil_crosses(flows: &mut Flows) -> bool {
    let sent = flows.send(b"evil", 0);
    flows.rest().contains(&sent)
}

fn every_frame_crosses_once_and_is_counted(mode: Mode) {
    let Some(net) = mode.net(1) else { return };
    let (mut flows, mut daemon) = (Flows::new(&net), Daemon::start(&net, &config(mode)));
    let (mut arrived, mut evil) = (0, 0);
    let mut await_state = |flows: &mut Flows, is_down: bool| {
        assert!(eventually(|| {
            let crosses = evil_crosses(flows);
            (arrived, evil) = (arrived + usize::from(crosses), evil + 1);
            crosses == is_down
        }));
    };
    await_state(&mut flows, false);
    daemon.freeze();
    await_state(&mut flows, true);
    daemon.signal(Signal::SIGCONT);
    await_state(&mut flows, false);
    let first = daemon.stop();
    await_state(&mut flows, true);
    let mut daemon = Daemon::start(&net, &config(mode));
    let second = daemon.stop();
    let sum = |key| first.get(key) + second.get(key);
    assert!(arrived >= 2 && sum("dropped") >= 1 && sum("received") <= evil, "{first:?} {second:?}");
    assert_eq!((sum("unjudged"), sum("forwarded")), (arrived, arrived));
}

#[test]
fn what_the_kernel_carries_for_packet_ports_is_counted() {
    every_frame_crosses_once_and_is_counted(Mode::Packet);
}

#[test]
fn what_the_kernel_carries_for_xdp_ports_is_counted() {
    every_frame_crosses_once_and_is_counted(Mode::Xdp);
}

fn nothing_is_doubled_through_kills_and_freezes(mode: Mode) {
    let Some(net) = mode.net(1) else { return };
    let (mut flows, mut daemon, is_over) =
        (Flows::new(&net), Daemon::start(&net, &config(mode)), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) && flows.sent < 50_000 {
                flows.send(b"good", 0);
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        for signal in [Signal::SIGSTOP, Signal::SIGKILL, Signal::SIGTERM] {
            daemon.signal(signal);
            assert_tcp_crosses(&net, RIGHT_V4.into(), 200_000);
            if signal == Signal::SIGSTOP {
                daemon.signal(Signal::SIGCONT);
            } else {
                daemon.await_exit();
                daemon = Daemon::start(&net, &config(mode));
            }
            assert!(eventually(|| Summary(daemon.stats()).get("forwarded") > Summary(daemon.stats()).get("unjudged")));
        }
        is_over.store(true, Ordering::Relaxed);
    });
    daemon.stop();
    let arrived = flows.rest();
    assert!(!arrived.is_empty() && arrived.iter().collect::<BTreeSet<_>>().len() == arrived.len());
}

#[test]
fn packet_ports_double_nothing() {
    nothing_is_doubled_through_kills_and_freezes(Mode::Packet);
}

#[test]
fn xdp_ports_double_nothing() {
    nothing_is_doubled_through_kills_and_freezes(Mode::Xdp);
}

#[test]
fn a_refused_start_leaves_the_link_up_until_it_is_detached() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let (mut flows, is_promiscuous) =
        (Flows::new(&net), |name| net.middle.run(&format!("ip link show {name}")).contains("PROMISC"));
    net.middle.run("ip link set dev b promisc on");
    Daemon::refusal(&net, &config(Mode::Packet).replace("[\"evil\"]", "'absent.txt'"), 2);
    assert!(evil_crosses(&mut flows) && is_promiscuous("a"));
    assert!(
        pktsieve(&net, "doctor").contains("carries \"a\" to \"b\" while no pktsieve judges it; uncounted packets: 1")
    );
    assert!(pktsieve(&net, "detach --all").contains("a: detached, after 1 packets"));
    assert_eq!((evil_crosses(&mut flows), relays(&net)), (false, [false; 2]));
    assert_eq!([is_promiscuous("a"), is_promiscuous("b")], [false, true]);
}

#[test]
fn a_config_without_it_takes_it_away_and_one_that_only_listens_does_not() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let (mut daemon, plain) = (Daemon::start(&net, &config(Mode::Packet)), config(Mode::Packet).replace(RELAYED, ""));
    daemon.write("config.toml", &plain);
    daemon.ctl_fails(&["reload"], 2, "while_down needs a restart");
    daemon.stop();
    Daemon::start(&net, &format!("[ports.a]\ninterface = 'a'\n{FILTER}")).stop();
    assert_eq!(relays(&net), [true; 2]);
    let mut daemon = Daemon::start(&net, &plain);
    assert_eq!((evil_crosses(&mut Flows::new(&net)), relays(&net)), (false, [false; 2]));
    assert_eq!(daemon.stop().get("dropped"), 1);
}

#[test]
fn it_follows_an_interface_that_is_made_anew() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let mut daemon = Daemon::start(&net, &config(Mode::Packet));
    net.middle.run("ip link delete dev b");
    net.plug("b");
    let leads_to_b = || net.middle.run("tc filter show dev a ingress").contains("device b");
    assert!(eventually(|| relays(&net) == [true; 2] && leads_to_b()));
    daemon.stop();
    let (left, right) = net.wires();
    assert!(eventually(|| {
        left.send(&crate::frames::numbered(1, 1)[0]);
        await_deliveries();
        !right.rest().is_empty()
    }));
    let path = daemon.path("config.toml");
    pktsieve(&net, &format!("detach -c {}", path.display()));
    assert_eq!(relays(&net), [false; 2]);
}

#[test]
fn ports_that_the_kernel_cannot_bridge_are_refused() {
    let Some(net) = Net::new() else { return };
    let said = Daemon::refusal(&net, &format!("{RELAYED}{}", Mode::Nfqueue.ports(1)), 2);
    assert!(said.contains("config.toml:1: while_down") && said.contains("bypass"), "{said}");
}

#[test]
fn a_second_daemon_does_not_open_the_first_ones_link() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let mut daemon = Daemon::start(&net, &config(Mode::Packet).replace(RELAYED, ""));
    assert!(Daemon::refusal(&net, &config(Mode::Packet), 1).contains("another pktsieve"));
    assert_eq!((evil_crosses(&mut Flows::new(&net)), relays(&net)), (false, [false; 2]));
    daemon.stop();
}

#[test]
fn no_relay_bypasses_a_config_that_has_changed() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let ports = |to| format!("[ports.a]\ninterface = 'a'\n{to}\n[ports.b]\ninterface = 'b'\n{FILTER}");
    let changed = [
        (RELAYED.to_owned() + &ports("to = 'b'"), [true, false]),
        (ports("to = 'b'"), [false; 2]),
        (ports("") + "action = 'to:b'", [false; 2]),
    ];
    for (changed, left) in changed {
        Daemon::refusal(&net, &config(Mode::Packet).replace("literals", "absent.cl"), 2);
        assert_eq!(relays(&net), [true; 2]);
        Daemon::start(&net, &changed).stop();
        assert_eq!(relays(&net), left, "{changed}");
    }
}
