//! A device that errors, and a kernel that never ends.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, own_filter};
use crate::mode::{Flows, Mode};
use crate::net::Net;
use crate::systemd::Systemd;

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
        self.start_with(net, config, &[])
    }

    fn start_with(&self, net: &Net, config: &str, more: &[(&str, &str)]) -> Daemon {
        let (folder, loader) = (self.0.path(), self.0.path().join("loader.so"));
        let environment = [("FAULTS", folder.to_str().unwrap()), ("OPENCL_DYLIB_PATH", loader.to_str().unwrap())];
        Daemon::start_with(net, config, &[&environment, more].concat())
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

#[test]
fn under_systemd_a_device_that_cannot_be_rebuilt_ends_the_daemon() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let faults = Faults::new();
    let nobody = faults.0.path().join("notify");
    let config = Mode::Packet.ports(1) + FILTER;
    let mut daemon = faults.start_with(&net, &config, &[("NOTIFY_SOCKET", nobody.to_str().unwrap())]);
    faults.begin(&["launch"]);
    Flows::new(&net).send(b"good", 0);
    assert_eq!((daemon.await_exit().code(), daemon.summary().fates()), (Some(1), [0, 0, 1]));
    assert!(daemon.log().contains("cannot be rebuilt, so pktsieve exits"));
}

fn endless_config(mode: Mode, threads: usize, processor: &str, keys: &str) -> String {
    format!("{}{}{CONTROL}{processor}deadline = \"500ms\"\n{keys}", mode.ports(threads), own_filter("endless"))
}

#[test]
fn with_forward_a_hung_kernel_costs_no_packet_in_any_mode() {
    let [here, threaded] = PROCESSORS;
    let cases = [(Mode::Packet, 1, here), (Mode::Xdp, 2, here), (Mode::Nfqueue, 2, here), (Mode::Xdp, 1, threaded)];
    for (mode, threads, processor) in cases {
        let Some(net) = mode.net(threads) else { continue };
        let keys = "on_failure = \"forward\"\nrestart_after = \"1h\"\n";
        let mut daemon = Daemon::start(&net, &endless_config(mode, threads, processor, keys));
        let mut flows = Flows::new(&net);
        assert_judged(&mut flows);
        // The other queue may still hold some of those.
        daemon.stats_after(6);
        for starts in [[b"hang", b"good"], [b"evil", b"hang"]] {
            let sent = (0..200).map(|index| flows.send(starts[index % 2], 0)).collect();
            flows.expect(sent);
        }
        assert_eq!(daemon.stats_after(406)["state"], "hung");
        daemon.ctl_fails(&["reload"], 1, "only a restart");
        let summary = daemon.stop();
        assert_eq!((summary.fates(), flows.rest().len()), ([401, 5, 0], 0), "{mode:?}");
        assert!(summary.get("unjudged") > 200 && daemon.times_logged("within the deadline") == 1);
    }
}

#[test]
fn what_a_hung_filter_wrote_is_not_forwarded() {
    let [here, threaded] = PROCESSORS;
    // With flows, one more thread stands between the batch and the device.
    let sticky = format!("sticky = true\n{threaded}");
    for (mode, processor) in [(Mode::Packet, here), (Mode::Xdp, &sticky), (Mode::Nfqueue, here)] {
        let Some(net) = mode.net(1) else { continue };
        let keys = "deadline = \"500ms\"\non_failure = \"forward\"\nrestart_after = \"1h\"\n";
        let mut daemon = Daemon::start(&net, &(mode.ports(1) + &own_filter("half_rewritten") + processor + keys));
        let mut flows = Flows::new(&net);
        let sent = (0..20).map(|_| flows.send(b"hang", 0)).collect();
        flows.expect(sent);
        assert_eq!(daemon.stop().get("unjudged"), 20, "{mode:?}");
    }
}

#[test]
fn with_drop_a_hung_kernel_is_counted_and_ends_the_daemon() {
    for processor in PROCESSORS {
        let Some(net) = Mode::Packet.net(1) else { continue };
        let mut daemon = Daemon::start(&net, &endless_config(Mode::Packet, 1, processor, "restart_after = \"1h\"\n"));
        let mut flows = Flows::new(&net);
        (0..50).for_each(|_| drop(flows.send(b"hang", 0)));
        assert_eq!(daemon.await_exit().code(), Some(1));
        let summary = daemon.summary();
        assert_eq!((summary.fates(), summary.lost_as("device_failed"), flows.rest().len()), ([0, 0, 50], 50, 0));
        assert!(daemon.log().contains("exits to be restarted"));
    }
}

#[test]
fn a_restart_that_meets_the_same_hang_keeps_the_link_up_for_longer() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let config =
        endless_config(Mode::Packet, 1, "[processor]\n", "on_failure = \"forward\"\nrestart_after = \"200ms\"\n");
    let runtime = TempDir::new().unwrap();
    let runtime_folder = ("RUNTIME_DIRECTORY", runtime.path().to_str().unwrap());
    let note = runtime.path().join("faults");
    let mut flows = Flows::new(&net);
    let mut hang = || {
        let poison = flows.send(b"hang", 0);
        flows.expect(vec![poison]);
    };
    let mut first = Daemon::start_with(&net, &config, &[runtime_folder]);
    hang();
    assert_eq!((first.await_exit().code(), fs::read_to_string(&note).unwrap().as_str()), (Some(1), "1"));

    // Nine in a row make it wait for an hour.
    fs::write(&note, "9").unwrap();
    let systemd = Systemd::new();
    let mut second = Daemon::start_with(&net, &config, &[runtime_folder, ("NOTIFY_SOCKET", &systemd.address)]);
    assert!(second.log().contains("the last run ended over its device"));
    second.await_log("judges packets again", 1);
    hang();
    systemd.await_message("STATUS=the device has hung");
    // Before each of these it decides whether to exit, and two are further apart than `restart_after`.
    (0..5).for_each(|_| systemd.await_message("WATCHDOG=1"));
    drop(systemd);
    assert_eq!(second.stats()["state"], "hung");
    hang();
    assert_eq!((second.stop().fates(), note.exists()), ([2, 0, 0], false));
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
        daemon.signal(nix::sys::signal::Signal::SIGCONT);
        assert_eq!(daemon.stats_after(1500)["device_failures"], 0);
        assert_eq!(daemon.stop().fates(), [0, 1500, 0], "{mode:?}");
    }
}
