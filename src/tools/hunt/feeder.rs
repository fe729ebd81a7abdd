//! Has a pipeline judge files, and hands on each batch with the places of its packets. Small files share batches.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use crossbeam_channel::{Sender, unbounded};

use super::archive::Period;
use super::marks::Mark;
use crate::batch::{Batch, Pool};
use crate::engine::Pipeline;
use crate::error::{Error, Result};
use crate::port::file::read_file;
use crate::port::{Feed, Stop};

/// How often a reader that waits for a batch looks whether the hunt is over.
const PATIENCE: Duration = Duration::from_millis(100);

/// A batch's packets from one file.
pub struct Run {
    /// Its position among those that are being judged.
    pub file: usize,
    /// How many of the file's packets came before.
    pub before: u64,
    pub packets: Range<usize>,
}

impl Run {
    /// From 0.
    pub fn number(&self, packet: usize) -> u64 {
        self.before + (packet - self.packets.start) as u64
    }
}

pub struct Judged {
    /// It belongs back in the pool.
    pub batch: Batch,
    pub runs: Vec<Run>,
}

impl Judged {
    pub fn marks(&self, period: &Period) -> Vec<Mark> {
        let mut marks = Mark::all_of(&self.batch);
        if *period != (0..=u64::MAX) {
            let outside =
                marks.iter_mut().zip(self.batch.descriptors()).filter(|(_, it)| !period.contains(&it.timestamp));
            outside.for_each(|(mark, _)| *mark = Mark::NONE);
        }
        marks
    }
}

pub struct Feeder<'a> {
    pub pipeline: &'a Pipeline,
    pub port: u8,
    pub stop: &'a Stop,
}

pub fn unless_stopped(stop: &Stop) -> Result<()> {
    if stop.is_requested() {
        Err(Error::failed("stopped before the end; the same command goes on from here"))
    } else {
        Ok(())
    }
}

impl Feeder<'_> {
    /// Judges the files' packets, or the first `most` of them. Returns what is wrong with each file.
    pub fn judge(
        &self,
        files: &[&Path],
        most: Option<u64>,
        mut deliver: impl FnMut(Judged) -> Result<()>,
    ) -> Result<Vec<Option<String>>> {
        let ((full, to_judge), has_failed) = (unbounded(), Stop::default());
        let readers = if most.is_some() { 1 } else { self.pipeline.sizing().readers };
        let (pool, left) = (self.pipeline.pool(), most.unwrap_or(u64::MAX));
        let mut joiner = Joiner { pool, full, has_failed: &has_failed, file: 0, left, open: None, spare: None };
        let read = move || {
            let mut faults = Vec::new();
            while let Some(path) = files.get(joiner.file).filter(|_| joiner.left > 0 && !self.stop.is_requested()) {
                faults.push(read_file(path, self.port, readers, &mut joiner, self.stop));
                joiner.file += 1;
            }
            joiner.finish();
            faults
        };
        std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().name("capture".into()).spawn_scoped(scope, read);
            let reader =
                reader.map_err(|error| Error::failed(format!("cannot start a thread: {error}; lower --jobs")))?;
            let in_flight = RefCell::new(VecDeque::new());
            let next = |may_wait: bool| {
                let Judged { batch, runs } = if may_wait { to_judge.recv().ok() } else { to_judge.try_recv().ok() }?;
                in_flight.borrow_mut().push_back(runs);
                Some(batch)
            };
            let judged = self.pipeline.judge_and_hand_over(next, |batch, failure| {
                let runs = in_flight.borrow_mut().pop_front().unwrap_or_default();
                failure.map_or_else(|| deliver(Judged { batch, runs }), Err)
            });
            has_failed.request();
            let faults = reader.join().map_err(|_| Error::internal());
            judged.and(unless_stopped(self.stop)).and(faults)
        })
    }
}

struct Joiner<'a> {
    pool: Pool,
    full: Sender<Judged>,
    has_failed: &'a Stop,
    file: usize,
    /// How many more packets are wanted.
    left: u64,
    /// One that has room for more files.
    open: Option<Judged>,
    /// The last one that was copied from, being in the cache.
    spare: Option<Batch>,
}

impl Joiner<'_> {
    fn flush(&mut self) {
        self.open.take().into_iter().for_each(|judged| _ = self.full.send(judged));
    }

    fn finish(mut self) {
        self.flush();
        self.spare.into_iter().for_each(|batch| self.pool.put(batch));
    }
}

impl Feed for Joiner<'_> {
    fn take(&mut self) -> Option<Batch> {
        while self.left > 0 && !self.has_failed.is_requested() {
            if let Some(batch) = self.spare.take().or_else(|| self.pool.take(PATIENCE)) {
                return Some(batch);
            }
        }
        None
    }

    fn send(&mut self, mut batch: Batch) {
        batch.truncate(usize::try_from(self.left).unwrap_or(usize::MAX));
        self.left -= batch.len() as u64;
        let (room, file, before) = (batch.capacity(), self.file, batch.origin.packets_before);
        let is_small = batch.bytes_used() < room.bytes / 4;
        let fits = |open: &&mut Judged| {
            let (bytes, packets) = (open.batch.bytes_used() + batch.bytes_used(), open.batch.len() + batch.len());
            is_small && bytes <= room.bytes && packets <= room.packets
        };
        if let Some(Judged { batch: joined, runs }) = self.open.as_mut().filter(fits) {
            runs.push(Run { file, before, packets: joined.len()..joined.len() + batch.len() });
            joined.origin.input_bytes += batch.origin.input_bytes;
            joined.origin.link_types.extend(&batch.origin.link_types);
            joined.origin.link_types.dedup();
            let mut filler = joined.filler();
            for packet in batch.descriptors() {
                filler.reserve(&[], *packet).into_iter().for_each(|room| room.copy_from_slice(batch.packet(packet)));
            }
            batch.clear();
            self.spare.replace(batch).into_iter().for_each(|older| self.pool.put(older));
        } else if batch.is_empty() {
            self.pool.put(batch);
        } else {
            self.flush();
            self.open = Some(Judged { runs: vec![Run { file, before, packets: 0..batch.len() }], batch });
            if !is_small {
                self.flush();
            }
        }
    }
}
