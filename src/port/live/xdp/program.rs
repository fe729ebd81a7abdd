//! The XDP program that hands each queue's frames to its socket.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use serde::{Deserialize, Serialize};

use super::socket::Socket;
use crate::port::live::bpf::{self, Map, MapKind, ProgramKind, code, instruction};
use crate::port::live::lease::Lease;

const RX_QUEUE_INDEX: i16 = 16;
const XDP_PASS: i32 = 2;
const REDIRECT_MAP: i32 = 51;

/// Where the program runs. The values are the kernel's `XDP_FLAGS_`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hook {
    /// In the network stack, for any driver.
    Generic = 2,
    /// In the driver.
    Native = 4,
}

/// The program and its map from queue to socket. Frames of a queue without a socket go to the host's stack.
pub struct Program {
    pub sockets: Map<RawFd>,
    pub code: OwnedFd,
}

impl Program {
    /// So do all frames while a `lease` has lapsed.
    pub fn load(queues: usize, lease: Option<&Lease>) -> nix::Result<Self> {
        let sockets = Map::new(MapKind::XdpSockets, queues)?;
        let mut steps = lease.map(|lease| lease.guard(XDP_PASS)).unwrap_or_default();
        // `return bpf_redirect_map(&sockets, context->rx_queue_index, XDP_PASS);`
        steps.push(instruction(code::LOAD_WORD, 2, 1, RX_QUEUE_INDEX, 0));
        steps.extend(sockets.load_into(1));
        steps.push(instruction(code::MOVE, 3, 0, 0, XDP_PASS));
        steps.extend([instruction(code::CALL, 0, 0, 0, REDIRECT_MAP), instruction(code::EXIT, 0, 0, 0, 0)]);
        Ok(Self { code: bpf::load(ProgramKind::Xdp, steps)?, sockets })
    }

    /// It stays attached while the returned link is open.
    pub fn attach(&self, index: u32, hook: Hook) -> nix::Result<OwnedFd> {
        bpf::attach_xdp(&self.code, index, hook as u32)
    }

    /// Sends a queue's frames to this socket, or else to the host's stack again.
    pub fn direct(&self, queue: usize, socket: Option<&Socket>) -> nix::Result<()> {
        self.sockets.set(queue as u32, socket.map(|socket| socket.as_fd().as_raw_fd()).as_ref())
    }
}
