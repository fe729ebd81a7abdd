//! A device that errors, and filters that crash or never end.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, own_filter};
use crate::eventually;
use crate::mode::{Flows, Mode};
use crate::net::Net;

/// In the capture thread, and on threads of the processor's own.
const PROCESSORS: [&str; 2] = ["[processor]\n", "[processor]\ntransfer = \"copy\"\nwait = \"sleep\"\n"];

/// Makes OpenCL calls fail in the daemons that it starts.
struct Faults(TempDir);

impl Faults {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/faulty_opencl.c")]);
        compile.args(["-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-o"]).arg(folder.path().join("loader.so"));
        assert!(compile.status().unwrap().success());
        Self(folder)
    }

    fn start(&self, net: &Net, config: &str) -> Daemon {
        let (folder, loader) = (self.0.path(), self.0.path().join("loader.so"));
        let environment = [("FAULTS", folder.to_str().unwrap()), ("OPENCL_DYLIB_PATH", loader.to_str().unwrap())];
        Daemon::start_with(net, config, &environment)
    }

    fn begin(&self, calls: &[&str]) {
        calls.iter().for_each(|call| fs::write(self.0.path().join(call), "").unwrap());
    }

    fn end(&self, calls: &[&str]) {
        calls.iter().for_each(|call| fs::remove_file(self.0.path().join(call)).unwrap());
    }
}

/// Sends datagrams that the filter drops, and one that it passes.
fn assert_judged(flows: &mut Flows) {
    (0..5).for_each(|_| drop(flows.send(b"evil", 0)));
    let good = flows.send(b"good", 0);
    flows.expect(vec![good]);
}

#[test]
fn packets_get_on_failure_until_the_device_is_rebuilt() {
    let faults = Faults::new();
    let cases = [("forward", ["launch", "release"]), ("drop", ["wait", "release"])];
    for (processor, (on_failure, calls)) in PROCESSORS.into_iter().flat_map(|ours| cases.map(|case| (ours, case))) {
        let Some(net) = Mode::Packet.net(1) else { continue };
        let config = format!("{}{FILTER}{CONTROL}{processor}on_failure = \"{on_failure}\"\n", Mode::Packet.ports(1));
        let (mut daemon, mut flows) = (faults.start(&net, &config), Flows::new(&net));
        daemon.ctl(&["list", "add", "patterns", "worse"]);
        assert_judged(&mut flows);

        faults.begin(&calls);
        let unjudged: Vec<_> = (0..100).map(|_| flows.send(b"evil", 0)).collect();
        let passed = if on_failure == "forward" { 100 } else { 0 };
        flows.expect(unjudged[..passed].to_vec());
        daemon.await_log("cannot rebuild the device yet", 1);
        assert_eq!(daemon.stats_after(106)["state"], "rebuilding");
        daemon.ctl_fails(&["list", "add", "patterns", "other"], 1, "CL_OUT_OF_RESOURCES");

        faults.end(&calls);
        daemon.await_log("judges packets again", 1);
        let unlisted = flows.send(b"wors", 0);
        flows.expect(vec![unlisted]);
        assert_judged(&mut flows);
        assert!(daemon.ctl(&["list", "remove", "patterns", "worse"]).contains("removed 1"));
        let summary = daemon.stop();
        assert_eq!(summary.fates(), [3 + passed, 10, 100 - passed]);
        assert_eq!((summary.get("unjudged"), summary.lost_as("device_failed")), (passed, 100 - passed));
        assert_eq!((summary.get("device_failures"), daemon.times_logged("until the device is rebuilt")), (1, 1));
        assert!(!daemon.log().contains("panicked"));
    }
}

#[test]
fn with_forward_a_start_that_meets_a_fault_opens_the_link() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let faults = Faults::new();
    faults.begin(&["launch"]);
    let mut daemon =
        faults.start(&net, &format!("{}{FILTER}[processor]\non_failure = \"forward\"\n", Mode::Packet.ports(1)));
    let mut flows = Flows::new(&net);
    let unjudged = flows.send(b"evil", 0);
    flows.expect(vec![unjudged]);
    faults.end(&["launch"]);
    daemon.await_log("judges packets again", 1);
    assert_judged(&mut flows);
    assert_eq!(daemon.stop().fates(), [2, 5, 0]);
}

fn poisoned_config(mode: Mode, processor: &str, on_failure: &str) -> String {
    let filters = FILTER.replace("evil", "vile") + &own_filter("poisoned");
    format!("{}{filters}{CONTROL}{processor}deadline = '500ms'\non_failure = '{on_failure}'\n", mode.ports(1))
}

