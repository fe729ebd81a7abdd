//! Turns Oclgrind's complaints into faults at the user's lines, once each.

use std::collections::HashSet;

use super::log::Complaint;
use super::simulate::Mark;
use crate::batch::READ_AHEAD;
use crate::filter::{Chain, bundled};
use crate::text::printable;

/// The one function of `pktsieve.h` that reads past a packet's end on purpose.
const READS_AHEAD: &str = "pks_load8";
/// Oclgrind keeps a buffer's number in an address's top bits.
const OFFSET_MASK: u64 = (1 << 48) - 1;

pub struct Faults<'a> {
    chain: &'a Chain,
    header: String,
    /// Each fault's line and kind.
    seen: HashSet<(String, &'static str)>,
    pub reports: Vec<String>,
}

/// From "Invalid read of size 1 at global memory address 0x7000000000100".
struct Access {
    kind: &'static str,
    size: u64,
    is_private: bool,
    offset: u64,
}

impl Access {
    fn of(headline: &str) -> Option<Self> {
        let words: Vec<&str> = headline.split(' ').collect();
        let ["Invalid", verb, "of", "size", size, "at", space, "memory", "address", address] = words[..] else {
            return None;
        };
        Some(Self {
            kind: if verb == "read" { "out-of-bounds read" } else { "out-of-bounds write" },
            size: size.parse().ok()?,
            is_private: space == "private",
            offset: u64::from_str_radix(address.trim_start_matches("0x"), 16).ok()? & OFFSET_MASK,
        })
    }

    fn passes_the_packet(&self, mark: &Mark) -> bool {
        !self.is_private && (mark.end + 1..=mark.end + READ_AHEAD as u64).contains(&(self.offset + self.size))
    }
}

impl<'a> Faults<'a> {
    pub fn new(chain: &'a Chain) -> Self {
        Self { chain, header: bundled::header(), seen: HashSet::new(), reports: Vec::new() }
    }

    pub fn add(&mut self, complaint: &Complaint, mark: &Mark) {
        let access = Access::of(&complaint.headline);
        let reads_ahead = complaint.stack.first().is_some_and(|(function, _)| function == READS_AHEAD);
        if reads_ahead && access.as_ref().is_some_and(|access| access.passes_the_packet(mark)) {
            return;
        }
        let mut places: Vec<String> = complaint.places.iter().map(|(file, line)| format!("{file}:{line}")).collect();
        places.sort_by_key(|place| (is_ours(place), place.clone()));
        places.dedup();
        let mut notes = Vec::new();
        let mut place = places.first().cloned().unwrap_or_else(|| self.chain.links[0].name.clone());
        if let Some((caller, called)) = self.users_call(&complaint.stack).filter(|_| is_ours(&place)) {
            notes.push(format!("inside {called}(), at {place}"));
            place = caller;
        }
        let (kind, detail) = match &access {
            Some(access) if access.is_private => (access.kind, " of a variable of the filter's own".to_owned()),
            Some(access) if access.passes_the_packet(mark) => (access.kind, " past the packet's end".to_owned()),
            Some(access) => (access.kind, " outside the packet or a buffer".to_owned()),
            None if complaint.headline.contains("data race") => {
                let (rival, remedy) = match complaint.headline.contains("local memory") {
                    true => ("work-item", "a group's work-items run at the same time; put a barrier between the two"),
                    false => {
                        ("packet", "packets run at the same time; use counter_add, an atomic function or an ORDER_KEY")
                    }
                };
                notes.push(remedy.into());
                ("data race", places.get(1).map_or(format!(" with another {rival}"), |other| format!(" with {other}")))
            }
            // It follows the complaint about the access itself, if the index also leaves the variable.
            None if complaint.headline.starts_with("Index (") && self.seen.iter().any(|(seen, _)| *seen == place) => {
                return;
            }
            None => ("", complaint.headline.clone()),
        };
        if self.seen.insert((place.clone(), kind)) {
            notes.push(format!("first with {}", mark.input));
            let notes: String = notes.iter().map(|note| format!("  {}\n", printable(note))).collect();
            self.reports.push(format!("FAULT  {}\n{notes}", printable(&format!("{place}: {kind}{detail}"))));
        }
    }

    /// The innermost line of the user's in a stack, and the function that it calls.
    fn users_call<'s>(&self, stack: &'s [(String, usize)]) -> Option<(String, &'s str)> {
        stack.iter().zip(stack.iter().skip(1)).find_map(|((called, _), (caller, line))| {
            Some((format!("{}:{line}", self.file_of(caller)?), called.as_str()))
        })
    }

    /// The debugger names functions, but not their files.
    fn file_of(&self, function: &str) -> Option<String> {
        if function.starts_with("pks_") || definition_in(&self.header, function).is_some() {
            return None;
        }
        let mut sources = self.chain.links.iter().map(|link| &link.definition.source);
        let place = sources.find_map(|source| Some(source.place(definition_in(&source.text, function)?)))?;
        place.to_string().rsplit_once(':').map(|(file, _)| file.to_owned())
    }
}

/// Whether a place is in `pktsieve.h` or in generated code.
fn is_ours(place: &str) -> bool {
    place.starts_with("pktsieve/") || place.starts_with("pktsieve.h:")
}

/// Where a function's name first stands before parameters and a body, outside `//` comments.
fn definition_in(text: &str, function: &str) -> Option<usize> {
    text.match_indices(function).map(|(at, _)| at).find(|&at| {
        let (before, after) = (text[..at].rsplit('\n').next().unwrap_or_default(), &text[at + function.len()..]);
        let code = after.lines().flat_map(|line| line.split("//").next().unwrap_or_default().chars());
        !before.ends_with(|last: char| last.is_alphanumeric() || last == '_')
            && !before.contains("//")
            && after.trim_start().starts_with('(')
            && code.into_iter().find(|next| matches!(next, '{' | ';')) == Some('{')
    })
}
