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
        Ok(Self { number, socket, packets, fill, owed, fresh, drops_counted, port, umem })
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
            drops_counted: 0,
            port,
            umem: Arc::clone(umem),
        })
    }

    pub fn waiting(&self) -> usize {
        self.packets.waiting()
    }

    /// Offers up to `limit` packets, oldest first, until `keep` declines one. It must pass on the frame of each that
    /// it keeps. Returns how many it kept.
    pub fn receive(&mut self, limit: usize, mut keep: impl FnMut(Packet) -> bool) -> usize {
        let (offered, mut kept) = (self.waiting().min(limit), 0);
        while kept < offered && keep(self.packets.front()) {
            self.packets.pop();
            kept += 1;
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
