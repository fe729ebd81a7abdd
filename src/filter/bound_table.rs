//! A table, what it is compiled from, and the changes to it that are made while packets flow.

use std::sync::{Arc, Mutex};

use super::additions::{Additions, Terms};
use crate::batch::RuleOrigin;
use crate::error::{Place, Result};
use crate::process::lock;
use crate::table::{ADDED, Edited, Edits, Files, Kind, Line, List, Options, Subject, Table};
use crate::text::{escape, quote};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListChange {
    Add,
    Remove,
}

pub struct BoundTable {
    pub table: Table,
    pub kind: &'static Kind,
    pub list: Arc<List>,
    pub(super) options: Options,
    /// Those that are compiled into the table, without their terms.
    settled: Edits,
    pub additions: Mutex<Additions>,
    pub terms: Mutex<Terms>,
}

impl BoundTable {
    pub(super) fn compile(kind: &'static Kind, list: Arc<List>, options: Options, mut edits: Edits) -> Result<Self> {
        // An earlier release leaves an empty one where it has removed any.
        edits.added.shift_remove("");
        let table = (kind.compile)(edits.apply(kind, &list).as_ref().unwrap_or(&list), &options)?;
        let terms = Mutex::new(std::mem::take(&mut edits.terms).into());
        Ok(Self { table, kind, list, options, settled: edits, additions: Mutex::default(), terms })
    }

    /// The same list with other edits. It repeats no warning.
    pub fn with_edits(&self, edits: Edits) -> Result<Self> {
        let quiet = Options { drops: false, ..self.options };
        Ok(Self { options: self.options, ..Self::compile(self.kind, Arc::clone(&self.list), quiet, edits)? })
    }

    pub fn edits(&self) -> Edits {
        let mut edits = Edits { terms: lock(&self.terms).by_entry.clone(), ..self.settled.clone() };
        edits.added.extend(lock(&self.additions).present().cloned());
        edits
    }

    pub fn entry_count(&self) -> usize {
        self.table.lines.len() + lock(&self.additions).present().count()
    }

    pub fn has_added(&self, entry: &str) -> bool {
        self.settled.added.contains(entry) || lock(&self.additions).present().any(|ours| ours == entry)
    }

    /// Checks entries as they are typed, and returns their plain forms.
    pub fn read_entries(&self, change: ListChange, entries: Vec<String>, place: Place) -> Result<Vec<String>> {
        if let Some(entry) = entries.iter().find(|entry| entry.is_empty() || entry.contains(['\n', '\r'])) {
            return Err(place.invalid(format!("{} is not one line; give each entry by itself", quote(entry))));
        }
        // Alone, a bad entry is refused by its own number, and only the new entries are warned about.
        let options = Options { drops: self.options.drops && change == ListChange::Add, ..self.options };
        let entries = List::Inline { place, entries };
        (self.kind.compile)(&entries, &options).map(|_| self.kind.all_entries(&entries).collect())
    }

    /// What its additions would be after a change. `None` if that takes [`Self::with_edits`].
    pub fn amend(&self, change: ListChange, entries: &[String]) -> Option<(Edited, Additions)> {
        let (mut ours, mut changed) = (lock(&self.additions).entries.clone(), Vec::new());
        for entry in entries {
            match (change, ours.iter().position(|(ours, is_there)| *is_there && ours == entry)) {
                (ListChange::Add, None) if self.settled.added.contains(entry) => continue,
                (ListChange::Add, Some(_)) => continue,
                (ListChange::Add, None) if ours.len() < super::additions::MOST_ADDITIONS => {
                    ours.push((entry.clone(), true))
                }
                (ListChange::Remove, Some(place)) => ours[place].1 = false,
                (_, None) => return None,
            }
            changed.push(entry.clone());
        }
        let additions = match changed.is_empty() {
            true => lock(&self.additions).clone(),
            false => Additions::compile(ours, self.kind, &self.options, (&self.table, &self.list))?,
        };
        Some((Edited { others: entries.len() - changed.len(), changed }, additions))
    }

