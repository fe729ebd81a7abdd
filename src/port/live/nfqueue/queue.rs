//! A bound queue, which its receiver and its verdicts share.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicBool;

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;

use serde::{Deserialize, Serialize};

use super::message::Requests;
use super::socket::Socket;
use crate::error::{Error, Result};
use crate::port::live::warnings::Warnings;

/// Our own answers carry it, and pass if they are queued: they belong to flows that are being dropped.
pub const ANSWER_MARK: u32 = 0x0b50_0000;

/// What the rest of the config asks of a port's queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Packets that cannot be judged pass.
    pub fails_open: bool,
    /// The config asks for whole super-packets.
    pub wants_offloads: bool,
    /// The chain may change packets.
    pub rewrites: bool,
    /// Packets may be steered or copied to an interface.
    pub reaches_interface: bool,
}

impl Policy {
    /// Whether the kernel may leave super-packets whole and checksums unfinished. It forgets both when a packet is
    /// written back, and it never says how large the segments should be, which an interface would need to know.
    fn takes_offloads(&self) -> bool {
        self.wants_offloads && !self.rewrites && !self.reaches_interface
    }
}

/// One of netfilter's queues. It is ours until both the capture thread and its last batch are done with it.
pub struct Queue {
    pub number: u16,
    pub socket: Socket,
    pub policy: Policy,
    /// Whether packets that have left the socket are waiting for a batch.
    pub has_unread: AtomicBool,
    /// Keyed, so that no sender can make a rewritten packet look unchanged.
    hasher: RandomState,
}

/// What stands before each packet in a batch.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Prefix {
    pub id: u32,
    /// The one that it came in by, or else leaves by.
    pub interface: u32,
    /// See [`Queue::digest`].
    pub digest: [u8; 8],
}

impl Queue {
    pub fn bind(number: u16, policy: Policy) -> Result<Self> {
        let failed = |errno: Errno, remedy: &str| {
            Error::failed(format!("cannot bind netfilter queue {number}: {}; {remedy}", errno.desc()))
        };
        let unavailable = |errno| match errno {
            Errno::EPERM => {
                failed(errno, "run as root, or grant CAP_NET_ADMIN: `setcap cap_net_admin=ep $(which pktsieve)`")
            }
            _ => failed(errno, "run `modprobe nfnetlink_queue`, and allow this process AF_NETLINK sockets"),
        };
        let socket = Socket::open().map_err(unavailable)?;
        // A busy queue and a missing capability give the same error, so the capability is tried first.
        socket.ask(Requests::new(number).probe()).map_err(unavailable)?;
        let bound = socket.ask(Requests::new(number).bind(policy.fails_open, policy.takes_offloads()));
        bound.map_err(|errno| match errno {
            Errno::EPERM | Errno::EBUSY | Errno::EEXIST => Error::failed(format!(
                "netfilter queue {number} is in use by another program; stop it, or choose a number that \
                 /proc/net/netfilter/nfnetlink_queue does not list, here and in the firewall rule"
            )),
            _ => unavailable(errno),
        })?;
        Ok(Self::bound(number, socket, policy))
    }

    pub fn bound(number: u16, socket: Socket, policy: Policy) -> Self {
        Self { number, socket, policy, has_unread: AtomicBool::new(false), hasher: RandomState::new() }
    }

    /// Tells whether the chain has changed a packet, so that the others need not be sent back.
    pub fn digest(&self, packet: &[u8]) -> [u8; 8] {
        if self.policy.rewrites { self.hasher.hash_one(packet).to_ne_bytes() } else { [0; 8] }
    }

    pub fn warnings(&self) -> Warnings {
        Warnings::new(&format!("queue {}", self.number))
    }

    /// The id that the kernel gave last. Only root may read it.
    pub fn last_id(&self) -> Option<u32> {
        let table = std::fs::read_to_string("/proc/net/netfilter/nfnetlink_queue").ok()?;
        table.lines().find_map(|row| {
            let mut fields = row.split_whitespace();
            (fields.next()?.parse() == Ok(self.number)).then(|| fields.nth(6)?.parse().ok())?
        })
    }
}
