//! `offload`: what the kernel takes over, and that nobody can tell but by the counter.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::bridging::assert_tcp_crosses;
use crate::ctl::CONTROL;
use crate::daemon::{Daemon, FILTER, Summary};
use crate::mode::{Flows, Mode};
use crate::net::{LEFT_V4, Net, RIGHT_V4, RIGHT_V6, await_deliveries};
use crate::support::{Headers, TCP, UDP, tagged};
use crate::sys::{CAP_PERFMON, CAP_SYS_ADMIN};
use crate::{PATIENCE, eventually, frames, sys};

const MODES: [Mode; 3] = [Mode::Packet, Mode::Xdp, Mode::Nfqueue];
const CUTOFF: &str = "[[filters]]\nuse = 'flow_cutoff'\nargs.packets = 3\naction = 'forward'\n";
const SMALL: &str = "[flows]\nsize = 4096\nmemory = '32MiB'\n";

fn config(mode: Mode, filters: &str) -> String {
    format!("offload = true\n{}{CONTROL}{SMALL}{filters}", mode.ports(1))
}

/// For a queue, with the rules as the manual has them.
fn net(mode: Mode) -> Option<Net> {
    let net = mode.net(1)?;
    if mode == Mode::Nfqueue {
        let rules = include_str!("../../docs/offload.md").lines().filter_map(|line| line.strip_prefix("    iptables "));
        for rule in rules.filter(|rule| !rule.contains("NFQUEUE")) {
            net.middle.needs("conntrack's marks", &format!("iptables {}", rule.replace("-A FORWARD", "-I FORWARD")))?;
        }
        net.middle.enter(|| std::fs::write("/proc/sys/net/netfilter/nf_conntrack_acct", "1")).unwrap();
    }
    Some(net)
}

/// With no more than the service's capabilities, for which the kernel's verifier is stricter.
fn start(net: &Net, config: &str) -> Daemon {
    let daemon = net.middle.enter(|| {
        [CAP_SYS_ADMIN, CAP_PERFMON].into_iter().for_each(sys::withhold);
        Daemon::spawn(config)
    });
    assert!(eventually(|| daemon.log().contains("ready") || daemon.log().contains("error")));
    assert!(!daemon.log().contains("error"));
    daemon
}

fn offloaded(daemon: &Daemon) -> usize {
    Summary(daemon.stats()).get("offloaded")
}

/// One at a time, so that the daemon has caught up with each.
fn send_until_offloaded(flows: &mut Flows, daemon: &Daemon) {
    assert!(eventually(|| {
        let before = offloaded(daemon);
        for _ in 0..100 {
            let good = flows.send(b"good", 0);
            flows.expect(vec![good]);
        }
        offloaded(daemon) == before + 100
    }));
}

#[test]
fn flows_past_their_cutoff_stay_in_order_and_counted_until_a_reload_takes_them_back() {
    for mode in MODES {
        let Some(net) = net(mode) else { continue };
        let mut daemon = start(&net, &config(mode, &format!("{CUTOFF}{FILTER}")));
        let mut flows = Flows::new(&net);
        // The handovers fall into these bursts.
        for _ in 0..if mode == Mode::Nfqueue { 0 } else { 20 } {
            let burst = (0..500).map(|_| flows.send(b"good", 0)).collect();
            flows.expect(burst);
        }
        send_until_offloaded(&mut flows, &daemon);
        let evil = (0..50).map(|_| flows.send(b"evil", 100)).collect();
        flows.expect(evil);
        let matched = || daemon.stats()["filters"]["flow_cutoff"]["matched"] == flows.sent - 3 * flows.senders.len();
        assert!(eventually(matched), "{mode:?}: {}", daemon.stats());

        daemon.write("config.toml", config(mode, FILTER));
        daemon.ctl(&["reload"]);
        let (before, sent) = (offloaded(&daemon), flows.sent);
        let good = (0..50).map(|_| (flows.send(b"evil", 0), flows.send(b"good", 0)).1).collect();
        flows.expect(good);
        let (summary, headers) = (daemon.stop(), if mode == Mode::Nfqueue { 28 } else { 42 });
        assert_eq!((summary.fates(), summary.get("offloaded")), ([sent + 50, 50, 0], before), "{mode:?}");
        assert_eq!(summary.get("bytes"), flows.bytes + flows.sent * headers);
    }
}

