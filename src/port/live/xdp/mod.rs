//! AF_XDP ports. All that open together share one area of frames, so a packet leaves from the frame that it arrived in.
//!
//! ```text
//! free ──▶ fill ring ──▶ receive ring ──▶ batch ──▶ transmit ring ──▶ completion ring
//!  ▲                                        │ not sent                       │
//!  └────────────────────────────────────────┴────────────────────────────────┘
//! ```

mod binding;
pub mod ethtool;
mod link_monitor;
mod offloads;
mod program;
mod queue;
mod receive;
mod ring;
mod rx_queue;
mod send;
mod socket;
mod tx_queue;
mod umem;

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Inlet, Interface};
use crate::batch::LINK_ETHERNET;
use crate::error::{Error, Result};
use crate::port::Sink;
use crate::text::quote;
use binding::{Binding, Fit, HandedBinding, Layout, check_mtu};
use ethtool::Queues;
use link_monitor::LinkMonitor;
use receive::Receiver;
use send::Sender;
use umem::{HandedUmem, Umem};

/// What one port needs, worked out before any is opened.
pub struct Plan {
    interface: Interface,
    layout: Layout,
}

impl Plan {
    /// `threads` receive from the interface, and up to `senders` send to it at once. Either may be 0.
    pub fn new(interface: &Interface, port: u8, threads: usize, senders: usize) -> Result<Self> {
        let name = quote(&interface.name);
        if interface.link_type != LINK_ETHERNET {
            return Err(Error::invalid(format!(
                "{name} carries raw IP, and AF_XDP needs Ethernet; use mode = \"packet\""
            )));
        }
        if matches!(ethtool::driver(&interface.name).as_deref(), Some("bonding" | "team")) {
            return Err(Error::invalid(format!(
                "{name} is a bond, whose frames no AF_XDP socket gets; use mode = \"packet\", or a port for each member"
            )));
        }
        check_mtu(interface)?;
        let queues = Queues::of(&interface.name)?;
        if threads > queues.receive {
            return Err(Error::invalid(format!(
                "{threads} threads need a receive queue each, but {name} has {}; lower `threads`, or run \
                 `ethtool -L {} combined {threads}`",
                queues.receive, interface.name
            )));
        }
        Ok(Self { interface: interface.clone(), layout: Layout::new(port, queues, threads, senders) })
    }
}

/// The frames that a set of ports share.
pub struct Frames(Arc<Umem>);

impl Frames {
    /// Makes enough for every ring and all `batches` to be full at once, so that no port ever waits for a frame.
    pub fn new(plans: &[&Plan], batches: usize) -> Result<Self> {
        let (count, frame_len) = Self::count_and_len(plans, batches);
        let umem = Umem::new(count, frame_len).map_err(|error| {
            Error::failed(format!("cannot allocate {count} AF_XDP frames: {error}; use fewer queues or `threads`"))
        })?;
        Ok(Self(Arc::new(umem)))
    }

    fn count_and_len(plans: &[&Plan], batches: usize) -> (usize, usize) {
        // Only a veth is sure never to be given the frames.
        let fit_small = plans.iter().all(|Plan { interface, .. }| {
            Fit::of(interface.mtu, umem::SMALL_FRAME) != Fit::Jumbo
                && ethtool::driver(&interface.name).as_deref() == Some("veth")
        });
        let count = plans.iter().map(|plan| plan.layout.frames()).sum::<usize>() + batches * receive::BATCH_FRAMES;
        (count, if fit_small { umem::SMALL_FRAME } else { umem::LARGE_FRAME })
    }

    /// What they count against the locked-memory limit. The kernel charges each port for all of them.
    pub fn locked_bytes(plans: &[&Plan], batches: usize) -> u64 {
        let (count, frame_len) = Self::count_and_len(plans, batches);
        (count * frame_len * plans.len()) as u64
    }

    /// Opens a port. Packets are queued from the moment this returns.
    pub fn open(&self, plan: &Plan) -> Result<Port> {
        LinkMonitor::start(&plan.interface, plan.layout, Arc::clone(&self.0), None).map(Port::new)
    }
}

pub struct Port {
    /// One for each capture thread.
    pub inlets: Vec<Inlet>,
    monitor: Arc<LinkMonitor>,
}

/// One, on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct Handed {
    layout: Layout,
    umem: HandedUmem,
    binding: Option<HandedBinding>,
}

/// Those of the ports that have been taken over so far.
#[derive(Default)]
pub struct AdoptedFrames(HashMap<usize, Arc<Umem>>);

impl Port {
    fn new(monitor: LinkMonitor) -> Self {
        let monitor = Arc::new(monitor);
        let inlet = |member| Inlet::new(Receiver::new(Arc::clone(&monitor), member));
        Self { inlets: (0..monitor.shared.layout.threads).map(inlet).collect(), monitor }
    }

    /// `rewrites` says whether the chain may change packets.
    pub fn sink(&self, rewrites: bool) -> Box<dyn Sink> {
        Box::new(Sender::new(Arc::clone(&self.monitor), rewrites))
    }

    pub fn hand_over(&self) -> io::Result<Handed> {
        let (shared, mut claimed) = (&self.monitor.shared, Vec::new());
        for inlet in &self.inlets {
            let queues =
                |ours: &Receiver| ours.queues.iter().map(|queue| queue.hand_over()).collect::<io::Result<Vec<_>>>();
            claimed.extend(inlet.inspect(queues)?);
        }
        let binding = shared.binding().map(|binding| binding.hand_over(claimed)).transpose()?;
        Ok(Handed { layout: shared.layout, umem: shared.umem.hand_over()?, binding })
    }

    pub fn adopt(name: &str, handed: Handed, frames: &mut AdoptedFrames) -> Result<Self> {
        let (Handed { layout, umem, binding }, interface) = (handed, Interface::find(name)?);
        let adopt = || {
            let umem = match frames.0.entry(umem.id) {
                Entry::Occupied(known) => Arc::clone(known.get()),
                Entry::Vacant(place) => Arc::clone(place.insert(Arc::new(Umem::adopt(umem)?))),
            };
            io::Result::Ok((Binding::adopt(binding.ok_or(io::ErrorKind::NotConnected)?, layout.port, &umem)?, umem))
        };
        let refusal = |error| Error::failed(format!("cannot take over the AF_XDP sockets of {}: {error}", quote(name)));
        let (binding, umem) = adopt().map_err(refusal)?;
        LinkMonitor::start(&interface, layout, umem, Some(binding)).map(Self::new)
    }
}
