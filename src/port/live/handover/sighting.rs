//! What the kernel's programs make of a packet. `bpf/c/frame.h` is the twin, so words are as they lie in the packet.

use std::net::IpAddr;

use crate::batch::{LINK_ETHERNET, LINK_RAW_IP};

const TCP: u8 = 6;
const UDP: u8 = 17;
const FIN_SYN_RST: u8 = 7;
const TRANSPORT_BYTES: usize = 32;

/// Both ends' addresses, the lower first, and then their ports, the protocol and whether it is IPv6.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub [u64; 5]);

impl Key {
    pub fn protocol(&self) -> u8 {
        (self.0[4] >> 32) as u8
    }

    pub fn is_ipv6(&self) -> bool {
        self.0[4] >> 40 != 0
    }

    /// The addresses and the ports of a direction's packets.
    pub fn ends(&self, direction: usize) -> ([IpAddr; 2], [u16; 2]) {
        let address = |end: usize| match bytemuck::cast::<_, [u8; 16]>([self.0[2 * end], self.0[2 * end + 1]]) {
            bytes if self.is_ipv6() => IpAddr::from(bytes),
            [.., a, b, c, d] => IpAddr::from([a, b, c, d]),
        };
        let ends = [direction, 1 - direction];
        (ends.map(address), ends.map(|end| u16::from_be((self.0[4] >> (16 * end)) as u16)))
    }
}

pub struct Sighting {
    pub key: Key,
    /// 1 if the key has its sender second.
    pub direction: usize,
    /// What tells it from the direction's other packets.
    pub(super) printed: [u64; 5],
    /// Whether it begins or ends a connection.
    pub is_boundary: bool,
    /// Where its data ends, and what it acknowledges.
    pub numbers: [u32; 2],
}

impl Sighting {
    /// `None` unless it is TCP or UDP right behind a whole IP header without options, and at most two tags.
    pub fn of(packet: &[u8], link_type: u16) -> Option<Self> {
        let (version, ip) = match link_type {
            LINK_ETHERNET => behind_tags(packet.get(12..)?)?,
            LINK_RAW_IP => (packet.first()? >> 4, packet),
            _ => return None,
        };
        let field = |at: usize| Some(usize::from(u16::from_be_bytes(*ip.get(at..)?.first_chunk()?)));
        let mut addresses = [[0u8; 16]; 2];
        let (protocol, id, transport) = match (version, *ip.first()?) {
            (4, 0x45) if field(6)? & 0x3fff == 0 => {
                let transport = ip.get(20..field(2)?)?;
                addresses[0][12..].copy_from_slice(&ip[12..16]);
                addresses[1][12..].copy_from_slice(&ip[16..20]);
                (ip[9], u16::from_ne_bytes([ip[4], ip[5]]), transport)
            }
            (6, 0x60..0x70) => {
                let transport = ip.get(40..40 + field(4)?)?;
                addresses.as_flattened_mut().copy_from_slice(&ip[8..40]);
                (ip[6], 0, transport)
            }
            _ => return None,
        };
        let (mut start, len) = ([0; TRANSPORT_BYTES], transport.len());
        start[..len.min(TRANSPORT_BYTES)].copy_from_slice(&transport[..len.min(TRANSPORT_BYTES)]);
        let (header_len, flags) = match protocol {
            TCP if start[12] >> 4 >= 5 => (usize::from(start[12] >> 4) * 4, start[13]),
            UDP => (8, 0),
            _ => return None,
        };
        let payload_len = len.checked_sub(header_len)?;
        let (addresses, ports): ([[u64; 2]; 2], [u16; 16]) = (bytemuck::cast(addresses), bytemuck::cast(start));
        let direction = usize::from((addresses[0], ports[0]) > (addresses[1], ports[1]));
        let ([a, b], [c, d]) = (addresses[direction], addresses[1 - direction]);
        let kind = u64::from(protocol) << 32 | u64::from(version == 6) << 40;
        let (words, numbers): ([u64; 4], [u32; 8]) = (bytemuck::cast(start), bytemuck::cast(start));
        Some(Self {
            key: Key([a, b, c, d, u64::from(ports[direction]) | u64::from(ports[1 - direction]) << 16 | kind]),
            direction,
            printed: [words[0], words[1], words[2], words[3], u64::from(id) << 32 | len as u64],
            is_boundary: flags & FIN_SYN_RST != 0,
            numbers: [u32::from_be(numbers[1]).wrapping_add(payload_len as u32), u32::from_be(numbers[2])],
        })
    }
}

/// The IP version that the EtherType names, and what follows.
fn behind_tags(mut rest: &[u8]) -> Option<(u8, &[u8])> {
    for _ in 0..2 {
        if let [0x81, 0x00, _, _, inner @ ..] | [0x88, 0xa8, _, _, inner @ ..] = rest {
            rest = inner;
        }
    }
    match rest {
        [0x08, 0x00, ip @ ..] => Some((4, ip)),
        [0x86, 0xdd, ip @ ..] => Some((6, ip)),
        _ => None,
    }
}
