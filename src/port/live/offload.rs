//! The `virtio_net_hdr` that carries a frame's checksum and segmentation state.

use bytemuck::{Pod, Zeroable};

use super::ethernet::{ADDRESSES_LEN, TAG_LEN};
use super::ip::{Layers, TCP, UDP, tcp_header_len};
use crate::batch::Descriptor;

const NEEDS_CSUM: u8 = 1;

const GSO_NONE: u8 = 0;
const GSO_TCPV4: u8 = 1;
const GSO_TCPV6: u8 = 4;
const GSO_UDP_L4: u8 = 5;
const GSO_ECN: u8 = 0x80;

/// Work that the kernel has left for the egress device. Packet sockets use the host's byte order.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Offload {
    flags: u8,
    gso_type: u8,
    /// How much of the frame the kernel should copy into one piece.
    pub hdr_len: u16,
    gso_size: u16,
    csum_start: u16,
    csum_offset: u16,
}

impl Offload {
    pub const LEN: usize = size_of::<Self>();

    /// Reads the header from the first [`Self::LEN`] bytes, which must be there.
    pub fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&bytes[..Self::LEN])
    }

    /// Writes the header over the first [`Self::LEN`] bytes, which must be there.
    pub fn write(&self, bytes: &mut [u8]) {
        bytes[..Self::LEN].copy_from_slice(bytemuck::bytes_of(self));
    }

    /// A single packet whose checksum, `offset` bytes into the header at `start`, is yet to be finished.
    pub fn pending_checksum(start: u16, offset: u16) -> Self {
        Self { flags: NEEDS_CSUM, csum_start: start, csum_offset: offset, ..Self::default() }
    }

    /// Where the header with the unfinished checksum starts, if there is one.
    pub fn checksum_start(&self) -> Option<usize> {
        (self.flags & NEEDS_CSUM != 0).then_some(self.csum_start.into())
    }

    /// Where the unfinished checksum lies in that header.
    pub fn checksum_offset(&self) -> usize {
        self.csum_offset.into()
    }

    pub fn descriptor_flags(&self) -> u8 {
        if self.checksum_start().is_some() { Descriptor::CHECKSUM_PENDING } else { 0 }
    }

    pub fn is_super_frame(&self) -> bool {
        self.gso_type != GSO_NONE
    }

    /// For a UDP super-frame, the payload length of every datagram but the last.
    pub fn datagram_size(&self) -> Option<usize> {
        (self.gso_type & !GSO_ECN == GSO_UDP_L4 && self.gso_size != 0).then_some(self.gso_size.into())
    }

    /// For a TCP super-frame, the payload length of every segment but the last.
    pub fn segment_size(&self) -> Option<usize> {
        (matches!(self.gso_type & !GSO_ECN, GSO_TCPV4 | GSO_TCPV6) && self.gso_size != 0)
            .then_some(self.gso_size.into())
    }

    /// For a TCP super-frame, the length of the longest frame that it becomes on the wire.
    pub fn tcp_segment_len(&self, frame: &[u8]) -> Option<usize> {
        let (payload_len, tcp) = (self.segment_size()?, self.checksum_start()?);
        Some(frame.len().min(tcp + tcp_header_len(frame, tcp)? + payload_len))
    }

    /// Whether this header says enough for the kernel to cut the super-frame up. It has no word for a tunnel, and the
    /// kernel discards such a frame after it has reported success.
    pub fn describes(&self, frame: &[u8], link_type: u16) -> bool {
        let protocol = if self.segment_size().is_some() { TCP } else { UDP };
        Layers::of(frame, link_type).is_some_and(|layers| {
            layers.protocol == protocol && self.checksum_start().is_none_or(|start| start == layers.transport)
        })
    }
}

/// Puts back the VLAN tag that the kernel took out. `room` holds [`TAG_LEN`] spare bytes, an offload
/// header and an Ethernet frame; afterwards it holds the header and the tagged frame.
pub fn restore_tag(room: &mut [u8], tag: [u8; TAG_LEN]) {
    let mut offload = Offload::read(&room[TAG_LEN..]);
    if offload.checksum_start().is_some() {
        offload.csum_start = offload.csum_start.saturating_add(TAG_LEN as u16);
    }
    if offload.hdr_len != 0 {
        offload.hdr_len = offload.hdr_len.saturating_add(TAG_LEN as u16);
    }
    offload.write(room);
    let frame = &mut room[Offload::LEN..];
    frame.copy_within(TAG_LEN..TAG_LEN + ADDRESSES_LEN, 0);
    frame[ADDRESSES_LEN..][..TAG_LEN].copy_from_slice(&tag);
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAG: [u8; 4] = [0x88, 0xa8, 0xe0, 0x00];

    fn tagged(offload: Offload) -> (Offload, Vec<u8>) {
        let mut room = [&[0xff; TAG_LEN], bytemuck::bytes_of(&offload), b"dstdstsrcsrc\x08\x00rest"].concat();
        restore_tag(&mut room, TAG);
        (Offload::read(&room), room[Offload::LEN..].to_vec())
    }

    #[test]
    fn a_restored_tag_follows_the_addresses() {
        assert_eq!(
            tagged(Offload::default()),
            (Offload::default(), b"dstdstsrcsrc\x88\xa8\xe0\x00\x08\x00rest".into())
        );
    }

    #[test]
    fn a_restored_tag_moves_the_offsets_behind_it() {
        let before = Offload { gso_type: GSO_TCPV4, hdr_len: 66, gso_size: 1448, ..Offload::pending_checksum(34, 16) };
        assert_eq!(tagged(before).0, Offload { hdr_len: 70, csum_start: 38, ..before });
    }

    #[test]
    fn a_tcp_segment_is_its_headers_and_one_payload() {
        let offload = Offload { gso_type: GSO_TCPV6 | GSO_ECN, gso_size: 1428, ..Offload::pending_checksum(54, 16) };
        let mut frame = vec![0; 9000];
        frame[54 + 12] = 8 << 4;
        assert_eq!(offload.tcp_segment_len(&frame), Some(1514));
        assert_eq!(offload.tcp_segment_len(&frame[..60]), None);
        assert_eq!(Offload::pending_checksum(54, 16).tcp_segment_len(&frame), None);
    }
}