#[test]
fn a_download_goes_to_the_kernel_and_arrives_whole() {
    for mode in MODES {
        let Some(net) = net(mode) else { continue };
        let mut daemon = start(&net, &config(mode, &format!("{CUTOFF}{FILTER}")));
        let mut ends = vec![IpAddr::from(RIGHT_V4)];
        if mode != Mode::Nfqueue {
            net.add_ipv6();
            ends.push(RIGHT_V6.into());
        }
        for right in ends {
            let before = offloaded(&daemon);
            assert_tcp_crosses(&net, right, 16 << 20);
            assert!(offloaded(&daemon) > before + 100, "{mode:?}: {}", daemon.stats());
        }
        assert_eq!(daemon.stop().get("dropped"), 0);
    }
}

#[test]
fn the_next_connection_on_the_same_ports_is_judged() {
    const SYN: u8 = 2;
    const ACK: u8 = 16;
    for mode in [Mode::Packet, Mode::Xdp] {
        let Some(net) = net(mode) else { continue };
        let (mut daemon, (left, right)) = (start(&net, &config(mode, &format!("{CUTOFF}{FILTER}"))), net.wires());
        let frame = |is_reply: bool, tcp_flags, [tcp_seq, tcp_ack]: [u32; 2], payload: &[u8]| {
            let (mut addresses, mut ports) = ([LEFT_V4.into(), RIGHT_V4.into()], [1000, 80]);
            if is_reply {
                addresses.reverse();
                ports.reverse();
            }
            let headers = Headers { tcp_flags, tcp_seq, tcp_ack, ..Headers::new(addresses, TCP, ports) };
            // No stack takes it, and so none answers.
            tagged(0x8100, 7, &headers.frame(payload).unwrap())
        };
        let crosses = |is_reply: bool, flags, numbers, payload: &[u8]| {
            let (frame, [from, to]) =
                (frame(is_reply, flags, numbers, payload), if is_reply { [&right, &left] } else { [&left, &right] });
            from.send(&frame);
            to.expect(&[frame]);
        };
        for start in [1000, 900_000] {
            crosses(false, SYN, [start, 0], b"");
            crosses(true, SYN | ACK, [start, start + 1], b"");
            let dropped = Summary(daemon.stats()).get("dropped");
            left.send(&frame(false, ACK, [start + 1, start + 1], b"evil"));
            assert!(eventually(|| daemon.stats()["dropped"] == dropped + 1));
            let (before, mut seq) = (offloaded(&daemon), start + 1);
            assert!(eventually(|| {
                crosses(false, ACK, [seq, start + 1], b"good");
                seq += 4;
                offloaded(&daemon) > before
            }));
        }
        assert_eq!(daemon.stop().get("dropped"), 2);
    }
}

#[test]
fn a_sticky_drop_outlasts_the_flow_timeout_and_a_restart() {
    let Some(net) = net(Mode::Packet) else { return };
    let config =
        config(Mode::Packet, &format!("{FILTER}sticky = true\n")).replace("[flows]", "[flows]\ntimeout = '2s'");
    let (mut daemon, (left, right)) = (start(&net, &config), net.wires());
    left.send(&frames::datagram(b"evil"));
    let mut sent = 1;
    let mut send = |daemon: &Daemon| {
        left.send(&frames::datagram(b"good"));
        sent += 1;
        daemon.stats_after(sent)
    };
    assert!(eventually(|| send(&daemon)["offloaded"] != 0));
    for _ in 0..15 {
        std::thread::sleep(std::time::Duration::from_millis(200));
        send(&daemon);
    }
    let is_counted =
        |stats: Value| stats["filters"]["literals"]["rules"][0]["hits"] == sent && stats["dropped"] == sent;
    assert!(eventually(|| is_counted(daemon.stats())), "{}", daemon.stats());
    daemon.restart();
    assert!(eventually(|| {
        left.send(&frames::datagram(b"good"));
        offloaded(&daemon) > 0
    }));
    assert_eq!((daemon.stop().get("forwarded"), right.rest().len()), (0, 0));
}

