//! One receive queue: its socket, the ring of packets, and the ring of empty frames that feeds it.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ring::{Kind, Packet, Position, Ring};
use super::socket::Socket;
use super::umem::{Holder, Umem};
use crate::process::Passed;

/// The kernel reads the fill ring just ahead of where we write, so refilling for every few packets would take that
/// cache line from it each time.
const LEAST_REFILL: usize = 64;

pub struct RxQueue {
    pub number: usize,
    pub socket: Arc<Socket>,
    packets: Ring<Packet>,
    fill: Ring<u64>,
    /// How many frames the kernel has fewer than its share.
    owed: usize,
    fresh: Vec<u64>,
    pieces: Vec<Packet>,
    drops_counted: u64,
    port: u8,
    umem: Arc<Umem>,
}

/// One, on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct HandedRx {
    number: usize,
    socket: Passed,
    packets: Position,
    fill: Position,
    owed: usize,
    drops_counted: u64,
}

impl RxQueue {
    pub fn hand_over(&self) -> io::Result<HandedRx> {
        let (Self { number, owed, drops_counted, .. }, socket) = (self, Passed::copy_of(&self.socket)?);
        let (packets, fill) = (self.packets.position(), self.fill.position());
        Ok(HandedRx { number: *number, socket, packets, fill, owed: *owed, drops_counted: *drops_counted })
    }

    pub fn adopt(handed: HandedRx, port: u8, umem: &Arc<Umem>) -> nix::Result<Self> {
        let HandedRx { number, socket, packets, fill, owed, drops_counted } = handed;
        let (socket, fresh, umem) = (Arc::new(Socket(socket.0)), Vec::new(), Arc::clone(umem));
        let (packets, fill) =
            (Ring::map_at(&socket, Kind::Receive, packets)?, Ring::map_at(&socket, Kind::Fill, fill)?);
        Ok(Self { number, socket, packets, fill, owed, fresh, pieces: Vec::new(), drops_counted, port, umem })
    }

    /// Gives an unbound socket its receive ring. The kernel gets its `frames` at the first [`Self::refill`].
    pub fn new(
        socket: &Arc<Socket>,
        fill: Ring<u64>,
        frames: usize,
        number: usize,
        port: u8,
        umem: &Arc<Umem>,
    ) -> nix::Result<Self> {
        Ok(Self {
            number,
            socket: Arc::clone(socket),
            packets: Ring::map(socket, Kind::Receive, frames)?,
            fill,
            owed: frames,
            fresh: Vec::with_capacity(frames),
            pieces: Vec::new(),
            drops_counted: 0,
            port,
            umem: Arc::clone(umem),
        })
    }

    pub fn waiting(&self) -> usize {
        self.packets.waiting()
    }

    pub fn packets_waiting(&self) -> usize {
        (0..self.waiting()).filter(|at| self.packets.peek(*at).options & Packet::CONTINUES == 0).count()
    }

    /// Offers packets, oldest first and each as its pieces, until `keep` declines one or `limit` frames are reached. It
    /// must pass on the frames of each that it keeps. Returns how many frames those had.
    pub fn receive(&mut self, limit: usize, mut keep: impl FnMut(&[Packet]) -> bool) -> usize {
        let (waiting, mut kept) = (self.waiting(), 0);
        while kept < waiting.min(limit) {
            self.pieces.clear();
            self.pieces.push(self.packets.peek(0));
            // The kernel shows only whole packets.
            while self.pieces[self.pieces.len() - 1].options & Packet::CONTINUES != 0
                && kept + self.pieces.len() < waiting
            {
                self.pieces.push(self.packets.peek(self.pieces.len()));
            }
            if !keep(&self.pieces) {
                break;
            }
            self.pieces.iter().for_each(|_| _ = self.packets.pop());
            kept += self.pieces.len();
        }
        if kept > 0 {
            self.packets.release();
            self.owed += kept;
        }
        if self.owed >= LEAST_REFILL {
            self.refill();
        }
        kept
    }

    /// Replaces the frames that have left with free ones, so reception never waits for a verdict.
    pub fn refill(&mut self) {
        self.umem.take(self.owed, Holder::Port(self.port), &mut self.fresh);
        self.owed -= self.fresh.len();
        self.fresh.drain(..).for_each(|address| self.fill.push(address));
        self.fill.publish();
        if self.fill.needs_wakeup() {
            self.socket.kick_fill();
        }
    }

    /// How many frames the kernel has dropped since the last call.
    pub fn take_drops(&mut self) -> u64 {
        let drops = self.socket.drops().unwrap_or(self.drops_counted);
        drops.saturating_sub(std::mem::replace(&mut self.drops_counted, drops))
    }
}
