//! The `[ports.NAME]` tables.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};

use super::syntax::{Document, Words, duration_value, size_value};
use crate::error::{Place, Result};

use crate::text::{quote, suggest};

/// A port set is 32 bits wide.
const MAX_PORTS: usize = 32;
/// Capture threads for one port.
const MAX_THREADS: usize = 64;
/// What a `cpu_set_t` holds.
const MAX_CPUS: i64 = 1024;

/// A place where packets come in, leave, or both.
#[derive(Debug, Clone)]
pub struct Port {
    pub name: String,
    pub place: Place,
    pub kind: PortKind,
    pub receives: bool,
    pub sends: bool,
    /// The port that its forwarded packets leave by. Without one it only listens.
    pub to: Option<u8>,
    /// The CPUs that its capture threads are pinned to, in turn. Empty leaves them to the scheduler.
    pub cpus: Vec<usize>,
    /// Whether its number of threads is left to the machine. It has one until that has been looked at.
    pub is_automatic: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PortKind {
    Interface {
        name: String,
        mode: Mode,
        threads: usize,
    },
    Nfqueue {
        queues: RangeInclusive<u16>,
        /// Whether TCP super-packets may stay whole.
        gso: bool,
    },
    File {
        path: PathBuf,
        rotation: Rotation,
    },
    /// Each flow leaves by one of these ports.
    Group {
        members: Vec<u8>,
    },
}

/// When a file port begins a new file, and how many it keeps.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    pub size: Option<u64>,
    /// Counted from the file's first packet.
    pub time: Option<Duration>,
    /// With the one being written.
    pub most_files: Option<usize>,
}

/// The kind of socket on an interface.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Packet,
    Xdp,
}

pub type Tables = BTreeMap<Spanned<String>, Keys>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [ports.NAME] table")]
pub struct Keys {
    interface: Option<String>,
    file: Option<String>,
    nfqueue: Option<Spanned<Value>>,
    gso: Option<bool>,
    mode: Option<Spanned<String>>,
    direction: Option<Spanned<String>>,
    to: Option<Spanned<String>>,
    threads: Option<Spanned<i64>>,
    cpus: Option<Spanned<Vec<i64>>>,
    balance: Option<Spanned<Words>>,
    rotate_size: Option<Spanned<Value>>,
    rotate_time: Option<Spanned<Value>>,
    max_files: Option<Spanned<i64>>,
}

pub fn resolve(document: &Document, tables: Tables) -> Result<Vec<Port>> {
    let mut tables: Vec<_> = tables.into_iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    if let Some((name, _)) = tables.get(MAX_PORTS) {
        return Err(document.place(name).invalid(format!("more than {MAX_PORTS} ports; run a second instance")));
    }
    let mut ports: Vec<Port> = Vec::new();
    for (name, keys) in &tables {
        let port = keys.resolve(document, name)?;
        if let Some(twin) = ports.iter().find(|other| other.kind.same_place(&port.kind)) {
            let both = format!("{} and {}", quote(&twin.name), quote(&port.name));
            return Err(port.place.invalid(format!("ports {both} are the same place; give each its own")));
        }
        ports.push(port);
    }
    for (index, (_, keys)) in tables.iter().enumerate() {
        if let Some(members) = document.convert("balance", &keys.balance, |Words(names)| find_members(&ports, names))? {
            ports[index].kind = PortKind::Group { members };
        }
    }
    for (index, (_, keys)) in tables.iter().enumerate() {
        ports[index].to = document.convert("to", &keys.to, |name| match find_egress(&ports, name)? {
            _ if !ports[index].receives => {
                Err("this port only sends, so it has nothing to forward; remove `to`".into())
            }
            to if with_members(&ports, 1 << to) >> index & 1 == 1 => {
                Err("a port cannot forward to itself; name another port".into())
            }
            to => Ok(to),
        })?;
    }
    Ok(ports)
}

