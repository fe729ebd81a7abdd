//! The lines of a list, from a file or from the config, and where each one stands.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::error::{Error, Place, Result};
use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 30;

/// The text of a table argument.
pub enum List {
    File { path: PathBuf, text: Vec<u8> },
    Inline { place: Place, entries: Vec<String> },
}

/// What else about the filter matters to a table.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    pub nocase: bool,
    /// Whether regexes are read as PCRE reads them.
    pub pcre: bool,
    /// Whether a match drops the packet.
    pub drops: bool,
    /// Whether texts start with bytes that have been searched before.
    pub streams: bool,
    /// Whether the filter follows regexes' matches of any length.
    pub follows: bool,
}

/// One line of a list that is not empty, without its line end.
#[derive(Debug, Clone, Copy)]
pub struct Line<'a> {
    /// From 1.
    pub number: u32,
    pub text: &'a [u8],
}

impl List {
    /// Reads the file that the argument at `place` names.
    pub fn read(path: &Path, place: &Place) -> Result<Self> {
        let text = text::read_bytes(path, MAX_FILE_BYTES).map_err(|error| {
            place.invalid(format!(
                "cannot read the list {}: {error}; name a file, or give the entries as a list: [\"...\"]",
                path.display()
            ))
        })?;
        if is_packed(&text) {
            return Err(Place::line(path, 1).invalid("this is a compressed file, not a list; unpack it first"));
        }
        Ok(Self::File { path: path.to_owned(), text })
    }

    /// Whether both have the same lines, wherever they stand.
    pub fn has_lines_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { text, .. }, Self::File { text: theirs, .. }) => text == theirs,
            (Self::Inline { entries, .. }, Self::Inline { entries: theirs, .. }) => entries == theirs,
            _ => false,
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let texts: Box<dyn Iterator<Item = &[u8]>> = match self {
            Self::File { text, .. } => Box::new(split_lines(text)),
            Self::Inline { entries, .. } => Box::new(entries.iter().map(String::as_bytes)),
        };
        (1..).zip(texts).filter(|(_, text)| !text.is_empty()).map(|(number, text)| Line { number, text })
    }

    /// Where a line stands, for messages.
    pub fn place(&self, number: u32) -> Place {
        match self {
            Self::File { path, .. } => Place::line(path, number as usize),
            Self::Inline { place, .. } => Place::flag(format!("{place}: entry {number}")),
        }
    }

    pub fn refuse_line(&self, number: u32, message: impl Display) -> Error {
        self.place(number).invalid(message)
    }

    /// Refuses a list with more than `limit` lines that `counts` accepts, before any of them is compiled.
    pub fn check_size(&self, limit: usize, counts: impl Fn(&Line) -> bool) -> Result<()> {
        self.lines().filter(counts).nth(limit).map_or(Ok(()), |line| Err(self.refuse_size(line.number, limit)))
    }

    /// Blames the line that takes the list past its limit.
    pub fn refuse_size(&self, number: u32, limit: usize) -> Error {
        self.refuse_line(number, format!("the list has more than {limit} entries; split it among several filters"))
    }
}

/// Whether a line starts like one of Suricata's or Snort's rules, and has options.
pub fn is_signature(line: &[u8]) -> bool {
    let action = line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default().to_ascii_lowercase();
    let is_action =
        [&b"alert"[..], b"drop", b"pass", b"block", b"sdrop"].contains(&&action[..]) || action.starts_with(b"reject");
    is_action && line.contains(&b'(') && line.contains(&b';')
}

/// A compressed download would otherwise read as binary patterns.
fn is_packed(text: &[u8]) -> bool {
    let magics = [&b"\x1f\x8b\x08"[..], b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\0", b"\x04\x22\x4d\x18"];
    magics.iter().any(|magic| text.starts_with(magic))
        || (text.starts_with(b"BZh") && text[3..].get(1..7) == Some(b"1AY&SY"))
}

/// Splits at LF, CRLF or CR.
pub fn split_lines(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (line, end) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
        rest = end.strip_prefix(b"\r\n").or(end.get(1..)).unwrap_or_default();
        Some(line)
    })
}
