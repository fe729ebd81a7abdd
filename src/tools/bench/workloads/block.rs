//! A block of packets that is repeated to fill a capture, and which of them each filter should match.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::batch::LINK_ETHERNET;
use crate::error::{Error, Result};
use crate::port::Stop;
use crate::tools::bench::figures::{Figures, Selection};

/// Far more than a branch predictor can learn, with packets enough to reach all over the longest list.
const MOST_BYTES: u64 = 128 << 20;
const FILE_HEADER: [u32; 6] = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, 262_144, LINK_ETHERNET as u32];
const RECORD_HEADER: usize = 16;
/// 2026-01-01, so that equal seeds give equal files.
const FIRST_SECOND: u64 = 1_767_225_600;
/// A file system gains nothing from more.
const MOST_WRITERS: usize = 8;

/// A set of the kinds of filter that match a packet.
pub type Marks = u8;
pub const IN_PAYLOAD: Marks = 1;
pub const IN_IP_LIST: Marks = 2;
pub const IN_ACL: Marks = 4;
pub const IN_EXPR: Marks = 8;

/// Packets as a pcap file has them.
#[derive(Default)]
pub struct Records {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Records {
    pub fn push(&mut self, micros_since_1970: u64, frame: &[u8]) {
        let (seconds, micros, len) = (micros_since_1970 / 1_000_000, micros_since_1970 % 1_000_000, frame.len() as u32);
        self.starts.push(self.bytes.len());
        self.bytes.extend_from_slice([seconds as u32, micros as u32, len, len].map(u32::to_le_bytes).as_flattened());
        self.bytes.extend_from_slice(frame);
    }

    /// A microsecond after the one before.
    pub fn push_next(&mut self, frame: &[u8]) {
        self.push(FIRST_SECOND * 1_000_000 + self.starts.len() as u64, frame);
    }

    /// The frames' bytes.
    pub fn traffic(&self) -> u64 {
        (self.bytes.len() - RECORD_HEADER * self.starts.len()) as u64
    }

    /// The same packets, after those of all earlier copies and between other hosts. Checksums are not mended.
    fn moved(&self, copy: u64) -> Vec<u8> {
        let second_at = |start: usize| u32::from_le_bytes(std::array::from_fn(|index| self.bytes[start + index]));
        let seconds = || self.starts.iter().map(|&start| second_at(start));
        let span = (seconds().max().unwrap_or(0) - seconds().min().unwrap_or(0)).wrapping_add(1);
        let mut bytes = self.bytes.clone();
        let ends = self.starts.iter().skip(1).copied().chain([bytes.len()]);
        for (&start, end) in self.starts.iter().zip(ends) {
            let (header, frame) = bytes[start..end].split_at_mut(RECORD_HEADER);
            header[..4].copy_from_slice(&second_at(start).wrapping_add(span.wrapping_mul(copy as u32)).to_le_bytes());
            // The last two bytes of each address.
            for at in if frame.get(12) == Some(&0x08) { [28, 32] } else { [36, 52] } {
                frame.iter_mut().skip(at).zip((copy as u16).to_le_bytes()).for_each(|(byte, mask)| *byte ^= mask);
            }
        }
        bytes
    }
}

pub struct Block {
    records: Records,
    /// Of the whole capture.
    packets: u64,
    /// Where they are known, every copy is the same. Otherwise each is moved.
    marks: Option<Vec<Marks>>,
}

impl Block {
    /// For a capture with this much traffic. `fill` gets each frame as zeros.
    pub fn new(bytes: u64, frame_len: usize, mut fill: impl FnMut(&mut [u8]) -> Marks) -> Self {
        let (packets, mut records) = (bytes.div_ceil(frame_len as u64), Records::default());
        let (mut frame, mut marks) = (vec![0; frame_len], Vec::new());
        for _ in 0..packets.min(MOST_BYTES / (RECORD_HEADER + frame_len) as u64) {
            frame.fill(0);
            marks.push(fill(&mut frame));
            records.push_next(&frame);
        }
        Self { records, packets, marks: Some(marks) }
    }

