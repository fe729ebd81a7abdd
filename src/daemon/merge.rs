//! Compiles a list with its additions while the loader goes on, and what the loader remembers between its looks at lists.

use std::time::Instant;

use crossbeam_channel::{Receiver, bounded};

use crate::error::Result;
use crate::filter::{BoundTable, BoundValue};
use crate::process::{lock, start_thread};

/// A table that another thread compiles with its additions, and without the entries that have expired.
pub struct Merge {
    pub id: u64,
    /// How many additions it has taken.
    pub additions: usize,
    pub expired: Vec<String>,
    pub started: Instant,
    pub table: Receiver<Result<BoundTable>>,
    /// Set if the list has changed otherwise than by further additions.
    pub is_stale: bool,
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
        Ok(Self { id, additions, expired, started: Instant::now(), table: compiled, is_stale: false })
    }
}
