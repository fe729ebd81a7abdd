//! Tells daemons in one network namespace that another forwards from an interface. It ends with its process.

use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, sockopt};

use crate::process::{Passed, status_field_of};

const NET_RAW: u32 = 13;

/// A socket in the abstract namespace, which nobody accepts on.
pub struct Tenure {
    socket: Option<UnixListener>,
}

impl Tenure {
    pub fn hand_over(&self) -> Option<std::io::Result<Passed>> {
        self.socket.as_ref().map(Passed::copy_of)
    }

    pub fn adopt(Passed(socket): Passed) -> Self {
        Self { socket: Some(socket.into()) }
    }

    /// Others then see this process as its holder.
    pub fn announce(&self) {
        self.socket.iter().for_each(|ours| _ = socket::listen(ours, socket::Backlog::MAXCONN));
    }

    /// Fails with the id of the process that has it.
    pub fn take(interface: &str) -> Result<Self, i32> {
        let name = format!("pktsieve/forwards-from/{interface}");
        match SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address)) {
            Ok(socket) => Ok(Self { socket: Some(socket) }),
            Err(_) => holder(&name).map_or(Ok(Self { socket: None }), Err),
        }
    }
}

/// Any user can bind the name, and must not keep a daemon from starting by that.
fn holder(name: &str) -> Option<i32> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let probe = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?;
    socket::connect(probe.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes()).ok()?).ok()?;
    let peer = socket::getsockopt(&probe, sockopt::PeerCredentials).ok()?;
    let capabilities =
        status_field_of(&peer.pid().to_string(), "CapEff").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    let is_trusted = [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid());
    (is_trusted || capabilities.is_some_and(|mask| mask >> NET_RAW & 1 == 1)).then_some(peer.pid())
}
