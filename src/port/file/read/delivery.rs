//! Taking batches for one capture, and sending them on with their origin.

use crate::batch::Batch;
use crate::port::file::format::MAX_RECORD;
use crate::port::{Feed, Stop};

/// How much is read at a time. The walk jumps from record to record, and is slow once they have left the core's cache.
pub const PIECE: usize = 256 << 10;

/// How much of a capture a batch stands for. The rest of it is room for the record that straddles the end.
pub fn read_size(batch: &Batch) -> usize {
    batch.capacity().bytes - MAX_RECORD
}

/// The feed, as the reader of one capture sees it.
pub struct Delivery<'a> {
    feed: &'a mut dyn Feed,
    stop: &'a Stop,
    port: u8,
    capture: usize,
    /// The size that the total counted on; `None` for a pipe.
    size: Option<u64>,
    packets: u64,
    bytes_reported: u64,
    pipeline_failed: bool,
}

impl<'a> Delivery<'a> {
    pub fn new(feed: &'a mut dyn Feed, stop: &'a Stop, port: u8, capture: usize, size: Option<u64>) -> Self {
        Self { feed, stop, port, capture, size, packets: 0, bytes_reported: 0, pipeline_failed: false }
    }

    /// Whether no more packets are wanted.
    pub fn is_over(&self) -> bool {
        self.pipeline_failed || self.stop.is_requested()
    }

    pub fn device_is_free(&self) -> bool {
        self.feed.device_is_free()
    }

    /// How many packets have been sent.
    pub fn packets(&self) -> u64 {
        self.packets
    }

    /// An empty batch, unless no more packets are wanted.
    pub fn take(&mut self) -> Option<Batch> {
        if self.is_over() {
            return None;
        }
        let batch = self.feed.take();
        self.pipeline_failed = batch.is_none();
        batch
    }

    /// Sends a batch that brings the reading to `stored_position` in the file as stored.
    pub fn send(&mut self, mut batch: Batch, stored_position: u64) {
        let input_bytes = stored_position.min(self.size.unwrap_or(u64::MAX)).saturating_sub(self.bytes_reported);
        batch.origin.port = self.port;
        batch.origin.capture = self.capture;
        batch.origin.packets_before = self.packets;
        batch.origin.input_bytes = input_bytes;
        self.packets += batch.len() as u64;
        self.bytes_reported += input_bytes;
        self.feed.send(batch);
    }

    /// Returns a batch whose packets, if any, do not count.
    pub fn give_back(&mut self, mut batch: Batch) {
        batch.clear();
        self.send(batch, 0);
    }

    /// Reports the part of a damaged file that was never read, so that progress adds up.
    pub fn finish(mut self) {
        if let Some(size) = self.size.filter(|&size| size > self.bytes_reported)
            && let Some(batch) = self.take()
        {
            self.send(batch, size);
        }
    }
}
