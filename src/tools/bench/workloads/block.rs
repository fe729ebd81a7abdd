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
const FIRST_SECOND: u32 = 1_767_225_600;
/// A file system gains nothing from more.
const MOST_WRITERS: usize = 8;

/// A set of the kinds of filter that match a packet.
pub type Marks = u8;
pub const IN_PAYLOAD: Marks = 1;
pub const IN_IP_LIST: Marks = 2;
pub const IN_ACL: Marks = 4;
pub const IN_EXPR: Marks = 8;

pub struct Block {
    frame_len: usize,
    /// Of the whole capture.
    packets: u64,
    /// As a pcap file has them.
    records: Vec<u8>,
    marks: Vec<Marks>,
}

impl Block {
    /// For a capture with this much traffic. `fill` gets each frame as zeros.
    pub fn new(bytes: u64, frame_len: usize, mut fill: impl FnMut(&mut [u8]) -> Marks) -> Self {
        let (packets, record_len) = (bytes.div_ceil(frame_len as u64), RECORD_HEADER + frame_len);
        let mut records = vec![0; packets.min(MOST_BYTES / record_len as u64) as usize * record_len];
        let marks = (0u32..).zip(records.chunks_exact_mut(record_len)).map(|(micros, record)| {
            let (header, frame) = record.split_at_mut(RECORD_HEADER);
            let fields = [FIRST_SECOND + micros / 1_000_000, micros % 1_000_000, frame_len as u32, frame_len as u32];
            header.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
            fill(frame)
        });
        Self { frame_len, packets, marks: marks.collect(), records }
    }

    /// For a chain that drops the packets with any of these marks.
    pub fn expected(&self, dropped: Marks) -> Expected {
        Expected { packets: self.packets, is_dropped: self.marks.iter().map(|marks| marks & dropped != 0).collect() }
    }

    /// Leaves the file alone if it is this capture already. One that is cut short never gets the name.
    pub fn write(&self, path: &Path, stop: &Stop) -> io::Result<()> {
        let header = FILE_HEADER.map(u32::to_le_bytes).concat();
        let (start, step) = (header.len() as u64, self.records.len());
        let end = start + self.packets * (RECORD_HEADER + self.frame_len) as u64;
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
            let block_at = |at: u64| file.write_all_at(&self.records[..step.min((end - at) as usize)], at);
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
        let (file, mut first) = (File::open(path)?, vec![0; self.records.len()]);
        file.read_exact_at(&mut first, start)?;
        Ok(file.metadata()?.len() == end && first == self.records)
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
