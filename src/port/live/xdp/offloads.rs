//! AF_XDP carries only finished frames. This spots those that are not, and finishes those from other kinds of port.

use crate::batch::LINK_ETHERNET;
use crate::port::live::ethernet::field;
use crate::port::live::ip::{Layers, TCP, TCP_CHECKSUM, UDP, UDP_CHECKSUM, finish_checksum, fold, sum};
use crate::port::live::offload::Offload;

/// Whether a TCP or UDP checksum is wrong, and holds just the pseudo-header's sum.
pub fn has_unfinished_checksum(frame: &[u8]) -> bool {
    let check = |layers: Layers| {
        let segment = layers.segment(frame)?;
        let checksum = match layers.protocol {
            TCP => field(segment, TCP_CHECKSUM)?,
            UDP => field(segment, UDP_CHECKSUM)?,
            _ => return None,
        };
        let pseudo_sum = layers.pseudo_sum(frame) + segment.len() as u32;
        Some(checksum == fold(pseudo_sum) && fold(pseudo_sum + sum(segment)) != 0xffff)
    };
    Layers::of(frame, LINK_ETHERNET).and_then(check).unwrap_or(false)
}

/// A frame of at most 64 KiB as it goes on the wire: itself, or a copy in `scratch` with its checksum finished.
pub fn finished<'a>(frame: &'a [u8], offload: Offload, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let offset = offload.checksum_offset();
    let Some(start) = offload.checksum_start().filter(|start| start + offset + 2 <= frame.len()) else { return frame };
    scratch.clear();
    scratch.extend_from_slice(frame);
    finish_checksum(&mut scratch[start..], offset);
    scratch
}