#[test]
fn a_crash_or_a_hang_costs_only_its_batch_and_names_the_filter() {
    let [here, threaded] = PROCESSORS;
    for (mode, processor, poison, on_failure, cause) in [
        (Mode::Packet, here, b"cras", "forward", "crashed with SIGSEGV"),
        (Mode::Xdp, threaded, b"cras", "drop", "crashed with SIGSEGV"),
        (Mode::Nfqueue, here, b"hang", "drop", "may loop for ever"),
        (Mode::Xdp, threaded, b"hang", "forward", "may loop for ever"),
    ] {
        let Some(net) = mode.net(1) else { continue };
        let (mut daemon, mut flows) =
            (Daemon::start(&net, &poisoned_config(mode, processor, on_failure)), Flows::new(&net));
        assert_judged(&mut flows);
        let (poison, passed) = (flows.send(poison, 0), usize::from(on_failure == "forward"));
        daemon.await_log(&format!("{cause}; suspect the filter \"poisoned\""), 1);
        if passed == 1 {
            // As it came, though the filter has tried to write to it.
            flows.expect(vec![poison]);
            daemon.await_log("judges packets again", 1);
        }
        assert_judged(&mut flows);
        let summary = daemon.stop();
        assert_eq!((summary.fates(), summary.get("device_failures")), ([2 + passed, 10, 1 - passed], 1), "{mode:?}");
    }
}

#[test]
fn a_packet_that_kills_again_and_again_cannot_hold_the_filter_open() {
    for processor in PROCESSORS {
        let Some(net) = Mode::Packet.net(1) else { return };
        let (mut daemon, mut flows) =
            (Daemon::start(&net, &poisoned_config(Mode::Packet, processor, "forward")), Flows::new(&net));
        let killer = net.left.udp_socket(crate::net::LEFT_V4);
        let kill = || killer.send_to(b"crash", flows.receiver.local_addr().unwrap()).unwrap();
        kill();
        daemon.await_log("judges packets again", 1);
        assert_eq!(flows.rest(), [b"crash"]);
        for _ in 0..200 {
            killer.send_to(b"crash", flows.receiver.local_addr().unwrap()).unwrap();
            (0..3).for_each(|_| drop(flows.send(b"evil", 0)));
        }
        daemon.stats_after(801);
        assert_judged(&mut flows);
        let summary = daemon.stop();
        assert!(summary.get("unjudged") == 1 && summary.get("device_failures") <= 5, "{summary:?}");
        assert!(daemon.log().contains(&format!("from {} to", killer.local_addr().unwrap())));
    }
}

#[test]
fn only_a_chain_that_fails_on_any_packet_leaves_the_link_open_and_a_reload_gets_past_the_crashes() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let config = poisoned_config(Mode::Packet, PROCESSORS[0], "forward");
    let (daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
    // From ever new ports, and before it has judged anything.
    let (to, crash) = (flows.receiver.local_addr().unwrap(), b"crash");
    let kill = || net.left.udp_socket(crate::net::LEFT_V4).send_to(crash, to).unwrap();
    for faults in 1..=6 {
        kill();
        daemon.await_log("judges packets again", faults);
    }
    assert_eq!(flows.rest(), [crash]);

    let source = "#include \"pktsieve.h\"\nLENGTH(turns, 1)\n\
        FILTER broken(const packet *pkt, global uint *turns) { return turns[1ul << 44]; }";
    daemon.write("broken.cl", source);
    daemon.write("config.toml", config.replace(&own_filter("poisoned"), "[[filters]]\nuse = 'broken.cl'\n"));
    let mut reload = daemon.ctl_command(&["reload"]).spawn().unwrap();
    assert!(eventually(|| kill() > 0 && reload.try_wait().unwrap().is_some()) && reload.wait().unwrap().success());
    kill();
    daemon.await_log("even a harmless packet fails", 1);
    let unjudged = flows.send(b"evil", 0);
    assert!(eventually(|| flows.rest().contains(&unjudged)));
}

#[test]
fn on_a_cpu_blocked_flows_outlast_the_judge() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let names = "[[filters]]\nuse = 'domains'\nargs = { list = ['bad.example'], flows = 64 }\n";
    let config = format!("{}{CONTROL}[flows]\nsize = 64\n{names}{FILTER}sticky = true\n", Mode::Packet.ports(1));
    let (daemon, flows) = (Daemon::start(&net, &config), Flows::new(&net));
    let (mut client, mut server) = crate::streams::connect(&net, crate::net::RIGHT_V4.into());
    let start = b"GET / HTTP/1.1\r\nHost: bad.e";
    client.write_all(start).and_then(|()| server.read_exact(&mut { *start })).unwrap();
    flows.senders[0].send(b"evil").and_then(|_| client.write_all(b"xample\r\n\r\n")).unwrap();
    let dropped = |filter: &str| daemon.stats()["filters"][filter]["dropped"].as_u64().unwrap();
    assert!(eventually(|| dropped("domains") > 0 && dropped("literals") == 1));
    kill(Pid::from_raw(daemon.judge() as i32), Signal::SIGKILL).unwrap();
    daemon.await_log("judges packets again", 1);
    let before = dropped("domains");
    flows.senders[0].send(b"good").unwrap();
    assert!(eventually(|| dropped("domains") > before && dropped("literals") == 2));
}

