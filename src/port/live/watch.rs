//! Follows an interface by name through flaps, MTU changes and re-creation, and logs each change once.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use log::{info, warn};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType};

use super::interface::{Interface, State};
use super::warnings::Warnings;
use crate::error::{Error, Result};
use crate::process::lock;
use crate::text;

/// What the log has said about each name. Every source and sink has a watch of its own, and
/// whichever notices a change first reports it.
static LOGGED: Mutex<BTreeMap<String, Option<Interface>>> = Mutex::new(BTreeMap::new());

/// The current state of whichever interface has a given name.
pub struct Watch {
    name: String,
    link_type: u16,
    current: Option<Interface>,
    /// Readable after any link has changed.
    notices: OwnedFd,
    pub warnings: Warnings,
}

impl Watch {
    pub fn new(interface: &Interface) -> Result<Self> {
        let notices = subscribe().map_err(|errno| {
            Error::failed(format!("cannot follow link changes: {errno}; allow this process AF_NETLINK sockets"))
        })?;
        let (name, warnings) = (interface.name.clone(), Warnings::new(&interface.name));
        let mut watch = Self { name, link_type: interface.link_type, current: None, notices, warnings };
        let expected = Some(Interface { state: State::Up, ..interface.clone() });
        let mut logged = lock(&LOGGED);
        logged.entry(watch.name.clone()).or_insert(expected);
        drop(logged);
        watch.look();
        Ok(watch)
    }

    /// The interface at the last refresh, if there was one with the original link type.
    pub fn interface(&self) -> Option<&Interface> {
        self.current.as_ref()
    }

    /// Catches up with the kernel, and says whether anything may have changed. It costs one system
    /// call when nothing has.
    pub fn refresh(&mut self) -> bool {
        let mut noticed = false;
        // What a notice says does not matter, and ENOBUFS means that some were missed.
        while let Ok(_) | Err(Errno::ENOBUFS) = socket::recv(self.notices.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT)
        {
            noticed = true;
        }
        if noticed {
            self.look();
        }
        noticed
    }

    fn look(&mut self) {
        // Looking under the lock keeps a slower watch from logging an older state after a newer one.
        let mut logged = lock(&LOGGED);
        let found = Interface::look_up(&self.name, self.notices.as_fd());
        let is_alike = |interface: &Interface| interface.link_type == self.link_type;
        let usable = found.clone().ok().flatten().filter(is_alike);
        let before = std::mem::replace(logged.entry(self.name.clone()).or_default(), usable.clone());
        log_change(&text::printable(&self.name), before.as_ref(), usable.as_ref());
        drop(logged);
        match found {
            Err(error) => self.warnings.once("lookup", || error.to_string()),
            Ok(Some(_)) if usable.is_none() => {
                self.warnings.once("link type", || "the link type has changed; restart pktsieve to use it".to_owned());
            }
            Ok(_) => {}
        }
        self.current = usable;
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notices.as_fd()
    }
}

fn subscribe() -> nix::Result<OwnedFd> {
    let notices =
        socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    socket::bind(notices.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))?;
    Ok(notices)
}

fn log_change(name: &str, before: Option<&Interface>, now: Option<&Interface>) {
    let Some(now) = now else {
        if before.is_some() {
            warn!("{name}: the interface is gone; waiting for one of that name");
        }
        return;
    };
    let before = before.filter(|before| before.index == now.index);
    match before {
        None => info!("{name}: the interface is back, with MTU {}", now.mtu),
        Some(before) if before.mtu != now.mtu => info!("{name}: the MTU changed from {} to {}", before.mtu, now.mtu),
        Some(_) => {}
    }
    match (before.is_some_and(|before| before.state == State::Up), now.state) {
        (false, State::Up) => info!("{name}: the link is up"),
        (true, State::Down) => warn!("{name}: the link is down; waiting for `ip link set {name} up`"),
        (true, State::NoCarrier) => warn!("{name}: the link is down; waiting for a carrier"),
        _ => {}
    }
}
