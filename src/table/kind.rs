//! The kinds of table, by their names in `pktsieve.h`.

use super::image::Table;
use super::list::{Line, List, Options};
use super::pasted::point_out_rules;
use super::{domains, patterns, prefixes, regexes, rules};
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
    pub(super) plain_entries: fn(&Line) -> Vec<String>,
    /// How many entries a line has, or why it is bad.
    pub count_entries: fn(Line, &Options) -> std::result::Result<usize, String>,
    /// For entries that stand for parts of a space: the share of it that a list covers. Only such kinds have exceptions.
    pub coverage: Option<fn(&List) -> f64>,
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
        limit: patterns::MAX_PATTERNS,
        plain_entries: verbatim,
    },
    Kind {
        type_name: "prefix_set",
        entries: "addresses",
        compile: prefixes::compile,
        count_entries: prefixes::count_entries,
        coverage: Some(prefixes::coverage),
        limit: prefixes::MAX_ENTRIES,
        plain_entries: prefixes::plain_entries,
    },
    Kind {
        type_name: "rule_set",
        entries: "rules",
        compile: rules::compile,
        count_entries: rules::count_entries,
        coverage: None,
        limit: rules::MAX_RULES,
        plain_entries: rules::plain_entries,
    },
    Kind {
        type_name: "regex_set",
        entries: "regexes",
        compile: |list, options| point_out_rules(list, "regex", regexes::compile(list, options)),
        count_entries: regexes::count_entries,
        coverage: None,
        limit: regexes::MAX_RULES,
        plain_entries: verbatim,
    },
    Kind {
        type_name: "domain_set",
        entries: "domains",
        compile: domains::compile,
        count_entries: domains::count_entries,
        coverage: Some(domains::coverage),
        limit: domains::MAX_DOMAINS,
        plain_entries: domains::plain_entries,
    },
];

impl Kind {
    pub fn named(type_name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.type_name == type_name)
    }

    pub(super) fn all_entries(&self, list: &List) -> impl Iterator<Item = String> {
        list.lines().flat_map(|line| (self.plain_entries)(&line))
    }
}

/// For patterns, in which every byte counts.
fn verbatim(line: &Line) -> Vec<String> {
    str::from_utf8(line.text).map(str::to_owned).into_iter().collect()
}
