//! A config's interfaces: their state, addresses, MTUs and offloads.

use std::net::IpAddr;

use super::findings::{Finding, Status, shell_word};
use crate::config::{Config, Mode, Port, PortKind, bridges, with_members};
use crate::engine::ports::{expected_ports, settle_threads};
use crate::engine::{Plan, Purpose, Sizing};
use crate::error::{Error, Result};
use crate::port::live::relay::Relay;
use crate::port::live::xdp::{self, ethtool};
use crate::port::live::{Interface, State};
use crate::text::quote;

#[derive(Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    /// The most memory that the AF_XDP ports lock.
    pub locked_bytes: u64,
}

pub fn survey(config: &Config) -> Result<Survey> {
    let mut config = config.clone();
    settle_threads(&mut config, &[]);
    let config = &config;
    let threads: usize = config.ports.iter().map(Port::capture_threads).sum();
    let (mut findings, mut plans) = (Vec::new(), Vec::new());
    if threads == 0 {
        let fix = "add a [ports.NAME] table with interface = \"...\" or nfqueue = 0";
        findings.push(Finding::new(Status::Problem, "ports", "no port receives, so `run` has nothing to do", fix));
    }
    for (index, port) in config.ports.iter().enumerate() {
        let PortKind::Interface { name, mode, .. } = &port.kind else { continue };
        let refusal = |error: Error| Finding::from_message(Status::Problem, "interface", error.within(&port.place));
        let interface = match Interface::find(name) {
            Ok(interface) => interface,
            Err(error) => {
                findings.push(refusal(error));
                continue;
            }
        };
        let is_xdp = *mode == Mode::Xdp;
        findings.push(state(&interface));
        findings.extend(addresses(port, &interface, is_xdp));
        findings.extend(egresses(config, port).filter_map(|to| mismatch(&interface, &to)));
        if is_xdp {
            let senders = if port.sends { threads } else { 0 };
            match xdp::Plan::new(&interface, index as u8, port.capture_threads(), senders) {
                Ok(plan) => plans.push(plan),
                Err(error) => findings.push(refusal(error)),
            }
        }
        if port.receives {
            findings.extend(offloads(port, name, is_xdp));
        }
    }
    let unfiltered = Plan::new(Config { filters: Vec::new(), ..config.clone() })?;
    let batches = Sizing::new(&[], &unfiltered, Purpose::Live, &expected_ports(config)).batches;
    Ok(Survey { findings, locked_bytes: xdp::Frames::locked_bytes(&plans.iter().collect::<Vec<_>>(), batches) })
}

fn state(interface: &Interface) -> Finding {
    let (name, word) = (quote(&interface.name), shell_word(&interface.name));
    let warning = |message, fix| Finding::new(Status::Warning, "interface", message, fix);
    match interface.state {
        State::Up => Finding::ok("interface", format!("{name} is up, with MTU {}", interface.mtu)),
        State::Down => warning(format!("{name} is down"), format!("ip link set dev {word} up")),
        State::NoCarrier => {
            warning(format!("{name} has no carrier"), format!("check its cable and its peer: ethtool {word}"))
        }
    }
}

/// An address suggests that the host uses the interface, perhaps for the operator's own login.
fn addresses(port: &Port, interface: &Interface, is_xdp: bool) -> Option<Finding> {
    let effect = match (is_xdp && port.receives, port.to) {
        (true, _) => "AF_XDP takes every frame away from this host",
        (false, Some(_)) => "this host gets even the frames that filters drop",
        (false, None) => return None,
    };
    let listed = pnet::datalink::interfaces().into_iter().find(|listed| listed.index == interface.index)?;
    let is_automatic = |address: IpAddr| matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    let address = listed.ips.into_iter().find(|network| !is_automatic(network.ip()))?;
    let message = format!("{} has the address {address}, but {effect}", quote(&interface.name));
    let word = shell_word(&interface.name);
    let fix = format!("name another interface or, unless you log in through it: ip address del {address} dev {word}");
    Some(Finding::new(Status::Warning, "interface", message, fix))
}

