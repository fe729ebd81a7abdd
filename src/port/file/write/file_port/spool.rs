//! A file port for live traffic: a thread of its own writes it, so that no disk can hold up the wire.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use super::encode::{Chunk, Encoder};
use super::series::{Series, refuse_if_in_use};
use crate::batch::Batch;
use crate::config::Rotation;
use crate::error::{Error, Result};
use crate::port::file::write::plan::name;
use crate::port::{LateLoss, Loss, Losses, Sink};
use crate::process::start_thread;

/// What may wait for the disk. This bounds both channels.
const QUEUE_BYTES: usize = 32 << 20;
/// What a chunk takes in memory beside its blocks.
const CHUNK_OVERHEAD: usize = 256;
/// How long a stop waits for the disk.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A disk that takes some chunks and refuses others has not recovered.
const RECOVERY: Duration = Duration::from_secs(10);

/// A chunk that the writer has not answered for.
struct Queued {
    ingress: u8,
    are_copies: bool,
    packets: u64,
    bytes: usize,
}

pub struct SpooledFilePort {
    name: String,
    encoder: Encoder,
    /// `None` once finished.
    chunks: Option<Sender<Chunk>>,
    /// For each chunk in turn, how many of its packets could not be written.
    answers: Receiver<u64>,
    queued: VecDeque<Queued>,
    queued_bytes: usize,
    late: Vec<LateLoss>,
    last_overflow: Option<Instant>,
}

impl SpooledFilePort {
    /// Starts a new file. One with packets from an earlier run is rotated first.
    ///
    /// If it `is_inherited`, packets wait for the process before to finish its file.
    pub fn create(path: &Path, port_names: Vec<String>, rotation: Rotation, is_inherited: bool) -> Result<Self> {
        let mut series = Series::new(path, rotation);
        let no_room = if is_inherited { None } else { series.resume()? };
        let ((chunks, to_write), (answer, answers)) = (unbounded(), unbounded());
        let (name, inherited) = (name(path), is_inherited.then(|| path.to_owned()));
        let mut writer = Writer { series, name: name.clone(), last_failure: None };
        no_room.iter().for_each(|error| writer.note(error));
        start_thread("file port", move || {
            inherited.inspect(|path| writer.take_over(path));
            writer.run(&to_write, &answer)
        })?;
        Ok(Self {
            name,
            encoder: Encoder::new(port_names),
            chunks: Some(chunks),
            answers,
            queued: VecDeque::new(),
            queued_bytes: 0,
            late: Vec::new(),
            last_overflow: None,
        })
    }

    fn enqueue(&mut self, batch: &Batch, picks: &[u32], are_copies: bool) -> Losses {
        while let Ok(unwritten) = self.answers.try_recv() {
            self.settle_oldest(Some(unwritten));
        }
        let packets = picks.len() as u64;
        if self.queued_bytes >= QUEUE_BYTES {
            if self.last_overflow.replace(Instant::now()).is_none() {
                log::warn!("{}: the disk is too slow, so packets for it are lost; send it less", self.name);
            }
            return Losses::of(Loss::DiskSlow, packets);
        }
        if self.last_overflow.take_if(|last| last.elapsed() > RECOVERY).is_some() {
            log::info!("{}: the disk keeps up again", self.name);
        }
        let chunk = self.encoder.encode(batch, picks);
        let bytes = chunk.blocks.capacity() + CHUNK_OVERHEAD;
        if self.chunks.as_ref().is_none_or(|chunks| chunks.send(chunk).is_err()) {
            return Losses::of(Loss::DiskFailed, packets);
        }
        self.queued.push_back(Queued { ingress: batch.origin.port, are_copies, packets, bytes });
        self.queued_bytes += bytes;
        Losses::default()
    }

    /// Takes the writer's answer, or `None` where it has none in time.
    fn settle_oldest(&mut self, unwritten: Option<u64>) {
        let Some(Queued { ingress, are_copies, packets, bytes }) = self.queued.pop_front() else { return };
        self.queued_bytes -= bytes;
        let losses = unwritten.map_or(Losses::of(Loss::DiskSlow, packets), |count| Losses::of(Loss::DiskFailed, count));
        if losses.total() > 0 {
            self.late.push(LateLoss { ingress, are_copies, losses });
        }
    }
}

impl Sink for SpooledFilePort {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        Ok(self.enqueue(batch, picks, false))
    }

    fn send_copies(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        Ok(self.enqueue(batch, picks, true))
    }

    fn name_ports(&mut self, names: &[String]) {
        self.encoder.name_ports(names);
    }

    fn late_losses(&mut self) -> Vec<LateLoss> {
        std::mem::take(&mut self.late)
    }

    fn finish(&mut self) -> Result<()> {
        self.chunks = None;
        let deadline = Instant::now() + DRAIN_LIMIT;
        while let Ok(unwritten) = self.answers.recv_deadline(deadline) {
            self.settle_oldest(Some(unwritten));
        }
        if !self.queued.is_empty() {
            log::warn!("{}: the disk is too slow to wait for, so the file may end in a cut packet", self.name);
        }
        while !self.queued.is_empty() {
            self.settle_oldest(None);
        }
        Ok(())
    }
}

struct Writer {
    series: Series,
    name: String,
    last_failure: Option<Instant>,
}

impl Writer {
    fn take_over(&mut self, path: &Path) {
        let started = Instant::now();
        while refuse_if_in_use(path).is_err() && started.elapsed() < RECOVERY {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.series.resume().unwrap_or_else(Some).inspect(|error| self.note(error));
    }

    fn run(mut self, chunks: &Receiver<Chunk>, answers: &Sender<u64>) {
        let mut last_upkeep = Instant::now();
        loop {
            match chunks.recv_timeout(UPKEEP_INTERVAL).map(|chunk| answers.send(self.write(&chunk))) {
                Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => break,
                _ if last_upkeep.elapsed() < UPKEEP_INTERVAL => {}
                _ => {
                    last_upkeep = Instant::now();
                    // Packets that are still waiting belong to the file of their own time.
                    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok().filter(|_| chunks.is_empty());
                    let rotated = self.series.rotate_if_due(now.unwrap_or_default().as_nanos() as u64);
                    rotated.and_then(|()| self.series.follow_name()).unwrap_or_else(|error| self.note(&error));
                }
            }
        }
        self.series.finish().unwrap_or_else(|error| self.note(&error));
    }

    /// Returns how many packets were not written. Every chunk tries the disk again.
    fn write(&mut self, chunk: &Chunk) -> u64 {
        if let Err((unwritten, error)) = self.series.append(chunk) {
            self.note(&error);
            return unwritten;
        }
        if self.last_failure.take_if(|last| last.elapsed() > RECOVERY).is_some() {
            log::info!("{}: it can be written again", self.name);
        }
        0
    }

    fn note(&mut self, error: &Error) {
        if self.last_failure.replace(Instant::now()).is_none() {
            log::error!("{error}; until then, packets for it are lost");
        }
    }
}
