//! The few system calls that the tests need and nix does not wrap.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use nix::errno::Errno;

const ETHTOOL_STXCSUM: u32 = 0x17;
const ETHTOOL_SFLAGS: u32 = 0x26;
const ETHTOOL_SCHANNELS: u32 = 0x3d;

pub const CAP_NET_ADMIN: libc::c_ulong = 12;
pub const CAP_NET_RAW: libc::c_ulong = 13;
pub const CAP_SYS_ADMIN: libc::c_ulong = 21;
pub const CAP_PERFMON: libc::c_ulong = 38;

pub fn enable_packet_option(socket: &impl AsRawFd, option: libc::c_int) {
    let on: libc::c_int = 1;
    // SAFETY: the pointer and the length are those of `on`.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, option, (&raw const on).cast(), 4) };
    Errno::result(result).expect("set a packet socket option");
}

/// Makes the kernel finish checksums and cut up super-frames before they leave by this interface.
pub fn disable_transmit_offloads(interface: &str) {
    ethtool(interface, [ETHTOOL_STXCSUM, 0, 0, 0, 0, 0, 0, 0, 0]);
}

/// Keeps VLAN tags inside the frames that cross this interface.
pub fn disable_vlan_offloads(interface: &str) {
    ethtool(interface, [ETHTOOL_SFLAGS, 0, 0, 0, 0, 0, 0, 0, 0]);
}

/// Sets how many of a veth's queues are in use, in each direction.
pub fn set_queues(interface: &str, queues: u32) {
    ethtool(interface, [ETHTOOL_SCHANNELS, 0, 0, 0, 0, queues, queues, 0, 0]);
}

fn ethtool(interface: &str, mut command: [u32; 9]) {
    let mut request = request_for(interface);
    request.ifr_ifru.ifru_data = command.as_mut_ptr().cast();
    let socket = UnixDatagram::unbound().unwrap();
    // SAFETY: the request points at an `ethtool_value` or `ethtool_channels`, as these commands expect.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    Errno::result(result).expect("change an interface's settings");
}

pub fn has_xdp_sockets() -> bool {
    // SAFETY: neither call takes a pointer, and the descriptor is new.
    unsafe { libc::close(libc::socket(libc::AF_XDP, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0)) == 0 }
}

/// Makes a tun interface, and returns its non-blocking far end. `None` on a machine without tun.
pub fn make_tun(interface: &str) -> Option<File> {
    make_tun_or_tap(interface, libc::IFF_TUN)
}

/// The same for Ethernet frames, each behind an offload header.
pub fn make_tap(interface: &str) -> Option<File> {
    make_tun_or_tap(interface, libc::IFF_TAP | libc::IFF_VNET_HDR)
}

fn make_tun_or_tap(interface: &str, flags: libc::c_int) -> Option<File> {
    let tun = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun").ok()?;
    let mut request = request_for(interface);
    request.ifr_ifru.ifru_flags = (flags | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`.
    let result = unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF as _, &raw mut request) };
    Errno::result(result).expect("make a tun interface");
    Some(tun)
}

/// Programs that this thread starts will lack the capability.
pub fn withhold(capability: libc::c_ulong) {
    // SAFETY: this `prctl` takes no pointers.
    Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) }).expect("drop a capability");
}

fn request_for(interface: &str) -> libc::ifreq {
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name.iter_mut().zip(interface.bytes()) {
        *to = from as libc::c_char;
    }
    request
}
