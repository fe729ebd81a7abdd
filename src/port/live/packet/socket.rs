//! The system calls on a packet socket, made safe.
#![allow(unsafe_code)]

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use bytemuck::Pod;
use libc::c_int;
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, sockopt};

use crate::error::{Error, Result};
use crate::port::live::{Interface, Programs, State, sockets};
use crate::text::quote;

/// The most frames given to the kernel in one call.
pub const SEND_BURST: usize = 64;

/// A frame to send: its offload header, then its bytes.
pub type Message<'a> = [IoSlice<'a>; 2];

/// A non-blocking raw packet socket whose frames all follow an offload header.
pub struct Socket(pub OwnedFd);

impl Socket {
    /// The socket hears nothing until [`Self::bind_to_receive`].
    pub fn open() -> nix::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = Self(socket::socket(AddressFamily::Packet, SockType::Raw, flags, None)?);
        socket.set_option(libc::PACKET_VNET_HDR, 1)?;
        Ok(socket)
    }

    pub fn bind_to_receive(&self, index: u32) -> nix::Result<()> {
        self.bind(index, libc::ETH_P_ALL as u16)
    }

    /// With no protocol of its own, the socket receives nothing and the kernel reads each frame's from the frame.
    pub fn bind_to_send(&self, index: u32) -> nix::Result<()> {
        self.bind(index, 0)
    }

    fn bind(&self, index: u32, protocol: u16) -> nix::Result<()> {
        let address = link_address(index, protocol);
        // SAFETY: the pointer and the length are those of `address`.
        let result = unsafe { libc::bind(self.0.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) };
        Errno::result(result).map(drop)
    }

    /// False once the interface has been removed, even if another has its index by now.
    pub fn is_bound_to(&self, index: u32) -> bool {
        // nix refuses the answer, which is shorter than a whole `sockaddr_ll`.
        let mut address = link_address(0, 0);
        let mut len = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid address.
        let result = unsafe { libc::getsockname(self.0.as_raw_fd(), (&raw mut address).cast(), &raw mut len) };
        result == 0 && address.sll_ifindex == index as c_int
    }

    /// Sets a `PACKET_` option.
    pub fn set_option<T: Copy>(&self, name: c_int, value: T) -> nix::Result<()> {
        sockets::set_option(self, libc::SOL_PACKET, name, &value)
    }

    /// Reads a `PACKET_` option.
    pub fn option<T: Pod>(&self, name: c_int) -> nix::Result<T> {
        sockets::option(self, libc::SOL_PACKET, name)
    }

    /// Keeps the interface promiscuous for as long as the socket is open.
    pub fn hold_promiscuous(&self, interface: &Interface) -> Result<()> {
        let (mr_ifindex, mr_type) = (interface.index as c_int, libc::PACKET_MR_PROMISC as u16);
        let membership = libc::packet_mreq { mr_ifindex, mr_type, mr_alen: 0, mr_address: [0; 8] };
        self.set_option(libc::PACKET_ADD_MEMBERSHIP, membership)
            .map_err(|errno| setup_error("enter promiscuous mode", interface, errno))
    }

    /// Makes the socket ignore every frame, without counting it.
    pub fn mute(&self) -> nix::Result<()> {
        let mut reject = libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
        let program = libc::sock_fprog { len: 1, filter: &raw mut reject };
        sockets::set_option(self, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
    }

    /// It still ignores those that the kernel's programs deal with.
    pub fn unmute(&self) -> nix::Result<()> {
        match Programs::loaded() {
            Some(programs) => {
                let filter = programs.socket_filter()?;
                sockets::set_option(self, libc::SOL_SOCKET, libc::SO_ATTACH_BPF, &filter.as_raw_fd())
            }
            None => match sockets::set_option(self, libc::SOL_SOCKET, libc::SO_DETACH_FILTER, &0) {
                Err(Errno::ENOENT) => Ok(()),
                detached => detached,
            },
        }
    }

    /// Forgets that the link went down, which `poll` would otherwise report for ever.
    pub fn clear_error(&self) {
        let _ = socket::getsockopt(&self.0, sockopt::SocketError);
    }

    /// Takes the oldest frame off the receive queue, and returns its whole length even if `room` is shorter.
    pub fn receive(&self, room: &mut [u8]) -> nix::Result<usize> {
        loop {
            match socket::recv(self.0.as_raw_fd(), room, MsgFlags::MSG_TRUNC) {
                // A flap is reported once, ahead of the queue, and leaves the frame there.
                Err(Errno::ENETDOWN) => {}
                result => return result,
            }
        }
    }

    /// Sends up to [`SEND_BURST`] frames in order, and says how many went. An error is the first frame's.
    pub fn send(&self, messages: &[Message]) -> nix::Result<usize> {
        let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; SEND_BURST];
        for (header, message) in headers.iter_mut().zip(messages) {
            // SAFETY: all zeros is a valid `mmsghdr`.
            let header = header.write(unsafe { std::mem::zeroed() });
            header.msg_hdr.msg_iov = message.as_ptr().cast_mut().cast();
            header.msg_hdr.msg_iovlen = message.len() as _;
        }
        let count = messages.len().min(SEND_BURST);
        // SAFETY: the first `count` headers are initialised. They point into `messages`, which the
        // kernel only reads, and an `IoSlice` is laid out as an `iovec`.
        let sent = unsafe { libc::sendmmsg(self.0.as_raw_fd(), headers.as_mut_ptr().cast(), count as _, 0) };
        Errno::result(sent).map(|sent| sent as usize)
    }

    /// Makes the kernel send what is waiting in the socket's transmit ring.
    pub fn send_from_ring(&self) -> nix::Result<()> {
        socket::send(self.0.as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT).map(drop)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn link_address(index: u32, protocol: u16) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: protocol.to_be(),
        sll_ifindex: index as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}

/// Explains why a step in setting up a socket failed.
pub fn setup_error(step: &str, interface: &Interface, errno: Errno) -> Error {
    let remedy = match errno {
        Errno::EPERM | Errno::EACCES => {
            "; run as root, or grant CAP_NET_RAW: `setcap cap_net_raw,cap_net_admin=ep $(which pktsieve)`"
        }
        Errno::EAFNOSUPPORT => "; load the af_packet module, and allow this process AF_PACKET sockets",
        Errno::ENOPROTOOPT => "; live ports need Linux 4.20 or later",
        Errno::ENOMEM | Errno::ENOSPC | Errno::EMFILE => "; use fewer `threads`",
        Errno::EINVAL if interface.state == State::Down => "; bring the interface up first",
        _ => "",
    };
    Error::failed(format!("cannot {step} on interface {}: {}{remedy}", quote(&interface.name), errno.desc()))
}
