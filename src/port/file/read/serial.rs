//! Reading a capture from front to back in the calling thread.

use std::io::Read;

use super::capture::{Capture, Fault};
use super::delivery::{Delivery, PIECE, read_size};
use crate::batch::Batch;
use crate::decompress;
use crate::port::file::format::{Halt, Window};

/// How long a dry pipe may keep packets from a device that is busy anyway.
const BUSY_PATIENCE_MS: u8 = 1;

/// Sends all of a capture's packets, starting with the empty `batch`.
pub fn read(capture: &mut Capture, mut batch: Batch, delivery: &mut Delivery) -> Result<(), Fault> {
    loop {
        let mut window = Window { at: 0, until: read_size(&batch), filled: capture.pending.len() };
        batch.bytes_mut()[..window.filled].copy_from_slice(&capture.pending);
        let more = fill(capture, &mut batch, &mut window, delivery);
        capture.pending.clear();
        capture.pending.extend_from_slice(batch.bytes().get(window.at..window.filled).unwrap_or_default());
        capture.parser.seal(&mut batch);
        delivery.send(batch, capture.stream.stored_position());
        if !more? {
            return Ok(());
        }
        if window.at > window.filled {
            decompress::skip(&mut capture.stream, (window.at - window.filled) as u64)?;
        }
        let Some(next) = delivery.take() else { return Ok(()) };
        batch = next;
    }
}

/// Reads and walks until the batch should leave. False at the end of the capture.
fn fill(capture: &mut Capture, batch: &mut Batch, window: &mut Window, delivery: &Delivery) -> Result<bool, Fault> {
    loop {
        let need = match capture.parser.walk(batch, window) {
            Halt::Short(need) => need,
            Halt::Damaged(why) => return Err(why.into()),
            _ => return Ok(true),
        };
        let patience = if delivery.device_is_free() { 0 } else { BUSY_PATIENCE_MS };
        if delivery.is_over() || (!batch.is_empty() && capture.stream.may_block(patience)) {
            return Ok(true);
        }
        let end = window.until.min(window.filled + PIECE).max(window.at + need);
        match capture.stream.read(&mut batch.bytes_mut()[window.filled..end])? {
            0 if window.at == window.filled => return Ok(false),
            0 => return Err(Fault::CutOff),
            count => window.filled += count,
        }
    }
}
