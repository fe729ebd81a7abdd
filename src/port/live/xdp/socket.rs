//! The system calls on an AF_XDP socket, made safe.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, sockopt};

use super::umem::Umem;
use crate::port::live::sockets;

/// Where a socket gets its frames.
#[derive(Clone, Copy)]
pub enum Attachment<'a> {
    /// From its own registration: without copies if `may_share_memory` and the driver can.
    Own { may_share_memory: bool, is_jumbo: bool },
    /// As this bound socket does. On the same queue, the two also share their fill and completion rings.
    Like(&'a Socket),
}

pub struct Socket(pub OwnedFd);

impl Socket {
    pub fn open() -> nix::Result<Self> {
        // SAFETY: this call takes no pointers.
        let fd = Errno::result(unsafe { libc::socket(libc::AF_XDP, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// The kernel pins the frames' pages for as long as it uses them.
    pub fn register(&self, umem: &Umem) -> nix::Result<()> {
        let registration = libc::xdp_umem_reg_v1 {
            addr: umem.memory.address() as u64,
            len: umem.memory.size() as u64,
            chunk_size: umem.frame_len() as u32,
            headroom: 0,
        };
        sockets::set_option(self, libc::SOL_XDP, libc::XDP_UMEM_REG, &registration)
    }

    pub fn bind(&self, index: u32, queue: usize, attachment: Attachment) -> nix::Result<()> {
        let (flags, other) = match attachment {
            Attachment::Own { may_share_memory, is_jumbo } => {
                let copies = if may_share_memory { 0 } else { libc::XDP_COPY };
                (libc::XDP_USE_NEED_WAKEUP | copies | if is_jumbo { libc::XDP_USE_SG } else { 0 }, 0)
            }
            Attachment::Like(other) => (libc::XDP_SHARED_UMEM, other.0.as_raw_fd()),
        };
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags: flags,
            sxdp_ifindex: index,
            sxdp_queue_id: queue as u32,
            sxdp_shared_umem_fd: other as u32,
        };
        // SAFETY: the pointer and the length are those of `address`.
        let result = unsafe { libc::bind(self.0.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) };
        Errno::result(result).map(drop)
    }

    pub fn is_zero_copy(&self) -> bool {
        let options = sockets::option::<u32>(self, libc::SOL_XDP, libc::XDP_OPTIONS);
        options.is_ok_and(|options| options & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    /// True, once, after the interface has been removed, even if another has its index by now.
    pub fn take_removal(&self) -> bool {
        socket::getsockopt(&self.0, sockopt::SocketError).is_ok_and(|error| error != 0)
    }

    /// How many frames the kernel has ever dropped on their way to this socket.
    pub fn drops(&self) -> Option<u64> {
        let [dropped, _, _, ring_full, _, _] =
            sockets::option::<[u64; 6]>(self, libc::SOL_XDP, libc::XDP_STATISTICS).ok()?;
        Some(dropped + ring_full)
    }

    /// Makes the kernel look at the transmit ring.
    pub fn kick_transmit(&self) -> nix::Result<()> {
        socket::send(self.0.as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT).map(drop)
    }

    /// Makes the driver look at the fill ring.
    pub fn kick_fill(&self) {
        // A wait for packets does the same, so a failure is made up for.
        let _ = socket::recv(self.0.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
