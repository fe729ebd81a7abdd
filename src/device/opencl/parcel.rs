//! Takes a batch of a few packets to the device in one upload instead of three, as each costs more than its bytes.

use std::ops::Range;

use super::api::{Buffer, Context, Event, Pin, Queue};
use crate::batch::{Batch, Descriptor, Memory, Outcome, READ_AHEAD, Tally};
use crate::error::{Error, Result};

const MOST_PACKETS: usize = 64;
const MOST_BYTES: usize = 16 << 10;
const REPORT: Range<usize> = 0..2048;
const DESCRIPTORS: Range<usize> = 2048..4096;
const BYTES: Range<usize> = 4096..4096 + MOST_BYTES + READ_AHEAD;

const _: () = assert!(size_of::<Tally>() + MOST_PACKETS * size_of::<Outcome>() <= REPORT.end);
const _: () = assert!(DESCRIPTORS.start + MOST_PACKETS * size_of::<Descriptor>() <= DESCRIPTORS.end);

pub struct Parcel {
    /// The bytes, the descriptors and the report.
    pub parts: [Buffer; 3],
    whole: Buffer,
    _pin: Option<Pin>,
    /// Its report stays zeroes.
    memory: Memory,
}

impl Parcel {
    pub fn new(context: &Context, queue: &Queue, is_pinned: bool) -> Result<Self> {
        let memory =
            Memory::new(BYTES.end).map_err(|error| Error::failed(format!("cannot allocate memory: {error}")))?;
        let whole = context.zeroed(queue, BYTES.end)?;
        let parts = [context.part(&whole, BYTES)?, context.part(&whole, DESCRIPTORS)?, context.part(&whole, REPORT)?];
        Ok(Self { parts, whole, _pin: is_pinned.then(|| context.pin(&memory.anchor()).ok()).flatten(), memory })
    }

    pub fn fits(batch: &Batch) -> bool {
        batch.len() <= MOST_PACKETS && batch.bytes_used() <= MOST_BYTES
    }

    pub fn start_upload(&mut self, queue: &Queue, batch: &Batch) -> Result<Event> {
        let (descriptors, bytes): (&[u8], _) = (bytemuck::cast_slice(batch.descriptors()), batch.filled_bytes());
        self.memory.bytes_mut()[DESCRIPTORS][..descriptors.len()].copy_from_slice(descriptors);
        self.memory.bytes_mut()[BYTES][..bytes.len()].copy_from_slice(bytes);
        queue.start_upload(&self.memory.anchor(), 0..BYTES.start + bytes.len(), &self.whole)
    }
}
