//! Packs the starts of a batch's packets together, for a chain that reads only headers.

use crate::batch::{Batch, Descriptor, LINK_ETHERNET};

/// Ethernet, two tags, the longest IPv4 header and the longest TCP header.
pub const PLAIN_HEADERS: usize = 14 + 8 + 60 + 60;

/// Fills `packed` with the same packets, less their payloads. Lengths stay as they are, so the parser gives
/// the same fields. Returns how many bytes to upload.
pub fn pack(batch: &Batch, packed: &mut Batch) -> usize {
    packed.clear();
    let mut filler = packed.filler();
    let mut used = 0;
    for descriptor in batch.descriptors() {
        let packet = batch.packet(descriptor);
        let is_plain = descriptor.link_type == LINK_ETHERNET && has_plain_headers(packet);
        let kept = if is_plain { packet.len().min(PLAIN_HEADERS) } else { packet.len() };
        filler.bytes[used..used + kept].copy_from_slice(&packet[..kept]);
        // No packet moves towards the end, so each still fits.
        let _ = filler.describe(Descriptor { offset: used as u32, ..*descriptor });
        used += kept;
    }
    used
}

/// Whether the parser is sure to stop within [`PLAIN_HEADERS`].
fn has_plain_headers(frame: &[u8]) -> bool {
    let mut rest = frame.get(12..).unwrap_or_default();
    for _ in 0..2 {
        if let [0x81, 0x00, _, _, inner @ ..] | [0x88, 0xa8, _, _, inner @ ..] = rest {
            rest = inner;
        }
    }
    matches!(rest, [0x08, 0x00, ..] | [0x86, 0xdd, _, _, _, _, _, _, 6 | 17 | 58, ..])
}
