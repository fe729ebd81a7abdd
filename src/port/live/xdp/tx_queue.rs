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

    pub fn has_room(&mut self) -> bool {
        if self.lent == RING_LEN {
            self.collect();
        }
        self.lent < RING_LEN
    }

    /// Queues a packet that lies in a frame which the caller holds. There must be room.
    pub fn push(&mut self, address: u64, len: usize) {
        self.umem.hand_to(address, self.holder);
        self.packets.push(Packet { address, len: len as u32, options: 0 });
        self.lent += 1;
        self.pending += 1;
    }

    /// Queues a copy of a packet that fits a frame. There must be room. False if no frame is free.
    pub fn push_copy(&mut self, packet: &[u8]) -> bool {
        if self.spare.is_empty() {
            self.umem.take(BURST, self.holder, &mut self.spare);
        }
        let Some(start) = self.spare.pop() else { return false };
        self.umem.write(start + HEADROOM as u64, packet);
        self.push(start + HEADROOM as u64, packet.len());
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
