//! The lines of a list, from a file or from the config, and where each one stands.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::list_file::ListFile;
use crate::error::{Error, Place, Result};

/// So many bad lines are named at once.
const MAX_REFUSALS: usize = 50;

/// What stands for the file of the entries that are added while a list is in use.
pub const ADDED: &str = "ctl list add";

/// The text of a table argument.
pub enum List {
    Files(Files),
    Inline { place: Place, entries: Vec<String> },
}

/// Their lines are numbered through.
#[derive(Default, Clone)]
pub struct Files {
    pub files: Vec<ListFile>,
    /// Those that some of the files were found in.
    pub folders: Vec<PathBuf>,
    /// Whether the list is given in a way that allows several, so that added entries are numbered by themselves.
    pub are_named: bool,
    /// What no entry is to match.
    pub except: Option<std::sync::Arc<List>>,
}

/// What else about the filter matters to a table.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    pub nocase: bool,
    /// Whether a domain's `*` spans dots.
    pub across_labels: bool,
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

/// Why a line is refused, with the remedy.
pub(super) enum Fault {
    BadLine(String),
    PastLimit(String),
}

impl From<String> for Fault {
    fn from(complaint: String) -> Self {
        Self::BadLine(complaint)
    }
}

impl From<ListFile> for List {
    fn from(file: ListFile) -> Self {
        Self::Files(Files { files: vec![file], ..Files::default() })
    }
}

impl List {
    /// Reads the file that the argument at `place` names.
    pub fn read(path: &Path, place: &Place) -> Result<Self> {
        ListFile::read(path, place).map(Self::from)
    }

    fn files(&self) -> &[ListFile] {
        if let Self::Files(ours) = self { &ours.files } else { &[] }
    }

    pub fn except(&self) -> Option<&Self> {
        if let Self::Files(ours) = self { ours.except.as_deref() } else { None }
    }

    /// With those of its exceptions.
    pub fn all_files(&self) -> impl Iterator<Item = &ListFile> {
        self.files().iter().chain(self.except().map(Self::files).unwrap_or_default())
    }

    /// Each file, after so many lines.
    fn numbered_files(&self) -> impl Iterator<Item = (u32, &ListFile)> {
        self.files().iter().scan(0, |lines, file| Some((std::mem::replace(lines, *lines + file.line_count), file)))
    }

    /// With the empty ones.
    pub fn line_count(&self) -> u32 {
        match self {
            Self::Files(ours) => ours.files.iter().map(|file| file.line_count).sum(),
            Self::Inline { entries, .. } => entries.len() as u32,
        }
    }

    pub fn line(&self, number: u32) -> Option<Line<'_>> {
        let text = match self {
            Self::Files(_) => self.file_of(number).and_then(|(file, own)| file.line(own)),
            Self::Inline { entries, .. } => entries.get(number.checked_sub(1)? as usize).map(String::as_bytes),
        };
        text.map(|text| Line { number, text })
    }

    /// Whether both have the same lines, from the same files.
    pub fn has_lines_of(&self, other: &Self) -> bool {
        fn contents(file: &ListFile) -> impl PartialEq {
            (&file.path, &file.text, &file.skipped)
        }
        match (self, other) {
            (Self::Files(ours), Self::Files(theirs)) => {
                (&ours.folders, ours.are_named) == (&theirs.folders, theirs.are_named)
                    && ours.files.iter().map(contents).eq(theirs.files.iter().map(contents))
                    && match (&ours.except, &theirs.except) {
                        (Some(ours), Some(theirs)) => ours.has_lines_of(theirs),
                        (ours, theirs) => ours.is_none() && theirs.is_none(),
                    }
            }
            (Self::Inline { entries, .. }, Self::Inline { entries: theirs, .. }) => entries == theirs,
            _ => false,
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let texts: Box<dyn Iterator<Item = (u32, &[u8])>> = match self {
            Self::Files(_) => Box::new(
                self.numbered_files()
                    .flat_map(|(before, file)| file.lines().map(move |(number, text)| (before + number, text))),
            ),
            Self::Inline { entries, .. } => Box::new((1..).zip(entries.iter().map(String::as_bytes))),
        };
        texts.filter(|(_, text)| !text.is_empty()).map(|(number, text)| Line { number, text })
    }

    /// Gives `read` each line. After a complaint it goes on, to name the other bad lines too.
    pub(super) fn read_each<'a>(
        &'a self,
        mut read: impl FnMut(Line<'a>) -> std::result::Result<(), Fault>,
    ) -> Result<()> {
        let mut refusals = Vec::new();
        for line in self.lines() {
            let Err(fault) = read(line) else { continue };
            let (Fault::BadLine(complaint) | Fault::PastLimit(complaint)) = &fault;
            refusals.push(self.refuse_line(line.number, complaint));
            if matches!(fault, Fault::PastLimit(_)) || refusals.len() > MAX_REFUSALS {
                break;
            }
        }
        let Some((first, others)) = refusals.split_first() else { return Ok(()) };
        let mut details: Vec<String> = others.iter().take(MAX_REFUSALS - 1).map(Error::to_string).collect();
        let more = || format!("more lines are refused than these {MAX_REFUSALS}; mend them to see the rest");
        details.extend((refusals.len() > MAX_REFUSALS).then(more));
        Err(first.clone().with_details(details))
    }

    /// A line's file, and its number in that.
    pub fn locate(&self, number: u32) -> Option<(&Path, u32)> {
        self.file_of(number)
            .map(|(file, own)| (&*file.path, file.origins.get(own as usize - 1).copied().unwrap_or(own)))
    }

    fn file_of(&self, number: u32) -> Option<(&ListFile, u32)> {
        let (before, file) = self.numbered_files().take_while(|(before, _)| *before < number).last()?;
        Some((file, number - before))
    }

    /// "line 7", or with its file where that is not the one that `beside` stands in.
    pub(super) fn name_line(&self, number: u32, beside: u32) -> String {
        match (self.locate(number), self.locate(beside)) {
            (Some((path, _)), Some((other, _))) if path != other => self.place(number).to_string(),
            (found, _) => format!("line {}", found.map_or(number, |(_, own)| own)),
        }
    }

    /// Where a line stands, for messages.
    pub fn place(&self, number: u32) -> Place {
        match (self, self.locate(number)) {
            (_, Some((path, own))) => Place::line(path, own as usize),
            (Self::Inline { place, .. }, _) => Place::flag(format!("{place}: entry {number}")),
            (Self::Files(_), None) => Place::flag("the list"),
        }
    }

    pub fn refuse_line(&self, number: u32, message: impl Display) -> Error {
        self.place(number).invalid(message)
    }

    /// Refuses a list with more than `limit` lines that `counts` accepts, before any of them is compiled.
    pub fn check_size(&self, limit: usize, counts: impl Fn(&Line) -> bool) -> Result<()> {
        let past = self.lines().filter(counts).nth(limit);
        past.map_or(Ok(()), |line| Err(self.refuse_line(line.number, too_many(limit))))
    }
}

pub(super) fn too_many(limit: usize) -> String {
    format!("the list has more than {limit} entries; split it among several filters")
}

/// Whether a line starts like one of Suricata's or Snort's rules, and has options.
pub fn is_signature(line: &[u8]) -> bool {
    let action = line.trim_ascii_start().split(u8::is_ascii_whitespace).next().unwrap_or_default().to_ascii_lowercase();
    let is_action =
        [&b"alert"[..], b"drop", b"pass", b"block", b"sdrop"].contains(&&action[..]) || action.starts_with(b"reject");
    is_action && line.contains(&b'(') && line.contains(&b';')
}
