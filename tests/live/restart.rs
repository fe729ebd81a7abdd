//! `ctl restart`, and what outlasts it or a stop.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, THREADED, own_filter};
use crate::mode::{Flows, Mode};
use crate::net::{Net, RIGHT_V4};
use crate::streams::{PATTERN, trickle};
use crate::systemd::Systemd;
use crate::{PATIENCE, eventually};

const SMALL: &str = "[flows]\nsize = 4096\nmemory = '32MiB'\n";

fn loses_and_leaks_nothing(mode: Mode, threads: usize, start: &str, end: &str) {
    let Some(net) = mode.net(threads) else { return };
    let file = "action = ['copy:evidence', 'drop']\n[ports.evidence]\nfile = 'evidence.pcapng'\n";
    let mut daemon = Daemon::start(&net, &format!("{start}{}{FILTER}{file}{CONTROL}{end}", mode.ports(threads)));
    let mut flows = Flows::new(&net);
    let good = flows.expect_judged_during(|| (0..3).for_each(|_| daemon.restart()));
    daemon.stop();
    let sum = |key| daemon.summaries().iter().map(|summary| summary.get(key)).sum::<usize>();
    assert_eq!([sum("forwarded"), sum("dropped"), sum("lost"), sum("unjudged")], [good, good, 0, 0]);
    let files = std::fs::read_dir(daemon.path("")).unwrap().flatten().map(|file| file.path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "pcapng"));
    let kept = |path| std::fs::read(path).unwrap().windows(4).filter(|bytes| bytes == b"evil").count();
    assert_eq!((files.map(kept).sum::<usize>(), daemon.times_logged("afresh")), (good, 0));
    assert!(!daemon.path("control.sock").exists());
}

#[test]
fn on_packet_ports_it_loses_and_leaks_nothing() {
    loses_and_leaks_nothing(Mode::Packet, 2, "", "");
}

#[test]
fn on_xdp_ports_it_loses_and_leaks_nothing() {
    loses_and_leaks_nothing(Mode::Xdp, 2, "", THREADED);
}

#[test]
fn on_queues_it_loses_and_leaks_nothing() {
    loses_and_leaks_nothing(Mode::Nfqueue, 2, "", "");
}

/// Has the client send the blocked byte again, and asserts that it is dropped.
fn assert_still_blocked(daemon: &Daemon, (client, server): &mut (TcpStream, TcpStream)) {
    assert!(eventually(|| {
        client.write_all(b".").unwrap();
        let stats = daemon.stats();
        stats["dropped"].as_u64() > Some(1) || stats["forwarded"].as_u64() > Some(20)
    }));
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.peek(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
}

fn stays_blocked(filter: &str) {
    let Some(net) = Mode::Packet.net(1) else { return };
    // Retransmissions then follow each other quickly, however long the daemon has been away.
    net.left.run("env sysctl -qe net.ipv4.tcp_rto_max_ms=1000");
    let runtime = tempfile::tempdir().unwrap();
    let environment = [("RUNTIME_DIRECTORY", runtime.path().to_str().unwrap())];
    let config = Mode::Packet.ports(1) + SMALL + CONTROL + filter;
    let mut daemon = Daemon::start_with(&net, &config, &environment);
    let mut ends = trickle(&net, RIGHT_V4.into());
    assert!(eventually(|| daemon.stats()["dropped"] != 0));
    daemon.restart();
    assert_still_blocked(&daemon, &mut ends);
    daemon.stop();

    let file = runtime.path().join("flows");
    let saved = std::fs::read(&file).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut daemon = Daemon::start_with(&net, &config, &environment);
    assert_still_blocked(&daemon, &mut ends);
    assert!(!file.exists() && !daemon.log().contains("afresh"));
    daemon.stop();

    // Without the flows, the byte arrives.
    std::fs::write(&file, &saved[..saved.len() / 2]).unwrap();
    let daemon = Daemon::start_with(&net, &config, &environment);
    ends.1.set_nonblocking(false).and_then(|()| ends.1.set_read_timeout(Some(PATIENCE))).unwrap();
    ends.1.read_exact(&mut [0]).unwrap();
    assert!(daemon.log().contains("flows start afresh"));
}

#[test]
fn a_split_pattern_stays_blocked() {
    stays_blocked(&format!("[[filters]]\nuse = 'literals'\nargs = {{ patterns = ['{PATTERN}'], scope = 'stream' }}\n"));
}

#[test]
fn a_split_signature_stays_blocked() {
    let mut rules = tempfile::Builder::new().suffix(".rules").tempfile().unwrap();
    writeln!(rules, "drop tcp any any -> any any (msg:\"m\"; flow:established; content:\"{PATTERN}\"; sid:1;)")
        .unwrap();
    stays_blocked(&format!("[[filters]]\nuse = 'signatures'\nargs.rules = {:?}\n", rules.path()));
}

#[test]
fn unchanged_filters_keep_their_verdicts_their_state_and_what_ctl_has_changed() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let counter = own_filter("first_few") + "args.most = 1\n";
    let config = format!("{}{SMALL}{CONTROL}{FILTER}sticky = true\n{counter}", Mode::Packet.ports(1));
    let (mut daemon, flows) = (Daemon::start(&net, &config), Flows::new(&net));
    let crosses = |daemon: &Daemon, flow: usize, start: &[u8]| {
        let before = daemon.stats()["received"].as_u64().unwrap() as usize;
        flows.senders[flow].send(start).unwrap();
        daemon.stats_after(before + 1);
        !flows.rest().is_empty()
    };
    daemon.ctl(&["set", "most", "3"]);
    daemon.ctl(&["list", "add", "patterns", "worse"]);
    assert_eq!([crosses(&daemon, 0, b"evil"), crosses(&daemon, 1, b"good")], [false, true]);
    daemon.restart();
    let sent: [(usize, &[u8]); 5] = [(0, b"good"), (2, b"worse"), (1, b"good"), (1, b"good"), (1, b"good")];
    assert_eq!(sent.map(|(flow, start)| crosses(&daemon, flow, start)), [false, false, true, true, false]);

    daemon.write("config.toml", config.replace("evil", "vile").replace("most = 1", "most = 2"));
    daemon.restart();
    assert_eq!([crosses(&daemon, 0, b"good"), crosses(&daemon, 3, b"worse")], [true, false]);
}

