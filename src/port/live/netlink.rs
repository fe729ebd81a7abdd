//! Netlink's attributes, and requests to the kernel.

use std::os::fd::AsRawFd;

use libc::c_int;
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

/// An `nlmsghdr`.
pub const HEADER_LEN: usize = 16;
pub const ATTRIBUTE_HEADER_LEN: usize = 4;
const ALIGNMENT: usize = 4;
/// The kernel sends no more at a time.
const LONGEST_ANSWER: usize = 64 << 10;

pub fn add_attributes(bytes: &mut Vec<u8>, attributes: &[(c_int, &[u8])]) {
    for (kind, value) in attributes {
        bytes.extend(((ATTRIBUTE_HEADER_LEN + value.len()) as u16).to_ne_bytes());
        bytes.extend((*kind as u16).to_ne_bytes());
        bytes.extend_from_slice(value);
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    }
}

pub fn nest(attributes: &[(c_int, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    add_attributes(&mut bytes, attributes);
    bytes
}

/// Takes the next one off the front: its kind and its value. `None` if there is no whole one.
#[inline]
pub fn next_attribute<'a>(rest: &mut &'a [u8]) -> Option<(c_int, &'a [u8])> {
    let &[len_0, len_1, kind_0, kind_1] = rest.first_chunk()?;
    let len = usize::from(u16::from_ne_bytes([len_0, len_1]));
    let value = rest.get(ATTRIBUTE_HEADER_LEN..len)?;
    // The last attribute has no padding.
    *rest = rest.get(len.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    Some((c_int::from(u16::from_ne_bytes([kind_0, kind_1])) & libc::NLA_TYPE_MASK, value))
}

/// The value at the end of a path through nested attributes.
pub fn find<'a>(attributes: &'a [u8], path: &[c_int]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |mut rest, wanted| {
        std::iter::from_fn(|| next_attribute(&mut rest)).find(|(kind, _)| kind == wanted).map(|(_, value)| value)
    })
}

/// Returns the bodies of the answers. It can wait for as long as any driver is being reconfigured.
pub fn ask_routing(kind: u16, flags: c_int, body: &[u8]) -> nix::Result<Vec<Vec<u8>>> {
    ask(SockProtocol::NetlinkRoute, kind, flags, body)
}

pub fn ask_netfilter(kind: u16, flags: c_int, body: &[u8]) -> nix::Result<Vec<Vec<u8>>> {
    ask(SockProtocol::NetlinkNetFilter, kind, flags, body)
}

fn ask(protocol: SockProtocol, kind: u16, flags: c_int, body: &[u8]) -> nix::Result<Vec<Vec<u8>>> {
    let socket = socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let (len, flags) = ((HEADER_LEN + body.len()) as u32, (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16);
    let request = [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat();
    socket::send(socket.as_raw_fd(), &request, MsgFlags::empty())?;
    let (mut room, mut answers) = (vec![0; LONGEST_ANSWER], Vec::new());
    loop {
        let len = socket::recv(socket.as_raw_fd(), &mut room, MsgFlags::empty())?;
        let mut rest = &room[..len];
        while let Some(&[a, b, c, d, kind_0, kind_1]) = rest.first_chunk() {
            let len = u32::from_ne_bytes([a, b, c, d]) as usize;
            let body = rest.get(HEADER_LEN..len).ok_or(Errno::EBADMSG)?;
            if matches!(u16::from_ne_bytes([kind_0, kind_1]).into(), libc::NLMSG_ERROR | libc::NLMSG_DONE) {
                let code = body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
                return if code == 0 { Ok(answers) } else { Err(Errno::from_raw(code.wrapping_neg())) };
            }
            answers.push(body.to_vec());
            rest = rest.get(len.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        }
    }
}
