//! Reading a large plain file with several threads.
//!
//! A worker reads a fixed range into a batch, guesses where its first record starts, and walks from
//! there. The sequencer takes the ranges in order and knows where each really starts. If the guess
//! was right it goes on from where the worker halted, usually the end; if not, it walks the range
//! again. So only the sequencer's own walk takes in sections and interfaces, or finds damage.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::capture::{Capture, Fault};
use super::delivery::{Delivery, read_size};
use super::mapping::Mapping;
use super::range::{PlainFile, Range};
use crate::batch::Batch;
use crate::port::file::format::Parser;

/// Fewer readers' batches stay in the caches, where `pread` is as fast and a CPU's kernels find them.
const LEAST_MAPPING_READERS: usize = 4;

/// Half a range to spare for each worker keeps them busy while the oldest range is late.
pub fn batches_held(readers: usize) -> usize {
    if readers > 1 { readers + readers.div_ceil(2) } else { 1 }
}

/// Whether a file has enough ranges to pay for starting threads.
pub fn is_worthwhile(size: u64, batch: &Batch) -> bool {
    size > 2 * read_size(batch) as u64
}

/// Sends all packets in the first `size` bytes of a plain capture, starting with the empty `batch`.
pub fn read(capture: &Capture, size: u64, readers: usize, batch: Batch, delivery: &mut Delivery) -> Result<(), Fault> {
    let file = PlainFile { file: capture.stream.file(), size };
    let range_len = read_size(&batch) as u64;
    thread::scope(|scope| {
        let (jobs, queue) = bounded::<Job>(batches_held(readers));
        let mut sequencer = Sequencer {
            file,
            readers,
            parser: capture.parser.clone(),
            position: capture.first_record,
            next_range: capture.first_record - capture.first_record % range_len,
            mapping: None,
            jobs,
            outstanding: VecDeque::new(),
            delivery,
        };
        sequencer.hand_out(batch);
        let started = (0..size.div_ceil(range_len).min(readers as u64)).try_for_each(|_| {
            let queue = queue.clone();
            let work = move || queue.iter().for_each(|job| job.run(file));
            thread::Builder::new().name("reader".into()).spawn_scoped(scope, work).map(drop)
        });
        let outcome = match started {
            Ok(()) => sequencer.run(),
            Err(error) => Err(Fault::Refused(format!("cannot start a thread to read it: {error}"))),
        };
        sequencer.recall(&queue);
        outcome
    })
}

struct Job {
    range: Range,
    mapping: Option<Arc<Mapping>>,
    /// The sequencer's parser when it handed out the job.
    parser: Parser,
    /// Where in the file the walk starts, once that is known or guessed.
    first_record: Option<u64>,
    done: Option<Sender<Job>>,
}

impl Job {
    fn run(mut self, file: PlainFile) {
        let range = &mut self.range;
        range.map(file, self.mapping.take());
        // Failures are left for the sequencer to meet again, if the true walk leads there.
        self.first_record = self.first_record.or_else(|| range.guess(file, &self.parser));
        if let Some(first_record) = self.first_record {
            range.window.at = (first_record - range.start) as usize;
            let _ = range.advance(file, |batch, window, latest| self.parser.walk_packets(batch, window, latest));
        }
        if range.window.at < range.window.until {
            // The sequencer has to walk the rest, but need not read it too.
            let _ = range.fill(file, range.window.until);
        }
        if !range.unmap(file) {
            self.first_record = None;
        }
        if let Some(done) = self.done.take() {
            // The sequencer waits for every job that was started.
            let _ = done.send(self);
        }
    }
}

struct Sequencer<'a, 'feed> {
    file: PlainFile<'a>,
    readers: usize,
    parser: Parser,
    /// Where the first record that has not been sent starts.
    position: u64,
    next_range: u64,
    /// The one for the latest range.
    mapping: Option<Arc<Mapping>>,
    jobs: Sender<Job>,
    /// Where each job will come back, oldest first.
    outstanding: VecDeque<Receiver<Job>>,
    delivery: &'a mut Delivery<'feed>,
}

impl Sequencer<'_, '_> {
    fn run(&mut self) -> Result<(), Fault> {
        while !self.delivery.is_over() {
            if self.should_hand_out() {
                let Some(batch) = self.delivery.take() else { break };
                self.hand_out(batch);
            } else if let Some(oldest) = self.outstanding.pop_front() {
                self.settle(oldest.recv().map_err(|_| Fault::from("a reading thread failed"))?)?;
            } else {
                break;
            }
        }
        // A long block is skipped unread, and may claim to reach past the end.
        if self.position > self.file.size { Err(Fault::CutOff) } else { Ok(()) }
    }

    /// Taking a batch can block, so a finished range goes first unless a worker would be idle.
    fn should_hand_out(&self) -> bool {
        let oldest_is_done = self.outstanding.front().is_some_and(|oldest| !oldest.is_empty());
        let wanted = if oldest_is_done { self.readers } else { batches_held(self.readers) };
        self.next_range < self.file.size && self.outstanding.len() < wanted
    }

    fn hand_out(&mut self, batch: Batch) {
        let start = self.next_range;
        self.next_range = self.file.size.min(start + read_size(&batch) as u64);
        let (range, (done, result)) = (Range::new(batch, start, self.next_range), bounded(1));
        let part = range.part(self.file);
        if self.readers >= LEAST_MAPPING_READERS && !self.mapping.as_ref().is_some_and(|last| last.covers(&part)) {
            self.mapping = Mapping::new(self.file.file, &part).map(Arc::new);
        }
        let job = Job {
            range,
            mapping: self.mapping.clone(),
            parser: self.parser.clone(),
            first_record: (self.position >= start).then_some(self.position),
            done: Some(done),
        };
        // The queue has room for every batch held, and outlives the sequencer.
        let _ = self.jobs.send(job);
        self.outstanding.push_back(result);
    }

    /// Sends the packets that start in a job's range.
    fn settle(&mut self, job: Job) -> Result<(), Fault> {
        let mut range = job.range;
        if job.first_record != Some(self.position) || !self.parser.agrees_with(&job.parser) {
            range.batch.clear();
            range.window.at = (self.position - range.start) as usize;
        }
        let end = range.end();
        loop {
            let outcome = range.advance(self.file, |batch, window, _| self.parser.walk(batch, window));
            self.position = range.start + range.window.at as u64;
            self.parser.seal(&mut range.batch);
            self.delivery.send(range.batch, self.position);
            if outcome.is_err() || self.position >= end {
                return outcome;
            }
            // The descriptors ran out. The batch just sent makes room for another among those held.
            let Some(batch) = self.delivery.take() else { return Ok(()) };
            range = Range::new(batch, self.position, end);
        }
    }

    /// Gets back every batch still handed out, and lets the workers end.
    fn recall(self, queue: &Receiver<Job>) {
        let unstarted: Vec<Batch> = queue.try_iter().map(|job| job.range.batch).collect();
        let started = self.outstanding.iter().filter_map(|result| result.recv().ok()).map(|job| job.range.batch);
        unstarted.into_iter().chain(started).for_each(|batch| self.delivery.give_back(batch));
    }
}
