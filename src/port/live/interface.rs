//! Looks up a network interface by name.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;

use nix::errno::Errno;

use super::ethernet;
use crate::batch::{LINK_ETHERNET, LINK_RAW_IP};
use crate::error::{Error, Result};
use crate::text::{printable, quote};

const MOST_NAMES_LISTED: usize = 24;

/// A network interface, as it was when it was looked up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    /// The `LINKTYPE_` number of its frames.
    pub link_type: u16,
    pub state: State,
}

/// Whether an interface can carry frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Down,
    NoCarrier,
    Up,
}

impl Interface {
    pub fn find(name: &str) -> Result<Self> {
        let socket =
            UnixDatagram::unbound().map_err(|error| Error::failed(format!("cannot open a socket: {error}")))?;
        Self::look_up(name, socket.as_fd())?.ok_or_else(|| no_such_interface(name))
    }

    /// Like [`Self::find`], but it is no error if the name is not in use. Any socket will do.
    pub(super) fn look_up(name: &str, socket: BorrowedFd) -> Result<Option<Self>> {
        let (index, mtu, hardware, flags) = match ask_kernel(name, socket) {
            Ok(facts) => facts,
            Err(Errno::ENODEV) => return Ok(None),
            Err(errno) => return Err(Error::failed(format!("cannot look up interface {}: {errno}", quote(name)))),
        };
        let link_type = match hardware {
            libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => LINK_ETHERNET,
            libc::ARPHRD_NONE => LINK_RAW_IP,
            _ => {
                return Err(Error::invalid(format!(
                    "interface {} has hardware type {hardware}; use an Ethernet, loopback, tun or WireGuard interface",
                    quote(name)
                )));
            }
        };
        let state = match (flags & libc::IFF_UP != 0, flags & libc::IFF_RUNNING != 0) {
            (false, _) => State::Down,
            (true, false) => State::NoCarrier,
            (true, true) => State::Up,
        };
        Ok(Some(Self { name: name.to_owned(), index, mtu, link_type, state }))
    }

    /// The length of an untagged frame that fills the MTU.
    pub(super) fn full_frame_len(&self) -> usize {
        self.mtu as usize + if self.link_type == LINK_ETHERNET { ethernet::HEADER_LEN } else { 0 }
    }
}

fn no_such_interface(name: &str) -> Error {
    let names: Vec<String> = pnet::datalink::interfaces().into_iter().map(|interface| interface.name).collect();
    let listed = printable(&names[..names.len().min(MOST_NAMES_LISTED)].join(", "));
    let more = if names.len() > MOST_NAMES_LISTED { ", ... (`ip link` shows all)" } else { "" };
    Error::invalid(format!("there is no interface {}; use one of: {listed}{more}", quote(name)))
}

/// An empty ioctl request about the interface with this name.
pub(super) fn request_for(name: &str) -> libc::ifreq {
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    request
}

/// The interface's index, MTU, hardware type and flags.
/// These ioctls, unlike netlink requests, do not wait while some driver is being reconfigured.
fn ask_kernel(name: &str, socket: BorrowedFd) -> nix::Result<(u32, u32, u16, libc::c_int)> {
    // The kernel would cut such a name short, and might find another interface by the rest.
    if name.len() >= libc::IFNAMSIZ || name.contains(['\0', ':']) {
        return Err(Errno::ENODEV);
    }
    let ask = |question: libc::c_ulong| {
        let mut request = request_for(name);
        // SAFETY: each question below reads and writes one `ifreq`.
        Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), question as _, &raw mut request) })?;
        Ok::<_, Errno>(request.ifr_ifru)
    };
    // SAFETY: each answer is read through the member of the union that its question fills in.
    unsafe {
        let (index, mtu) = (ask(libc::SIOCGIFINDEX)?.ifru_ifindex, ask(libc::SIOCGIFMTU)?.ifru_mtu);
        let hardware = ask(libc::SIOCGIFHWADDR)?.ifru_hwaddr.sa_family;
        Ok((index as u32, mtu as u32, hardware, ask(libc::SIOCGIFFLAGS)?.ifru_flags.into()))
    }
}
