//! A socket's receive ring, and the queue beside it that holds the frames too large for a slot.

use std::io;
use std::mem::offset_of;

use serde::{Deserialize, Serialize};

use super::ring::{Direction, Position, Ring};
use super::socket::{Socket, setup_error};
use crate::error::Result;
use crate::port::live::ethernet::{self, TAG_LEN};
use crate::port::live::offload::{self, Offload};
use crate::port::live::{Interface, MAX_FRAME, sockets};
use crate::process::Passed;

const SLOTS: usize = 4096;
/// Room for the frames that do not fit a slot. The kernel doubles it, and allocates only what is in use.
const QUEUE_BYTES: usize = 16 << 20;

/// What is known about a waiting frame before it is read.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// Nanoseconds since 1970.
    pub timestamp: u64,
    /// With its VLAN tag.
    pub len: usize,
    /// As the kernel wrote it: the offsets do not count the tag.
    pub offload: Offload,
    pub is_outgoing: bool,
    /// False if the kernel kept only part of it, or if no batch could hold it.
    pub is_whole: bool,
    tag: Option<[u8; TAG_LEN]>,
    /// The slot has only its start, and the socket's queue has it all.
    is_queued: bool,
}

/// The frames that one socket has received, in order.
pub struct RxRing {
    pub socket: Socket,
    ring: Ring,
}

/// One, on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct Handed {
    socket: Passed,
    position: Position,
}

impl RxRing {
    pub fn hand_over(&self) -> io::Result<Handed> {
        Ok(Handed { socket: Passed::copy_of(&self.socket)?, position: self.ring.position() })
    }

    pub fn adopt(Handed { socket, position }: Handed, interface: &Interface) -> Result<Self> {
        let socket = Socket(socket.0);
        let ring = Ring::map_at(&socket, Direction::Receive, position);
        Ok(Self { ring: ring.map_err(|errno| setup_error("take over a receive ring", interface, errno))?, socket })
    }

    /// Opens a ring on the interface. Its socket is muted.
    pub fn open(interface: &Interface) -> Result<Self> {
        let failed = |step| move |errno| setup_error(step, interface, errno);
        let socket = Socket::open().map_err(failed("open a packet socket"))?;
        socket
            .set_option(libc::PACKET_IGNORE_OUTGOING, 1)
            .and_then(|()| socket.set_option(libc::PACKET_COPY_THRESH, 1))
            .and_then(|()| sockets::grow_receive_buffer(&socket, QUEUE_BYTES))
            .and_then(|()| socket.mute())
            .map_err(failed("set up a packet socket"))?;
        let ring = Ring::map(&socket, Direction::Receive, interface.full_frame_len(), SLOTS)
            .map_err(failed("make a receive ring"))?;
        socket.bind_to_receive(interface.index).map_err(failed("bind a packet socket"))?;
        socket.hold_promiscuous(interface)?;
        Ok(Self { socket, ring })
    }

    pub fn has_frame(&self) -> bool {
        self.ring.is_ours()
    }

    /// The oldest frame. It stays in the ring until [`Self::read`] or [`Self::skip`].
    pub fn peek(&mut self) -> Option<Arrival> {
        let slot = self.ring.slot()?;
        let header = *slot.header;
        // Id 0 is a real tag, so only the status says whether there is one.
        let is_tagged = slot.status & libc::TP_STATUS_VLAN_VALID != 0 && header.len as usize >= ethernet::HEADER_LEN;
        let tag = is_tagged.then(|| (u32::from(header.vlan_tpid) << 16 | u32::from(header.vlan_tci)).to_be_bytes());
        let len = header.len as usize + if is_tagged { TAG_LEN } else { 0 };
        let is_queued = slot.status & libc::TP_STATUS_COPY != 0;
        Some(Arrival {
            timestamp: u64::from(header.sec) * 1_000_000_000 + u64::from(header.nsec),
            len,
            offload: Offload::read(&slot.body[header.frame_offset() - Offload::LEN..]),
            is_outgoing: slot.body[offset_of!(libc::sockaddr_ll, sll_pkttype)] == libc::PACKET_OUTGOING,
            is_whole: (is_queued || header.snaplen == header.len) && Offload::LEN + len <= MAX_FRAME,
            tag,
            is_queued,
        })
    }

    /// Moves the oldest frame into `room`, which is exactly as long as the offload header and the
    /// tagged frame. False if the frame turns out not to be whole.
    #[must_use]
    pub fn read(&mut self, arrival: &Arrival, room: &mut [u8]) -> bool {
        let untagged = &mut room[if arrival.tag.is_some() { TAG_LEN } else { 0 }..];
        let is_whole = if arrival.is_queued {
            self.socket.receive(untagged) == Ok(untagged.len())
        } else {
            self.copy_slot(untagged).is_some()
        };
        if let Some(tag) = arrival.tag {
            offload::restore_tag(room, tag);
        }
        self.release();
        is_whole
    }

    fn copy_slot(&mut self, room: &mut [u8]) -> Option<()> {
        let slot = self.ring.slot()?;
        room.copy_from_slice(slot.body[slot.header.frame_offset() - Offload::LEN..].get(..room.len())?);
        Some(())
    }

    /// Discards the oldest frame.
    pub fn skip(&mut self, arrival: &Arrival) {
        if arrival.is_queued {
            // The queue has to stay in step with the ring.
            let _ = self.socket.receive(&mut [0; Offload::LEN]);
        }
        self.release();
    }

    /// Discards the waiting frames, one lap of the ring at most, and counts the incoming ones.
    pub fn skip_all(&mut self) -> u64 {
        let mut incoming = 0;
        for _ in 0..self.ring.slots() {
            let Some(arrival) = self.peek() else { break };
            self.skip(&arrival);
            incoming += u64::from(!arrival.is_outgoing);
        }
        incoming
    }

    /// How many frames the kernel has dropped since the last call.
    pub fn take_drops(&self) -> u64 {
        self.socket.option::<[u32; 2]>(libc::PACKET_STATISTICS).map_or(0, |[_packets, drops]| drops.into())
    }

    fn release(&mut self) {
        self.ring.set_status(libc::TP_STATUS_KERNEL);
        self.ring.advance();
    }
}
