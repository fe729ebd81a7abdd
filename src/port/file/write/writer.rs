//! The sink behind `-w`.

use std::fs::File;
use std::io::{self, Seek, Write};

use super::output::{self, Output};
use super::pcap::PcapWriter;
use super::pcapng::PcapngWriter;

use crate::batch::Batch;
use crate::error::{Error, Result};
use crate::port::{Losses, Sink};

/// Writes replayed packets to a file or to standard output, as they were read.
pub struct CaptureWriter {
    pub(super) name: String,
    pub(super) format: Format,
    /// `None` once finished.
    pub(super) output: Option<Output>,
    /// For a plain file: where its last whole batch ends. The packets of one that fails count as lost, so it is cut off.
    pub(super) counted: Option<(File, u64)>,
}

pub enum Format {
    Pcap(PcapWriter),
    Pcapng(PcapngWriter),
}

impl Sink for CaptureWriter {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        let Some(output) = &mut self.output else {
            return Err(Error::failed(format!("{}: it is already closed", self.name)));
        };
        let written = match &mut self.format {
            Format::Pcap(writer) => writer.write(output, batch, picks),
            Format::Pcapng(writer) => writer.write(output, batch, picks),
        };
        let written = written.and_then(|()| match &mut self.counted {
            Some((file, len)) => output.flush().and_then(|()| file.stream_position()).map(|end| *len = end),
            None => Ok(()),
        });
        if let Err(error) = written {
            // Leave what was written readable, if the file still takes bytes; the first error is the one to tell.
            let _ = self.finish();
            let is_disks_fault = error.raw_os_error().is_some();
            self.counted.iter().filter(|_| is_disks_fault).for_each(|(file, len)| _ = file.set_len(*len));
            return Err(cannot_write(&self.name, &error));
        }
        Ok(Losses::default())
    }

    fn flush(&mut self) -> Result<()> {
        self.output.as_mut().map_or(Ok(()), Write::flush).map_err(|error| cannot_write(&self.name, &error))
    }

    fn finish(&mut self) -> Result<()> {
        let Some(mut output) = self.output.take() else { return Ok(()) };
        let ended = match &mut self.format {
            Format::Pcap(writer) => writer.finish(&mut output),
            Format::Pcapng(writer) => writer.finish(&mut output),
        };
        ended.and_then(|()| output::close(output)).map_err(|error| cannot_write(&self.name, &error))
    }
}

pub fn cannot_write(name: &str, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space, or write elsewhere",
        io::ErrorKind::BrokenPipe => "; its reader has gone",
        _ => "",
    };
    Error::failed(format!("{name}: cannot write to it: {error}{remedy}")).caused_by(error)
}