#[test]
fn the_kernel_finds_in_lists_what_the_filter_does() {
    let mut rng = fastrand::Rng::with_seed(3);
    // Near each other, so that entries overlap and nodes nest.
    let mut address = |is_long: bool| -> IpAddr {
        let host = rng.u32(..) >> rng.u32(8..28);
        match is_long {
            true => Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(host) << [0, 50, 70][rng.usize(..3)]).into(),
            false => Ipv4Addr::from(0x0a00_0000 | host).into(),
        }
    };
    let known: Vec<IpAddr> = (0..6000).map(|number| address(number % 2 == 0)).collect();
    let entry = |(number, address): (usize, &IpAddr)| {
        let host_bits = [0, 0, 0, 1, 3][number % 5];
        ipnet::IpNet::new(*address, if address.is_ipv4() { 32 } else { 128 } - host_bits).unwrap().trunc().to_string()
    };
    let list = |part: &[IpAddr]| json!(part.iter().enumerate().map(entry).collect::<Vec<_>>());
    let filters = format!(
        "[[filters]]\nuse = 'ip_list'\nargs = {{ list = {}, side = 'dst' }}\n\
         [[filters]]\nuse = 'ip_list'\nargs.list = {}\non = 'b'\n[[filters]]\nuse = 'ip_list'\nargs.list = {}\n{FILTER}",
        list(&known[..500]),
        list(&known[4000..]),
        list(&known[500..2500]),
    );
    let frame = |number: usize| {
        let ends = [known[number * 7 % 3000 * 2 + number % 2], address(number.is_multiple_of(2))];
        let frame =
            Headers::new(if number % 4 < 2 { ends } else { [ends[1], ends[0]] }, UDP, [number as u16, 9]).frame(b"x");
        (0..number % 3).fold(frame.unwrap(), |frame, _| tagged(0x8100, 5, &frame))
    };
    let frames: Vec<_> = (0..3000).map(frame).collect();
    let run = |mode: Mode, offloads: bool| {
        let net = net(mode)?;
        let config = config(mode, &filters).replace("offload = true", &format!("offload = {offloads}"));
        let (mut daemon, (left, right)) = (start(&net, &config), net.wires());
        for (number, burst) in (1..).zip(frames.chunks(500)) {
            left.send_all(burst);
            daemon.stats_after(500 * number);
        }
        let summary = daemon.stop();
        assert_eq!(summary.get("offloaded"), if offloads { summary.get("dropped") } else { 0 });
        assert!(summary.fates()[..2].iter().all(|count| *count > 300), "{summary:?}");
        Some((right.rest(), summary.0["filters"].clone(), summary.get("bytes")))
    };
    let Some(judged) = run(Mode::Packet, false) else { return };
    for offloaded in [Mode::Packet, Mode::Xdp].into_iter().filter_map(|mode| run(mode, true)) {
        assert!(offloaded.0 == judged.0);
        assert_eq!((&offloaded.1, offloaded.2), (&judged.1, judged.2));
    }
}

#[test]
fn a_change_to_a_list_reaches_the_kernel() {
    let Some(net) = net(Mode::Packet) else { return };
    let mut daemon = start(&net, &config(Mode::Packet, "[[filters]]\nuse = 'ip_list'\nargs.list = ['10.0.0.1']\n"));
    let mut flows = Flows::new(&net);
    send_until_offloaded(&mut flows, &daemon);
    daemon.ctl(&["list", "add", "ip_list", &LEFT_V4.to_string()]);
    // The daemon drops them until the entry is compiled in. Only the kernel's own list can take a flow's first packet.
    let (receiver, mut dropped) = (flows.receiver.local_addr().unwrap(), 0);
    assert!(eventually(|| {
        let before = offloaded(&daemon);
        net.left.udp_socket(LEFT_V4).send_to(b"good", receiver).unwrap();
        dropped += 1;
        assert!(flows.rest().is_empty());
        offloaded(&daemon) > before
    }));
    daemon.ctl(&["list", "remove", "ip_list", &LEFT_V4.to_string()]);
    send_until_offloaded(&mut flows, &daemon);
    assert_eq!(daemon.stop().fates(), [flows.sent, dropped, 0]);
}

