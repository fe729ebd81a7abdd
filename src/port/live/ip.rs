//! Finds a packet's IP and transport headers, and sums bytes as their checksums do.

use std::net::IpAddr;
use std::ops::Range;

use super::ethernet::{self, field};
use crate::batch::LINK_ETHERNET;
pub use crate::frame::{TCP, UDP};

pub const ETHERTYPE_IPV4: u16 = 0x0800;
pub const ETHERTYPE_IPV6: u16 = 0x86dd;

const IPV4_MIN_LEN: usize = 20;
const IPV4_TOTAL_LEN: usize = 2;
const IPV4_ID: usize = 4;
const IPV4_PROTOCOL: usize = 9;
const IPV4_CHECKSUM: usize = 10;
const IPV4_ADDRESSES: Range<usize> = 12..20;

pub const IPV6_LEN: usize = 40;
const IPV6_PAYLOAD_LEN: usize = 4;
pub const IPV6_NEXT_HEADER: usize = 6;
const IPV6_ADDRESSES: Range<usize> = 8..40;
/// Hop-by-hop options, routing and destination options.
const IPV6_EXTENSIONS: [u8; 3] = [0, 43, 60];

const TCP_DATA_OFFSET: usize = 12;
pub const TCP_CHECKSUM: usize = 16;

pub const UDP_HEADER_LEN: usize = 8;
pub const UDP_LEN: usize = 4;
pub const UDP_CHECKSUM: usize = 6;

/// Where a frame's headers start. The IP header is whole.
#[derive(Debug, Clone, Copy)]
pub struct Layers {
    pub ip: usize,
    pub transport: usize,
    pub protocol: u8,
    is_ipv4: bool,
}

impl Layers {
    /// `None` unless the frame holds IP, behind VLAN tags at most.
    pub fn of(frame: &[u8], link_type: u16) -> Option<Self> {
        if link_type == LINK_ETHERNET { Self::of_frame_at(frame, 0) } else { Self::at(frame, 0) }
    }

    /// Of the Ethernet frame that starts this far in.
    pub fn of_frame_at(frame: &[u8], start: usize) -> Option<Self> {
        Self::at(frame, start + ip_offset(frame.get(start..)?)?)
    }

    /// Of the IP packet that starts this far in.
    pub fn at(frame: &[u8], ip: usize) -> Option<Self> {
        let is_ipv4 = frame.get(ip)? >> 4 == 4;
        let (header_len, protocol) = if is_ipv4 { ipv4_header(&frame[ip..])? } else { ipv6_headers(&frame[ip..])? };
        (ip + header_len <= frame.len()).then_some(Self { ip, transport: ip + header_len, protocol, is_ipv4 })
    }

    /// The source and the destination.
    pub fn addresses(&self, frame: &[u8]) -> [IpAddr; 2] {
        let header = &frame[self.ip..];
        [0, 1].map(|end| match self.is_ipv4 {
            true => header[IPV4_ADDRESSES].as_chunks::<4>().0[end].into(),
            false => header[IPV6_ADDRESSES].as_chunks::<16>().0[end].into(),
        })
    }

    /// The pseudo-header's sum, without its length.
    pub fn pseudo_sum(&self, frame: &[u8]) -> u32 {
        sum(&frame[self.ip..][if self.is_ipv4 { IPV4_ADDRESSES } else { IPV6_ADDRESSES }]) + u32::from(self.protocol)
    }

    /// The transport header and its payload, up to where IP says that they end.
    pub fn segment<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let (len_field, uncounted) = if self.is_ipv4 { (IPV4_TOTAL_LEN, 0) } else { (IPV6_PAYLOAD_LEN, IPV6_LEN) };
        frame.get(self.transport..self.ip + uncounted + usize::from(field(frame, self.ip + len_field)?))
    }

    /// Makes a copy of a super-frame's IP header describe `part`, which has `index` parts before it.
    pub fn fit_ip_header(&self, part: &mut [u8], index: u16) {
        let ip_len = part.len() - self.ip;
        let header = &mut part[self.ip..self.transport];
        if self.is_ipv4 {
            let first_id = u16::from_be_bytes([header[IPV4_ID], header[IPV4_ID + 1]]);
            set(header, IPV4_TOTAL_LEN, ip_len as u16);
            set(header, IPV4_ID, first_id.wrapping_add(index));
            set(header, IPV4_CHECKSUM, 0);
            set(header, IPV4_CHECKSUM, !fold(sum(header)));
        } else {
            set(header, IPV6_PAYLOAD_LEN, (ip_len - IPV6_LEN) as u16);
        }
    }
}

fn ip_offset(frame: &[u8]) -> Option<usize> {
    let tags_len = ethernet::tag_count(frame) * ethernet::TAG_LEN;
    let ethertype = field(frame, ethernet::ADDRESSES_LEN + tags_len)?;
    matches!(ethertype, ETHERTYPE_IPV4 | ETHERTYPE_IPV6).then_some(ethernet::HEADER_LEN + tags_len)
}

/// The header's length, and the protocol after it.
fn ipv4_header(packet: &[u8]) -> Option<(usize, u8)> {
    let header_len = usize::from(packet.first()? & 0xf) * 4;
    (header_len >= IPV4_MIN_LEN).then_some((header_len, *packet.get(IPV4_PROTOCOL)?))
}

/// The length of the header and its extensions, and the protocol after them.
fn ipv6_headers(packet: &[u8]) -> Option<(usize, u8)> {
    let (mut next_header, mut offset) = (*packet.get(IPV6_NEXT_HEADER)?, IPV6_LEN);
    while IPV6_EXTENSIONS.contains(&next_header) {
        let &[next, extra_units] = packet.get(offset..)?.first_chunk()?;
        (next_header, offset) = (next, offset + 8 + usize::from(extra_units) * 8);
    }
    (packet[0] >> 4 == 6).then_some((offset, next_header))
}

/// The length that the TCP header at `start` gives itself.
pub fn tcp_header_len(frame: &[u8], start: usize) -> Option<usize> {
    Some(usize::from(frame.get(start + TCP_DATA_OFFSET)? >> 4) * 4)
}

/// Finishes the checksum at `offset`, which holds the pseudo-header's sum.
pub fn finish_checksum(segment: &mut [u8], offset: usize) {
    // To UDP, 0 means that there is no checksum.
    let checksum = Some(!fold(sum(segment))).filter(|&checksum| checksum != 0 || offset != UDP_CHECKSUM);
    set(segment, offset, checksum.unwrap_or(0xffff));
}

/// Writes the big-endian 16-bit field at `offset`, which must be there.
pub fn set(header: &mut [u8], offset: usize, value: u16) {
    header[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}

/// The sum of the 16-bit words in at most 128 KiB.
pub fn sum(bytes: &[u8]) -> u32 {
    let (words, odd) = bytes.as_chunks();
    let last = odd.first().map_or(0, |&byte| u32::from(byte) << 8);
    words.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum::<u32>() + last
}

/// Reduces a sum to its 16-bit ones' complement form.
pub fn fold(sum: u32) -> u16 {
    let sum = (sum & 0xffff) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}
