//! `replay --events`: one JSON line for each reported match.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::batch::{Batch, Event};
use crate::engine::events::{Match, logged};
use crate::error::{Error, Result};
use crate::port::{Losses, Sink};
use crate::process::create_output;

#[derive(Serialize)]
struct Line<'a> {
    capture: &'a str,
    /// From 1, as Wireshark counts.
    packet: u64,
    #[serde(flatten)]
    found: Match<'a>,
}

pub struct EventLog {
    path: PathBuf,
    out: BufWriter<File>,
    captures: Vec<String>,
}

impl EventLog {
    pub fn create(path: &Path, captures: &[PathBuf]) -> Result<Self> {
        let out = create_output(path).map_err(|error| cannot_write(path, &error))?;
        let captures = captures.iter().map(|capture| capture.to_string_lossy().into_owned()).collect();
        Ok(Self { path: path.to_owned(), out, captures })
    }

    fn write(&mut self, batch: &Batch, (event, timestamp): (&Event, u64)) -> io::Result<()> {
        let line = Line {
            capture: &self.captures[batch.origin.capture],
            packet: batch.origin.packets_before + u64::from(event.packet) + 1,
            found: Match::new(event, timestamp, &batch.filters[usize::from(event.filter)]),
        };
        serde_json::to_writer(&mut self.out, &line)?;
        self.out.write_all(b"\n")
    }
}

impl Sink for EventLog {
    fn send(&mut self, batch: &Batch, _: &[u32]) -> Result<Losses> {
        let written = logged(batch).try_for_each(|event| self.write(batch, event));
        written.map(|()| Losses::default()).map_err(|error| cannot_write(&self.path, &error))
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(|error| cannot_write(&self.path, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::failed(format!("cannot write events to {}: {error}", path.display()))
}
