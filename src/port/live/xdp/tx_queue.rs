//! One transmit queue: its socket, the ring of packets, and the ring that brings their frames back.

use std::io;
use std::sync::Arc;

use nix::errno::Errno;

use serde::{Deserialize, Serialize};

use super::ring::{Kind, Packet, Position, Ring};
use super::socket::Socket;
use super::umem::{HEADROOM, Holder, Umem};
use crate::port::live::sockets;
use crate::process::Passed;

/// The most frames that the kernel has at once, so neither ring can overflow.
pub const RING_LEN: usize = 2048;
/// In copy mode, one system call sends this many frames at most.
pub const BURST: usize = 32;
/// The most frames that a queue holds, with its spare ones.
pub const MOST_HELD: usize = RING_LEN + BURST;
/// Large enough that the interface's queue, not the socket, sets the limit.
const BUFFER_BYTES: usize = 4 << 20;

pub struct TxQueue {
    socket: Arc<Socket>,
    packets: Ring<Packet>,
    completion: Ring<u64>,
    is_zero_copy: bool,
    /// Frames pushed that have not come back.
    lent: usize,
    /// Frames pushed since the kernel last took all that there were.
    pending: usize,
    /// Free frames, for packets that have none of their own.
    spare: Vec<u64>,
    holder: Holder,
    umem: Arc<Umem>,
}

/// What came of offering the kernel the pending frames.
pub struct Kicked {
    /// How many the device has discarded.
    pub refused: u64,
    /// Why some are still pending.
    pub stall: Option<Errno>,
}

/// One, on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct HandedTx {
    socket: Passed,
    packets: Position,
    completion: Position,
    lent: usize,
    pending: usize,
    spare: Vec<u64>,
}

impl TxQueue {
    pub fn hand_over(&self) -> io::Result<HandedTx> {
        let (socket, packets, completion) =
            (Passed::copy_of(&self.socket)?, self.packets.position(), self.completion.position());
        Ok(HandedTx { socket, packets, completion, lent: self.lent, pending: self.pending, spare: self.spare.clone() })
    }

    pub fn adopt(handed: HandedTx, port: u8, umem: &Arc<Umem>) -> nix::Result<Self> {
        let HandedTx { socket, packets, completion, lent, pending, spare } = handed;
        let socket = Arc::new(Socket(socket.0));
        let packets = Ring::map_at(&socket, Kind::Transmit, packets)?;
        let completion = Ring::map_at(&socket, Kind::Completion, completion)?;
        Ok(Self { lent, pending, spare, ..Self::new(socket, packets, completion, port, umem)? })
    }

    /// The socket is bound.
    pub fn new(
        socket: Arc<Socket>,
        packets: Ring<Packet>,
        completion: Ring<u64>,
        port: u8,
        umem: &Arc<Umem>,
    ) -> nix::Result<Self> {
        sockets::grow_send_buffer(&*socket, BUFFER_BYTES)?;
        Ok(Self {
            is_zero_copy: socket.is_zero_copy(),
            socket,
            packets,
            completion,
            lent: 0,
            pending: 0,
            spare: Vec::with_capacity(BURST),
            holder: Holder::Port(port),
            umem: Arc::clone(umem),
        })
    }

    pub fn pending(&self) -> usize {
        self.pending
    }

    /// Whether the driver has taken every frame.
    pub fn is_empty(&self) -> bool {
        self.pending == 0 && (!self.is_zero_copy || self.packets.untaken() == 0)
    }

    pub fn has_room(&mut self, frames: usize) -> bool {
        if self.lent + frames > RING_LEN {
            self.collect();
        }
        self.lent + frames <= RING_LEN
    }

    /// Queues a packet that lies in a frame which the caller holds. There must be room.
    pub fn push(&mut self, address: u64, len: usize) {
        self.push_piece(Packet { address, len: len as u32, options: 0 });
    }

    fn push_piece(&mut self, piece: Packet) {
        self.umem.hand_to(piece.address, self.holder);
        self.packets.push(piece);
        self.lent += 1;
        self.pending += 1;
    }

    /// Queues a copy of a packet, in as many frames as it takes. There must be room. False if too few are free.
    pub fn push_copy(&mut self, packet: &[u8]) -> bool {
        let pieces = packet.chunks(self.umem.frame_len() - HEADROOM);
        if self.spare.len() < pieces.len() {
            self.umem.take(BURST - self.spare.len(), self.holder, &mut self.spare);
        }
        let Some(kept) = self.spare.len().checked_sub(pieces.len()) else { return false };
        for piece in pieces {
            let address = self.spare.pop().unwrap_or_default() + HEADROOM as u64;
            let options = if self.spare.len() > kept { Packet::CONTINUES } else { 0 };
            self.umem.write(address, piece);
            self.push_piece(Packet { address, len: piece.len() as u32, options });
        }
        true
    }

    pub fn kick(&mut self) -> Kicked {
        let mut refused = 0;
        self.packets.publish();
        while self.pending > 0 {
            let needs_call = !self.is_zero_copy || self.packets.needs_wakeup();
            match if needs_call { self.socket.kick_transmit() } else { Ok(()) } {
                Ok(()) => self.pending = 0,
                // The kernel stops after each frame that the device discards.
                Err(Errno::EBUSY) if !self.is_zero_copy => {
                    refused += 1;
                    self.pending -= 1;
                }
                Err(errno) => return Kicked { refused, stall: Some(errno) },
            }
        }
        Kicked { refused, stall: None }
    }

    /// Offers the kernel what it has left pending. False if it still leaves some.
    pub fn retry_pending(&mut self) -> bool {
        self.pending == 0 || self.kick().stall.is_none()
    }

    /// Frees the frames that the kernel is done with.
    pub fn collect(&mut self) {
        let done = self.completion.waiting();
        if done > 0 {
            self.umem.release((0..done).map(|_| self.completion.pop()));
            self.completion.release();
            self.lent = self.lent.saturating_sub(done);
        }
    }
}