/// The interfaces that a port's forwarded packets leave by.
fn egresses<'a>(config: &'a Config, port: &Port) -> impl Iterator<Item = Interface> + use<'a> {
    let set = with_members(&config.ports, port.to.map_or(0, |to| 1 << to));
    config.ports.iter().enumerate().filter_map(move |(index, port)| match &port.kind {
        PortKind::Interface { name, .. } if set >> index & 1 == 1 => Interface::find(name).ok(),
        _ => None,
    })
}

fn mismatch(from: &Interface, to: &Interface) -> Option<Finding> {
    let (ours, theirs) = (quote(&from.name), quote(&to.name));
    if from.link_type != to.link_type {
        let message = format!("{ours} forwards to {theirs}, but one carries Ethernet and the other raw IP");
        return Some(Finding::new(Status::Problem, "interface", message, "bridge like with like, or use nfqueue"));
    }
    (from.mtu > to.mtu).then(|| {
        let message = format!("{ours} has MTU {} but {theirs} only {}, so larger frames are lost", from.mtu, to.mtu);
        let fix = format!("ip link set dev {} mtu {}", shell_word(&to.name), from.mtu);
        Finding::new(Status::Warning, "mtu", message, fix)
    })
}

fn offloads(port: &Port, interface: &str, is_xdp: bool) -> Vec<Finding> {
    let (name, word) = (quote(interface), shell_word(interface));
    let mut findings = Vec::new();
    let mut add =
        |status, effect: &str, fix| findings.push(Finding::new(status, "offloads", format!("{name} {effect}"), fix));
    if (is_xdp || port.to.is_some()) && ethtool::merges_frames(interface) {
        let effect = "has LRO on, which merges frames for good, and keeps most drivers from running XDP";
        add(Status::Warning, effect, format!("ethtool -K {word} lro off"));
    }
    if is_xdp && ethtool::strips_vlan_tags(interface) {
        let effect = "takes VLAN tags out of frames, so AF_XDP judges and forwards them untagged";
        add(Status::Warning, effect, format!("ethtool -K {word} rxvlan off"));
    }
    if is_xdp && ethtool::driver(interface).is_some_and(|driver| driver == "veth" || driver == "virtio_net") {
        let effect = "is virtual, and TCP and UDP fail over AF_XDP if its peer leaves checksums unfinished";
        add(Status::Note, effect, "on the peer's side: ethtool -K PEER tx off txvlan off".to_owned());
    }
    if findings.is_empty() {
        findings.push(Finding::ok("offloads", format!("{name} has none that this port minds")));
    }
    findings
}

/// What `while_down` has left in the kernel, and what the config wants there.
pub fn relays(config: Option<&Config>) -> Vec<Finding> {
    const CHECK: &str = "while_down";
    let found = match Relay::all() {
        Ok(found) => found,
        Err(error) => return vec![Finding::from_message(Status::Note, CHECK, error)],
    };
    let wanted = config.filter(|config| config.is_relayed).into_iter().flat_map(|config| bridges(&config.ports));
    let wanted: Vec<[&str; 2]> = wanted.map(|(_, ends)| ends).collect();
    let listed = pnet::datalink::interfaces();
    let present = found.iter().map(|Relay { name, to, packets, .. }| {
        let Some(to) = listed.iter().find(|listed| listed.index == *to) else {
            let message = format!("the kernel carries {} to an interface that is gone", quote(name));
            return Finding::new(Status::Warning, CHECK, message, "start pktsieve, or: pktsieve detach --all");
        };
        let ends = format!("{} to {}", quote(name), quote(&to.name));
        let message = format!("the kernel carries {ends} while no pktsieve judges it; uncounted packets: {packets}");
        match wanted.contains(&[name, &to.name]) {
            true => Finding::ok(CHECK, message),
            false => Finding::new(Status::Note, CHECK, message, "unless that is intended: pktsieve detach --all"),
        }
    });
    let absent =
        wanted.iter().map(|[from, _]| from).filter(|name| !found.iter().any(|relay| relay.name == **name)).map(
            |name| {
                Finding::new(
                    Status::Note,
                    CHECK,
                    format!("the kernel does not carry {} yet", quote(name)),
                    "start pktsieve once",
                )
            },
        );
    present.chain(absent).collect()
}
