//! The pcap format: one file header, then records.

use std::io::{self, Write};

use super::clock::NANOS_PER_SECOND;
use super::walk::{Halt, MAX_RECORD, Record, TOO_LONG, portable_link_type};
use crate::batch::{ByteOrder, Descriptor, PcapLayout};

pub const HEADER_LEN: usize = 24;
/// What tcpdump uses for "whole packets".
pub const USUAL_SNAP_LEN: u32 = 262_144;

const MAGIC_MICRO: u32 = 0xa1b2_c3d4;
const MAGIC_NANO: u32 = 0xa1b2_3c4d;
const MAGIC_MODIFIED: u32 = 0xa1b2_cd34;

const VERSION_MAJOR: usize = 4;
const VERSION_MINOR: usize = 6;
const SNAP_LEN: usize = 16;
const LINK: usize = 20;

const SECONDS: usize = 0;
const FRACTION: usize = 4;
const CAP_LEN: usize = 8;
const WIRE_LEN: usize = 12;
const RECORD_HEADER_LEN: usize = 16;
const MODIFIED_RECORD_HEADER_LEN: usize = 24;

/// A pcap file's header.
#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub layout: PcapLayout,
    pub snap_len: u32,
    pub link_type: u16,
    /// The upper half of the link field, which says whether frames end in a checksum.
    pub fcs_bits: u16,
}

/// The layout that a file's first bytes announce, if they are pcap's.
pub fn layout(start: &[u8]) -> Option<PcapLayout> {
    let start = start.get(..4)?;
    [ByteOrder::Little, ByteOrder::Big].into_iter().find_map(|order| {
        let magic = order.u32_at(start, 0);
        let layout = PcapLayout { order, nanoseconds: magic == MAGIC_NANO, modified: magic == MAGIC_MODIFIED };
        matches!(magic, MAGIC_MICRO | MAGIC_NANO | MAGIC_MODIFIED).then_some(layout)
    })
}

impl Header {
    /// Parses at least [`HEADER_LEN`] bytes. `None` for a version whose records differ.
    pub fn parse(layout: PcapLayout, bytes: &[u8]) -> Option<Self> {
        let order = layout.order;
        let link = order.u32_at(bytes, LINK);
        (order.u16_at(bytes, VERSION_MAJOR) == 2 && order.u16_at(bytes, VERSION_MINOR) >= 3).then(|| Self {
            layout,
            snap_len: order.u32_at(bytes, SNAP_LEN),
            link_type: portable_link_type(link as u16),
            fcs_bits: (link >> 16) as u16,
        })
    }

    /// A function that parses the record at the start of a slice.
    pub(super) fn records<const BIG: bool>(&self) -> impl Fn(&[u8]) -> Result<Record, Halt> {
        let (header_len, tick, link_type) = (self.record_header_len(), tick(self.layout), self.link_type);
        move |bytes| {
            let order = ByteOrder::big_if(BIG);
            if bytes.len() < RECORD_HEADER_LEN {
                return Err(Halt::Short(header_len));
            }
            let cap_len = order.u32_at(bytes, CAP_LEN);
            if cap_len as usize > MAX_RECORD - header_len {
                return Err(Halt::Damaged(TOO_LONG));
            }
            let len = header_len + cap_len as usize;
            if bytes.len() < len {
                return Err(Halt::Short(len));
            }
            let (seconds, fraction) = (order.u32_at(bytes, SECONDS), order.u32_at(bytes, FRACTION));
            let packet = Descriptor {
                timestamp: u64::from(seconds) * NANOS_PER_SECOND + u64::from(fraction) * tick,
                offset: 0,
                cap_len,
                wire_len: order.u32_at(bytes, WIRE_LEN),
                link_type,
                prefix_len: header_len as u8,
                flags: order.flags(),
            };
            Ok(Record { len, packet: Some(packet) })
        }
    }

    /// The length of the record at the start of `bytes`, if it looks like one that a sniffer wrote.
    pub(super) fn likely_record(&self, bytes: &[u8]) -> Option<usize> {
        let header = bytes.get(..RECORD_HEADER_LEN)?;
        let field = |at| self.layout.order.u32_at(header, at);
        let likely = (1..=field(WIRE_LEN)).contains(&field(CAP_LEN))
            && field(WIRE_LEN) as usize <= MAX_RECORD
            && u64::from(field(FRACTION)) * tick(self.layout) < NANOS_PER_SECOND;
        likely.then(|| self.record_header_len() + field(CAP_LEN) as usize)
    }

    fn record_header_len(&self) -> usize {
        if self.layout.modified { MODIFIED_RECORD_HEADER_LEN } else { RECORD_HEADER_LEN }
    }

    /// Starts a file. The modified layout is never written.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let order = self.layout.order;
        let magic = if self.layout.nanoseconds { MAGIC_NANO } else { MAGIC_MICRO };
        let link = u32::from(self.fcs_bits) << 16 | u32::from(self.link_type);
        out.write_all(order.words([magic, order.halves(2, 4), 0, 0, self.snap_len, link]).as_flattened())
    }
}

/// Writes one record. A time past the format's end, in 2106, gets its last second.
pub fn write_record(
    out: &mut impl Write,
    layout: PcapLayout,
    timestamp: u64,
    wire_len: u32,
    packet: &[u8],
) -> io::Result<()> {
    let seconds = u32::try_from(timestamp / NANOS_PER_SECOND).unwrap_or(u32::MAX);
    let nanoseconds = (timestamp % NANOS_PER_SECOND) as u32;
    let fraction = if layout.nanoseconds { nanoseconds } else { nanoseconds / 1000 };
    out.write_all(layout.order.words([seconds, fraction, packet.len() as u32, wire_len]).as_flattened())?;
    out.write_all(packet)
}

/// Nanoseconds in one unit of a record's fraction.
fn tick(layout: PcapLayout) -> u64 {
    if layout.nanoseconds { 1 } else { 1000 }
}
