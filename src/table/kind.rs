//! The kinds of table, by their names in `pktsieve.h`.

use super::forms::{self, Form};
use super::image::Table;
use super::list::{Line, List, Options};
use super::pasted::point_out_rules;
use super::subject::Subject;
use super::{domains, hashes, patterns, prefixes, regexes, rules};
use crate::error::Result;

/// A type that a filter's parameter can point to, and how to build one.
#[derive(Debug)]
pub struct Kind {
    /// The type's name in `pktsieve.h`.
    pub type_name: &'static str,
    /// What the list holds, for messages.
    pub entries: &'static str,
    pub compile: fn(&List, &Options) -> Result<Table>,
    /// A line's entries, each spelled as every line with that meaning gives it. None for a line that cannot be read.
    pub plain_entries: fn(&Line) -> Vec<String>,
    /// How many entries a line has, or why it is bad.
    pub count_entries: fn(Line, &Options) -> std::result::Result<usize, String>,
    /// For entries that stand for parts of a space: the share of it that a list covers. Only such kinds have exceptions.
    pub coverage: Option<fn(&List) -> f64>,
    /// Whether an entry of the line applies to an address or a name. `None` where only a device can tell.
    pub covers: Option<fn(&Line, &Subject, &Options) -> bool>,
    /// Whether look-ups also search a small table of added entries: see `additions.h`.
    pub takes_additions: bool,
    /// Other programs' formats, which are translated to its own lines.
    pub forms: &'static [Form],
    /// The most that a table takes.
    pub limit: usize,
}

const KINDS: &[Kind] = &[
    Kind {
        type_name: "pattern_set",
        entries: "patterns",
        compile: |list, options| point_out_rules(list, "pattern", patterns::compile(list, options)),
        count_entries: patterns::count_entries,
        coverage: None,
        covers: Some(patterns::covers),
        takes_additions: true,
        forms: &[],
        limit: patterns::MAX_PATTERNS,
        plain_entries: verbatim,
    },
    Kind {
        type_name: "prefix_set",
        entries: "addresses",
        compile: prefixes::compile,
        count_entries: prefixes::count_entries,
        coverage: Some(prefixes::coverage),
        covers: Some(prefixes::covers),
        takes_additions: true,
        forms: &forms::ADDRESSES,
        limit: prefixes::MAX_ENTRIES,
        plain_entries: prefixes::plain_entries,
    },
    Kind {
        type_name: "rule_set",
        entries: "rules",
        compile: rules::compile,
        count_entries: rules::count_entries,
        coverage: None,
        covers: Some(rules::covers),
        takes_additions: true,
        forms: &[],
        limit: rules::MAX_RULES,
        plain_entries: rules::plain_entries,
    },
    Kind {
        type_name: "regex_set",
        entries: "regexes",
        compile: |list, options| point_out_rules(list, "regex", regexes::compile(list, options)),
        count_entries: regexes::count_entries,
        coverage: None,
        covers: None,
        takes_additions: false,
        forms: &[],
        limit: regexes::MAX_RULES,
        plain_entries: verbatim,
    },
    Kind {
        type_name: "domain_set",
        entries: "domains",
        compile: domains::compile,
        count_entries: domains::count_entries,
        coverage: Some(domains::coverage),
        covers: Some(domains::covers),
        takes_additions: true,
        forms: &forms::NAMES,
        limit: domains::MAX_DOMAINS,
        plain_entries: domains::plain_entries,
    },
    Kind {
        type_name: "hash_set",
        entries: "hashes",
        compile: hashes::compile,
        count_entries: hashes::count_entries,
        coverage: None,
        covers: Some(hashes::covers),
        takes_additions: true,
        forms: &[],
        limit: domains::MAX_DOMAINS,
        plain_entries: hashes::plain_entries,
    },
];

impl Kind {
    pub fn named(type_name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.type_name == type_name)
    }

    pub fn all_entries(&self, list: &List) -> impl Iterator<Item = String> {
        list.lines().flat_map(|line| (self.plain_entries)(&line))
    }
}

/// For patterns, in which every byte counts.
fn verbatim(line: &Line) -> Vec<String> {
    str::from_utf8(line.text).map(str::to_owned).into_iter().collect()
}
