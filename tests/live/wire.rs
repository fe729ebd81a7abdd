//! A raw socket that sends and reads frames as they would be on a cable.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{self, AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};

use crate::net::{Namespace, RECEIVE_BUFFER, await_deliveries};
use crate::{PATIENCE, sys};

/// The length of a `virtio_net_hdr`.
pub const OFFLOAD_LEN: usize = 10;

pub struct Wire(OwnedFd);

impl Wire {
    pub fn open(namespace: &Namespace, interface: &str) -> Self {
        namespace.enter(|| {
            let socket =
                socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::EthAll);
            let socket = socket.unwrap();
            let mut addresses = getifaddrs().unwrap().filter(|entry| entry.interface_name == interface);
            let link = addresses.find_map(|entry| entry.address?.as_link_addr().copied()).unwrap();
            socket::bind(socket.as_raw_fd(), &link).unwrap();
            socket::setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER).unwrap();
            socket::setsockopt(&socket, sockopt::SndBufForce, &RECEIVE_BUFFER).unwrap();
            for option in [libc::PACKET_AUXDATA, libc::PACKET_VNET_HDR, libc::PACKET_IGNORE_OUTGOING] {
                sys::enable_packet_option(&socket, option);
            }
            Self(socket)
        })
    }

    pub fn send(&self, frame: &[u8]) {
        self.send_with_offload([0; OFFLOAD_LEN], frame);
    }

    pub fn send_all(&self, frames: &[Vec<u8>]) {
        frames.iter().for_each(|frame| self.send(frame));
    }

    pub fn send_with_offload(&self, offload: [u8; OFFLOAD_LEN], frame: &[u8]) {
        let parts = [IoSlice::new(&offload), IoSlice::new(frame)];
        socket::sendmsg::<()>(self.0.as_raw_fd(), &parts, &[], MsgFlags::empty(), None).expect("send a frame");
    }

    /// The next incoming frame, with its VLAN tag in place.
    pub fn receive(&self, patience: Duration) -> Option<Vec<u8>> {
        let wait = || Ok(ppoll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], Some(patience.into()), None)?);
        if crate::uninterrupted(wait).unwrap() == 0 {
            return None;
        }
        let (mut room, mut control) = ([0; 1 << 17], nix::cmsg_space!(libc::tpacket_auxdata));
        let mut parts = [IoSliceMut::new(&mut room)];
        let message = socket::recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty());
        let message = message.expect("read a frame");
        let Some(ControlMessageOwned::Unknown(auxiliary)) = message.cmsgs().unwrap().next() else {
            panic!("a frame came without its auxiliary data");
        };
        let len = message.bytes;
        let mut frame = room[OFFLOAD_LEN..len].to_vec();
        let (status, tci, tpid) = auxiliary_fields(&auxiliary.data_bytes);
        if status & libc::TP_STATUS_VLAN_VALID != 0 {
            frame.splice(12..12, [tpid.to_be_bytes(), tci.to_be_bytes()].concat());
        }
        Some(frame)
    }

    /// Asserts that these are the next frames to arrive.
    #[track_caller]
    pub fn expect(&self, frames: &[Vec<u8>]) {
        for (index, expected) in frames.iter().enumerate() {
            assert_eq!(self.receive(PATIENCE).as_ref(), Some(expected), "frame {index}");
        }
    }

    /// Every frame that has been sent to this wire and has not been read.
    pub fn rest(&self) -> Vec<Vec<u8>> {
        await_deliveries();
        std::iter::from_fn(|| self.receive(Duration::ZERO)).collect()
    }
}

/// The status, the tag's control field and its protocol, from a `tpacket_auxdata`.
fn auxiliary_fields(bytes: &[u8]) -> (u32, u16, u16) {
    let read = bytemuck::pod_read_unaligned::<u16>;
    (bytemuck::pod_read_unaligned(&bytes[..4]), read(&bytes[16..18]), read(&bytes[18..20]))
}

/// Asserts that the frames cross from one wire to the other, unchanged and in order.
#[track_caller]
pub fn assert_crosses(from: &Wire, to: &Wire, frames: &[Vec<u8>]) {
    // Few enough at a time that no ring overflows, however slow the machine.
    for window in frames.chunks(500) {
        from.send_all(window);
        to.expect(window);
    }
}
