//! The tunnels around a super-frame's packet, whose headers each of its parts needs a fitted copy of.

use crate::port::live::ethernet::field;
use crate::port::live::ip::{
    ETHERTYPE_IPV4, ETHERTYPE_IPV6, Layers, UDP, UDP_CHECKSUM, UDP_HEADER_LEN, UDP_LEN, finish_checksum, fold, set,
};

const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const GRE: u8 = 47;

/// What GRE and Geneve call an Ethernet frame.
const ETHERTYPE_BRIDGED: u16 = 0x6558;
/// Where both of them name what they carry.
const CARRIED_TYPE: usize = 2;

const GRE_WORD: usize = 4;
const GRE_CHECKSUM: usize = 4;
const GRE_HAS_CHECKSUM: u16 = 0x8000;
const GRE_HAS_KEY: u16 = 0x2000;

const VXLAN_LEN: usize = 8;
const GENEVE_MIN_LEN: usize = 8;

/// An IP header, and what joins it to the next one.
#[derive(Debug, Clone, Copy)]
pub struct Tunnel {
    outer: Layers,
    has_checksum: bool,
}

impl Tunnel {
    /// The tunnel that starts at `outer`, and the packet in it. `None` unless its header can be repeated.
    pub fn enter(frame: &[u8], outer: Layers) -> Option<(Self, Layers)> {
        let start = outer.transport;
        let (has_checksum, inner) = match outer.protocol {
            IPV4_IN_IP => (false, carried(frame, start, ETHERTYPE_IPV4)?),
            IPV6_IN_IP => (false, carried(frame, start, ETHERTYPE_IPV6)?),
            GRE => {
                // Sequence numbers cannot be made up.
                let flags = field(frame, start).filter(|flags| flags & !(GRE_HAS_CHECKSUM | GRE_HAS_KEY) == 0)?;
                let end = start + GRE_WORD * (1 + flags.count_ones() as usize);
                (flags & GRE_HAS_CHECKSUM != 0, carried(frame, end, field(frame, start + CARRIED_TYPE)?)?)
            }
            UDP => (field(frame, start + UDP_CHECKSUM)? != 0, carried_by_udp(frame, start + UDP_HEADER_LEN)?),
            _ => return None,
        };
        Some((Self { outer, has_checksum }, inner))
    }

    /// Makes a copy of its headers describe `part`, which has `index` parts before it. What it carries must be final.
    pub fn fit(&self, part: &mut [u8], index: u16) {
        self.outer.fit_ip_header(part, index);
        let pseudo_sum = self.outer.pseudo_sum(part);
        let header = &mut part[self.outer.transport..];
        let (checksum, seed) = if self.outer.protocol == UDP {
            let len = header.len() as u16;
            set(header, UDP_LEN, len);
            (UDP_CHECKSUM, fold(pseudo_sum + u32::from(len)))
        } else {
            (GRE_CHECKSUM, 0)
        };
        if self.has_checksum {
            set(header, checksum, seed);
            finish_checksum(header, checksum);
        }
    }
}

/// Geneve and VXLAN may use any port, so they are told apart by where a packet turns up.
fn carried_by_udp(frame: &[u8], start: usize) -> Option<Layers> {
    let geneve = || {
        // The top two bits are the version, which is 0.
        let option_words = frame.get(start).filter(|&&byte| byte < 0x40)?;
        carried(frame, start + GENEVE_MIN_LEN + usize::from(*option_words) * 4, field(frame, start + CARRIED_TYPE)?)
    };
    geneve().or_else(|| carried(frame, start + VXLAN_LEN, ETHERTYPE_BRIDGED))
}

/// The packet or frame at `start`, if it is IP and ends where the super-frame does.
fn carried(frame: &[u8], start: usize, ethertype: u16) -> Option<Layers> {
    let layers = match ethertype {
        ETHERTYPE_BRIDGED => Layers::of_frame_at(frame, start)?,
        ETHERTYPE_IPV4 | ETHERTYPE_IPV6 => Layers::at(frame, start)?,
        _ => return None,
    };
    (layers.transport + layers.segment(frame)?.len() == frame.len()).then_some(layers)
}
