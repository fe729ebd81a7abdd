//! Entries added to a list or taken out of it while it is in use. The other lines keep their numbers.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::SystemTime;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::list::{ADDED, Line, List};
use super::list_file::{ListFile, split_lines};

/// Entries are in their plain form: see [`Kind::plain_entries`].
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Edits {
    /// They follow the list's last line.
    pub added: IndexSet<String>,
    pub removed: BTreeSet<String>,
    /// For those of the added ones that expire: when, in milliseconds since 1970.
    #[serde(default)]
    pub terms: HashMap<String, u64>,
}

/// What came of a request.
pub struct Edited {
    pub changed: Vec<String>,
    /// How many entries were added already, or not there to remove.
    pub others: usize,
}

impl Edits {
    /// An entry that the list has too is added all the same, so that taking it out again, as the end of a ban does,
    /// leaves the list's own.
    pub fn add(&mut self, entries: &[String]) -> Edited {
        let changed: Vec<_> = entries.iter().filter(|entry| self.added.insert((*entry).clone())).cloned().collect();
        Edited { others: entries.len() - changed.len(), changed }
    }

    /// Takes each entry from those added, or else from the list.
    pub fn remove(&mut self, kind: &Kind, list: &List, entries: &[String]) -> Edited {
        let mut wanted: HashSet<&String> = entries.iter().collect();
        let mut changed: Vec<_> = self.added.extract_if(.., |entry| wanted.remove(entry)).collect();
        changed.iter().for_each(|entry| _ = self.terms.remove(entry));
        if !wanted.is_empty() {
            let is_new = |entry: &String| wanted.contains(entry) && self.removed.insert(entry.clone());
            changed.extend(kind.all_entries(list).filter(is_new));
        }
        changed.iter().for_each(|entry| _ = wanted.remove(entry));
        Edited { changed, others: wanted.len() }
    }

    /// Takes out the added entries whose time has come, and returns them.
    pub fn expire(&mut self, now: u64) -> Vec<String> {
        let expired = self.added.extract_if(.., |entry| self.terms.get(entry).is_some_and(|end| *end <= now)).collect();
        self.terms.retain(|_, end| *end > now);
        expired
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }

    /// `None` where there are no edits.
    pub fn apply(&self, kind: &Kind, list: &List) -> Option<List> {
        if self.is_empty() {
            return None;
        }
        let added = self.added.iter();
        Some(match list {
            List::Inline { place, entries } => {
                let kept =
                    entries.iter().map(|entry| String::from_utf8_lossy(&self.rest(kind, entry.as_bytes())).into());
                List::Inline { place: place.clone(), entries: kept.chain(added.cloned()).collect() }
            }
            List::Files(ours) => {
                let mut ours = ours.clone();
                for file in ours.files.iter_mut().filter(|_| !self.removed.is_empty()) {
                    let kept: Vec<_> = split_lines(&file.text).map(|line| self.rest(kind, line)).collect();
                    file.text = kept.join(&b'\n').into();
                }
                let text = added.map(String::as_str).collect::<Vec<_>>().join("\n");
                ours.files.push(ListFile::new(ADDED.into(), text.into(), SystemTime::now()));
                List::Files(ours)
            }
        })
    }

    /// What is left of a line.
    fn rest<'a>(&self, kind: &Kind, text: &'a [u8]) -> Cow<'a, [u8]> {
        let entries =
            if self.removed.is_empty() { Vec::new() } else { (kind.plain_entries)(&Line { number: 0, text }) };
        let (removed, kept): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| self.removed.contains(entry));
        match (removed.is_empty(), kept.is_empty()) {
            (true, _) => text.into(),
            (false, true) => Cow::default(),
            // Only a hosts file has several entries on a line.
            (false, false) => format!("0.0.0.0 {}", kept.join(" ")).into_bytes().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Place;

    fn inline(entries: &[&str]) -> List {
        List::Inline { place: Place::flag("test"), entries: entries.iter().map(|&entry| entry.to_owned()).collect() }
    }

    #[test]
    fn an_entry_is_found_however_either_side_spells_it() {
        let addresses = ["192.0.2.1,", "\"192.0.2.2\"", "2001:DB8:0::1/128", "spam:10.0.0.0-10.0.0.255", "# 10.1.1.1"];
        type Lines<'a> = &'a [&'a str];
        let cases: [(&str, Lines, Lines, Lines); 4] = [
            (
                "prefix_set",
                &addresses,
                &["192.0.2.1/32", "192.0.2.2", "2001:db8::1", "10.0.0.0/24", "#x"],
                &["", "", "", "", "# 10.1.1.1"],
            ),
            (
                "domain_set",
                &["||A.example^", "::1 b.example c.example"],
                &["a.example.", "B.example"],
                &["", "0.0.0.0 c.example"],
            ),
            ("rule_set", &["DROP  tcp # why", "drop udp"], &["drop TCP"], &["", "drop udp"]),
            ("pattern_set", &["evil", "Evil", "evil "], &["evil"], &["", "Evil", "evil "]),
        ];
        for (kind, list, removed, rest) in cases {
            let (kind, list, mut edits) = (Kind::named(kind).unwrap(), inline(list), Edits::default());
            assert_eq!(
                edits.remove(kind, &list, &kind.all_entries(&inline(removed)).collect::<Vec<_>>()).others,
                0,
                "{removed:?}"
            );
            assert!(edits.apply(kind, &list).unwrap().has_lines_of(&inline(rest)), "{removed:?}");
        }
    }
}
