//! Checks the live ports before anything is compiled, and opens them afterwards.

use std::path::Path;
use std::sync::Arc;

use super::capture_threads;
use super::files::file_ports;
use super::opened::{Ends, OpenPorts, Opening};
use super::routes::{self, Route};
use crate::batch::{Batch, LINK_ETHERNET};
use crate::config::{Config, Fallback, Mode, Port, PortKind};
use crate::engine::output::Output;
use crate::engine::plan::{Plan, Ports};
use crate::engine::sizing::Sizing;
use crate::error::{Error, Result};
use crate::port::file::{SpooledFilePort, refuse_if_in_use};
use crate::port::live::{Inlet, Interface, Pause, nfqueue, packet, try_cpu, xdp};
use crate::port::{Loss, Losses, Sink, Source};
use crate::text::quote;

/// The config's interfaces and queues, known to work together.
#[derive(Clone)]
pub struct LivePorts {
    pub(super) config: Config,
    pub(super) rewrites: bool,
    routes: Vec<Route>,
    /// By port.
    interfaces: Vec<Option<Interface>>,
}

/// Stands in for a sink while it is opened anew, and takes the answers of a port that cannot send.
struct Closed;

impl Sink for Closed {
    fn send(&mut self, _: &Batch, picks: &[u32]) -> Result<Losses> {
        Ok(Losses::of(Loss::LinkDown, picks.len() as u64))
    }
}

