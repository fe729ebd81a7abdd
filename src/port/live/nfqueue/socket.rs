//! The system calls on a netfilter netlink socket, made safe.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType};

use super::message::{self, MAX_MESSAGE, Requests};
use crate::port::live::sockets;

/// Room for the packets that are in no batch yet. The kernel doubles it, and allocates only what is in use.
const RECEIVE_BYTES: usize = 16 << 20;
/// Requests are sent once there are this many bytes of them. The last may be a whole packet.
pub const SEND_BYTES: usize = 32 << 10;
/// The most messages read in one call.
const BURST: usize = 64;

/// A non-blocking socket that hears only the kernel.
pub struct Socket(pub OwnedFd);

impl Socket {
    pub fn open() -> nix::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let fd = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkNetFilter)?;
        socket::connect(fd.as_raw_fd(), &NetlinkAddr::new(0, 0))?;
        sockets::grow_receive_buffer(&fd, RECEIVE_BYTES)?;
        sockets::grow_send_buffer(&fd, SEND_BYTES + MAX_MESSAGE)?;
        // Otherwise one overflow makes the kernel refuse everything until the socket is empty.
        sockets::set_option(&fd, libc::SOL_NETLINK, libc::NETLINK_NO_ENOBUFS, &1)?;
        // A refusal need not repeat the request, which may hold a whole packet.
        sockets::set_option(&fd, libc::SOL_NETLINK, libc::NETLINK_CAP_ACK, &1)?;
        Ok(Self(fd))
    }

    /// Sends the requests and forgets them. By its return, the kernel has acted on all of them, or on none.
    pub fn send(&self, requests: &mut Requests) -> nix::Result<()> {
        let sent = match requests.bytes() {
            [] => Ok(()),
            bytes => socket::send(self.0.as_raw_fd(), bytes, MsgFlags::empty()).map(drop),
        };
        requests.clear();
        sent
    }

    /// Sends a request while nothing is waiting to be read, and returns the kernel's refusal, if any.
    pub fn ask(&self, request: &mut Requests) -> nix::Result<()> {
        self.send(request)?;
        let mut start = [0; 32];
        // Success has no answer, but a packet may have come already.
        match socket::recv(self.0.as_raw_fd(), &mut start, MsgFlags::MSG_PEEK) {
            Ok(len) => message::refusal(&start[..len]).map_or(Ok(()), Err),
            Err(Errno::EAGAIN) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The messages of one read, oldest first.
pub struct Inbox {
    /// A slot of [`MAX_MESSAGE`] bytes for each. Pages that no message has reached take no memory.
    slots: Vec<u8>,
    lens: [usize; BURST],
    unread: std::ops::Range<usize>,
}

impl Inbox {
    pub fn new() -> Self {
        Self { slots: vec![0; BURST * MAX_MESSAGE], lens: [0; BURST], unread: 0..0 }
    }

    pub fn front(&self) -> Option<&[u8]> {
        self.unread.clone().next().map(|slot| &self.slots[slot * MAX_MESSAGE..][..self.lens[slot]])
    }

    pub fn pop(&mut self) {
        self.unread.next();
    }

    /// Replaces the messages with those that are waiting. False if that has emptied the socket.
    pub fn refill(&mut self, socket: &Socket) -> bool {
        let base = self.slots.as_mut_ptr();
        let mut parts: [libc::iovec; BURST] = std::array::from_fn(|slot| libc::iovec {
            iov_base: base.wrapping_add(slot * MAX_MESSAGE).cast(),
            iov_len: MAX_MESSAGE,
        });
        let mut headers = parts.each_mut().map(|part| {
            // SAFETY: all zeros is a valid `mmsghdr`.
            let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (part, 1);
            header
        });
        // SAFETY: each header points at one part, and each part at its own slot.
        let count =
            unsafe { libc::recvmmsg(socket.0.as_raw_fd(), headers.as_mut_ptr(), BURST as _, 0, std::ptr::null_mut()) };
        self.lens = headers.map(|header| header.msg_len as usize);
        self.unread = 0..usize::try_from(count).unwrap_or(0);
        self.unread.end == BURST
    }
}
