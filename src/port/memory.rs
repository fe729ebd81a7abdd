//! Packets in ordinary memory.

use crate::batch::{Batch, Descriptor};

/// Packets in order, with their bytes side by side.
#[derive(Debug, Default, Clone)]
pub struct Packets {
    bytes: Vec<u8>,
    /// Each with where its bytes start, which may not fit its own `offset`.
    descriptors: Vec<(Descriptor, usize)>,
}

impl Packets {
    /// Copies a packet in. The descriptor gives its time, wire length, link type and flags.
    pub fn push(&mut self, descriptor: Descriptor, bytes: &[u8]) {
        let cap_len = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        self.descriptors.push((Descriptor { offset: 0, prefix_len: 0, cap_len, ..descriptor }, self.bytes.len()));
        self.bytes.extend_from_slice(bytes);
    }

    pub fn len(&self) -> usize {
        self.descriptors.len()
    }

    pub fn is_empty(&self) -> bool {
        self.descriptors.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Descriptor, &[u8])> {
        self.descriptors.iter().map(|&(packet, start)| (packet, &self.bytes[start..][..packet.cap_len as usize]))
    }
}

impl<'a> FromIterator<(Descriptor, &'a [u8])> for Packets {
    fn from_iter<I: IntoIterator<Item = (Descriptor, &'a [u8])>>(all: I) -> Self {
        let mut packets = Self::default();
        all.into_iter().for_each(|(descriptor, bytes)| packets.push(descriptor, bytes));
        packets
    }
}

/// False where the packet does not fit.
pub fn add_packet(batch: &mut Batch, &(descriptor, bytes): &(Descriptor, &[u8])) -> bool {
    let descriptor = Descriptor { cap_len: bytes.len().try_into().unwrap_or(u32::MAX), ..descriptor };
    let is_added = batch.filler().reserve(&[], descriptor).map(|room| room.copy_from_slice(bytes)).is_some();
    if is_added && !batch.origin.link_types.contains(&descriptor.link_type) {
        batch.origin.link_types.push(descriptor.link_type);
    }
    is_added
}
