//! Builds what is sent in place of a dropped packet: TCP resets, ICMP errors and DNS answers.

mod dns;

use std::net::IpAddr;

pub use dns::is_dns;

use super::live::ip::{Layers, tcp_header_len};
use crate::batch::{Answer, LINK_ETHERNET, LINK_RAW_IP};
use crate::frame::{ETHERNET_LEN, Headers, ICMP, ICMPV6, TCP, UDP};

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;
const IPV6_FRAGMENT: u8 = 44;
/// Of the transport header, as much as tells a socket.
const QUOTED: usize = 8;
/// Types and codes, for IPv4 and IPv6.
const PORT_UNREACHABLE: [[u8; 2]; 2] = [[3, 3], [1, 4]];
const PROHIBITED: [[u8; 2]; 2] = [[3, 13], [1, 1]];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// To the packet's sender.
    Back,
    Onward,
}

/// A packet that may be answered.
pub struct Question<'a> {
    frame: &'a [u8],
    layers: Layers,
    pub addresses: [IpAddr; 2],
    ports: [u16; 2],
    /// The transport header and its payload.
    segment: &'a [u8],
}

fn is_one_host(address: IpAddr) -> bool {
    !(address.is_multicast() || address.is_unspecified() || matches!(address, IpAddr::V4(v4) if v4.octets()[0] >= 240))
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl<'a> Question<'a> {
    /// `None` for what must not be answered, or cannot be.
    pub fn of(frame: &'a [u8], link_type: u16) -> Option<Self> {
        let layers = matches!(link_type, LINK_ETHERNET | LINK_RAW_IP).then(|| Layers::of(frame, link_type))??;
        let (addresses, rest) = (layers.addresses(frame), &frame[layers.transport..]);
        // A super-frame may give no length, and a capture may be cut.
        let segment = layers.segment(frame).unwrap_or(rest);
        let is_to_group = link_type == LINK_ETHERNET && (frame[0] | frame[6]) & 1 != 0;
        let is_fragment = match addresses[0] {
            IpAddr::V4(_) => u16::from_be_bytes(number(frame, layers.ip + 6)?) & 0x3fff != 0,
            IpAddr::V6(_) => layers.protocol == IPV6_FRAGMENT,
        };
        let is_fit = match layers.protocol {
            TCP => segment.len() >= tcp_header_len(segment, 0)?.max(20) && segment[13] & RST == 0,
            UDP => segment.len() >= QUOTED,
            // Only echo requests: no error may draw another.
            ICMP => segment.first() == Some(&8),
            ICMPV6 => segment.first() == Some(&128),
            _ => true,
        };
        let ports = [0, 2].map(|at| number(segment, at).map_or(0, u16::from_be_bytes));
        let is_fit = is_fit && !is_to_group && !is_fragment && addresses.into_iter().all(is_one_host);
        is_fit.then_some(Self { frame, layers, addresses, ports, segment })
    }

    /// Whole frames, of the packet's own link type.
    pub fn answer(&self, answer: Answer) -> Vec<(Way, Vec<u8>)> {
        let frames = match self.layers.protocol {
            TCP => self.answer_segment(answer),
            UDP => {
                let reply = is_dns(self.ports).then(|| dns::reply(&self.segment[QUOTED..], answer)).flatten();
                let reply = reply.map(|(is_query, reply)| {
                    let way = if is_query { Way::Back } else { Way::Onward };
                    self.frame(way, self.headers(way, UDP), &reply)
                });
                vec![reply.unwrap_or_else(|| self.error(PORT_UNREACHABLE))]
            }
            _ => vec![self.error(PROHIBITED)],
        };
        frames.into_iter().flatten().collect()
    }

    fn answer_segment(&self, answer: Answer) -> Vec<Option<(Way, Vec<u8>)>> {
        let [seq, ack] = [4, 8].map(|at| number(self.segment, at).map_or(0, u32::from_be_bytes));
        let (flags, payload) =
            (self.segment[13], &self.segment[tcp_header_len(self.segment, 0).unwrap_or(0).max(20)..]);
        let end = seq.wrapping_add(payload.len() as u32 + (flags & (SYN | FIN)).count_ones());
        let segment = |way, tcp_flags, [tcp_seq, tcp_ack]: [u32; 2], payload: &[u8]| {
            let tcp_window = if tcp_flags & RST == 0 { u16::MAX } else { 0 };
            self.frame(way, Headers { tcp_seq, tcp_ack, tcp_flags, tcp_window, ..self.headers(way, TCP) }, payload)
        };
        // The other end knows nothing of a first SYN.
        if flags & ACK == 0 {
            return vec![segment(Way::Back, RST | ACK, [0, end], &[])];
        }
        let numbers = |way| if way == Way::Back { [ack, end] } else { [seq, ack] };
        let message =
            payload.split_first_chunk().filter(|(len, rest)| usize::from(u16::from_be_bytes(**len)) == rest.len());
        let reply = message.filter(|_| is_dns(self.ports)).and_then(|(_, message)| dns::reply(message, answer));
        let part = |way| match &reply {
            Some((is_query, reply)) if *is_query == (way == Way::Back) => {
                segment(way, FIN | PSH | ACK, numbers(way), &[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())
            }
            _ => segment(way, RST | ACK, numbers(way), &[]),
        };
        vec![part(Way::Back), part(Way::Onward)]
    }

    fn error(&self, kinds: [[u8; 2]; 2]) -> Option<(Way, Vec<u8>)> {
        let is_v6 = self.addresses[0].is_ipv6();
        let quoted = &self.frame[self.layers.ip..self.layers.transport + self.segment.len().min(QUOTED)];
        let headers = self.headers(Way::Back, if is_v6 { ICMPV6 } else { ICMP });
        // Long extension headers must not make it exceed IPv6's least MTU.
        let quoted = &quoted[..quoted.len().min(1232)];
        self.frame(Way::Back, Headers { icmp_type_and_code: kinds[usize::from(is_v6)], ..headers }, quoted)
    }

    fn headers(&self, way: Way, protocol: u8) -> Headers {
        let (from, to) = if way == Way::Back { (1, 0) } else { (0, 1) };
        let headers =
            Headers::new([self.addresses[from], self.addresses[to]], protocol, [self.ports[from], self.ports[to]]);
        Headers { dont_fragment: true, ..headers }
    }

    /// With the packet's own link header, and so its VLAN tags.
    fn frame(&self, way: Way, headers: Headers, payload: &[u8]) -> Option<(Way, Vec<u8>)> {
        let mut frame = [&self.frame[..self.layers.ip], &headers.frame(payload)?[ETHERNET_LEN..]].concat();
        if way == Way::Back && self.layers.ip > 0 {
            frame[..12].rotate_left(6);
        }
        Some((way, frame))
    }
}
