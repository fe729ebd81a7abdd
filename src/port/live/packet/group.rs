//! The rings that share one interface's frames by flow hash, and their replacement when it is made again.

use std::sync::Mutex;

use nix::errno::Errno;

use super::rx_ring::RxRing;
use super::socket::setup_error;
use crate::error::Result;
use crate::port::live::{Interface, State};
use crate::process::lock;

/// Rollover would reorder flows, and defragmentation would change the traffic.
const FANOUT_MODE: u32 = libc::PACKET_FANOUT_HASH | libc::PACKET_FANOUT_FLAG_IGNORE_OUTGOING;

/// Opens `count` rings that between them receive each frame once.
pub fn open_rings(interface: &Interface, count: usize) -> Result<Vec<RxRing>> {
    let rings = (0..count).map(|_| RxRing::open(interface)).collect::<Result<Vec<_>>>()?;
    if let [first, others @ ..] = &rings[..]
        && !others.is_empty()
    {
        match join(first, others) {
            // Before Linux 6.13. They stay muted, and are replaced once the interface is up.
            Err(Errno::EINVAL) if interface.state == State::Down => return Ok(rings),
            joined => joined.map_err(|errno| setup_error("share packets among threads", interface, errno))?,
        }
    }
    // Only now: a socket outside the group hears every frame, and each that joins moves the flows.
    for ring in &rings {
        ring.socket.unmute().map_err(|errno| setup_error("start receiving", interface, errno))?;
    }
    Ok(rings)
}

fn has_joined(ring: &RxRing, members: usize) -> bool {
    members == 1 || ring.socket.option::<u32>(libc::PACKET_FANOUT) != Ok(0)
}

fn join(first: &RxRing, others: &[RxRing]) -> nix::Result<()> {
    first.socket.set_option(libc::PACKET_FANOUT, (FANOUT_MODE | libc::PACKET_FANOUT_FLAG_UNIQUEID) << 16)?;
    let id = first.socket.option::<u32>(libc::PACKET_FANOUT)? & 0xffff;
    others.iter().try_for_each(|ring| ring.socket.set_option(libc::PACKET_FANOUT, FANOUT_MODE << 16 | id))
}

/// New rings on their way to the capture threads. The first thread to need one opens them all.
pub struct Group {
    unclaimed: Mutex<Vec<Option<RxRing>>>,
}

impl Group {
    pub fn new(members: usize) -> Self {
        Self { unclaimed: Mutex::new((0..members).map(|_| None).collect()) }
    }

    /// A ring outside its group would hear every frame.
    pub fn unmute(&self, ring: &RxRing) -> nix::Result<()> {
        if has_joined(ring, lock(&self.unclaimed).len()) { ring.socket.unmute() } else { Ok(()) }
    }

    /// The ring that a member should use instead of `current`, if that one is not on `interface`.
    pub fn replacement(&self, member: usize, current: &RxRing, interface: &Interface) -> Result<Option<RxRing>> {
        let mut unclaimed = lock(&self.unclaimed);
        if unclaimed[member].is_none()
            && !(current.socket.is_bound_to(interface.index) && has_joined(current, unclaimed.len()))
        {
            *unclaimed = open_rings(interface, unclaimed.len())?.into_iter().map(Some).collect();
        }
        Ok(unclaimed[member].take())
    }
}