impl LivePorts {
    /// `path` is the config's. An interface of the `running` ports may be gone for now.
    pub fn check(path: &Path, Plan { config, chain, .. }: &Plan, running: Option<&Self>) -> Result<Self> {
        if config.ports.iter().all(|port| port.capture_threads() == 0) {
            let remedy = "add a [ports.NAME] table with interface = \"...\" or nfqueue = 0";
            return Err(Error::invalid(format!("{}: no port receives; {remedy}", path.display())));
        }
        let known = running.map_or(&[][..], |running| &running.interfaces);
        let (routes, interfaces) = (routes::all(config, chain), find_interfaces(&config.ports, known)?);
        let ports = Self { config: config.clone(), rewrites: chain.writes_packets(), routes, interfaces };
        for (port, _) in ports.openings().iter().filter(|(_, ours)| !running.is_some_and(|running| running.wants(ours)))
        {
            ports.xdp_plan(*port)?;
        }
        for port in &config.ports {
            port.cpus
                .iter()
                .take(port.capture_threads())
                .try_for_each(|cpu| try_cpu(*cpu))
                .map_err(|error| error.within(&port.place))?;
        }
        ports.routes.iter().try_for_each(|route| routes::check(route, config, &ports.interfaces))?;
        Ok(ports)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Each with its port.
    pub fn openings(&self) -> Vec<(usize, Opening)> {
        let (config, mut openings) = (&self.config, Vec::new());
        for (index, port) in config.ports.iter().enumerate() {
            let (mut add, threads) = (|opening| openings.push((index, opening)), port.capture_threads());
            match port.kind.clone() {
                PortKind::Interface { name: interface, mode: Mode::Xdp, .. } => {
                    add(Opening::Xdp { interface, threads, sends: port.sends })
                }
                PortKind::Interface { name: interface, .. } => {
                    port.sends.then(|| add(Opening::PacketOut { interface: interface.clone() }));
                    port.receives.then(|| add(Opening::PacketIn { interface, threads }));
                }
                PortKind::Nfqueue { queues, gso } => {
                    let policy = nfqueue::Policy {
                        fails_open: config.processor.on_failure == Fallback::Forward,
                        wants_offloads: gso,
                        rewrites: self.rewrites,
                        reaches_interface: gso && self.forwards_from(index),
                    };
                    add(Opening::Nfqueue { queues, policy })
                }
                PortKind::File { path, rotation } => add(Opening::File { path, rotation }),
                PortKind::Group { .. } => {}
            }
        }
        openings
    }

    /// Those whose number of threads is to stay, even if the interface gains queues or is gone for now.
    pub fn chosen_by_machine(&self) -> Vec<Opening> {
        let is_automatic = |(port, _): &(usize, Opening)| self.config.ports[*port].is_automatic;
        self.openings().into_iter().filter(is_automatic).map(|(_, opening)| opening).collect()
    }

    pub fn wants(&self, opening: &Opening) -> bool {
        self.openings().iter().any(|(_, ours)| ours == opening)
    }

    #[cfg(test)]
    pub fn pretend_to_open(&self, open: &mut OpenPorts) {
        open.0.extend(self.openings().into_iter().map(|(_, ours)| (ours, Ends::Inlets(Vec::new()))));
    }

    pub fn are_open(&self, open: &OpenPorts) -> bool {
        self.openings().iter().all(|(_, ours)| open.find(ours).is_some())
    }

    fn xdp_plan(&self, index: usize) -> Result<Option<xdp::Plan>> {
        let port = &self.config.ports[index];
        let Some(interface) = self.interfaces[index].as_ref().filter(|_| port.is_xdp()) else { return Ok(None) };
        let reaches_it =
            |(from, _): &(usize, &Port)| self.routes.iter().any(|route| (route.from, route.to) == (*from, index));
        let senders: usize =
            self.config.ports.iter().enumerate().filter(reaches_it).map(|(_, from)| from.capture_threads()).sum();
        // A filter can also work out a port for itself, or answer by it.
        let senders = senders.max(port.sends.into());
        let plan = xdp::Plan::new(interface, index as u8, port.capture_threads(), senders);
        plan.map(Some).map_err(|error| error.within(&port.place))
    }

    /// Opens what `open` lacks of the interfaces and queues, where nothing in it is in the way.
    pub fn open_live(&self, open: &mut OpenPorts, sizing: &Sizing) -> Result<()> {
        let is_free = |ours: &Opening| !open.any_excludes(ours) && open.find(ours).is_none();
        self.open_some(self.openings().into_iter().filter(|(_, ours)| is_free(ours)).collect(), open, sizing)
    }

    /// Opens what can be while another process has `theirs` open. Any number can have an AF_PACKET sink.
    pub fn open_beside(&self, theirs: &[Opening], open: &mut OpenPorts, sizing: &Sizing) -> Result<()> {
        let is_free = |ours: &Opening| {
            matches!(ours, Opening::PacketOut { .. }) || theirs.iter().all(|it| it != ours && !it.excludes(ours))
        };
        self.open_some(self.openings().into_iter().filter(|(_, ours)| is_free(ours)).collect(), open, sizing)
    }

    fn open_some(&self, wanted: Vec<(usize, Opening)>, open: &mut OpenPorts, sizing: &Sizing) -> Result<()> {
        let plans: Vec<_> = wanted.iter().map(|(port, _)| self.xdp_plan(*port)).collect::<Result<_>>()?;
        let sharers: Vec<&xdp::Plan> = plans.iter().flatten().collect();
        let frames = (!sharers.is_empty()).then(|| xdp::Frames::new(&sharers, sizing.batches)).transpose()?;
        for ((port, opening), plan) in wanted.into_iter().zip(&plans) {
            let ends = match (&opening, frames.as_ref().zip(plan.as_ref())) {
                (Opening::PacketIn { interface, threads }, _) => {
                    packet::open_inlets(interface, *threads).map(Ends::Inlets)
                }
                (Opening::PacketOut { interface }, _) => packet::open_sink(interface).map(Ends::sink),
                (Opening::Xdp { .. }, Some((frames, plan))) => frames.open(plan).map(Ends::Xdp),
                (Opening::Nfqueue { queues, policy }, _) => {
                    nfqueue::open_inlets(queues.clone(), *policy).map(Ends::Inlets)
                }
                _ => continue,
            };
            open.0.push((opening, ends.map_err(|error| error.within(&self.config.ports[port].place))?));
        }
        Ok(())
    }

    /// Rotates the old files, so it comes last. `are_inherited` lets the process before finish them first.
    pub fn open_files(&self, open: &mut OpenPorts, are_inherited: bool) -> Result<()> {
        for (_, path, rotation) in file_ports(&self.config) {
            let opening = Opening::File { path: path.into(), rotation };
            if open.find(&opening).is_none() {
                let sink = SpooledFilePort::create(path, self.config.port_names(), rotation, are_inherited)?;
                open.0.push((opening, Ends::sink(Box::new(sink))));
            }
        }
        Ok(())
    }

    /// Refuses a file port that another process writes, unless it is among those that are `inherited`.
    pub fn check_files(&self, inherited: &[Opening]) -> Result<()> {
        let is_inherited =
            |ours: &Path| inherited.iter().any(|it| matches!(it, Opening::File { path, .. } if path == ours));
        file_ports(&self.config)
            .filter(|(_, path, _)| !is_inherited(path))
            .try_for_each(|(_, path, _)| refuse_if_in_use(path))
    }

    /// The sources and the output for what is `open`.
    pub fn wire(&self, open: &OpenPorts, pause: &Arc<Pause>) -> (Vec<Box<dyn Source>>, Output) {
        let (mut output, mut inlets) = (Output::new(&self.config.ports), vec![Vec::new(); self.config.ports.len()]);
        output.send_answers();
        for (port, opening) in self.openings() {
            let ends = open.find(&opening);
            match ends {
                Some(Ends::Sink(sink)) => output.share(port, Arc::clone(sink)),
                // Even one that does not send has a sink, which keeps its sockets until the last batch is done.
                Some(Ends::Xdp(xdp)) => output.connect(port, xdp.sink(self.rewrites)),
                _ if matches!(opening, Opening::Nfqueue { .. }) => output.connect(port, nfqueue::sink_for_answers()),
                _ if matches!(opening, Opening::PacketIn { .. }) && self.config.ports[port].sends => {}
                _ => output.connect(port, Box::new(Closed)),
            }
            inlets[port].extend(ends.into_iter().flat_map(Ends::inlets).cloned());
            inlets[port].iter_mut().for_each(|inlet: &mut Inlet| inlet.port = port as u8);
        }
        (capture_threads::assign(&self.config, inlets, pause), output)
    }

    /// Whether a port's packets can leave by an interface.
    pub fn forwards_from(&self, port: usize) -> bool {
        routes::reaches_interface(&self.routes, port, &self.interfaces)
    }
}

/// What a config's ports will bring, without opening any. An interface that this machine lacks counts as Ethernet.
pub fn expected_ports(config: &Config) -> Ports {
    let link_type = |port: &Port| match &port.kind {
        PortKind::Interface { name, .. } if port.receives => {
            Some(Interface::find(name).map_or(LINK_ETHERNET, |found| found.link_type))
        }
        _ => routes::link_type_in(port, None),
    };
    let capture_threads = capture_threads::count(config);
    Ports { link_types: config.ports.iter().filter_map(link_type).collect(), capture_threads, ..Ports::default() }
}

/// By port.
fn find_interfaces(ports: &[Port], known: &[Option<Interface>]) -> Result<Vec<Option<Interface>>> {
    let mut interfaces: Vec<Option<Interface>> = Vec::new();
    for port in ports {
        let PortKind::Interface { name, .. } = &port.kind else {
            interfaces.push(None);
            continue;
        };
        let known = |error: Error| known.iter().flatten().find(|ours| ours.name == *name).cloned().ok_or(error);
        let interface = Interface::find(name).or_else(known).map_err(|error| error.within(&port.place))?;
        if let Some(twin) = interfaces.iter().flatten().find(|other| other.index == interface.index) {
            let (ours, theirs) = (quote(name), quote(&twin.name));
            return Err(port.place.invalid(format!("{ours} is another name for {theirs}; give each port its own")));
        }
        interfaces.push(Some(interface));
    }
    Ok(interfaces)
}
