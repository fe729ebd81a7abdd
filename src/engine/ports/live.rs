//! Checks the live ports before anything is compiled, and opens them afterwards.

use std::path::Path;
use std::sync::Arc;

use super::capture_threads;
use super::files::file_ports;
use super::relays::Relays;
use super::routes::{self, Route};
use crate::batch::LINK_ETHERNET;
use crate::config::{Config, Fallback, Mode, Port, PortKind};
use crate::engine::output::Output;
use crate::engine::plan::{Plan, Ports};
use crate::engine::sizing::Sizing;
use crate::error::{Error, Result};
use crate::port::Source;
use crate::port::file::{SpooledFilePort, refuse_if_in_use};
use crate::port::live::{Inlet, Interface, Lease, nfqueue, packet, xdp};
use crate::text::quote;

/// The config's interfaces and queues, known to work together.
pub struct LivePorts {
    pub(super) config: Config,
    pub(super) rewrites: bool,
    pub(super) routes: Vec<Route>,
    /// By port.
    pub(super) interfaces: Vec<Option<Interface>>,
}

impl LivePorts {
    /// `path` is the config's.
    pub fn check(path: &Path, Plan { config, chain, .. }: &Plan) -> Result<Self> {
        if config.ports.iter().all(|port| port.capture_threads() == 0) {
            let remedy = "add a [ports.NAME] table with interface = \"...\" or nfqueue = 0";
            return Err(Error::invalid(format!("{}: no port receives; {remedy}", path.display())));
        }
        let (routes, interfaces) = (routes::all(config, chain), find_interfaces(&config.ports)?);
        let ports = Self { config: config.clone(), rewrites: chain.writes_packets(), routes, interfaces };
        ports.xdp_plans(false)?;
        ports.routes.iter().try_for_each(|route| routes::check(route, config, &ports.interfaces))?;
        Ok(ports)
    }

    /// By port. `in_thread` says whether each capture thread delivers its own batches. Else one thread delivers all.
    fn xdp_plans(&self, in_thread: bool) -> Result<Vec<Option<xdp::Plan>>> {
        let (Self { config, routes, interfaces, .. }, mut xdp_plans) = (self, Vec::new());
        for (index, (port, interface)) in config.ports.iter().zip(interfaces).enumerate() {
            let interface =
                interface.as_ref().filter(|_| matches!(port.kind, PortKind::Interface { mode: Mode::Xdp, .. }));
            let reaches_it =
                |(from, _): &(usize, &Port)| routes.iter().any(|route| (route.from, route.to) == (*from, index));
            let senders: usize =
                config.ports.iter().enumerate().filter(reaches_it).map(|(_, from)| from.capture_threads()).sum();
            // A filter can also work out a port for itself.
            let senders = if in_thread { senders.max(port.sends.into()) } else { port.sends.into() };
            let plan =
                interface.map(|interface| xdp::Plan::new(interface, index as u8, port.capture_threads(), senders));
            xdp_plans.push(plan.transpose().map_err(|error| error.within(&port.place))?);
        }
        Ok(xdp_plans)
    }

    /// Connects the sinks of interfaces, and returns the sources.
    pub fn open(&self, sizing: &Sizing, relays: Option<&Relays>, output: &mut Output) -> Result<Vec<Box<dyn Source>>> {
        let by_port = self.xdp_plans(sizing.in_thread)?;
        let plans: Vec<&xdp::Plan> = by_port.iter().flatten().collect();
        let frames =
            (!plans.is_empty()).then(|| xdp::Frames::new(&plans, sizing.batches, self.rewrites)).transpose()?;
        let mut inlets = Vec::new();
        for (index, (port, plan)) in self.config.ports.iter().zip(&by_port).enumerate() {
            let lease = relays.and_then(|relays| relays.lease_for(index));
            let opened = self.open_port(index, frames.as_ref().zip(plan.as_ref()), lease, output);
            inlets.push(opened.map_err(|error| error.within(&port.place))?);
        }
        capture_threads::assign(&self.config, inlets, sizing.in_thread)
    }

    /// Whether a port's packets can leave by an interface.
    pub fn forwards_from(&self, port: usize) -> bool {
        routes::reaches_interface(&self.routes, port, &self.interfaces)
    }

    /// Refuses a file port that another process writes.
    pub fn check_files(&self) -> Result<()> {
        file_ports(&self.config).try_for_each(|(_, path, _)| refuse_if_in_use(path))
    }

    /// Rotates the old files, so it is for a start that can no longer fail.
    pub fn open_files(&self, output: &mut Output) -> Result<()> {
        for (index, path, rotation) in file_ports(&self.config) {
            output.connect(index, Box::new(SpooledFilePort::create(path, self.config.port_names(), rotation)?));
        }
        Ok(())
    }

    fn open_port(
        &self,
        index: usize,
        xdp: Option<(&xdp::Frames, &xdp::Plan)>,
        lease: Option<Arc<Lease>>,
        output: &mut Output,
    ) -> Result<Vec<Inlet>> {
        let (port, processor) = (&self.config.ports[index], &self.config.processor);
        if let Some((frames, plan)) = xdp {
            let (inlets, sink) = frames.open(plan, lease)?;
            // Even a port that does not send has a sink, which keeps its sockets until the last batch is done.
            output.connect(index, sink);
            return Ok(inlets);
        }
        match &port.kind {
            PortKind::Interface { name, threads, .. } => {
                if port.sends {
                    output.connect(index, packet::open_sink(name)?);
                }
                if port.receives { packet::open_inlets(name, index as u8, *threads, lease) } else { Ok(Vec::new()) }
            }
            PortKind::Nfqueue { queues, gso } => {
                let policy = nfqueue::Policy {
                    fails_open: processor.on_failure == Fallback::Forward,
                    wants_offloads: *gso,
                    rewrites: self.rewrites,
                    reaches_interface: routes::reaches_interface(&self.routes, index, &self.interfaces),
                };
                nfqueue::open_inlets(queues.clone(), index as u8, policy)
            }
            PortKind::File { .. } | PortKind::Group { .. } => Ok(Vec::new()),
        }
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
    let capture_threads = config.ports.iter().map(Port::capture_threads).sum();
    Ports { link_types: config.ports.iter().filter_map(link_type).collect(), capture_threads, ..Ports::default() }
}

/// By port.
fn find_interfaces(ports: &[Port]) -> Result<Vec<Option<Interface>>> {
    let mut interfaces: Vec<Option<Interface>> = Vec::new();
    for port in ports {
        let PortKind::Interface { name, .. } = &port.kind else {
            interfaces.push(None);
            continue;
        };
        let interface = Interface::find(name).map_err(|error| error.within(&port.place))?;
        if let Some(twin) = interfaces.iter().flatten().find(|other| other.index == interface.index) {
            let (ours, theirs) = (quote(name), quote(&twin.name));
            return Err(port.place.invalid(format!("{ours} is another name for {theirs}; give each port its own")));
        }
        interfaces.push(Some(interface));
    }
    Ok(interfaces)
}
