//! Reloads that add, remove and change ports.

use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, Summary, THREADED};
use crate::mode::{Flows, Mode};
use crate::net::RIGHT_V4;
use crate::streams::assert_tcp_crosses_during;

fn others_lose_nothing(mode: Mode, processor: &str) {
    let Some(net) = mode.net(2) else { return };
    for line in
        ["ip link add c numrxqueues 2 numtxqueues 2 type veth peer name d", "ip link set c up", "ip link set dev d up"]
    {
        net.middle.run(line);
    }
    // New ports come first, so that the others' numbers change.
    let config = |ports: &str, action: &str| format!("{ports}{}{FILTER}{action}{CONTROL}{processor}", mode.ports(2));
    let (mut daemon, mut flows) = (Daemon::start(&net, &config("", "")), Flows::new(&net));
    let good = flows.expect_judged_during(|| {
        for (ports, action, refusal) in [
            ("[ports.log]\nfile = 'log.pcapng'\n", "action = ['copy:log', 'drop']\n", None),
            ("[ports.c]\ninterface = 'c'\nthreads = 8\n[ports.q]\nnfqueue = 7\n", "", None),
            ("[ports.c]\ninterface = 'c'\nmode = 'xdp'\n[ports.q]\nnfqueue = '7-8'\n", "", None),
            ("[ports.c]\ninterface = 'c'\ncpus = [999]\n", "", Some("CPU 999")),
            ("[ports.c]\ninterface = 'absent'\n", "", Some("absent")),
        ] {
            daemon.write("config.toml", config(ports, action));
            refusal.map_or_else(|| drop(daemon.ctl(&["reload"])), |why| daemon.ctl_fails(&["reload"], 2, why));
        }
        assert!(net.middle.run("ip link show c").contains("xdp") && daemon.stats()["ports"]["q"].is_object());
        daemon.write("config.toml", config("", ""));
        daemon.ctl(&["reload"]);
    });
    assert!(!net.middle.run("ip link show c").contains("xdp"));
    let ours = Summary(daemon.stats()).port(if mode == Mode::Nfqueue { "host" } else { "a" });
    assert_eq!(ours.fates(), [good, good, 0]);
    assert!(std::fs::read(daemon.path("log.pcapng")).unwrap().windows(4).any(|bytes| bytes == b"evil"));
    daemon.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(daemon.await_exit().code(), Some(0));
}

#[test]
fn packet_ports_lose_nothing_while_others_come_and_go() {
    others_lose_nothing(Mode::Packet, "");
}

#[test]
fn xdp_ports_lose_nothing_while_others_come_and_go() {
    others_lose_nothing(Mode::Xdp, "");
}

#[test]
fn queues_lose_nothing_while_other_ports_come_and_go() {
    others_lose_nothing(Mode::Nfqueue, THREADED);
}

#[test]
fn a_connection_outlasts_new_numbers_and_modes_for_its_ports() {
    let Some(net) = Mode::Xdp.net(1) else { return };
    let filter = "[[filters]]\nuse = 'literals'\nargs = { patterns = ['never in the data'], scope = 'stream' }\n";
    let rest = format!("[flows]\nsize = 4096\nmemory = '32MiB'\nmemory_per_flow = '512KiB'\n{filter}{CONTROL}");
    let mut daemon = Daemon::start(&net, &(Mode::Packet.ports(1) + &rest));
    assert_tcp_crosses_during(&net, RIGHT_V4.into(), || {
        daemon.write("config.toml", format!("[ports.log]\nfile = 'log.pcapng'\n{}{rest}", Mode::Xdp.ports(1)));
        assert!(daemon.ctl(&["reload"]).contains("1 kept their state"));
    });
    assert_eq!(daemon.stop().get("dropped"), 0);
}

#[test]
fn relays_follow_the_bridges() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let config = format!("while_down = 'forward'\n{}{FILTER}{CONTROL}", Mode::Packet.ports(1));
    let daemon = Daemon::start(&net, &config);
    for (config, relays) in [(config.replace("to = \"a\"\n", ""), [true, false]), (config.clone(), [true; 2])] {
        daemon.write("config.toml", config);
        daemon.ctl(&["reload"]);
        let is_relayed = |name| net.middle.run(&format!("tc filter show dev {name} ingress")).contains("pktsieve");
        assert_eq!(["a", "b"].map(is_relayed), relays);
    }
}
