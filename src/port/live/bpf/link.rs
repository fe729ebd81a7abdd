//! Keeps a program on an interface for as long as a descriptor is open. aya's links cannot go to another process.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

const LINK_CREATE: u32 = 28;
const LINK_UPDATE: u32 = 29;

/// The values are the kernel's.
#[derive(Clone, Copy)]
pub enum Place {
    Xdp = 37,
    TcIngress = 46,
}

pub fn attach(program: &OwnedFd, interface: u32, place: Place, flags: u32) -> nix::Result<OwnedFd> {
    let link = bpf(LINK_CREATE, [program.as_raw_fd() as u32, interface, place as u32, flags])?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(link as _) })
}

/// No frame comes between the two programs.
pub fn replace(link: &OwnedFd, program: &OwnedFd) -> nix::Result<()> {
    bpf(LINK_UPDATE, [link.as_raw_fd() as u32, program.as_raw_fd() as u32, 0, 0]).map(drop)
}

fn bpf(command: u32, attributes: [u32; 4]) -> nix::Result<libc::c_long> {
    // SAFETY: the kernel reads that many bytes, which hold no pointers, and takes the rest of `bpf_attr` as zeros.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(&attributes)) })
}
