//! Checks what a device says of a batch, before any of it is used as an index or a count.

use crate::batch::{Batch, Event, FilterTally, Outcome};
use crate::error::{Error, Result};

/// `egress_ports` has a bit for each port that packets can leave by.
pub fn check_report(batch: &Batch, egress_ports: u32) -> Result<()> {
    // With no branch, as this is the only walk over the outcomes that every batch pays for.
    let (mut dropped, mut copies, mut has_no_fate) = (0, 0, false);
    for outcome in batch.outcomes() {
        dropped += u32::from(outcome.fate == Outcome::DROP);
        copies |= outcome.copies;
        has_no_fate |= outcome.fate.wrapping_sub(Outcome::FORWARD) > Outcome::STEER - Outcome::FORWARD;
    }
    let (tally, packets, filters) = (batch.tally(), batch.len() as u32, batch.filters.len());
    let goes_astray = |outcome: &Outcome| {
        outcome.fate == Outcome::STEER && egress_ports.checked_shr(outcome.port.into()).unwrap_or(0) & 1 == 0
    };
    let is_stray =
        |event: &Event| event.packet >= packets || usize::from(event.filter) >= filters || event.rule > Event::NO_RULE;
    let is_too_many = |ours: &FilterTally| {
        [ours.seen, ours.matched, ours.dropped, ours.would_drop].iter().any(|count| *count > packets)
            && !batch.stands_in()
    };
    let what = if has_no_fate {
        "verdict"
    } else if copies & !egress_ports != 0 || (tally.rerouted > 0 && batch.outcomes().iter().any(goes_astray)) {
        "port"
    } else if dropped != tally.dropped || tally.would_drop > packets || tally.filters[..filters].iter().any(is_too_many)
    {
        "count"
    } else if batch.events.iter().any(is_stray) {
        "event"
    } else {
        return Ok(());
    };
    Err(impossible(what))
}

pub fn impossible(what: &str) -> Error {
    Error::failed(format!(
        "the device reported an impossible {what}; if you use a filter of your own, find its bad write with `pktsieve test --sanitize`"
    ))
}
