//! The captures to replay, checked before anything is started or written.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, IsTerminal};

use std::path::{Path, PathBuf};

use super::capture::{Capture, Fault};
use super::stream::{open_file, regular_size};
use crate::error::{Error, Result};
use crate::port::Stop;
use crate::port::file::format::Parser;
use crate::port::file::{is_standard, shown};

/// The captures of one replay, with what their headers say.
pub struct Inputs {
    pub(super) list: Vec<Input>,
    /// How many were refused and, with `keep_going`, left out.
    pub(super) skipped: usize,
    pub(super) keep_going: bool,

    summary: Summary,
}

/// What an output must be able to hold.
#[derive(Debug, Default, Clone)]
pub struct Summary {
    pub link_types: BTreeSet<u16>,
    /// Of the pcap files' link fields; 0 for the others.
    pub fcs_bits: BTreeSet<u16>,
    pub snap_len: u32,
    /// An input is pcapng, or a pipe that has not been looked at.
    pub maybe_pcapng: bool,
    pub any_nanosecond_pcap: bool,
}

pub(super) struct Input {
    /// Among the paths given.
    pub index: usize,
    /// `None` for a pipe.
    pub size: Option<u64>,
    path: PathBuf,
    plain: bool,
    /// A pipe cannot be opened twice.
    kept_open: Option<Box<std::result::Result<Capture, Fault>>>,
}

impl Inputs {
    /// Checks each capture's header. `-` is standard input. If the first input is a pipe, this
    /// waits for its header; later pipes are left alone, as their writer may be busy with an earlier one.
    pub fn open(paths: &[PathBuf], keep_going: bool) -> Result<Self> {
        if paths.iter().filter(|path| is_standard(path)).count() > 1 {
            return Err(Error::invalid("standard input can be read only once; give `-` once"));
        }
        let mut inputs = Self { list: Vec::new(), skipped: 0, keep_going, summary: Summary::default() };
        for (index, path) in paths.iter().enumerate() {
            if let Err(fault) = inputs.add(index, path) {
                let message = format!("{}: {}", name(path), fault.after(0));
                if !keep_going {
                    return Err(Error::invalid(message));
                }
                log::warn!("{message}; skipping it");
                inputs.skipped += 1;
            }
        }
        Ok(inputs)
    }

    /// The size of all inputs as stored, unless one is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.list.iter().map(|input| input.size).sum()
    }

    /// The link types in the headers that were looked at, in rising order. More may turn up later.
    pub fn link_types(&self) -> Vec<u16> {
        self.summary.link_types.iter().copied().collect()
    }

    pub(in crate::port::file) fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Only such a file can be read by several threads.
    pub fn any_plain_file(&self) -> bool {
        self.list.iter().any(|input| input.plain)
    }

    fn add(&mut self, index: usize, path: &Path) -> std::result::Result<(), Fault> {
        let (metadata, size) = inspect(path).map_err(Fault::cannot_open)?;

        if metadata.is_dir() {
            return Err(Fault::Refused("it is a directory; name the captures in it".into()));
        }
        if is_standard(path) && io::stdin().is_terminal() {
            return Err(Fault::Refused("it is a terminal; pipe a capture in, or name a file".into()));
        }
        let mut input = Input { index, size, path: path.to_owned(), plain: false, kept_open: None };
        if size.is_none() && index > 0 {
            self.summary.maybe_pcapng = true;
        } else {
            let opened = Capture::open(path, None);
            match &opened {
                Ok(capture) => {
                    input.plain = capture.stream.plain_size().is_some();
                    self.summary.add(&capture.parser);
                }
                Err(Fault::Refused(why)) => return Err(Fault::Refused(why.clone())),
                // Damage is reported in its turn, after the packets of earlier files.
                Err(Fault::CutOff | Fault::Damaged(_)) => {}
            }
            input.kept_open = size.is_none().then(|| Box::new(opened));
        }
        self.list.push(input);
        Ok(())
    }
}

impl Input {
    pub fn name(&self) -> String {
        name(&self.path)
    }

    pub fn open(&mut self, stop: &Stop) -> std::result::Result<Capture, Fault> {
        match self.kept_open.take() {
            Some(opened) => (*opened).inspect(|capture| capture.stream.obey(stop)),
            None => Capture::open(&self.path, Some(stop)),
        }
    }
}

impl Summary {
    fn add(&mut self, parser: &Parser) {
        match parser {
            Parser::Pcap(header) => {
                self.link_types.insert(header.link_type);
                self.fcs_bits.insert(header.fcs_bits);
                self.snap_len = self.snap_len.max(header.snap_len);
                self.any_nanosecond_pcap |= header.layout.nanoseconds;
            }
            Parser::Pcapng(reader) => {
                self.link_types.extend(reader.link_types());
                self.fcs_bits.insert(0);
                self.snap_len = self.snap_len.max(reader.snap_len());
                self.maybe_pcapng = true;
            }
        }
    }
}

fn name(path: &Path) -> String {
    shown(path, "standard input")
}

/// An input's metadata and, unless it is a pipe, its size. Opens no FIFO.
fn inspect(path: &Path) -> io::Result<(Metadata, Option<u64>)> {
    if is_standard(path) {
        let stdin = open_file(path)?;
        return Ok((stdin.metadata()?, regular_size(&stdin)?));
    }
    let metadata = fs::metadata(path)?;
    let size = metadata.is_file().then_some(metadata.len());
    Ok((metadata, size))
}
