//! Cuts a TCP super-frame, bare or in tunnels, into finished frames.

use std::slice::Chunks;

use super::tunnel::Tunnel;
use crate::batch::LINK_ETHERNET;
use crate::port::live::ethernet::field;
use crate::port::live::ip::{Layers, TCP, TCP_CHECKSUM, finish_checksum, fold, set, tcp_header_len};
use crate::port::live::offload::Offload;

const TCP_MIN_LEN: usize = 20;
const TCP_SEQUENCE: usize = 4;
const TCP_FLAGS: usize = 13;
const FIN_AND_PSH: u8 = 0x09;
const CWR: u8 = 0x80;

/// Linux itself makes super-frames with one at most.
const MOST_TUNNELS: usize = 2;

/// The frames that a TCP super-frame stands for.
pub struct Segments<'a> {
    /// From the outside in.
    tunnels: [Option<Tunnel>; MOST_TUNNELS],
    layers: Layers,
    headers: &'a [u8],
    payloads: Chunks<'a, u8>,
    /// The pseudo-header's sum, without its length.
    pseudo_sum: u32,
    sequence: u32,
    written: u16,
}

impl<'a> Segments<'a> {
    /// As [`Self::on_link`], for Ethernet.
    pub fn of(frame: &'a [u8], offload: Offload) -> Option<Self> {
        Self::on_link(LINK_ETHERNET, frame, offload)
    }

    /// `None` unless it is a super-frame of at most 64 KiB of TCP, over IP and known tunnels.
    pub fn on_link(link_type: u16, frame: &'a [u8], offload: Offload) -> Option<Self> {
        let payload_len = offload.segment_size()?;
        let outermost = Layers::of(frame, link_type)?;
        let (mut layers, mut tunnels) = (outermost, [None; MOST_TUNNELS]);
        let mut free = tunnels.iter_mut();
        while layers.protocol != TCP {
            let (tunnel, inner) = Tunnel::enter(frame, layers)?;
            (*free.next()?, layers) = (Some(tunnel), inner);
        }
        let header_len = tcp_header_len(frame, layers.transport).filter(|&len| len >= TCP_MIN_LEN)?;
        let (headers, payload) = frame.split_at_checked(layers.transport + header_len)?;
        let tcp = &headers[layers.transport..];
        let tcp_len = u16::try_from(tcp.len() + payload.len()).ok()?;
        let longest_packet = headers.len() - outermost.ip + payload_len.min(payload.len());
        if payload.is_empty() || longest_packet > usize::from(u16::MAX) {
            return None;
        }
        let pseudo_sum = match offload.checksum_start() {
            // The sender's own sum knows the final destination of a source-routed packet.
            Some(start) if start == layers.transport => u32::from(field(tcp, TCP_CHECKSUM)?) + u32::from(!tcp_len),
            Some(_) => return None,
            // GRO has kept a list of the parts.
            None => layers.pseudo_sum(frame),
        };
        let sequence = u32::from_be_bytes(*tcp[TCP_SEQUENCE..].first_chunk()?);
        Some(Self { tunnels, layers, headers, payloads: payload.chunks(payload_len), pseudo_sum, sequence, written: 0 })
    }

    /// Makes `frame` the next one. False if there is none.
    pub fn write_next(&mut self, frame: &mut Vec<u8>) -> bool {
        let Some(payload) = self.payloads.next() else { return false };
        frame.clear();
        frame.extend_from_slice(self.headers);
        frame.extend_from_slice(payload);
        self.layers.fit_ip_header(frame, self.written);
        let tcp = &mut frame[self.layers.transport..];
        tcp[TCP_SEQUENCE..][..4].copy_from_slice(&self.sequence.to_be_bytes());
        if self.written > 0 {
            tcp[TCP_FLAGS] &= !CWR;
        }
        if self.payloads.len() > 0 {
            tcp[TCP_FLAGS] &= !FIN_AND_PSH;
        }
        set(tcp, TCP_CHECKSUM, fold(self.pseudo_sum + tcp.len() as u32));
        finish_checksum(tcp, TCP_CHECKSUM);
        // A tunnel's checksum covers all that is inside it.
        self.tunnels.iter().rev().flatten().for_each(|tunnel| tunnel.fit(frame, self.written));
        self.sequence = self.sequence.wrapping_add(payload.len() as u32);
        self.written = self.written.wrapping_add(1);
        true
    }
}
