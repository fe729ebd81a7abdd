//! The way out for full-size frames with an 802.1ad tag or two tags.
//!
//! `sendmsg` lets a frame exceed the MTU by one 802.1Q tag and no more. A transmit ring with offload
//! headers leaves the check to us.

use nix::errno::Errno;

use super::ring::{Direction, Ring};
use super::socket::{Message, Socket};
use crate::port::live::offload::Offload;
use crate::port::live::{Interface, sockets};

const SLOTS: usize = 512;

/// A transmit ring that takes one frame at a time, so that none is ever left waiting in it.
pub struct TxRing {
    socket: Socket,
    ring: Ring,
}

impl TxRing {
    pub fn open(interface: &Interface, buffer_bytes: usize) -> nix::Result<Self> {
        let socket = Socket::open()?;
        sockets::grow_send_buffer(&socket, buffer_bytes)?;
        let ring = Ring::map(&socket, Direction::Transmit, interface.full_frame_len(), SLOTS)?;
        socket.bind_to_send(interface.index)?;
        Ok(Self { socket, ring })
    }

    pub fn send(&mut self, [header, frame]: &Message) -> nix::Result<()> {
        let slot = self.ring.slot().ok_or(Errno::EAGAIN)?;
        let room = slot.body.get_mut(..Offload::LEN + frame.len()).ok_or(Errno::EMSGSIZE)?;
        let mut offload = Offload::read(header);
        // The kernel copies this much out of the slot, and would go on pointing at the rest.
        offload.hdr_len = u16::try_from(frame.len()).map_err(|_| Errno::EMSGSIZE)?;
        offload.write(room);
        room[Offload::LEN..].copy_from_slice(frame);
        slot.header.len = room.len() as u32;
        self.ring.set_status(libc::TP_STATUS_SEND_REQUEST);

        let result = self.socket.send_from_ring();
        if self.ring.status() & (libc::TP_STATUS_SEND_REQUEST | libc::TP_STATUS_WRONG_FORMAT) == 0 {
            self.ring.advance();
            return result;
        }
        // The kernel has stopped at this slot, so the next frame must use it too.
        self.ring.set_status(libc::TP_STATUS_AVAILABLE);
        result.and(Err(Errno::EAGAIN))
    }
}