impl Keys {
    fn resolve(&self, document: &Document, name: &Spanned<String>) -> Result<Port> {
        let place = document.place(name);
        let directions = [("both", (true, true)), ("in", (true, false)), ("out", (false, true))];
        let direction = document.word("direction", &self.direction, &directions)?;
        let mode = document.word("mode", &self.mode, &[("packet", Mode::Packet), ("xdp", Mode::Xdp)])?;
        let threads = document.number("threads", &self.threads, 1..=MAX_THREADS as i64)?;
        let queues = document.convert("nfqueue", &self.nfqueue, parse_queues)?;
        let rotation = self.rotation(document)?;
        let has_socket_keys = mode.is_some() || threads.is_some() || direction.is_some();
        let chosen = match (&self.interface, &self.file, queues) {
            (.., None) if self.gso.is_some() => Err("only an nfqueue port has `gso`; remove it"),
            (_, None, _) if rotation != Rotation::default() => {
                Err("only a file port rotates; remove `rotate_size`, `rotate_time` and `max_files`")
            }
            (None, None, None) if self.balance.is_some() && !has_socket_keys => {
                Ok((PortKind::Group { members: Vec::new() }, (false, true)))
            }
            _ if self.balance.is_some() => Err("a group has only `balance`; give its members the other keys"),
            (Some(interface), ..) if interface.is_empty() => Err("`interface` is empty; give a name from `ip link`"),
            (Some(interface), None, None) => {
                let (mode, threads) = (mode.unwrap_or_default(), threads.unwrap_or(1));
                Ok((PortKind::Interface { name: interface.clone(), mode, threads }, direction.unwrap_or((true, true))))
            }
            (None, None, Some(_)) if self.to.is_some() || direction.is_some() || mode.is_some() => {
                Err("an nfqueue port gives its packets back to netfilter; remove `to`, `direction` and `mode`")
            }
            (None, None, Some(_)) if threads.is_some() => {
                Err("each queue has one thread; remove `threads`, and give a range such as nfqueue = \"0-3\"")
            }
            (None, None, Some(queues)) => {
                Ok((PortKind::Nfqueue { queues, gso: self.gso.unwrap_or(false) }, (true, false)))
            }
            (None, Some(_), None)
                if mode.is_some() || threads.is_some() || direction.is_some_and(|(receives, _)| receives) =>
            {
                Err("a file port is only written; remove `mode`, `threads` and `direction`")
            }
            (None, Some(file), None) if !file.to_lowercase().ends_with(".pcapng") => {
                Err("a file port writes pcapng; end the file's name with .pcapng")
            }
            (None, Some(file), None) => {
                Ok((PortKind::File { path: document.folder().join(file), rotation }, (false, true)))
            }
            _ => Err("give the port exactly one of `interface`, `nfqueue`, `file` and `balance`"),
        };
        let (kind, (receives, sends)) = chosen.map_err(|complaint| place.invalid(complaint))?;
        let is_automatic = self.interface.is_some() && receives && threads.is_none() && self.cpus.is_none();
        let name = name.get_ref().clone();
        let mut port = Port { name, place, kind, receives, sends, to: None, cpus: Vec::new(), is_automatic };
        let cpus = document.convert("cpus", &self.cpus, |cpus| parse_cpus(cpus, port.capture_threads()))?;
        port.cpus = cpus.unwrap_or_default();
        Ok(port)
    }

    fn rotation(&self, document: &Document) -> Result<Rotation> {
        let size = document.convert("rotate_size", &self.rotate_size, |value| match size_value(value)? {
            size @ 4096.. => Ok(size),
            _ => Err("use at least \"4KiB\"".to_owned()),
        })?;
        let time = document.convert("rotate_time", &self.rotate_time, |value| match duration_value(value)? {
            time if time >= Duration::from_secs(1) => Ok(time),
            _ => Err("use at least \"1s\"".to_owned()),
        })?;
        let most_files = document.number("max_files", &self.max_files, 1..=1_000_000)?;
        Ok(Rotation { size, time, most_files })
    }
}

fn find_members(ports: &[Port], names: &[String]) -> std::result::Result<Vec<u8>, String> {
    let mut members = Vec::new();
    for name in names {
        let member = find_egress(ports, name)?;
        if matches!(ports[usize::from(member)].kind, PortKind::Group { .. }) || members.contains(&member) {
            return Err(format!(
                "{} is a group, or is listed twice; list each interface or file port once",
                quote(name)
            ));
        }
        members.push(member);
    }
    if members.is_empty() { Err("list at least one port".into()) } else { Ok(members) }
}

/// A set of ports, with the members of its groups added.
pub fn with_members(ports: &[Port], set: u32) -> u32 {
    let groups = ports.iter().enumerate().filter(|(index, _)| set >> index & 1 == 1);
    groups.flat_map(|(_, port)| port.members()).fold(set, |set, member| set | 1 << member)
}

/// A number, or a range as nftables ("0-3") or iptables ("0:3") writes it.
fn parse_queues(value: &Value) -> std::result::Result<RangeInclusive<u16>, String> {
    let bounds = match value {
        Value::Integer(number) => u16::try_from(*number).ok().map(|number| (number, number)),
        Value::String(text) => {
            let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
            first.trim().parse().ok().zip(last.trim().parse().ok())
        }
        _ => None,
    };
    match bounds.map(|(first, last)| first..=last).filter(|queues| !queues.is_empty()) {
        Some(queues) if queues.len() <= MAX_THREADS => Ok(queues),
        Some(_) => Err(format!("more than {MAX_THREADS} queues; use a shorter range")),
        None => Err("give a number from 0 to 65535, or a rising range such as \"0-3\"".into()),
    }
}

