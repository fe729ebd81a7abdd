//! Splits a UDP super-frame into the datagrams that it stands for, so that each gets its own verdict.

use std::ops::Range;

use crate::batch::{Descriptor, Filler};
use crate::port::live::ethernet::field;
use crate::port::live::ip::{Layers, UDP, UDP_CHECKSUM, UDP_HEADER_LEN, UDP_LEN, fold, set};
use crate::port::live::offload::Offload;

/// The datagrams of one super-frame that are not in a batch yet.
pub struct Datagrams {
    /// What they all have in common: the time and the link type.
    template: Descriptor,
    layers: Layers,
    /// The pseudo-header's sum, without its length.
    pseudo_sum: u32,
    payload_len: usize,
    /// The payload that is left, as offsets in the super-frame.
    rest: Range<usize>,
    emitted: u16,
}

impl Datagrams {
    /// Finds the datagrams in a frame. `None` unless it is a super-frame of plain UDP over IP.
    pub fn of(frame: &[u8], offload: Offload, template: Descriptor) -> Option<Self> {
        let payload_len = offload.datagram_size()?;
        let layers = Layers::of(frame, template.link_type).filter(|layers| layers.protocol == UDP)?;
        let Layers { ip, transport: udp, .. } = layers;
        let rest = udp + UDP_HEADER_LEN..frame.len();
        if rest.is_empty() || rest.start + payload_len > ip + usize::from(u16::MAX) || udp > usize::from(u16::MAX) {
            return None;
        }
        let pseudo_sum = match offload.checksum_start() {
            // The sender's own sum knows the final destination of a source-routed packet.
            Some(start) if start == udp => {
                u32::from(field(frame, udp + UDP_CHECKSUM)?) + u32::from(!field(frame, udp + UDP_LEN)?)
            }
            // The datagrams are inside a tunnel.
            Some(_) => return None,
            None => layers.pseudo_sum(frame),
        };
        Some(Self { template, layers, pseudo_sum, payload_len, rest, emitted: 0 })
    }

    pub fn remaining(&self) -> usize {
        self.rest.len().div_ceil(self.payload_len)
    }

    /// Adds as many datagrams as fit, each behind its offload header. `frame` is the one given to [`Self::of`].
    pub fn emit(&mut self, frame: &[u8], filler: &mut Filler) {
        let headers = &frame[..self.layers.transport + UDP_HEADER_LEN];
        let offload = Offload::pending_checksum(self.layers.transport as u16, UDP_CHECKSUM as u16);
        for payload in frame[self.rest.clone()].chunks(self.payload_len) {
            let (start, len) = (filler.bytes_used(), headers.len() + payload.len());
            let descriptor = Descriptor {
                offset: (start + Offload::LEN) as u32,
                cap_len: len as u32,
                wire_len: len as u32,
                prefix_len: Offload::LEN as u8,
                flags: offload.descriptor_flags(),
                ..self.template
            };
            if !filler.describe(descriptor) {
                return;
            }
            offload.write(&mut filler.bytes[start..]);
            let datagram = &mut filler.bytes[start + Offload::LEN..][..len];
            datagram[..headers.len()].copy_from_slice(headers);
            datagram[headers.len()..].copy_from_slice(payload);
            self.fix_headers(datagram);
            self.rest.start += payload.len();
            self.emitted = self.emitted.wrapping_add(1);
        }
    }

    /// Makes a copy of the super-frame's headers describe one datagram.
    fn fix_headers(&self, datagram: &mut [u8]) {
        let udp = &mut datagram[self.layers.transport..];
        let udp_len = udp.len() as u16;
        set(udp, UDP_LEN, udp_len);
        set(udp, UDP_CHECKSUM, fold(self.pseudo_sum + u32::from(udp_len)));
        self.layers.fit_ip_header(datagram, self.emitted);
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use pnet::packet::ip::IpNextHeaderProtocols::Udp;
    use pnet::packet::{ipv4, ipv6, udp};

    use super::*;
    use crate::batch::LINK_RAW_IP;
    use crate::batch::{Batch, Capacity, LINK_ETHERNET};
    use crate::port::live::ip::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, IPV6_LEN, IPV6_NEXT_HEADER, sum};

