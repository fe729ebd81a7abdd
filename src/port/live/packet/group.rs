//! The rings that share one interface's frames by flow hash, and their replacement when it is made again.

use std::sync::{Arc, Mutex};

use super::rx_ring::RxRing;
use super::socket::setup_error;
use crate::error::Result;
use crate::port::live::{Interface, Lease};
use crate::process::lock;

/// Rollover would reorder flows, and defragmentation would change the traffic.
const FANOUT_MODE: u32 = libc::PACKET_FANOUT_HASH | libc::PACKET_FANOUT_FLAG_IGNORE_OUTGOING;

/// Opens `count` rings that between them receive each frame once.
pub fn open_rings(interface: &Interface, count: usize, lease: Option<&Lease>) -> Result<Vec<RxRing>> {
    let rings = (0..count).map(|_| RxRing::open(interface)).collect::<Result<Vec<_>>>()?;
    if let [first, others @ ..] = &rings[..]
        && !others.is_empty()
    {
        join(first, others).map_err(|errno| setup_error("share packets among threads", interface, errno))?;
    }
    // Only now: a socket outside the group hears every frame, and each that joins moves the flows.
    for ring in &rings {
        ring.socket.unmute(lease).map_err(|errno| setup_error("start receiving", interface, errno))?;
    }
    Ok(rings)
}

fn join(first: &RxRing, others: &[RxRing]) -> nix::Result<()> {
    first.socket.set_option(libc::PACKET_FANOUT, (FANOUT_MODE | libc::PACKET_FANOUT_FLAG_UNIQUEID) << 16)?;
    let id = first.socket.option::<u32>(libc::PACKET_FANOUT)? & 0xffff;
    others.iter().try_for_each(|ring| ring.socket.set_option(libc::PACKET_FANOUT, FANOUT_MODE << 16 | id))
}

/// New rings on their way to the capture threads. The first thread to need one opens them all.
pub struct Group {
    unclaimed: Mutex<Vec<Option<RxRing>>>,
    pub lease: Option<Arc<Lease>>,
}

impl Group {
    pub fn new(members: usize, lease: Option<Arc<Lease>>) -> Self {
        Self { unclaimed: Mutex::new((0..members).map(|_| None).collect()), lease }
    }

    /// The ring that a member should use instead of `current`, if that one is not on `interface`.
    pub fn replacement(&self, member: usize, current: &RxRing, interface: &Interface) -> Result<Option<RxRing>> {
        let mut unclaimed = lock(&self.unclaimed);
        if unclaimed[member].is_none() && !current.socket.is_bound_to(interface.index) {
            *unclaimed = open_rings(interface, unclaimed.len(), self.lease.as_deref())?.into_iter().map(Some).collect();
        }
        Ok(unclaimed[member].take())
    }
}