    /// The entry, and its place among the added ones.
    fn added(&self, rule: usize) -> Option<(String, usize)> {
        match self.table.lines.get(rule) {
            Some(line) => {
                let place = line.checked_sub(self.list.line_count() + 1)? as usize;
                Some((self.settled.added.get_index(place)?.clone(), place))
            }
            None => {
                let place = rule - self.table.lines.len();
                Some((lock(&self.additions).entries.get(place)?.0.clone(), self.settled.added.len() + place))
            }
        }
    }

    pub fn origin(&self, rule: usize) -> Option<RuleOrigin> {
        if let Some((entry, place)) = self.added(rule) {
            return Some(self.origin_of_added(entry, place));
        }
        let line = self.list.line(*self.table.lines.get(rule)?)?;
        // A line of a hosts file may have several.
        let earlier = rule - self.table.lines.partition_point(|ours| *ours < line.number);
        let entry = self.entries_on(&line).nth(earlier).unwrap_or_else(|| escape(line.text, false));
        Some(origin_in(&self.list, line.number, entry))
    }

    fn origin_of_added(&self, entry: String, place: usize) -> RuleOrigin {
        let is_apart = matches!(*self.list, List::Files(Files { are_named: true, .. }));
        let line = if is_apart { 0 } else { self.list.line_count() } + place as u32 + 1;
        RuleOrigin { file: Some(ADDED.into()), line, entry, sid: None }
    }

    fn entries_on(&self, line: &Line) -> impl Iterator<Item = String> {
        (self.kind.plain_entries)(line).into_iter().filter(|entry| !self.settled.removed.contains(entry))
    }

    /// The rule that stands for the same entry as one of an `earlier` table of this list.
    pub fn rule_like(&self, earlier: &Self, rule: usize) -> Option<usize> {
        let line = match earlier.added(rule) {
            None => *earlier.table.lines.get(rule)?,
            Some((entry, _)) => match self.settled.added.get_index_of(&entry) {
                Some(place) => self.list.line_count() + place as u32 + 1,
                None => {
                    let place = lock(&self.additions).entries.iter().position(|(ours, _)| *ours == entry);
                    return Some(self.table.lines.len() + place?);
                }
            },
        };
        self.table.lines.binary_search(&line).ok()
    }

    /// The entries that apply to an address or a name, each with whether it is an exception. `None` if it cannot tell.
    pub fn entries_for(&self, subject: &Subject) -> Option<Vec<(RuleOrigin, bool)>> {
        let covers = self.kind.covers?;
        let applies = |entry: &String| covers(&Line { number: 0, text: entry.as_bytes() }, subject, &self.options);
        let mut found = Vec::new();
        for (list, is_excepted) in std::iter::once((&*self.list, false)).chain(self.list.except().zip(Some(true))) {
            for line in list.lines().filter(|line| covers(line, subject, &self.options)) {
                let entries = (self.kind.plain_entries)(&line).into_iter().filter(applies);
                let entries = entries.filter(|entry| is_excepted || !self.settled.removed.contains(entry));
                found.extend(entries.map(|entry| (origin_in(list, line.number, entry), is_excepted)));
            }
        }
        let additions = lock(&self.additions).entries.clone();
        let added = self.settled.added.iter().map(|entry| (entry, true));
        let added = added.chain(additions.iter().map(|(entry, is_there)| (entry, *is_there))).enumerate();
        let added = added.filter(|(_, (entry, is_there))| *is_there && applies(entry));
        found.extend(added.map(|(place, (entry, _))| (self.origin_of_added(entry.clone(), place), false)));
        let is_marked = |origin: &RuleOrigin| self.kind.coverage.is_some() && origin.entry.starts_with("@@");
        found.iter_mut().for_each(|(origin, is_excepted)| *is_excepted |= is_marked(origin));
        Some(found)
    }
}

fn origin_in(list: &List, number: u32, entry: String) -> RuleOrigin {
    let (file, line) = list.locate(number).map(|(path, line)| (path.display().to_string(), line)).unzip();
    RuleOrigin { file, line: line.unwrap_or(number), entry, sid: None }
}
