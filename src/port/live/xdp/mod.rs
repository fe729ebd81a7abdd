//! AF_XDP ports. All of them share one area of frames, so a packet leaves from the frame that it arrived in.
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

use std::sync::Arc;

use super::{Inlet, Interface, Lease};
use crate::batch::LINK_ETHERNET;
use crate::error::{Error, Result};
use crate::port::Sink;
use crate::text::quote;
use binding::{Layout, check_mtu};
use ethtool::Queues;
use link_monitor::LinkMonitor;
use receive::Receiver;
use send::Sender;
use umem::Umem;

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
        check_mtu(interface, umem::LARGE_FRAME)?;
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

/// A port's inlets, one for each capture thread, and its sink.
type Ends = (Vec<Inlet>, Box<dyn Sink>);

/// The frames that a set of ports share.
pub struct Frames {
    umem: Arc<Umem>,
    rewrites: bool,
}

impl Frames {
    /// Makes enough for every ring and all `batches` to be full at once, so that no port ever waits for a frame.
    /// `rewrites` says whether the chain may change packets.
    pub fn new(plans: &[&Plan], batches: usize, rewrites: bool) -> Result<Self> {
        let (count, frame_len) = Self::count_and_len(plans, batches);
        let umem = Umem::new(count, frame_len).map_err(|error| {
            Error::failed(format!("cannot allocate {count} AF_XDP frames: {error}; use fewer queues or `threads`"))
        })?;
        Ok(Self { umem: Arc::new(umem), rewrites })
    }

    fn count_and_len(plans: &[&Plan], batches: usize) -> (usize, usize) {
        let fit_small = plans.iter().all(|plan| check_mtu(&plan.interface, umem::SMALL_FRAME).is_ok());
        let count = plans.iter().map(|plan| plan.layout.frames()).sum::<usize>() + batches * receive::BATCH_FRAMES;
        (count, if fit_small { umem::SMALL_FRAME } else { umem::LARGE_FRAME })
    }

    /// What they count against the locked-memory limit. The kernel charges each port for all of them.
    pub fn locked_bytes(plans: &[&Plan], batches: usize) -> u64 {
        let (count, frame_len) = Self::count_and_len(plans, batches);
        (count * frame_len * plans.len()) as u64
    }

    /// Opens a port. Packets are queued from the moment this returns.
    pub fn open(&self, plan: &Plan, lease: Option<Arc<Lease>>) -> Result<Ends> {
        let monitor = Arc::new(LinkMonitor::start(&plan.interface, plan.layout, Arc::clone(&self.umem), lease)?);
        let inlet = |member| Inlet::new(Receiver::new(Arc::clone(&monitor), member), plan.layout.port);
        Ok(((0..plan.layout.threads).map(inlet).collect(), Box::new(Sender::new(monitor, self.rewrites))))
    }
}
