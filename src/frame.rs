//! Builds Ethernet frames. It uses only std and pnet, so that the tests can include this file.

use std::net::IpAddr;

use pnet::packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols::Ipv6Frag};
use pnet::packet::{ipv4, ipv6, tcp, udp};
use pnet::util::{MacAddr, checksum, ipv4_checksum, ipv6_checksum};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
pub const ETHERNET_LEN: usize = 14;
/// The destination's, then the source's.
const MACS: [[u8; 6]; 2] = [[2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 0, 1]];

/// What stands before the payload. Pairs are the source's and then the destination's. Offsets count bytes.
#[derive(Debug, Clone, Copy)]
pub struct Headers {
    pub destination_mac: MacAddr,
    pub addresses: [IpAddr; 2],
    pub protocol: u8,
    pub ttl: u8,
    pub tos: u8,
    pub dont_fragment: bool,
    pub more_fragments: bool,
    pub fragment_offset: u16,
    pub fragment_id: u32,
    /// Whether the payload follows the IP header at once, as it does for all but TCP, UDP and ICMP.
    pub is_bare: bool,
    /// Whether TCP, UDP and ICMP get their checksum. IPv4 always does.
    pub is_summed: bool,
    pub ports: [u16; 2],
    pub tcp_seq: u32,
    pub tcp_ack: u32,
    pub tcp_flags: u8,
    pub tcp_window: u16,
    pub icmp_type_and_code: [u8; 2],
}

impl Headers {
    /// TCP gets an ACK, and ICMP an echo request.
    #[rustfmt::skip]
    pub fn new(addresses: [IpAddr; 2], protocol: u8, ports: [u16; 2]) -> Self {
        Self {
            destination_mac: MACS[0].into(), addresses, protocol, ttl: 64, tos: 0,
            dont_fragment: false, more_fragments: false, fragment_offset: 0, fragment_id: 0,
            is_bare: !matches!(protocol, TCP | UDP | ICMP | ICMPV6), is_summed: true,
            ports, tcp_seq: 0, tcp_ack: 0, tcp_flags: tcp::TcpFlags::ACK, tcp_window: u16::MAX,
            icmp_type_and_code: [if protocol == ICMP { 8 } else { 128 }, 0],
        }
    }

    fn ip_len(&self) -> usize {
        let is_fragment = self.more_fragments || self.fragment_offset != 0 || self.fragment_id != 0;
        if self.addresses[0].is_ipv4() { 20 } else { 40 + 8 * usize::from(is_fragment) }
    }

    pub fn payload_at(&self) -> usize {
        ETHERNET_LEN + self.ip_len() + usize::from(!self.is_bare) * if self.protocol == TCP { 20 } else { 8 }
    }

    /// `None` where the payload is too long for IP, or the addresses are of two families.
    pub fn frame(&self, payload: &[u8]) -> Option<Vec<u8>> {
        let mut frame = [&vec![0; self.payload_at()], payload].concat();
        self.write(&mut frame).map(|()| frame)
    }

    /// The same, into a frame that has its payload and no padding.
    pub fn write(&self, frame: &mut [u8]) -> Option<()> {
        frame.get_mut(..self.payload_at())?.fill(0);
        frame[..12].copy_from_slice([self.destination_mac.octets(), MACS[1]].as_flattened());
        frame[12..14].copy_from_slice(if self.addresses[0].is_ipv4() { &[0x08, 0x00] } else { &[0x86, 0xdd] });
        let (head, segment) = frame[ETHERNET_LEN..].split_at_mut(self.ip_len());
        let (protocol, more) = (IpNextHeaderProtocol(self.protocol), u8::from(self.more_fragments));
        match self.addresses {
            [IpAddr::V4(from), IpAddr::V4(to)] => {
                (head[0], head[1]) = (0x45, self.tos);
                let mut ip = ipv4::MutableIpv4Packet::new(head)?;
                ip.set_total_length((20 + segment.len()).try_into().ok()?);
                ip.set_identification(self.fragment_id as u16);
                ip.set_flags(u8::from(self.dont_fragment) << 1 | more);
                ip.set_fragment_offset(self.fragment_offset / 8);
                ip.set_ttl(self.ttl);
                ip.set_next_level_protocol(protocol);
                ip.set_source(from);
                ip.set_destination(to);
                ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
                self.write_transport(segment, |bytes, at| ipv4_checksum(bytes, at, &[], &from, &to, protocol))
            }
            [IpAddr::V6(from), IpAddr::V6(to)] => {
                let (head, extension) = head.split_at_mut(40);
                let mut ip = ipv6::MutableIpv6Packet::new(head)?;
                ip.set_version(6);
                ip.set_traffic_class(self.tos);
                ip.set_payload_length((extension.len() + segment.len()).try_into().ok()?);
                ip.set_next_header(if extension.is_empty() { protocol } else { Ipv6Frag });
                ip.set_hop_limit(self.ttl);
                ip.set_source(from);
                ip.set_destination(to);
                if let Some(mut fragment) = ipv6::MutableFragmentPacket::new(extension) {
                    fragment.set_next_header(protocol);
                    fragment.set_fragment_offset_with_flags(self.fragment_offset | u16::from(more));
                    fragment.set_id(self.fragment_id);
                }
                self.write_transport(segment, |bytes, at| ipv6_checksum(bytes, at, &[], &from, &to, protocol))
            }
            _ => None,
        }
    }

    /// `sum` adds the pseudo-header, and leaves out the word of this index.
    fn write_transport(&self, segment: &mut [u8], sum: impl Fn(&[u8], usize) -> u16) -> Option<()> {
        let (len, ports) = (segment.len() as u16, self.ports.map(u16::to_be_bytes));
        let (start, checksum_at) = match self.protocol {
            _ if self.is_bare => return Some(()),
            UDP => {
                udp::MutableUdpPacket::new(segment)?.set_length(len);
                (ports.as_flattened(), 3)
            }
            TCP => {
                let mut header = tcp::MutableTcpPacket::new(segment)?;
                header.set_sequence(self.tcp_seq);
                header.set_acknowledgement(self.tcp_ack);
                header.set_data_offset(5);
                header.set_flags(self.tcp_flags);
                header.set_window(self.tcp_window);
                (ports.as_flattened(), 8)
            }
            _ => (&self.icmp_type_and_code[..], 1),
        };
        segment[..start.len()].copy_from_slice(start);
        if self.is_summed {
            let sum = if self.protocol == ICMP { checksum(segment, checksum_at) } else { sum(segment, checksum_at) };
            // To UDP, 0 would mean that there is none.
            let sum = if sum == 0 && self.protocol == UDP { u16::MAX } else { sum };
            segment[2 * checksum_at..][..2].copy_from_slice(&sum.to_be_bytes());
        }
        Some(())
    }
}

pub fn ethernet(ether_type: u16, body: &[u8]) -> Vec<u8> {
    [MACS.as_flattened(), &ether_type.to_be_bytes(), body].concat()
}

/// The frame with one more VLAN tag, outermost.
pub fn tagged(tpid: u16, tag: u16, frame: &[u8]) -> Vec<u8> {
    [&frame[..12], &tpid.to_be_bytes(), &tag.to_be_bytes(), &frame[12..]].concat()
}
