//! Compiles a list with its additions while the loader goes on, and what the loader remembers between its looks at lists.

use std::time::Instant;

use crossbeam_channel::{Receiver, bounded};
use indexmap::IndexSet;

use crate::error::Result;
use crate::filter::{BoundTable, BoundValue};
use crate::process::{lock, start_thread};

/// A table that another thread compiles with its additions, and without the entries that have expired.
pub struct Merge {
    pub id: u64,
    /// How many additions it has taken.
    additions: usize,
    pub expired: Vec<String>,
    pub started: Instant,
    pub table: Receiver<Result<BoundTable>>,
    /// What has been added since it began, or been given another time.
    pub touched: IndexSet<String>,
}

#[derive(Default)]
pub struct Upkeep {
    pub merge: Option<Merge>,
    pub rests_until: Option<Instant>,
    pub has_warned_of_bans: bool,
}

impl Merge {
    pub fn start(value: BoundValue, table: &BoundTable, now: u64) -> Result<Self> {
        let (mut edits, (done, compiled), id) = (table.edits(), bounded(1), value.id);
        let (expired, additions) = (edits.expire(now), lock(&table.additions).entries.len());
        start_thread("merge", move || {
            value.table().zip(Some(edits)).into_iter().for_each(|(table, edits)| _ = done.send(table.with_edits(edits)))
        })?;
        Ok(Self { id, additions, expired, started: Instant::now(), table: compiled, touched: IndexSet::new() })
    }

    /// Whether it compiles in any of these entries, which the running `table` has as additions.
    pub fn holds_any(&self, table: &BoundTable, entries: &[String]) -> bool {
        lock(&table.additions)
            .entries
            .iter()
            .take(self.additions)
            .any(|(it, is_there)| *is_there && entries.contains(it))
    }
}
