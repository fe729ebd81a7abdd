//! Swapping the chain while packets flow.

use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::PATIENCE;
use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, THREADED, own_filter};
use crate::mode::{Flows, Mode};
use crate::systemd::Systemd;

/// Sends rounds of datagrams while `work` runs. Asserts that just the good ones arrive, and returns how many do.
fn under_traffic(flows: &mut Flows, work: impl FnOnce()) -> usize {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut arrived = 0;
            while !done.load(Ordering::Relaxed) {
                let sent =
                    [b"good", b"evil", b"vile", b"good"].repeat(10).into_iter().map(|start| flows.send(start, 0));
                let good: Vec<_> = sent.filter(|payload| payload.starts_with(b"good")).collect();
                arrived += good.len();
                flows.expect(good);
            }
            arrived
        });
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        worked.and_then(|()| sender.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[test]
fn a_hundred_reloads_lose_nothing_and_leak_nothing() {
    let Some(net) = Mode::Packet.net(1) else { return };
    // Either config drops both words, and half of each would let one through.
    let config = |round: usize, list: &str| {
        let words = |index: usize| FILTER.replace("evil", ["evil", "vile"][(round + index) % 2]);
        let addresses = format!("[[filters]]\nuse = \"ip_list\"\nargs = {{ list = {list} }}\n");
        format!("{}{CONTROL}{}{addresses}{}", Mode::Packet.ports(1), words(0), words(1))
    };
    let mut daemon = Daemon::start(&net, &config(0, "[\"203.0.113.0\"]"));
    let million: String = (0..1_000_000).map(|index| format!("{}\n", Ipv4Addr::from((11 << 24) + 3 * index))).collect();
    daemon.write("million.txt", million);
    let mut flows = Flows::new(&net);
    let mut footprints = Vec::new();
    let arrived = under_traffic(&mut flows, || {
        for round in 1..=100 {
            let list = if round == 10 { "\"million.txt\"".to_owned() } else { format!("[\"203.0.113.{round}\"]") };
            daemon.write("config.toml", config(round, &list));
            assert!(daemon.ctl(&["reload"]).contains("filters: 3, of which 2 kept"));
            footprints.push(daemon.footprint());
        }
    });
    let least = |rounds: &[[usize; 3]], part: usize| rounds.iter().map(|footprint| footprint[part]).min().unwrap();
    let [early, late] =
        [&footprints[20..30], &footprints[90..]].map(|rounds| [0, 1, 2].map(|part| least(rounds, part)));
    assert!(
        late[0] < early[0] + 8192 && late[1..] == early[1..],
        "KiB, descriptors, threads: {early:?}, then {late:?}"
    );
    let summary = daemon.stop();
    assert_eq!((summary.fates(), summary.get("reloads")), ([arrived, flows.sent - arrived, 0], 100));
}

#[test]
fn many_clients_at_once_hold_up_neither_each_other_nor_packets() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let config = format!("{}{CONTROL}{}", Mode::Packet.ports(1), FILTER.replace("\"evil\"", "\"evil\", \"vile\""));
    let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
    let ask_for_stats = || {
        let mut client = UnixStream::connect(daemon.path("control.sock")).unwrap();
        client.set_read_timeout(Some(PATIENCE)).and_then(|()| client.write_all(b"\"stats\"\n")).unwrap();
        assert!(std::io::read_to_string(client).unwrap().contains("\"judging\""));
    };
    let arrived = under_traffic(&mut flows, || {
        std::thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(|| (0..400).for_each(|_| ask_for_stats()))));
            (0..20).for_each(|round| drop(daemon.ctl(&["list", "add", "patterns", &format!("round {round}")])));
        });
    });
    assert_eq!(daemon.stop().fates(), [arrived, flows.sent - arrived, 0]);
}

