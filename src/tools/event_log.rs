//! `replay --events`: one JSON line for each reported match.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::batch::Batch;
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
