//! How large and how fresh a chain's lists are.

use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::filter::{Bound, ChainParameter};
use crate::table::ListFile;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListSummary {
    pub filter: String,
    pub argument: String,
    pub entries: usize,
    pub files: Vec<FileSummary>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSummary {
    pub file: String,
    pub skipped_lines: usize,
    /// Since the text that is in use was written.
    pub age_seconds: u64,
    pub held_back: bool,
}

impl ListSummary {
    pub fn all_of(plan: &Plan) -> Vec<Self> {
        let summarise = |ChainParameter { link, parameter, slot, .. }: ChainParameter| {
            let Bound::Table(bound) = &**plan.bindings.as_ref()?.at(slot) else { return None };
            let (filter, argument) = (link.name.clone(), parameter.name.clone());
            let files = bound.list.all_files().map(FileSummary::of).collect();
            Some(Self { filter, argument, entries: bound.entry_count(), files })
        };
        plan.chain.parameters().filter_map(summarise).collect()
    }

    /// A line for each list whose number of entries differs from its namesake's.
    pub fn changes<'a>(earlier: &'a [Self], now: &'a [Self]) -> impl Iterator<Item = String> + 'a {
        now.iter().filter_map(|Self { filter, argument, entries, .. }| {
            let namesake = earlier.iter().find(|old| old.filter == *filter && old.argument == *argument);
            let change = *entries as i64 - namesake.map_or(0, |old| old.entries) as i64;
            (change != 0).then(|| format!("{filter}.{argument}: entries {entries} ({change:+})"))
        })
    }
}

impl FileSummary {
    fn of(file: &ListFile) -> Self {
        let standing = file.standing();
        Self {
            file: file.path.display().to_string(),
            skipped_lines: file.skipped.len() + file.passed_over,
            age_seconds: standing.modified.elapsed().unwrap_or_default().as_secs(),
            held_back: standing.is_held_back,
        }
    }
}
