//! The daemon's log of flows, its outlets, and `ctl flows`.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use serde_json::Value;

use crate::answers::connect;
use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER};
use crate::mode::Mode;
use crate::net::*;
use crate::support::*;
use crate::uninterrupted;

fn flows(daemon: &Daemon) -> Vec<Value> {
    serde_json::from_str(&daemon.ctl(&["flows", "--json"])).unwrap()
}

#[test]
fn records_go_to_every_outlet_and_the_file_rotates() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let folder = tempfile::tempdir().unwrap();
    let [journal, syslog] = ["journal", "syslog"].map(|name| folder.path().join(name));
    let sockets = [&journal, &syslog].map(|path| UnixDatagram::bind(path).unwrap());
    let log = format!(
        "[log]\neve = 'eve.json'\nrotate_size = '4KiB'\nmax_files = 3\njournal = {journal:?}\nsyslog = {syslog:?}\n"
    );
    let mut daemon =
        Daemon::start(&net, &format!("{}{CONTROL}{log}[flows]\ntimeout = '100ms'\n{FILTER}", Mode::Packet.ports(1)));
    let (left, _right) = net.wires();
    let read = |(socket, start): (UnixDatagram, &'static str)| {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let next = move |_| {
            let mut room = [0; 4096];
            let len = uninterrupted(|| socket.recv(&mut room)).unwrap();
            str::from_utf8(&room[..len]).unwrap().split_once(start).unwrap().1.parse::<Value>().unwrap()
        };
        std::thread::spawn(|| (0..60).map(next).collect::<Vec<_>>())
    };
    let [journal, syslog] = sockets;
    let readers = [(journal, "\nMESSAGE="), (syslog, "<30>pktsieve-eve: ")].map(read);
    for count in 1..=30 {
        left.send(&udp(socket(&format!("10.0.0.1:{count}")), socket("192.0.2.2:9"), b"evil"));
        assert!(eventually(|| daemon.stats()["eve"]["written"].as_u64() >= Some(count)));
    }
    // The totals come by themselves, once their flows have been silent.
    let [journal, syslog] = readers.map(|reader| reader.join().unwrap());
    let totals = journal.iter().filter(|record| record["flow"]["reason"] == "timeout").count();
    assert_eq!((totals, journal[0]["in_iface"].as_str(), &journal), (30, Some("a"), &syslog));
    left.send(&datagram("evil"));
    assert!(eventually(|| daemon.stats()["eve"]["lost_by_cause"]["disk_failed"] != 0));
    daemon.stop();
    let sizes = ["eve.json.1", "eve.json.2", "eve.json.3"]
        .map(|name| fs::metadata(daemon.path(name)).map_or(0, |file| file.len()));
    assert!(sizes[0] >= 4096 && sizes[1] >= 4096 && sizes[2] == 0, "{sizes:?}");
}

#[test]
fn a_flow_is_listed_with_its_verdict_and_passes_once_it_is_forgotten() {
    let Some(net) = Mode::Packet.net(1) else { return };
    net.add_ipv6();
    let filters = format!(
        "{FILTER}sticky = true\n[[filters]]\nuse = 'domains'\nargs.list = ['ads.example']\n\
         [[filters]]\nuse = 'signatures'\nargs.rules = ['drop udp any any -> any any (msg:\"bad\"; content:\"worse\"; sid:1;)']\n"
    );
    let daemon = Daemon::start(&net, &format!("{}{CONTROL}{filters}", Mode::Packet.ports(1)));
    let forget = |filter: &str, entry: &str| {
        assert!(eventually(|| flows(&daemon).len() == 1));
        let flow = &flows(&daemon)[0];
        assert_eq!(["filter", "entry", "verdict"].map(|key| flow[key].as_str().unwrap()), [filter, entry, "drop"]);
        assert!(daemon.ctl(&["flows"]).contains(&format!("{}  ", flow["id"])));
        assert_eq!(daemon.ctl(&["flows", "10.0.0.1", "--json"]).trim(), "[]");
        daemon.ctl(&["flows", "forget", &flow["id"].to_string()]);
    };
    for right in RIGHT_ADDRESSES {
        for (payload, filter, entry) in [("evil", "literals", "evil"), ("worse", "signatures", "bad")] {
            let (sender, receiver) = net.udp_pair(right);
            [payload, "held"].iter().for_each(|payload| _ = sender.send(payload.as_bytes()).unwrap());
            assert!(eventually(|| flows(&daemon).first().is_some_and(|flow| flow["packets"] == 2)));
            forget(filter, entry);
            sender.send(b"free").unwrap();
            assert_eq!(next_datagram(&receiver), b"free");
        }
    }
    let [mut client, mut server] = connect(&net, RIGHT_V4.into());
    client.write_all(b"GET / HTTP/1.1\r\nHost: ads.example\r\n\r\n").unwrap();
    assert!(eventually(|| !flows(&daemon).is_empty()));
    daemon.ctl(&["list", "remove", "domains", "ads.example"]);
    forget("domains", "ads.example");
    server.read_exact(&mut [0; 3]).unwrap();
    daemon.ctl_fails(&["flows", "forget", "1"], 2, "no flow has the id 1");
}

#[test]
fn a_follower_of_events_is_told_that_the_daemon_has_gone() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let mut daemon = Daemon::start(&net, &format!("{}{CONTROL}{FILTER}action = 'event'", Mode::Packet.ports(1)));
    let (left, _right) = net.wires();
    let lines = fs::File::create(daemon.path("events")).unwrap();
    let follower = daemon.ctl_command(&["events"]).stdout(lines).stderr(Stdio::piped()).spawn().unwrap();
    assert!(eventually(|| (left.send(&datagram("evil")), !fs::read(daemon.path("events")).unwrap().is_empty()).1));
    daemon.signal(nix::sys::signal::Signal::SIGKILL);
    daemon.await_exit();
    let output = follower.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("has failed"),
        "{output:?}"
    );
}
