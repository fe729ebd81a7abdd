//! `replay --events` and `--eve`: one JSON line for each reported match, and for each alert.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use crate::batch::{Batch, Findings};
use crate::engine::events::{Match, logged};
use crate::error::{Error, Result};
use crate::port::Sink;
use crate::process::create_output;

#[derive(Serialize)]
struct Line<'a> {
    capture: &'a str,
    /// From 1, as Wireshark counts.
    packet: u64,
    #[serde(flatten)]
    found: Match<'a>,
}

pub fn create(path: &Path, captures: &[PathBuf]) -> Result<impl Sink + use<>> {
    let name = path.display().to_string();
    let cannot_write = move |error: io::Error| Error::failed(format!("cannot write events to {name}: {error}"));
    let mut out = BufWriter::new(create_output(path).map_err(&cannot_write)?);
    let captures: Vec<String> = captures.iter().map(|capture| capture.to_string_lossy().into_owned()).collect();
    Ok(move |batch: &Batch, _: &[u32]| {
        let (capture, before) = (&captures[batch.origin.capture], batch.origin.packets_before);
        let written = logged(batch).try_for_each(|(event, timestamp)| {
            let found = Match::new(event, timestamp, &batch.filters[usize::from(event.filter)]);
            serde_json::to_writer(&mut out, &Line { capture, packet: before + u64::from(event.packet) + 1, found })?;
            out.write_all(b"\n")
        });
        written.and_then(|()| out.flush()).map_err(&cannot_write)
    })
}

#[derive(Clone)]
pub struct Eve(Arc<(File, PathBuf)>);

impl Eve {
    pub fn create(path: &Path) -> Result<Self> {
        create_output(path)
            .map(|file| Self(Arc::new((file, path.to_owned()))))
            .map_err(|error| Self::failure(path, &error))
    }

    pub fn write(&self, findings: &Findings) -> Result<()> {
        let (file, path) = &*self.0;
        { file }.write_all(&findings.eve).map_err(|error| Self::failure(path, &error))
    }

    fn failure(path: &Path, error: &io::Error) -> Error {
        Error::failed(format!("cannot write alerts to {}: {error}", path.display()))
    }
}