#[test]
fn a_restart_that_fails_leaves_the_old_daemon_and_one_that_works_may_change_any_key() {
    let Some(net) = Mode::Xdp.net(1) else { return };
    let (systemd, config) = (Systemd::new(), Mode::Xdp.ports(1) + FILTER + CONTROL);
    let mut daemon = Daemon::start_with(&net, &config, &[("NOTIFY_SOCKET", &systemd.address)]);
    let (mut flows, told) = (Flows::new(&net), std::thread::spawn(move || systemd.await_message("MAINPID=")));
    flows.expect_judged_during(|| {
        for (more, status, why) in [
            ("colour = 1\n", 2, "config.toml:"),
            ("[ports.c]\ninterface = 'absent'\n", 2, "absent"),
            ("[processor]\ndevice = 'absent'\n", 2, "no OpenCL device matches"),
        ] {
            daemon.write("config.toml", config.clone() + more);
            daemon.ctl_fails(&["restart"], status, why);
        }
    });
    daemon
        .write("config.toml", format!("while_down = 'forward'\n{}{FILTER}{CONTROL}{THREADED}", Mode::Packet.ports(1)));
    daemon.restart();
    told.join().unwrap();
    let relays = |net: &Net| net.middle.run("tc filter show dev a ingress").contains("pktsieve");
    assert!(relays(&net) && !net.middle.run("ip link show a").contains("xdp"));
    daemon.restart();
    assert!(
        Daemon::refusal(&net, &format!("while_down = 'forward'\n{config}"), 1)
            .contains(&format!("process {}", daemon.id))
    );
    daemon.write("config.toml", &config);
    daemon.restart();
    assert!(!relays(&net));
    flows.expect_judged_during(|| ());
}

#[test]
fn the_old_daemon_opens_its_ports_again_if_the_new_one_cannot_open_its_own() {
    let Some(net) = Mode::Nfqueue.net(1) else { return };
    let _other = Daemon::start(&net, &format!("[ports.q]\nnfqueue = 1\n{FILTER}"));
    let mut daemon = Daemon::start(&net, &(Mode::Nfqueue.ports(1) + FILTER + CONTROL));
    daemon.write("config.toml", Mode::Nfqueue.ports(2) + FILTER + CONTROL);
    daemon.ctl_fails(&["restart"], 1, "queue 1 is in use");
    let good = Flows::new(&net).expect_judged_during(|| drop(daemon.stats()));
    assert_eq!(daemon.stop().fates(), [good, good, 0]);
}
