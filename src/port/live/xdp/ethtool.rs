//! Asks an interface's driver about its queues and offloads.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::errno::Errno;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::port::live::interface::request_for;
use crate::text::quote;

const GET_DRIVER: u32 = 0x03;
const GET_FLAGS: u32 = 0x25;
const GET_CHANNELS: u32 = 0x3c;
const FLAG_RXVLAN: u32 = 1 << 8;
const FLAG_LRO: u32 = 1 << 15;
/// The words of the longest answer, an `ethtool_drvinfo`.
const ANSWER_WORDS: usize = 49;

/// How many queues an interface has in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queues {
    pub receive: usize,
    pub transmit: usize,
}

impl Queues {
    pub fn of(name: &str) -> Result<Self> {
        match ask(name, GET_CHANNELS) {
            Ok([_, _, _, _, _, receive, transmit, _other, combined, ..]) => Ok(Self {
                receive: (receive + combined).max(1) as usize,
                transmit: (transmit + combined).max(1) as usize,
            }),
            Err(Errno::EOPNOTSUPP) => Ok(Self { receive: 1, transmit: 1 }),
            Err(errno) => Err(Error::failed(format!("cannot count the queues of {}: {}", quote(name), errno.desc()))),
        }
    }
}

/// Whether the device takes VLAN tags out of the frames that it receives.
pub fn strips_vlan_tags(name: &str) -> bool {
    ask(name, GET_FLAGS).is_ok_and(|[_, flags, ..]| flags & FLAG_RXVLAN != 0)
}

/// Whether the device merges the frames that it receives, in a way that cannot be undone.
pub fn merges_frames(name: &str) -> bool {
    ask(name, GET_FLAGS).is_ok_and(|[_, flags, ..]| flags & FLAG_LRO != 0)
}

pub fn driver(name: &str) -> Option<String> {
    let answer = ask(name, GET_DRIVER).ok()?;
    let driver = std::ffi::CStr::from_bytes_until_nul(bytemuck::cast_slice(&answer[1..])).ok()?;
    Some(driver.to_string_lossy().into_owned())
}

/// The answer starts with the question.
fn ask(name: &str, question: u32) -> nix::Result<[u32; ANSWER_WORDS]> {
    let socket = UnixDatagram::unbound().map_err(|error| Errno::try_from(error).unwrap_or(Errno::EMFILE))?;
    let mut answer = [0; ANSWER_WORDS];
    answer[0] = question;
    let mut request = request_for(name);
    request.ifr_ifru.ifru_data = answer.as_mut_ptr().cast();
    // SAFETY: the request points at room for the answer to any of this module's questions.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) })?;
    Ok(answer)
}
