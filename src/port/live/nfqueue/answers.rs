//! Sends answers to a queue's packets as this host's own, through raw sockets.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4, SocketAddrV6};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn, SockaddrIn6, connect, sendto, setsockopt,
    socket, sockopt,
};

use super::queue::{ANSWER_MARK, Prefix};
use crate::batch::{Batch, LINK_RAW_IP};
use crate::error::Result;
use crate::port::live::ip::Layers;
use crate::port::live::warnings::Warnings;
use crate::port::{Loss, Losses, Sink};

struct Sender {
    /// For IPv4 and IPv6, each from its first answer on.
    sockets: [Option<OwnedFd>; 2],
    warnings: Warnings,
}

pub fn sink_for_answers() -> Box<dyn Sink> {
    Box::new(Sender { sockets: [None, None], warnings: Warnings::new("answers") })
}

fn open(family: AddressFamily) -> nix::Result<OwnedFd> {
    let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, SockProtocol::Raw)?;
    setsockopt(&socket, sockopt::Mark, &ANSWER_MARK).map(|()| socket)
}

/// A queue does not say that a packet went to a subnet's broadcast address, but connecting to one is refused.
fn is_broadcast(address: Ipv4Addr) -> bool {
    let probe = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None);
    probe.and_then(|probe| connect(probe.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(address, 9))))
        == Err(Errno::EACCES)
}

impl Sender {
    fn send_one(&mut self, packet: &[u8], interface: u32) -> nix::Result<()> {
        let [from, to] = Layers::of(packet, LINK_RAW_IP).ok_or(Errno::EINVAL)?.addresses(packet);
        let socket = match &mut self.sockets[usize::from(to.is_ipv6())] {
            Some(socket) => socket,
            none => none.insert(open(if to.is_ipv6() { AddressFamily::Inet6 } else { AddressFamily::Inet })?),
        };
        let socket = socket.as_raw_fd();
        match (from, to) {
            (IpAddr::V4(from), _) if is_broadcast(from) => Err(Errno::EACCES),
            (_, IpAddr::V4(to)) => {
                sendto(socket, packet, &SockaddrIn::from(SocketAddrV4::new(to, 0)), MsgFlags::empty())
            }
            (_, IpAddr::V6(to)) => {
                sendto(socket, packet, &SockaddrIn6::from(SocketAddrV6::new(to, 0, 0, interface)), MsgFlags::empty())
            }
        }
        .map(drop)
    }
}

impl Sink for Sender {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        let mut losses = Losses::default();
        for packet in picks.iter().map(|pick| &batch.descriptors()[*pick as usize]) {
            let prefix: Prefix = bytemuck::pod_read_unaligned(batch.prefix(packet));
            let Err(errno) = self.send_one(batch.packet(packet), prefix.interface) else { continue };
            losses.add(Loss::SendFailed, 1);
            if errno == Errno::EPERM {
                self.warnings.once("refused", || {
                    "some cannot be sent; grant CAP_NET_RAW, and have the firewall's OUTPUT chain accept them".into()
                });
            }
        }
        Ok(losses)
    }

    fn twin(&self) -> Option<Box<dyn Sink>> {
        Some(sink_for_answers())
    }
}
