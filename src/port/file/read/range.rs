//! One stretch of a plain file on its way into a batch, a piece at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::capture::Fault;
use super::delivery::PIECE;
use super::mapping::Mapping;
use super::mirror::Mirror;
use crate::batch::Batch;
use crate::port::file::format::{Halt, Parser, Window};

/// Read along with a range, so that the record that straddles its end seldom needs another read.
const LIKELY_TAIL: usize = 4096;

#[derive(Clone, Copy)]
pub struct PlainFile<'a> {
    pub file: &'a File,
    pub size: u64,
}

/// The records that start in the stretch.
pub struct Range {
    pub batch: Batch,
    /// The offset in the file of the batch's first byte.
    pub start: u64,
    pub window: Window,
    mirror: Option<Mirror>,
}

impl Range {
    pub fn new(batch: Batch, start: u64, end: u64) -> Self {
        let window = Window { at: 0, until: end.saturating_sub(start) as usize, filled: 0 };
        Self { batch, start, window, mirror: None }
    }

    pub fn end(&self) -> u64 {
        self.start + self.window.until as u64
    }

    /// What will likely be read of the file.
    pub fn part(&self, file: PlainFile) -> std::ops::Range<u64> {
        self.start..self.start + self.within(file, self.window.until + LIKELY_TAIL) as u64
    }

    /// From now on it is read through the mapping, as far as that works.
    pub fn map(&mut self, file: PlainFile, mapping: Option<Arc<Mapping>>) {
        self.mirror = mapping.and_then(|mapping| Mirror::new(mapping, self.part(file)));
    }

    /// Whether what was read still stands. A mapping shows zeroes just past the end of a file that is cut meanwhile.
    pub fn unmap(&mut self, file: PlainFile) -> bool {
        let end = self.start + self.window.filled as u64;
        let stands = self.mirror.take().is_none() || file.file.metadata().is_ok_and(|now| now.len() >= end);
        if !stands {
            self.window.filled = 0;
        }
        stands
    }

    fn within(&self, file: PlainFile, len: usize) -> usize {
        (len as u64).min(file.size.saturating_sub(self.start)) as usize
    }

    /// Reads another piece of the range, and at least up to `len` if the file is that long.
    pub fn fill(&mut self, file: PlainFile, len: usize) -> io::Result<()> {
        while let Some(mirror) = &mut self.mirror {
            let filled = mirror.fill(self.batch.bytes_mut(), self.window.at);
            if filled <= self.window.filled {
                break;
            }
            self.window.filled = filled;
            if filled >= len {
                return Ok(());
            }
        }
        let Window { filled, until, .. } = self.window;
        let len = self.within(file, len.max(if filled + PIECE < until { filled + PIECE } else { until + LIKELY_TAIL }));
        let window = &mut self.window;
        while window.filled < len {
            let room = &mut self.batch.bytes_mut()[window.filled..len];
            match file.file.read_at(room, self.start + window.filled as u64) {
                Ok(0) => break,
                Ok(count) => window.filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Where in the file its first record seems to start. Long records need more than one piece to tell.
    pub fn guess(&mut self, file: PlainFile, parser: &Parser) -> Option<u64> {
        [0, PIECE.min(self.window.until), self.window.until].into_iter().find_map(|len| {
            self.fill(file, len).ok()?;
            Some(self.start + parser.guess(&self.batch.bytes()[..self.window.filled])? as u64)
        })
    }

    /// Walks on, reading whatever the walk lacks. The walk also gets a copy of the latest bytes, which may be empty.
    pub fn advance(
        &mut self,
        file: PlainFile,
        mut walk: impl FnMut(&mut Batch, &mut Window, &[u8]) -> Halt,
    ) -> Result<(), Fault> {
        loop {
            let latest = self.mirror.as_ref().map(|mirror| mirror.latest(self.window.filled));
            match walk(&mut self.batch, &mut self.window, latest.unwrap_or_default()) {
                Halt::Short(need) => {
                    let len = self.window.at + need;
                    let read = self.fill(file, len);
                    if self.window.filled < len {
                        return Err(read.err().map_or(Fault::CutOff, Fault::from));
                    }
                }
                Halt::Damaged(why) => return Err(why.into()),
                _ => return Ok(()),
            }
        }
    }
}
