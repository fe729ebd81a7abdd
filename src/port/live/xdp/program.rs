//! The XDP program that hands an interface's frames to its queues' sockets.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::ethtool;
use super::socket::Socket;
use crate::error::{Error, Result};
use crate::port::live::bpf::link::{self, Place};
use crate::port::live::warnings::Warnings;
use crate::port::live::{Interface, Programs, packet};
use crate::process::Passed;
use crate::text::{printable, quote};

/// The kernel frees a queue some time after its last socket is closed, so a restart may find it busy.
const BUSY_LIMIT: Duration = Duration::from_secs(3);
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// Where the program runs. The values are the kernel's `XDP_FLAGS_`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hook {
    /// In the network stack, for any driver.
    Generic = 2,
    /// In the driver.
    Native = 4,
}

/// The program on an interface, and what keeps frames coming to it.
pub struct Redirect {
    programs: &'static Programs,
    interface: u32,
    code: OwnedFd,
    pub hook: Hook,
    link: OwnedFd,
    promiscuous: OwnedFd,
}

/// With the link, and the socket for promiscuous mode.
pub type HandedRedirect = (Hook, [Passed; 2]);

fn load(interface: u32, is_jumbo: bool) -> nix::Result<(&'static Programs, OwnedFd)> {
    let programs = Programs::get()?;
    let code = programs.xdp(is_jumbo)?;
    programs.keep_sockets(interface, true).map(|()| (programs, code))
}

impl Redirect {
    pub fn attach(interface: &Interface, is_jumbo: bool) -> Result<Self> {
        let promiscuous = packet::hold_promiscuous(interface)?;
        let (programs, code) =
            load(interface.index, is_jumbo).map_err(|errno| setup_error("load the XDP program", interface, errno))?;
        let attach = |hook| {
            while_busy(|| link::attach(&code, interface.index, Place::Xdp, hook as u32)).map(|link| (hook, link))
        };
        let attached = match attach(Hook::Native) {
            Err(errno) if !is_busy(errno) => attach(Hook::Generic).inspect(|_| warn_of_refusal(&interface.name, errno)),
            attached => attached,
        };
        let (hook, link) = attached.map_err(|errno| {
            let _ = programs.keep_sockets(interface.index, false);
            setup_error("attach the XDP program", interface, errno)
        })?;
        Ok(Self { programs, interface: interface.index, code, hook, link, promiscuous })
    }

    pub fn hand_over(&self) -> io::Result<HandedRedirect> {
        Ok((self.hook, [Passed::copy_of(&self.link)?, Passed::copy_of(&self.promiscuous)?]))
    }

    /// The other process's program runs until [`Self::take_over`].
    pub fn adopt((hook, [link, promiscuous]): HandedRedirect, interface: u32, is_jumbo: bool) -> nix::Result<Self> {
        let (programs, code) = load(interface, is_jumbo)?;
        Ok(Self { programs, interface, code, hook, link: link.0, promiscuous: promiscuous.0 })
    }

    pub fn take_over(&self) -> nix::Result<()> {
        link::replace(&self.link, &self.code)
    }

    /// Sends a queue's frames to this socket, or else to the host's stack again.
    pub fn direct(&self, queue: usize, socket: Option<&Socket>) -> nix::Result<()> {
        self.programs.direct(self.interface, queue, socket.map(|socket| socket.as_fd().as_raw_fd()))
    }
}

impl Drop for Redirect {
    fn drop(&mut self) {
        let _ = self.programs.keep_sockets(self.interface, false);
    }
}

fn warn_of_refusal(name: &str, errno: Errno) {
    let remedy = match ethtool::driver(name).as_deref() {
        _ if errno == Errno::EOPNOTSUPP => return,
        Some("ena") => {
            "this one needs an MTU under 3499 and at most half of its channels: `ethtool -L NAME combined N`"
        }
        _ => "most drivers need an MTU under 3000 and `ethtool -K NAME lro off`",
    };
    Warnings::new(name).once("generic hook", || {
        let remedy = remedy.replace("NAME", &printable(name));
        format!("the driver refuses XDP (error {errno:?}), so the slower generic hook is used; {remedy}")
    });
}

fn is_busy(errno: Errno) -> bool {
    matches!(errno, Errno::EBUSY | Errno::EEXIST)
}

pub fn while_busy<T>(mut attempt: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(errno) if is_busy(errno) && started.elapsed() < BUSY_LIMIT => thread::sleep(BUSY_PAUSE),
            result => return result,
        }
    }
}

/// Explains why a step in setting up failed.
pub fn setup_error(step: &str, interface: &Interface, errno: Errno) -> Error {
    let remedy = match errno {
        Errno::EPERM | Errno::EACCES => {
            "run as root, or grant the capabilities: \
             `setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock=ep $(which pktsieve)`"
        }
        Errno::ENOBUFS => "the frames must be locked in memory, so grant CAP_IPC_LOCK or raise `ulimit -l`",
        Errno::ENOMEM | Errno::EMFILE => "give the interface fewer queues with `ethtool -L`",
        Errno::EBUSY | Errno::EEXIST => {
            "another XDP program or AF_XDP socket has the interface; stop its owner, or use mode = \"packet\""
        }
        _ => {
            "AF_XDP ports need Linux 5.10 with CONFIG_XDP_SOCKETS, and 6.6 for an MTU above 3818; else use mode = \"packet\""
        }
    };
    Error::failed(format!("cannot {step} on interface {}: {}; {remedy}", quote(&interface.name), errno.desc()))
}