fn parse_cpus(cpus: &[i64], threads: usize) -> std::result::Result<Vec<usize>, String> {
    match cpus.iter().find(|cpu| !(0..MAX_CPUS).contains(cpu)) {
        Some(cpu) => Err(format!("{cpu} is out of range; use 0 to {}", MAX_CPUS - 1)),
        None if threads == 0 => Err("this port only sends, so it has no thread to pin; remove the key".into()),
        None if cpus.is_empty() || cpus.len() > threads => {
            Err(format!("list at least one CPU, and no more than the port has capture threads ({threads})"))
        }
        None => Ok(cpus.iter().map(|&cpu| cpu as usize).collect()),
    }
}

impl Port {
    pub fn is_xdp(&self) -> bool {
        matches!(self.kind, PortKind::Interface { mode: Mode::Xdp, .. })
    }

    pub fn receives_from_interface(&self) -> bool {
        self.receives && matches!(self.kind, PortKind::Interface { .. })
    }

    /// Empty unless it is a group.
    pub fn members(&self) -> &[u8] {
        if let PortKind::Group { members } = &self.kind { members } else { &[] }
    }

    pub fn capture_threads(&self) -> usize {
        match &self.kind {
            PortKind::Interface { threads, .. } if self.receives => *threads,
            PortKind::Nfqueue { queues, .. } => queues.len(),
            PortKind::Interface { .. } | PortKind::File { .. } | PortKind::Group { .. } => 0,
        }
    }
}

impl PortKind {
    fn same_place(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Interface { name: ours, .. }, Self::Interface { name: theirs, .. }) => ours == theirs,
            (Self::Nfqueue { queues: ours, .. }, Self::Nfqueue { queues: theirs, .. }) => {
                ours.start() <= theirs.end() && theirs.start() <= ours.end()
            }
            (Self::File { path: ours, .. }, Self::File { path: theirs, .. }) => ours == theirs,
            (Self::Interface { .. } | Self::Nfqueue { .. } | Self::File { .. } | Self::Group { .. }, _) => false,
        }
    }
}

/// The index of a port that packets can leave by.
pub fn find_egress(ports: &[Port], name: &str) -> std::result::Result<u8, String> {
    if ports.iter().any(|port| port.name == name && matches!(port.kind, PortKind::Nfqueue { .. })) {
        return Err(format!("port {} is an nfqueue, which takes back only its own packets; name another", quote(name)));
    }
    find(ports, name, |port| port.sends, "only receives; name another, or change its direction")
}

/// The index of a port that packets can come in by.
pub fn find_ingress(ports: &[Port], name: &str) -> std::result::Result<u8, String> {
    find(ports, name, |port| port.receives, "only sends; name a port that receives")
}

fn find(ports: &[Port], name: &str, fits: fn(&Port) -> bool, misfit: &str) -> std::result::Result<u8, String> {
    match ports.iter().position(|port| port.name == name) {
        Some(index) if fits(&ports[index]) => Ok(index as u8),
        Some(_) => Err(format!("port {} {misfit}", quote(name))),
        None => {
            let known = suggest(name, ports.iter().map(|port| &port.name));
            let remedy = if ports.is_empty() { "add a [ports.NAME] table to a config" } else { &known };
            Err(format!("no port is named {}; {remedy}", quote(name)))
        }
    }
}

/// Each port whose `to` leads from one interface to another: its index, and the two interfaces' names.
pub fn bridges(ports: &[Port]) -> impl Iterator<Item = (usize, [&str; 2])> {
    ports.iter().enumerate().filter_map(|(index, port)| match (&port.kind, &ports[usize::from(port.to?)].kind) {
        (PortKind::Interface { name: from, .. }, PortKind::Interface { name: to, .. }) if port.receives => {
            Some((index, [from.as_str(), to.as_str()]))
        }
        _ => None,
    })
}

/// Refuses ports that the kernel could not bridge by itself.
pub fn check_bridges(ports: &[Port]) -> std::result::Result<(), String> {
    let spreads = |port: &&Port| port.to.is_some_and(|to| !ports[usize::from(to)].members().is_empty());
    match ports.iter().find(spreads) {
        Some(port) => Err(format!("the kernel cannot share port {} out among a group; use a bond", quote(&port.name))),
        None if bridges(ports).next().is_none() => {
            Err("no port leads from one interface to another; for nfqueue, give the netfilter rule `bypass`".into())
        }
        None => Ok(()),
    }
}
