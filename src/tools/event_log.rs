//! `replay --events` and `--eve`: one JSON line for each reported match, and the log of alerts and flows.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::Serialize;

use crate::batch::{Batch, Findings};
use crate::engine::events::{FlowLog, Match, Notices};
use crate::error::{Error, Result};
use crate::port::Sink;
use crate::process::{create_output, lock};

#[derive(Serialize)]
struct Line<'a> {
    capture: &'a str,
    /// From 1, as Wireshark counts.
    packet: u64,
    #[serde(flatten)]
    found: Match,
}

pub fn create(path: &Path, captures: &[PathBuf]) -> Result<impl Sink + use<>> {
    let name = path.display().to_string();
    let cannot_write = move |error: io::Error| Error::failed(format!("cannot write events to {name}: {error}"));
    let mut out = BufWriter::new(create_output(path).map_err(&cannot_write)?);
    let captures: Vec<String> = captures.iter().map(|capture| capture.to_string_lossy().into_owned()).collect();
    Ok(move |batch: &Batch, _: &[u32]| {
        let (capture, before) = (&captures[batch.origin.capture], batch.origin.packets_before);
        let Some(notices) = Notices::of(batch, |filter| filter.is_followed) else { return Ok(()) };
        let written = notices.all.iter().try_for_each(|notice| {
            let (packet, found) = (before + u64::from(notice.event.packet) + 1, Match::new(notice, &notices));
            serde_json::to_writer(&mut out, &Line { capture, packet, found })?;
            out.write_all(b"\n")
        });
        written.and_then(|()| out.flush()).map_err(&cannot_write)
    })
}

#[derive(Clone)]
pub struct Eve(Arc<(File, PathBuf, Mutex<FlowLog>)>);

impl Eve {
    pub fn create(path: &Path) -> Result<Self> {
        create_output(path)
            .map(|file| Self(Arc::new((file, path.to_owned(), Mutex::default()))))
            .map_err(|error| Self::failure(path, &error))
    }

    pub fn add(&self, batch: &Batch) -> Result<()> {
        let notices = Notices::of(batch, |filter| filter.is_logged);
        self.write(&batch.findings, |flows| notices.iter().for_each(|notices| flows.add(notices)))
    }

    /// With what the flows' ends have brought out.
    pub fn finish(&self, last: &Findings) -> Result<()> {
        self.write(last, FlowLog::end_all)
    }

    fn write(&self, findings: &Findings, work: impl FnOnce(&mut FlowLog)) -> Result<()> {
        let (file, path, flows) = &*self.0;
        let mut flows = lock(flows);
        work(&mut flows);
        flows.bans.clear();
        let lines = [&findings.eve, &std::mem::take(&mut flows.lines)].map(|lines| { file }.write_all(lines));
        lines.into_iter().collect::<io::Result<()>>().map_err(|error| Self::failure(path, &error))
    }

    fn failure(path: &Path, error: &io::Error) -> Error {
        Error::failed(format!("cannot write alerts to {}: {error}", path.display()))
    }
}
