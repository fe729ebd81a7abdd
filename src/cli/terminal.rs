//! Everything that goes to stdout and stderr. A closed pipe is an error, never a panic.

use std::io::{self, Write};

use std::sync::LazyLock;

use log::{Level, LevelFilter};

use super::stderr::{self, Stderr};
use crate::daemon::{note_warning, systemd};
use crate::error::{Error, Result};
use crate::text::printable;

pub fn start_logging(is_daemon: bool) {
    if is_daemon {
        stderr::start_spooling(prefix(Level::Warn));
    }
    env_logger::Builder::new()
        .target(env_logger::Target::Pipe(Box::new(Stderr)))
        .filter_level(LevelFilter::Info)
        .parse_env("PKTSIEVE_LOG")
        .format(|out, record| {
            let text = printable(&record.args().to_string());
            if record.level() == Level::Warn {
                note_warning(&text);
            }
            writeln!(out, "{}{text}", prefix(record.level()))
        })
        .init();
}

static IS_JOURNAL: LazyLock<bool> = LazyLock::new(systemd::stderr_is_journal);

/// The journal takes a syslog priority, and adds the program's name itself.
fn prefix(level: Level) -> &'static str {
    let (journal, plain) = match level {
        Level::Error => ("<3>", "pktsieve: error: "),
        Level::Warn => ("<4>", "pktsieve: warning: "),
        Level::Info => ("<6>", "pktsieve: "),
        Level::Debug | Level::Trace => ("<7>", "pktsieve: "),
    };
    if *IS_JOURNAL { journal } else { plain }
}

pub fn show_error(error: &Error) {
    let (first, later) = (prefix(Level::Error), if *IS_JOURNAL { prefix(Level::Error) } else { "" });
    let details: String = error.details().iter().map(|line| format!("{later}{}\n", printable(line))).collect();
    to_stderr(&format!("{first}{}\n{details}", printable(&error.to_string())));
}

pub fn to_stderr(text: &str) {
    let _ = Stderr.write_all(text.as_bytes());
}

pub fn to_stdout(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())
        .and_then(|()| out.flush())
        .map_err(|error| Error::failed(format!("cannot write to stdout: {error}")))
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    to_stdout(&format!("{value}\n"))
}

/// Aligns rows under their headings. The first `text_columns` go left, and the rest, being numbers, right.
pub fn table(headings: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings = headings.iter().map(|heading| (*heading).to_owned()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(headings)
        .chain(rows)
        .map(|row: Vec<String>| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < text_columns { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Shows what went wrong, and returns the exit status.
pub fn conclude(outcome: Result<()>) -> u8 {
    let status = outcome.inspect_err(show_error).map_or_else(|error| error.exit_status(), |()| 0);
    stderr::drain();
    status
}
