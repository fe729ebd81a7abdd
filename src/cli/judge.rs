//! `pktsieve judge`, the daemon's child that compiles and runs filters.

use std::io::{self, BufRead, BufReader, Read};

use super::terminal;
use crate::error::{Error, Result};
use crate::process::{confine, offer_to_oom_killer, start_thread};
use crate::text::printable;

/// Above the daemon's, and below that of a reload's trials.
const OOM_SCORE: i16 = 300;
const LONGEST_LINE: u64 = 4096;

pub fn run() -> Result<()> {
    offer_to_oom_killer(OOM_SCORE);
    // Threads have their own capabilities, so this comes before the log's.
    confine().map_err(|error| Error::failed(format!("cannot give up privileges: {error}")))?;
    terminal::start_logging(true);
    spool_printf().map_err(|error| Error::failed(format!("cannot divert the filters' output: {error}")))?;
    crate::device::serve()
}

/// Else a log that nobody reads would hold up a filter that prints.
fn spool_printf() -> io::Result<()> {
    let (printed, pipe) = io::pipe()?;
    nix::unistd::dup2_stdout(pipe)?;
    let (mut printed, mut line) = (BufReader::new(printed), Vec::new());
    let copy = move || {
        while printed.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
            terminal::to_stderr(&(printable(String::from_utf8_lossy(&line).trim_end_matches('\n')) + "\n"));
            line.clear();
        }
    };
    start_thread("printf", copy).map(drop).map_err(io::Error::other)
}