#[test]
fn among_several_filters_of_ones_own_the_second_fault_has_a_name() {
    for processor in PROCESSORS {
        let Some(net) = Mode::Packet.net(1) else { return };
        let counter = own_filter("first_few") + "args.most = 99\n";
        let config = format!("{}{counter}{}{counter}{processor}", Mode::Packet.ports(1), own_filter("poisoned"));
        let (daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
        flows.send(b"cras", 0);
        daemon.await_log("suspect one of the filters", 1);
        daemon.await_log("run one by one", 1);
        flows.send(b"cras", 0);
        daemon.await_log("it was running the filter \"poisoned\"", 1);
    }
}

#[test]
fn the_judge_has_no_capabilities_and_no_sockets_is_replaced_when_killed_and_ends_with_the_daemon() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let (daemon, mut flows) =
        (Daemon::start(&net, &poisoned_config(Mode::Packet, "[processor]\n", "drop")), Flows::new(&net));
    let judge = daemon.judge();
    for task in fs::read_dir(format!("/proc/{judge}/task")).unwrap().flatten() {
        let status = fs::read_to_string(task.path().join("status")).unwrap();
        assert!(status.contains("CapPrm:\t0000000000000000") && status.contains("NoNewPrivs:\t1"), "{status}");
    }
    let sockets = net.middle.run("ss -0p");
    assert!(sockets.contains(&format!("pid={}", daemon.id)) && !sockets.contains(&format!("pid={judge},")));
    kill(Pid::from_raw(judge as i32), Signal::SIGKILL).unwrap();
    daemon.await_log("judges packets again", 1);
    assert_judged(&mut flows);

    let stat = format!("/proc/{}/stat", daemon.judge());
    flows.send(b"hang", 0);
    daemon.signal(Signal::SIGKILL);
    assert!(eventually(|| !fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "))));
}

#[test]
fn what_a_hung_filter_wrote_is_not_forwarded() {
    let [here, threaded] = PROCESSORS;
    // With flows, one more thread stands between the batch and the device.
    let sticky = format!("sticky = true\n{threaded}");
    for (mode, processor) in [(Mode::Packet, here), (Mode::Xdp, &sticky), (Mode::Nfqueue, here)] {
        let Some(net) = mode.net(1) else { continue };
        let keys = "deadline = \"500ms\"\non_failure = \"forward\"\n";
        let mut daemon = Daemon::start(&net, &(mode.ports(1) + &own_filter("half_rewritten") + processor + keys));
        let mut flows = Flows::new(&net);
        let sent = vec![flows.send(b"hang", 0)];
        flows.expect(sent);
        assert_eq!(daemon.stop().get("unjudged"), 1, "{mode:?}");
    }
}

#[test]
fn the_first_dear_batch_after_cheap_ones_may_overrun_the_deadline() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let config = format!(
        "{}{CONTROL}[processor]\ndeadline = '400ms'\n{}when = 'greater 99'\n",
        Mode::Packet.ports(1),
        own_filter("slow")
    );
    let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
    for (round, padding) in (1..).zip([0, 0, 100]) {
        daemon.freeze();
        (0..1500).for_each(|_| _ = flows.send(b"evil", padding));
        daemon.signal(Signal::SIGCONT);
        assert_eq!(daemon.stats_after(round * 1500)["device_failures"], 0);
    }
    assert_eq!(daemon.stop().fates(), [3000, 1500, 0]);
}

#[test]
fn a_flood_of_dear_packets_is_judged_and_is_no_hang() {
    for (mode, processor) in [(Mode::Packet, PROCESSORS[0]), (Mode::Xdp, PROCESSORS[1]), (Mode::Nfqueue, PROCESSORS[0])]
    {
        let Some(net) = mode.net(1) else { return };
        let config = format!("{}{CONTROL}{processor}deadline = '600ms'\n{}", mode.ports(1), own_filter("slow"));
        let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
        // So that all could go into one batch.
        daemon.freeze();
        (0..1500).for_each(|_| _ = flows.send(b"evil", 0));
        daemon.signal(Signal::SIGCONT);
        assert_eq!(daemon.stats_after(1500)["device_failures"], 0);
        assert_eq!(daemon.stop().fates(), [0, 1500, 0], "{mode:?}");
    }
}