fn record(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind, 3, 3], &(body.len() as u16).to_be_bytes()[..], body].concat()
}

/// TLS 1.3's: a client's for this name, or else a server's.
fn hello(name: Option<&str>) -> Vec<u8> {
    let long = |body: &[u8]| [&(body.len() as u16).to_be_bytes(), body].concat();
    let rest = match name {
        Some(name) => {
            let names = long(&long(&[&[0], &long(name.as_bytes())[..]].concat()));
            [&[0, 2, 0x13, 1, 1, 0], &long(&[&[0, 0], &names[..]].concat())[..]].concat()
        }
        None => vec![0x13, 1, 0, 0, 6, 0, 43, 0, 2, 3, 4],
    };
    let body = long(&[&[3, 3][..], &[7; 32], &[0], &rest].concat());
    record(22, &[&[if name.is_some() { 1 } else { 2 }, 0], &body[..]].concat())
}

#[test]
fn tls_goes_to_the_kernel_after_its_hello_and_http_does_not() {
    let Some(net) = net(Mode::Packet) else { return };
    let rules = json!([
        r#"drop http any any -> any any (http.uri; content:"evil"; sid:1;)"#,
        "drop tcp any 444 -> any any (flow:established,to_client; stream_size:server,>,900000; sid:2;)",
    ]);
    let filters = format!(
        "[[filters]]\nuse = 'domains'\nargs = {{ list = ['evil.example'], flows = 1024 }}\n\
         [[filters]]\nuse = 'signatures'\nargs.rules = {rules}\n"
    );
    let mut daemon = start(&net, &config(Mode::Packet, &filters));
    let converse = |port: u16, opening: [Vec<u8>; 2], message: Vec<u8>| {
        let listener = net.right.enter(|| TcpListener::bind((RIGHT_V4, port))).unwrap();
        let client = net.left.enter(|| TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE)).unwrap();
        let (server, before) = (listener.accept().unwrap().0, offloaded(&daemon));
        let messages = opening.into_iter().chain(std::iter::repeat_n(message, 200));
        for ((mut from, mut to), message) in [(&client, &server), (&server, &client)].into_iter().cycle().zip(messages)
        {
            to.set_read_timeout(Some(PATIENCE)).unwrap();
            from.write_all(&message).and_then(|()| to.read_exact(&mut vec![0; message.len()])).unwrap();
        }
        await_deliveries();
        offloaded(&daemon) - before
    };
    let hellos = [hello(Some("good.example")), hello(None)];
    assert!(converse(443, hellos.clone(), record(23, &[9; 300])) > 20);
    // A rule for one direction may yet drop both.
    assert_eq!(converse(444, hellos, record(23, &[9; 300])), 0);
    let request = b"GET / HTTP/1.1\r\nHost: good.example\r\n\r\n".to_vec();
    assert_eq!(converse(80, [request, b"HTTP/1.1 200 OK\r\n\r\n".to_vec()], record(23, &[9; 300])), 0);
    assert_eq!(daemon.stop().get("dropped"), 0);
}

#[test]
fn a_queues_backlog_and_a_restart_leave_its_marks_at_work() {
    let Some(net) = net(Mode::Nfqueue) else { return };
    let (mut daemon, mut flows) = (start(&net, &config(Mode::Nfqueue, &format!("{CUTOFF}{FILTER}"))), Flows::new(&net));
    // More than the queue holds.
    daemon.freeze();
    (0..40_000).for_each(|_| drop(flows.send(b"good", 1000)));
    daemon.signal(Signal::SIGCONT);
    let mut arrived = 0;
    assert!(
        eventually(|| {
            flows.send(b"good", 0);
            arrived += flows.rest().len();
            let stats = Summary(daemon.stats());
            stats.get("received") == flows.sent && stats.get("forwarded") == arrived && stats.get("lost") > 0
        }),
        "{}",
        daemon.stats()
    );
    send_until_offloaded(&mut flows, &daemon);
    daemon.restart();
    send_until_offloaded(&mut flows, &daemon);
    daemon.stop();
    assert_eq!(daemon.summaries().iter().map(|summary| summary.get("received")).sum::<usize>(), flows.sent);
    assert!(!daemon.log().contains("still come"));
}
