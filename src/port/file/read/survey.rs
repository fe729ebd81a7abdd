//! When a capture starts and ends, without reading it through.

use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::capture::{Capture, Fault};
use crate::batch::{Batch, Capacity};
use crate::error::Result;
use crate::port::file::format::{Halt, MAX_RECORD, Window};

const TAIL: u64 = 512 << 10;

/// Times are in nanoseconds since 1970, and `None` where they cannot be told.
#[derive(Default)]
pub struct Survey {
    pub first: Option<u64>,
    pub last: Option<u64>,
    pub is_compressed: bool,
    pub link_types: Vec<u16>,
}

pub struct Surveyor {
    room: Batch,
    reads_ends: bool,
}

impl Surveyor {
    pub fn new(reads_ends: bool) -> Result<Self> {
        Ok(Self { room: Batch::new(0, Capacity { bytes: 2 * MAX_RECORD, packets: TAIL as usize / 16 })?, reads_ends })
    }

    /// The error says why it is no capture. Damage past the header is left for the reading to meet.
    pub fn survey(&mut self, path: &Path) -> std::result::Result<Survey, String> {
        let mut capture = Capture::open(path, None).map_err(|fault: Fault| fault.after(0))?;
        let (size, link_types) = (capture.stream.plain_size(), capture.parser.link_types());
        let first = self.first_time(&mut capture);
        let last = size.filter(|_| self.reads_ends).and_then(|size| self.last_time(&capture, size));
        Ok(Survey { first, last: last.filter(|last| Some(*last) >= first), is_compressed: size.is_none(), link_types })
    }

    /// The last time, by reading the whole file.
    pub fn read_last(&mut self, path: &Path) -> Option<u64> {
        let mut capture = Capture::open(path, None).ok()?;
        let (mut rest, mut last) = (std::mem::take(&mut capture.pending), None);
        loop {
            let wanted = self.room.bytes().len().min(2 * MAX_RECORD).checked_sub(rest.len())?;
            if (&mut capture.stream).take(wanted as u64).read_to_end(&mut rest).ok()? == 0 && rest.is_empty() {
                return last;
            }
            let mut window = Window { at: 0, until: rest.len(), filled: rest.len() };
            self.room.clear();
            self.room.bytes_mut().get_mut(..rest.len())?.copy_from_slice(&rest);
            capture.parser.walk(&mut self.room, &mut window);
            last = last.max(self.room.descriptors().iter().map(|packet| packet.timestamp).max());
            // It is cut off or damaged here.
            if window.at == 0 {
                return last;
            }
            rest = rest.get(window.at..)?.to_vec();
        }
    }

    fn first_time(&mut self, capture: &mut Capture) -> Option<u64> {
        let mut window = Window { at: 0, until: MAX_RECORD, filled: capture.pending.len() };
        self.room.clear();
        self.room.bytes_mut().get_mut(..window.filled)?.copy_from_slice(&capture.pending);
        loop {
            match (capture.parser.walk(&mut self.room, &mut window), self.room.descriptors().first()) {
                (_, Some(packet)) => return Some(packet.timestamp),
                (Halt::Short(need), None) => {
                    capture.stream.read_exact(self.room.bytes_mut().get_mut(window.filled..window.at + need)?).ok()?;
                    window.filled = window.at + need;
                }
                _ => return None,
            }
        }
    }

    /// Only if whole records lead to the very end.
    fn last_time(&mut self, capture: &Capture, size: u64) -> Option<u64> {
        let start = size.saturating_sub(TAIL).max(capture.first_record);
        let len = size.checked_sub(start)? as usize;
        self.room.clear();
        capture.stream.file().read_exact_at(&mut self.room.bytes_mut()[..len], start).ok()?;
        let at = if start == capture.first_record { 0 } else { capture.parser.guess(&self.room.bytes()[..len])? };
        let halt = capture.parser.walk_packets(&mut self.room, &mut Window { at, until: len, filled: len }, &[]);
        self.room.descriptors().iter().map(|packet| packet.timestamp).max().filter(|_| halt == Halt::End)
    }
}
