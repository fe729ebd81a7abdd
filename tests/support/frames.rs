//! The frames that most tests need, from the one builder.

#[path = "../../src/frame.rs"]
mod builder;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

pub use builder::*;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
pub use pnet::packet::tcp::TcpFlags::{ACK, FIN, RST, SYN};

/// The headers of an IP packet whose payload is all of its body.
pub fn bare(src: IpAddr, dst: IpAddr, protocol: u8) -> Headers {
    Headers { is_bare: true, ..Headers::new([src, dst], protocol, [0; 2]) }
}

pub fn between(src: SocketAddr, dst: SocketAddr, protocol: u8) -> Headers {
    Headers::new([src.ip(), dst.ip()], protocol, [src.port(), dst.port()])
}

pub fn ip(src: IpAddr, dst: IpAddr, protocol: u8, body: &[u8]) -> Vec<u8> {
    bare(src, dst, protocol).frame(body).unwrap()
}

pub fn udp(src: SocketAddr, dst: SocketAddr, payload: &[u8]) -> Vec<u8> {
    between(src, dst, UDP).frame(payload).unwrap()
}

pub fn tcp(src: SocketAddr, dst: SocketAddr, tcp_seq: u32, tcp_flags: u8, payload: &[u8]) -> Vec<u8> {
    Headers { tcp_seq, tcp_flags, ..between(src, dst, TCP) }.frame(payload).unwrap()
}

pub fn socket(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

/// A UDP datagram between two fixed hosts.
pub fn datagram(payload: impl AsRef<[u8]>) -> Vec<u8> {
    udp(socket("192.0.2.1:1000"), socket("192.0.2.2:2000"), payload.as_ref())
}

/// The IP header of a frame with no tags or options.
fn ip_header(frame: &[u8]) -> Headers {
    if frame[12] == 8 {
        let ip = Ipv4Packet::new(&frame[14..]).unwrap();
        return bare(ip.get_source().into(), ip.get_destination().into(), ip.get_next_level_protocol().0);
    }
    let ip = Ipv6Packet::new(&frame[14..]).unwrap();
    bare(ip.get_source().into(), ip.get_destination().into(), ip.get_next_header().0)
}

/// What follows a frame's IP header.
pub fn body(frame: &[u8]) -> &[u8] {
    &frame[ip_header(frame).payload_at()..]
}

/// The fragment of a frame's datagram that has this part of its body.
pub fn fragment(frame: &[u8], id: u16, part: Range<usize>) -> Vec<u8> {
    let (more_fragments, fragment_offset) = (part.end < body(frame).len(), part.start as u16);
    let headers = Headers { fragment_id: id.into(), more_fragments, fragment_offset, ..ip_header(frame) };
    headers.frame(&body(frame)[part]).unwrap()
}
