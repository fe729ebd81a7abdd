//! Captures built byte by byte, with none of the code under test, and the packets that they hold.

use std::io::Write;

use fastrand::Rng;

use super::Packet;
use crate::decompress::Compression;

pub const MICRO: u32 = 0xa1b2_c3d4;
pub const NANO: u32 = 0xa1b2_3c4d;
pub const MODIFIED: u32 = 0xa1b2_cd34;
pub const COMPRESSIONS: [Compression; 3] = [Compression::Gzip, Compression::Zstd, Compression::Lz4];

#[derive(Default)]
pub struct Sample {
    pub bytes: Vec<u8>,
    pub packets: Vec<Packet>,
    /// Where each header, record or block ends, and how many packets lie before that.
    pub boundaries: Vec<(usize, usize)>,
    big: bool,
    magic: u32,
    /// Link type, ticks in a second, and offset in seconds.
    interfaces: Vec<(u16, u128, u64)>,
}

impl Sample {
    pub fn pcap(big: bool, magic: u32, link: u32) -> Self {
        let mut sample = Self { big, magic, ..Self::default() };
        sample.interfaces.push((link as u16, if magic == NANO { 1_000_000_000 } else { 1_000_000 }, 0));
        sample.push(&sample.numbers(&[(magic.into(), 4), (2, 2), (4, 2), (0, 8), (262_144, 4), (link.into(), 4)]));
        sample
    }

    pub fn record(&mut self, ticks: u64, bytes: &[u8], wire_len: u32) {
        let per_second = self.interfaces[0].1 as u64;
        let fields = [ticks / per_second, ticks % per_second, bytes.len() as u64, wire_len.into()];
        let extra: &[u8] = if self.magic == MODIFIED { &[7; 8] } else { &[] };
        self.expect(0, ticks, bytes, wire_len);
        self.push(&[&self.numbers(&fields.map(|field| (field, 4))), extra, bytes].concat());
    }

    pub fn section(&mut self, big: bool) {
        self.big = big;
        self.interfaces.clear();
        self.block(0x0a0d_0d0a, &self.numbers(&[(0x1a2b_3c4d, 4), (1, 2), (0, 2), (u64::MAX, 8)]));
    }

    pub fn interface(&mut self, link_type: u16, resolution: u8, offset: u64) {
        let base: u128 = if resolution < 128 { 10 } else { 2 };
        self.interfaces.push((link_type, base.pow(u32::from(resolution & 127)), offset));
        let head = self.numbers(&[(link_type.into(), 2), (0, 2), (0, 4), (9, 2), (1, 2)]);
        let tail = self.numbers(&[(14, 2), (8, 2), (offset, 8), (0, 4)]);
        self.block(1, &[head, vec![resolution, 0, 0, 0], tail].concat());
    }

    /// An enhanced (6) or obsolete (2) packet block, with a comment.
    pub fn packet_block(&mut self, kind: u32, id: usize, ticks: u64, bytes: &[u8], wire_len: u32) {
        let mut body = self.numbers(&[(id as u64, if kind == 6 { 4 } else { 2 })]);
        body.resize(4, 9);
        let fields = [ticks >> 32, ticks, bytes.len() as u64, wire_len.into()];
        body.extend(self.numbers(&fields.map(|field| (field, 4))));
        body.extend(bytes);
        body.resize(body.len().next_multiple_of(4), 0);
        body.extend([self.numbers(&[(1, 2), (4, 2)]), b"note".to_vec(), vec![0; 4]].concat());
        self.expect(id, ticks, bytes, wire_len);
        self.block(kind, &body);
    }

    pub fn simple_block(&mut self, bytes: &[u8]) {
        let link_type = self.interfaces[0].0;
        self.packets.push(Packet { timestamp: 0, wire_len: bytes.len() as u32, link_type, bytes: bytes.to_vec() });
        self.block(3, &[&self.numbers(&[(bytes.len() as u64, 4)]), bytes].concat());
    }

    pub fn block(&mut self, kind: u32, body: &[u8]) {
        let mut body = body.to_vec();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = self.numbers(&[(body.len() as u64 + 12, 4)]);
        self.push(&[self.numbers(&[(kind.into(), 4)]), len.clone(), body, len].concat());
    }

    /// An Ethernet pcap with payloads of every awkward kind.
    pub fn random_pcap(rng: &mut Rng, records: usize, longest: usize) -> Self {
        let mut sample = Self::pcap(rng.bool(), [MICRO, NANO, MODIFIED][rng.usize(..3)], 1);
        let empty_only = rng.u8(..8) == 0;
        for _ in 0..records {
            let bytes = if empty_only { Vec::new() } else { sample.payload(rng, longest) };
            sample.record(rng.u64(..1 << 51), &bytes, wire_len(rng, &bytes));
        }
        sample
    }

