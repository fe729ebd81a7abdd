//! AF_PACKET ports: a TPACKET_V2 ring for each capture thread, and `sendmmsg` on the way out.

mod group;
mod receive;
mod ring;
mod rx_ring;
mod send;
mod socket;
mod tx_ring;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::backoff::Backoff;
use super::watch::Watch;
use super::{Inlet, Interface};
use crate::error::Result;
use crate::port::{Sink, Stop};
use group::Group;
use receive::Receiver;
pub use rx_ring::Handed;
use rx_ring::RxRing;
use send::Sender;
use socket::{Socket, setup_error};

/// Opens one inlet for each capture thread. All packets of a flow go to the same inlet, and
/// packets are queued from the moment this returns, while any lease holds.
pub fn open_inlets(interface: &str, threads: usize) -> Result<Vec<Inlet>> {
    let interface = Interface::find(interface)?;
    let rings = group::open_rings(&interface, threads)?;
    inlets(&interface, rings)
}

pub fn hand_over(inlets: &[Inlet]) -> io::Result<Vec<Handed>> {
    inlets.iter().map(|inlet| inlet.inspect(|receiver: &Receiver| receiver.ring.hand_over())).collect()
}

pub fn adopt(interface: &str, rings: Vec<Handed>) -> Result<Vec<Inlet>> {
    let interface = Interface::find(interface)?;
    let rings = rings.into_iter().map(|ring| RxRing::adopt(ring, &interface)).collect::<Result<_>>()?;
    inlets(&interface, rings)
}

fn inlets(interface: &Interface, rings: Vec<RxRing>) -> Result<Vec<Inlet>> {
    let group = Arc::new(Group::new(rings.len()));
    let inlet = |(member, ring)| {
        let receiver = Receiver::new(ring, Arc::clone(&group), member, Watch::new(interface)?, interface.link_type);
        Ok(Inlet::new(receiver))
    };
    rings.into_iter().enumerate().map(inlet).collect()
}

/// Opens a sink. An interface may have several.
pub fn open_sink(interface: &str) -> Result<Box<dyn Sink>> {
    Ok(Box::new(Sender::open(&Interface::find(interface)?)?))
}

/// A sink that waits for a full transmit queue, for packets that no wire is pushing in behind.
pub fn open_patient_sink(interface: &Interface, stop: Stop) -> Result<Box<dyn Sink>> {
    let mut sender = Sender::open(interface)?;
    sender.backoff = Backoff::patient(stop);
    Ok(Box::new(sender))
}

/// A socket that hears nothing, and keeps the interface promiscuous for as long as it is open.
pub(super) fn hold_promiscuous(interface: &Interface) -> Result<OwnedFd> {
    let socket = Socket::open().map_err(|errno| setup_error("open a packet socket", interface, errno))?;
    socket.hold_promiscuous(interface)?;
    Ok(socket.0)
}