    /// For a capture with about this much traffic, in which each copy's flows are new ones.
    pub fn multiplied(records: Records, bytes: u64) -> Self {
        let packets = (u128::from(bytes) * records.starts.len() as u128).div_ceil(records.traffic().max(1).into());
        Self { records, packets: packets as u64, marks: None }
    }

    /// For a chain that drops the packets with any of these marks.
    pub fn expected(&self, dropped: Marks) -> Option<Expected> {
        let is_dropped = self.marks.as_ref()?.iter().map(|marks| marks & dropped != 0).collect();
        Some(Expected { packets: self.packets, is_dropped })
    }

    /// Leaves the file alone if it is this capture already. One that is cut short never gets the name.
    pub fn write(&self, path: &Path, stop: &Stop) -> io::Result<()> {
        let header = FILE_HEADER.map(u32::to_le_bytes).concat();
        let Records { bytes, starts } = &self.records;
        let (start, step, count) = (header.len() as u64, bytes.len().max(1), starts.len().max(1) as u64);
        let rest = starts.get((self.packets % count) as usize).map_or(0, |&rest| rest as u64);
        let end = start + self.packets / count * step as u64 + rest;
        if self.is_in(path, start, end).unwrap_or(false) {
            return Ok(());
        }
        let partial = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |path| File::create_new(path))?;
        let file = partial.as_file();
        file.set_len(end)?;
        file.write_all_at(&header, 0)?;
        let writers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WRITERS);
        let write_share = |writer| {
            let offsets = (start..end).step_by(step).skip(writer).step_by(writers);
            let block_at = |at: u64| {
                let moved =
                    (self.marks.is_none() && at != start).then(|| self.records.moved((at - start) / step as u64));
                file.write_all_at(&moved.as_ref().unwrap_or(bytes)[..step.min((end - at) as usize)], at)
            };
            offsets.take_while(|_| !stop.is_requested()).try_for_each(block_at)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..writers).map(|writer| scope.spawn(move || write_share(writer))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap_or(Err(io::ErrorKind::Other.into())))
        })?;
        if stop.is_requested() {
            return Ok(());
        }
        // Writing it back later would disturb the runs.
        file.sync_data()?;
        partial.persist(path).map(drop).map_err(|failure| failure.error)
    }

    fn is_in(&self, path: &Path, start: u64, end: u64) -> io::Result<bool> {
        let (file, mut first) = (File::open(path)?, vec![0; self.records.bytes.len().min((end - start) as usize)]);
        file.read_exact_at(&mut first, start)?;
        Ok(file.metadata()?.len() == end && self.records.bytes.starts_with(&first))
    }
}

/// What the generator knows of a workload's verdicts, with no help from the filters.
pub struct Expected {
    packets: u64,
    /// For one block.
    is_dropped: Vec<bool>,
}

impl Expected {
    pub fn check(&self, figures: &Figures) -> Result<()> {
        figures.rate.iter().try_for_each(|rate| self.check_first(self.packets, rate.selection))?;
        figures.latency.iter().try_for_each(|latency| self.check_first(latency.selection.received, latency.selection))
    }

    fn check_first(&self, received: u64, found: Selection) -> Result<()> {
        let mut expected = Selection { received, ..Selection::default() };
        let dropped = (0..received).zip(self.is_dropped.iter().cycle()).filter(|(_, is_dropped)| **is_dropped);
        dropped.for_each(|(number, _)| expected.add_dropped(number));
        if found == expected {
            return Ok(());
        }
        Err(Error::failed(format!(
            "it dropped {} of {} packets, which are not the {} of {received} that match; please report this",
            found.dropped, found.received, expected.dropped
        )))
    }
}