    const V4: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 2, 255), Ipv4Addr::new(203, 0, 113, 254)];
    const V6: [Ipv6Addr; 2] = [Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1), Ipv6Addr::LOCALHOST];

    /// The headers in front of a datagram.
    #[derive(Debug)]
    struct Shape {
        /// `None` for raw IP.
        tags: Option<usize>,
        is_ipv4: bool,
        has_options: bool,
    }

    impl Shape {
        fn random(rng: &mut fastrand::Rng) -> Self {
            Self { tags: rng.usize(..4).checked_sub(1), is_ipv4: rng.bool(), has_options: rng.bool() }
        }

        fn template(&self) -> Descriptor {
            let link_type = if self.tags.is_some() { LINK_ETHERNET } else { LINK_RAW_IP };
            Descriptor { link_type, timestamp: 7, ..Descriptor::default() }
        }

        /// A finished frame, built by pnet.
        fn frame(&self, id: u16, payload: &[u8]) -> Vec<u8> {
            let mut datagram = udp::MutableUdpPacket::owned([&[1, 2, 3, 4, 0, 0, 0, 0], payload].concat()).unwrap();
            let udp_len = (UDP_HEADER_LEN + payload.len()) as u16;
            datagram.set_length(udp_len);
            let options = if self.has_options { 8 } else { 0 };
            let mut ip = vec![0; options + if self.is_ipv4 { 20 } else { 40 }];
            if self.is_ipv4 {
                datagram.set_checksum(udp::ipv4_checksum(&datagram.to_immutable(), &V4[0], &V4[1]));
                let mut header = ipv4::MutableIpv4Packet::new(&mut ip).unwrap();
                header.set_version(4);
                header.set_header_length(5 + options as u8 / 4);
                header.set_total_length(20 + options as u16 + udp_len);
                header.set_identification(id);
                header.set_next_level_protocol(Udp);
                header.set_source(V4[0]);
                header.set_destination(V4[1]);
                header.set_checksum(ipv4::checksum(&header.to_immutable()));
            } else {
                datagram.set_checksum(udp::ipv6_checksum(&datagram.to_immutable(), &V6[0], &V6[1]));
                let mut header = ipv6::MutableIpv6Packet::new(&mut ip).unwrap();
                header.set_version(6);
                header.set_payload_length(options as u16 + udp_len);
                header.set_source(V6[0]);
                header.set_destination(V6[1]);
                ip[if self.has_options { IPV6_LEN } else { IPV6_NEXT_HEADER }] = UDP;
            }
            let ethertype = if self.is_ipv4 { ETHERTYPE_IPV4 } else { ETHERTYPE_IPV6 }.to_be_bytes();
            let link = self.tags.map(|tags| [&[2; 12], &*[0x81, 0, 0, 5].repeat(tags), &ethertype].concat());
            [&link.unwrap_or_default(), &ip, pnet::packet::Packet::packet(&datagram)].concat()
        }

        /// A super-frame as a sender hands it over, or else as GRO does when it keeps a list of the parts.
        fn super_frame(&self, id: u16, payload: &[u8], size: u16, is_pending: bool) -> (Vec<u8>, Offload) {
            let mut frame = self.frame(id, payload);
            let udp = frame.len() - payload.len() - UDP_HEADER_LEN;
            if is_pending {
                let addresses = match self.is_ipv4 {
                    true => V4.map(|address| address.octets()).concat(),
                    false => V6.map(|address| address.octets()).concat(),
                };
                let pseudo_sum = fold(sum(&addresses) + u32::from(UDP) + (frame.len() - udp) as u32);
                set(&mut frame, udp + UDP_CHECKSUM, pseudo_sum);
            }
            let fields = [0, size, udp as u16, UDP_CHECKSUM as u16].map(u16::to_ne_bytes).concat();
            (frame, Offload::read(&[&[u8::from(is_pending), 5], &*fields].concat()))
        }
    }

    /// Splits into small batches, and finishes each checksum as a device would.
    fn split(frame: &[u8], offload: Offload, template: Descriptor) -> Option<Vec<Vec<u8>>> {
        let mut datagrams = Datagrams::of(frame, offload, template)?;
        let mut batch = Batch::new(0, Capacity { bytes: 4000, packets: 7 }).unwrap();
        let mut frames = Vec::new();
        while datagrams.remaining() > 0 {
            batch.clear();
            datagrams.emit(frame, &mut batch.filler());
            assert!(!batch.is_empty());
            for descriptor in batch.descriptors() {
                assert_eq!((descriptor.timestamp, descriptor.flags), (7, Descriptor::CHECKSUM_PENDING));
                let header = &batch.bytes()[descriptor.offset as usize - usize::from(descriptor.prefix_len)..];
                let start = Offload::read(header).checksum_start().unwrap();
                let mut frame = batch.packet(descriptor).to_vec();
                let checksum = pnet::util::checksum(&frame[start..], usize::MAX);
                set(&mut frame, start + UDP_CHECKSUM, checksum);
                frames.push(frame);
            }
        }
        Some(frames)
    }

    #[test]
    fn the_datagrams_are_those_that_pnet_builds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let shape = Shape::random(&mut rng);
            let (id, size) = (rng.u16(65_500..), rng.u16(1..1500));
            let payload: Vec<u8> = (0..rng.usize(1..usize::from(size) * 40)).map(|_| rng.u8(..)).collect();
            let (frame, offload) = shape.super_frame(id, &payload, size, rng.bool());
            let parts = payload.chunks(size.into()).zip(0..);
            let expected = parts.map(|(part, index)| shape.frame(id.wrapping_add(index), part)).collect();
            assert!(split(&frame, offload, shape.template()) == Some(expected), "{shape:?}, size {size}");
        }
    }

    #[test]
    fn a_damaged_super_frame_is_refused_or_split_within_bounds() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut refused = 0;
        for _ in 0..3000 {
            let shape = Shape::random(&mut rng);
            let (mut frame, offload) = shape.super_frame(0, &[0; 50], 20, rng.bool());
            let damaged = rng.usize(..frame.len() - 50);
            frame[damaged] = rng.u8(..);
            frame.truncate(rng.usize(..frame.len() * 2));
            refused += usize::from(split(&frame, offload, shape.template()).is_none());
        }
        assert!((500..2500).contains(&refused), "{refused} refused");
    }

    #[test]
    fn datagrams_inside_a_tunnel_are_left_whole() {
        let shape = Shape { tags: Some(0), is_ipv4: true, has_options: false };
        let (frame, _) = shape.super_frame(0, &[0; 3000], 1000, true);
        let (_, inner) = Shape { tags: Some(12), ..shape }.super_frame(0, &[0; 3000], 1000, true);
        assert_eq!(split(&frame, inner, shape.template()), None);
    }
}
