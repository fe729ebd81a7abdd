//! The source that reads captures.

use std::path::Path;

use super::capture::{Capture, Fault};
use super::delivery::Delivery;
use super::inputs::Inputs;
use super::{parallel, serial};

use crate::batch::{Batch, Pool};
use crate::error::{Error, Result};
use crate::port::{Feed, Source, Stop};

/// Reads a list of captures in order.
pub struct CaptureSource {
    pub(super) inputs: Inputs,
    port: u8,
    readers: usize,
}

impl CaptureSource {
    /// Packets count as arriving on `port`. Large plain files are read by `readers` threads.
    pub fn new(inputs: Inputs, port: u8, readers: usize) -> Self {
        Self { inputs, port, readers }
    }

    /// Reads with no pipeline, into this pool's batches, for as long as `look` wants more.
    pub fn visit(mut self, pool: Pool, stop: &Stop, look: impl FnMut(&Batch) -> bool) -> Result<()> {
        self.run(&mut Visit { pool, look, wants_more: true }, stop)
    }
}

fn read(mut capture: Capture, readers: usize, delivery: &mut Delivery) -> std::result::Result<(), Fault> {
    let Some(batch) = delivery.take() else { return Ok(()) };
    match capture.stream.plain_size() {
        Some(size) if readers > 1 && parallel::is_worthwhile(size, &batch) => {
            parallel::read(&capture, size, readers, batch, delivery)
        }
        _ => serial::read(&mut capture, batch, delivery),
    }
}

/// Reads one file for as long as the feed has batches. Returns what is wrong with it, if anything is.
pub fn read_file(path: &Path, port: u8, readers: usize, feed: &mut dyn Feed, stop: &Stop) -> Option<String> {
    let mut delivery = Delivery::new(feed, stop, port, 0, None);
    let outcome = Capture::open(path, Some(stop)).and_then(|capture| read(capture, readers, &mut delivery));
    outcome.err().map(|fault| fault.after(delivery.packets()))
}

impl Source for CaptureSource {
    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        let mut damaged = self.inputs.skipped;
        let total = damaged + self.inputs.list.len();
        for mut input in std::mem::take(&mut self.inputs.list) {
            let mut delivery = Delivery::new(feed, stop, self.port, input.index, input.size);
            let outcome = input.open(stop).and_then(|capture| read(capture, self.readers, &mut delivery));
            // Stopping breaks off reads, which is no fault of the file.
            if delivery.is_over() {
                break;
            }
            if let Err(fault) = outcome {
                let message = format!("{}: {}", input.name(), fault.after(delivery.packets()));
                if !self.inputs.keep_going {
                    return Err(Error::failed(format!(
                        "{message}; `replay --keep-going -w OUT` goes on past it, and keeps the whole packets"
                    )));
                }
                log::warn!("{message}");
                damaged += 1;
            }
            delivery.finish();
        }
        match damaged {
            0 => Ok(()),
            _ => Err(Error::failed(format!("{damaged} of {total} captures could not be read to the end"))),
        }
    }
}

struct Visit<F> {
    pool: Pool,
    look: F,
    wants_more: bool,
}

impl<F: FnMut(&Batch) -> bool> Feed for Visit<F> {
    fn take(&mut self) -> Option<Batch> {
        self.pool.take(std::time::Duration::ZERO).filter(|_| self.wants_more)
    }

    fn send(&mut self, batch: Batch) {
        self.wants_more = self.wants_more && (self.look)(&batch);
        self.pool.put(batch);
    }
}
