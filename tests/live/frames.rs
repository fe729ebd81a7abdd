//! Frames from the left end to the right end.

use crate::net::{LEFT_V4, RIGHT_V4};
use crate::support::{self, Headers, TCP, UDP, tagged};

pub const ETHERNET_LEN: usize = 14;
pub const IP_LEN: usize = 20;
pub const UDP_LEN: usize = 8;
pub const TCP_LEN: usize = 20;

/// A VLAN tag: its protocol, then its priority, drop bit and id.
pub type Tag = (u16, u16);
pub const DOT1Q: u16 = 0x8100;
pub const DOT1AD: u16 = 0x88a8;

pub fn ethernet(tags: &[Tag], ip_packet: &[u8]) -> Vec<u8> {
    tags.iter().rfold(support::ethernet(0x0800, ip_packet), |frame, &(tpid, tag)| tagged(tpid, tag, &frame))
}

fn headers(id: u16, protocol: u8, source_port: u16) -> Headers {
    Headers { fragment_id: id.into(), ..Headers::new([LEFT_V4.into(), RIGHT_V4.into()], protocol, [source_port, 9]) }
}

pub fn ip_udp(id: u16, source_port: u16, payload: &[u8]) -> Vec<u8> {
    headers(id, UDP, source_port).frame(payload).unwrap().split_off(ETHERNET_LEN)
}

pub fn ip_tcp(id: u16, tcp_seq: u32, payload: &[u8]) -> Vec<u8> {
    Headers { tcp_seq, ..headers(id, TCP, 1000) }.frame(payload).unwrap().split_off(ETHERNET_LEN)
}

/// A datagram in fragments that carry `len` bytes each, a multiple of 8.
pub fn fragments(id: u16, payload: &[u8], len: usize) -> Vec<Vec<u8>> {
    let (whole, end) = (headers(id, UDP, 1000 + id).frame(payload).unwrap(), UDP_LEN + payload.len());
    (0..end).step_by(len).map(|at| support::fragment(&whole, id, at..end.min(at + len))).collect()
}

/// An untagged datagram.
pub fn datagram(payload: &[u8]) -> Vec<u8> {
    ethernet(&[], &ip_udp(0, 1000, payload))
}

/// A frame whose IP packet is `len` bytes long.
pub fn sized(tags: &[Tag], len: usize) -> Vec<u8> {
    ethernet(tags, &ip_udp(0, 1000, &harmless(len - IP_LEN - UDP_LEN)))
}

/// Small frames that all differ, dealt among `flows` source ports.
pub fn numbered(count: usize, flows: usize) -> Vec<Vec<u8>> {
    let frame = |n: usize| ethernet(&[], &ip_udp(0, (1000 + n % flows) as u16, format!("{n:018}").as_bytes()));
    (0..count).map(frame).collect()
}

/// Seeded random bytes that hold no letters, and so no pattern.
pub fn harmless(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte |= 0x80);
    bytes
}
