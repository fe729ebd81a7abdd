//! Chooses among a file's entry points, and says what in the file belongs to the chosen one.

use super::declarations::Declaration;
use super::lexer::Token;
use super::outline::{Outline, Signature};
use super::source::Source;
use crate::error::{Place, Result};
use crate::text::{quote, suggest};

/// A file's filters and raw kernels, in order.
pub struct Entries<'s, 't, 'a> {
    all: Vec<&'s Signature<'t, 'a>>,
    pub chosen: &'s Signature<'t, 'a>,
}

impl<'s, 't, 'a> Entries<'s, 't, 'a> {
    /// Takes the one that is `wanted` at `place`, or the only one, or the one that is named like its file.
    pub fn choose(outline: &'s Outline<'t, 'a>, wanted: Option<&str>, source: &Source, place: &Place) -> Result<Self> {
        let all: Vec<&Signature> = outline.signatures.iter().filter(|found| found.is_entry()).collect();
        let names = || all.iter().map(|entry| entry.name);
        let name = wanted.or(source.files[0].file_stem().and_then(|stem| stem.to_str()));
        let chosen = match (all.iter().find(|entry| Some(entry.name) == name), wanted, all.as_slice()) {
            (Some(entry), ..) | (None, None, [entry]) => *entry,
            (.., []) => {
                let complaint = "no filter here; define one as `FILTER name(const packet *pkt)` \
                                 or `kernel void name(const packet_batch *batch)`, with no `global` there";
                return Err(source.refuse(0, complaint));
            }
            (None, Some(name), _) => {
                let (file, remedy) = (source.files[0].display(), suggest(name, names()));
                return Err(place.invalid(format!("{file} has no entry point {}; {remedy}", quote(name))));
            }
            (None, None, [_, second, ..]) => {
                let names = names().collect::<Vec<_>>().join(", ");
                let remedy = format!("choose with `entry` in a config, or --entry, among: {names}");
                return Err(source.refuse(second.marker.offset, format!("a second FILTER or kernel; {remedy}")));
            }
        };
        Ok(Self { all, chosen })
    }

    /// The next one below an offset, or else the last.
    fn owner(&self, offset: usize) -> &Signature<'t, 'a> {
        self.all[self.all.partition_point(|entry| entry.marker.offset < offset).min(self.all.len() - 1)]
    }

    pub fn is_own(&self, offset: usize) -> bool {
        self.owner(offset).name == self.chosen.name
    }

    /// Whether the pass at this offset is the chosen one's, or that of a filter which it calls.
    pub fn needs_pass(&self, offset: usize, tokens: &[Token]) -> bool {
        let owner = self.owner(offset);
        let is_call = |token: &Token| token.text == owner.name && !self.is_in_other_entry(token.offset);
        self.is_own(offset) || (self.chosen.raw.is_none() && tokens.iter().any(is_call))
    }

    /// One that describes a parameter holds for each entry point that has it, and most others for the next below.
    pub fn needs_declaration(&self, declaration: &Declaration) -> bool {
        match declaration.name.as_str() {
            "WRITES_PACKET" => true,
            "HEADERS_ONLY" | "PER_FLOW" | "PER_FLOW_IF" | "STREAM" | "STREAM_IF" | "FRAGMENT_PORTS"
            | "FRAGMENT_PORTS_IF" | "ENTRY_IF" | "READS_STREAM" | "READS_HELLO" | "FLOW_COUNTS" | "WORK_RANGE"
            | "WORK_GROUP" => self.is_own(declaration.span.start),
            _ => !declaration.operands.first().is_some_and(|subject| self.is_foreign(subject)),
        }
    }

    fn is_in_other_entry(&self, offset: usize) -> bool {
        self.others().any(|other| (other.marker.offset..other.end).contains(&offset))
    }

    /// Whether only other entry points have a parameter of this name.
    fn is_foreign(&self, parameter: &str) -> bool {
        let has = |entry: &Signature| {
            let mut names = entry.parameters.iter().filter_map(|tokens| tokens.iter().rfind(|token| token.is_word()));
            names.any(|name| name.text == parameter)
        };
        !has(self.chosen) && self.others().any(has)
    }

    fn others(&self) -> impl Iterator<Item = &Signature<'t, 'a>> {
        self.all.iter().copied().filter(|entry| entry.name != self.chosen.name)
    }
}