    /// Sections, interfaces and blocks of every kind, in any order.
    pub fn random_pcapng(rng: &mut Rng, blocks: usize, longest: usize) -> Self {
        let mut sample = Self::default();
        sample.section(rng.bool());
        let variety = rng.u32(10..300);
        for _ in 0..blocks {
            let bytes = sample.payload(rng, longest);
            match if sample.interfaces.is_empty() { 1 } else { rng.u32(..variety) } {
                0 => sample.section(rng.bool()),
                1 => {
                    let resolution = [3, 6, 9, 12, 128 + 10, 128 + 32][rng.usize(..6)];
                    sample.interface([1, 101, 113][rng.usize(..3)], resolution, rng.u64(..1000));
                }
                2 => sample.block([4, 5, 10, 0xbad][rng.usize(..4)], &bytes),
                3 => sample.simple_block(&bytes),
                choice => {
                    let (kind, id) = (if choice == 4 { 2 } else { 6 }, rng.usize(..sample.interfaces.len()));
                    sample.packet_block(kind, id, rng.u64(..1 << 41), &bytes, wire_len(rng, &bytes));
                }
            }
        }
        sample
    }

    pub fn random(rng: &mut Rng, records: usize, longest: usize) -> Self {
        if rng.bool() { Self::random_pcap(rng, records, longest) } else { Self::random_pcapng(rng, records, longest) }
    }

    /// Nothing, zeros, noise, or a piece of this very capture, whose records mislead a guess.
    fn payload(&self, rng: &mut Rng, longest: usize) -> Vec<u8> {
        let len = rng.usize(..=longest);
        match rng.u8(..8) {
            0 => Vec::new(),
            1 => vec![0; len],
            2..6 => (0..len.min(40)).map(|_| rng.u8(..)).collect(),
            _ => self.bytes[rng.usize(..self.bytes.len())..].iter().copied().take(len).collect(),
        }
    }

    fn expect(&mut self, id: usize, ticks: u64, bytes: &[u8], wire_len: u32) {
        let (link_type, per_second, offset) = self.interfaces[id];
        let timestamp = (u128::from(ticks) * 1_000_000_000 / per_second) as u64 + offset * 1_000_000_000;
        self.packets.push(Packet { timestamp, wire_len, link_type, bytes: bytes.to_vec() });
    }

    fn push(&mut self, record: &[u8]) {
        self.bytes.extend(record);
        self.boundaries.push((self.bytes.len(), self.packets.len()));
    }

    /// Values and their widths.
    fn numbers(&self, numbers: &[(u64, usize)]) -> Vec<u8> {
        let stored = |&(value, width): &(u64, usize)| match self.big {
            true => value.to_be_bytes()[8 - width..].to_vec(),
            false => value.to_le_bytes()[..width].to_vec(),
        };
        numbers.iter().flat_map(stored).collect()
    }
}

/// Sometimes less than what was captured.
fn wire_len(rng: &mut Rng, bytes: &[u8]) -> u32 {
    if rng.u8(..20) == 0 { rng.u32(..3000) } else { bytes.len() as u32 }
}

/// One member or frame, with a block for each piece, and where each of those blocks ends.
pub fn compress(compression: Compression, pieces: &[&[u8]]) -> (Vec<u8>, Vec<usize>) {
    fn feed<W: Write>(encoder: &mut W, pieces: &[&[u8]], stored: fn(&W) -> &Vec<u8>) -> Vec<usize> {
        let end = |piece: &&[u8]| {
            encoder.write_all(piece).and_then(|()| encoder.flush()).unwrap();
            stored(encoder).len()
        };
        pieces.iter().map(end).collect()
    }
    match compression {
        Compression::Gzip => {
            let mut encoder = flate2::GzBuilder::new().filename("a.pcap").write(Vec::new(), Default::default());
            let ends = feed(&mut encoder, pieces, |encoder| encoder.get_ref());
            (encoder.finish().unwrap(), ends)
        }
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
            encoder.include_checksum(true).unwrap();
            let ends = feed(&mut encoder, pieces, |encoder| encoder.get_ref());
            (encoder.finish().unwrap(), ends)
        }
        Compression::Lz4 => {
            let frame = lz4_flex::frame::FrameInfo::new().content_checksum(true);
            let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
            let ends = feed(&mut encoder, pieces, |encoder| encoder.get_ref());
            (encoder.finish().unwrap(), ends)
        }
    }
}