#[test]
fn every_mode_reloads_by_signal_under_traffic() {
    for (mode, processor) in [(Mode::Packet, THREADED), (Mode::Xdp, ""), (Mode::Nfqueue, "")] {
        let Some(net) = mode.net(2) else { continue };
        let config =
            |more: &str| mode.ports(2) + processor + &FILTER.replace("\"evil\"", &format!("\"evil\", \"vile\"{more}"));
        let (mut daemon, mut flows) = (Daemon::start(&net, &config("")), Flows::new(&net));
        let arrived = under_traffic(&mut flows, || {
            for round in 1..=4 {
                daemon.write("config.toml", config(&format!(", \"round {round}\"")));
                daemon.signal(Signal::SIGHUP);
                daemon.await_log("reloaded", round);
            }
        });
        assert_eq!(daemon.stop().fates(), [arrived, flows.sent - arrived, 0], "{mode:?}");
    }
}

#[test]
fn unchanged_filters_keep_their_state_and_a_bad_config_changes_nothing() {
    let Some(net) = Mode::Xdp.net(1) else { return };
    let (ports, counter) = (Mode::Xdp.ports(1) + CONTROL, own_filter("first_few") + "args = { most = 3 }\n");
    let mut daemon = Daemon::start(&net, &format!("{ports}{counter}"));
    let mut flows = Flows::new(&net);
    let mut arrivals = |daemon: &Daemon, packets: usize| {
        (0..packets).for_each(|_| drop(flows.send(b"good", 0)));
        daemon.stats_after(flows.sent);
        flows.rest().len()
    };
    assert_eq!(arrivals(&daemon, 2), 2);
    let good = format!("{ports}{FILTER}{counter}");
    daemon.write("config.toml", &good);
    daemon.ctl(&["reload"]);
    assert_eq!(arrivals(&daemon, 2), 1);

    daemon.write("broken.cl", "#include \"pktsieve.h\"\nFILTER broken(const packet *pkt) { return nope; }\n");
    for (config, reason) in [
        (format!("{good}colour = 1\n"), "config.toml:19"),
        (good.replace("[\"evil\"]", "\"absent.txt\""), "absent.txt"),
        (format!("{good}[[filters]]\nuse = \"broken.cl\"\n"), "broken.cl:2"),
        (format!("{good}[processor]\nmax_delay = \"1ms\"\n"), "processor.max_delay needs a restart"),
        (good.replace("control.sock", "other.sock"), "control.socket needs a restart"),
    ] {
        daemon.write("config.toml", config);
        daemon.ctl_fails(&["reload"], 2, reason);
    }
    assert_eq!((arrivals(&daemon, 1), &daemon.stats()["last_reload_failed"]), (0, &true.into()));

    daemon.write("config.toml", good.replace("most = 3", "most = 2"));
    daemon.ctl(&["reload"]);
    assert_eq!(arrivals(&daemon, 3), 2);
    let summary = daemon.stop();
    assert_eq!([summary.get("reloads"), summary.get("failed_reloads")], [2, 5]);
    assert_eq!([&summary.0["filters"]["first_few"]["seen"], &summary.0["filters"]["literals"]["seen"]], [8, 6]);
}

#[test]
fn systemd_is_told_and_signals_still_work_after_a_cold_build() {
    let Some(net) = Mode::Packet.net(1) else { return };
    for stop in [Signal::SIGTERM, Signal::SIGINT] {
        let folder = TempDir::new().unwrap();
        let (systemd, cache) = (Systemd::new(), folder.path().join("cache"));
        let await_message = |start: &str| systemd.await_message(start);
        let environment = [
            ("NOTIFY_SOCKET", &*systemd.address),
            ("POCL_CACHE_DIR", cache.to_str().unwrap()),
            ("RUNTIME_DIRECTORY", folder.path().to_str().unwrap()),
        ];
        let mut daemon = Daemon::start_with(&net, &Mode::Packet.ports(1), &environment);
        ["READY=1", "STATUS=a -> b", "WATCHDOG=1"].into_iter().for_each(await_message);
        assert!(folder.path().join("control.sock").exists());
        for _ in 0..2 {
            daemon.signal(Signal::SIGHUP);
            ["RELOADING=1\nMONOTONIC_USEC=", "READY=1"].into_iter().for_each(await_message);
        }
        daemon.signal(stop);
        await_message("STOPPING=1");
        assert_eq!((daemon.stop_by(stop).get("reloads"), folder.path().join("control.sock").exists()), (2, false));
    }
}
