//! Changes running lists: for `ctl list`, for bans, and when added entries expire.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossbeam_channel::TryRecvError;

use super::arguments::logged;
use super::loader::{Loader, log_error};
use super::merge::{Merge, Upkeep};
use super::protocol::Change;
use super::stored_edits::now;
use crate::engine::Plan;
use crate::error::{Error, Place, Result};
use crate::filter::{Bound, BoundTable, BoundValue, ChainParameter, ListChange, MOST_ADDITIONS, Slot};
use crate::process::lock;
use crate::table::{Edited, Edits};
use crate::text::quote;

/// How many of a change's entries its answer and the log show.
const ENTRIES_NAMED: usize = 5;
/// With so many additions a table is compiled again, long before it has no room for more.
const MANY_ADDITIONS: usize = MOST_ADDITIONS / 4;
/// Between two merges that could wait: at least this long, and so many times as long as the last one took.
const LEAST_REST: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 4;
/// Forged sources must not fill the memory.
const MOST_BANS: usize = 1_000_000;

pub(super) fn table_at(plan: &Plan, slot: Slot) -> Result<(&BoundValue, &BoundTable)> {
    let value = plan.bindings.as_ref().map(|values| values.at(slot));
    value.and_then(|value| Some((value, value.table()?))).ok_or_else(|| Error::failed("no chain is running yet"))
}

impl Loader {
    pub(super) fn edits(&self, name: &str) -> Result<Vec<Change>> {
        let plan = self.status.pipeline.plan();
        let Edits { added, removed, terms } = table_at(&plan, plan.chain.find_list(name)?.slot)?.1.edits();
        let changes = added
            .into_iter()
            .map(|it| (ListChange::Add, it))
            .chain(removed.into_iter().map(|it| (ListChange::Remove, it)));
        let when = |end: &u64| {
            humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + Duration::from_millis(*end)).to_string()
        };
        let expires = |change, entry: &String| terms.get(entry).filter(|_| change == ListChange::Add).map(when);
        Ok(changes.map(|(change, entry)| Change { expires: expires(change, &entry), change, entry }).collect())
    }

    pub(super) fn edit(
        &mut self,
        name: &str,
        change: ListChange,
        entries: Vec<String>,
        time: Option<Duration>,
    ) -> Result<String> {
        self.status.check_judging()?;
        let plan = self.status.pipeline.plan();
        let found = plan.chain.find_list(name)?;
        let entries = table_at(&plan, found.slot)?.1.read_entries(change, entries, Place::flag(found.full_name()))?;
        let edited = self.apply(&found, change, &entries, time)?;
        let warning = self.stored.problem().map(|why| format!("; but it will not outlast a stop: {why}"));
        Ok(logged(describe(&found, change, &edited, time) + &warning.unwrap_or_default()))
    }

    /// Undoes all of a list's changes.
    pub(super) fn reset(&mut self, name: &str) -> Result<String> {
        let plan = self.status.pipeline.plan();
        let found = plan.chain.find_list(name)?;
        self.replace_table(found.slot, table_at(&plan, found.slot)?.1.with_edits(Edits::default())?)?;
        self.stored.rewrite(&self.status.pipeline.plan());
        Ok(logged(format!("{}: it is as the config gives it", found.full_name())))
    }

    /// The entries are in their plain form.
    fn apply(
        &mut self,
        found: &ChainParameter,
        change: ListChange,
        entries: &[String],
        time: Option<Duration>,
    ) -> Result<Edited> {
        let (plan, slot) = (self.status.pipeline.plan(), found.slot);
        let (value, table) = table_at(&plan, slot)?;
        let merge = self.upkeep.merge.as_ref().filter(|merge| merge.id == value.id);
        // The merge would bring them back.
        let is_slow = change == ListChange::Remove && merge.is_some_and(|merge| merge.holds_any(table, entries));
        let edited = match table.amend(change, entries).filter(|_| !is_slow) {
            Some((edited, _)) if edited.changed.is_empty() => edited,
            Some((edited, additions)) => {
                self.status.pipeline.change_buffers(|buffers| buffers.write_additions(slot, table, additions))?;
                edited
            }
            None => {
                let mut edits = table.edits();
                let edited = match change {
                    ListChange::Add => edits.add(entries),
                    ListChange::Remove => edits.remove(table.kind, &table.list, entries),
                };
                if !edited.changed.is_empty() {
                    // This voids a merge, so it does the merge's work.
                    entries.iter().filter(|_| change == ListChange::Add).for_each(|it| _ = edits.terms.remove(it));
                    let expired = edits.expire(now());
                    self.replace_table(slot, table.with_edits(edits)?)?;
                    self.note_expired(found, &expired);
                }
                edited
            }
        };
        if let Some(merge) = self.upkeep.merge.as_mut().filter(|merge| merge.id == value.id) {
            match change {
                ListChange::Add => merge.touched.extend(entries.iter().cloned()),
                ListChange::Remove => edited.changed.iter().for_each(|entry| _ = merge.touched.shift_remove(entry)),
            }
        }
        let (plan, end) = (self.status.pipeline.plan(), time.map(|time| now().saturating_add(time.as_millis() as u64)));
        let (table, touched) =
            (table_at(&plan, slot)?.1, if change == ListChange::Add { entries } else { &edited.changed });
        touched.iter().for_each(|entry| lock(&table.terms).set(entry, end));
        self.stored.add(&plan, found, change, touched, end);
        Ok(edited)
    }

    fn note_expired(&mut self, found: &ChainParameter, entries: &[String]) {
        if !entries.is_empty() {
            self.stored.add(&self.status.pipeline.plan(), found, ListChange::Remove, entries, None);
            logged(format!("{}: expired {}", found.full_name(), name_some(entries)));
        }
    }

    fn replace_table(&mut self, slot: Slot, table: BoundTable) -> Result<()> {
        self.rebind(slot.filter, |binding| {
            binding.values[slot.parameter] = BoundValue::new(Bound::Table(table));
            Ok(())
        })
    }

    /// Called several times a second.
    pub(super) fn tend_lists(&mut self) {
        if !self.status.has_successor() && self.status.check_judging().is_ok() {
            let done = [self.finish_merge(), self.ban(), self.expire()];
            done.iter()
                .filter_map(|done| done.as_ref().err())
                .for_each(|error| log_error("cannot change a list", error));
            self.stored.sync();
        }
    }

    fn ban(&mut self) -> Result<()> {
        let (plan, mut by_list) = (self.status.pipeline.plan(), HashMap::<_, Vec<String>>::new());
        for (ban, source) in self.status.recorder.take_bans() {
            by_list.entry(ban).or_default().push(source.to_string());
        }
        for (ban, mut sources) in by_list {
            // A reload may have removed it meanwhile.
            let Ok(found) = plan.chain.find_list(&ban.list) else { continue };
            let running = self.status.pipeline.plan();
            let table = table_at(&running, found.slot)?.1;
            sources.retain(|source| table.kind.type_name == "prefix_set" && !table.has_added(source));
            let room = MOST_BANS.saturating_sub(lock(&table.terms).by_entry.len());
            if sources.len() > room && !std::mem::replace(&mut self.upkeep.has_warned_of_bans, true) {
                log::warn!("{}: it has {MOST_BANS} bans, so more are refused; shorten ban_for", found.full_name());
            }
            sources.truncate(room);
            if !sources.is_empty() {
                let edited = self.apply(&found, ListChange::Add, &sources, Some(ban.time))?;
                logged(describe(&found, ListChange::Add, &edited, Some(ban.time)));
            }
        }
        Ok(())
    }

    /// An addition goes at once. Any other entry goes with the next merge.
    fn expire(&mut self) -> Result<()> {
        let (plan, now) = (self.status.pipeline.plan(), now());
        for found in plan.chain.parameters() {
            let running = self.status.pipeline.plan();
            let Ok((value, table)) = table_at(&running, found.slot) else { continue };
            let is_over = |entry: &&String| lock(&table.terms).by_entry.get(*entry).is_some_and(|end| *end <= now);
            let is_any_over = || lock(&table.terms).first_end().is_some_and(|end| end <= now);
            let mut over: Vec<String> = if is_any_over() {
                lock(&table.additions).present().filter(is_over).cloned().collect()
            } else {
                Vec::new()
            };
            if let Some(merge) = self.upkeep.merge.as_ref().filter(|merge| merge.id == value.id) {
                over.retain(|entry| !merge.holds_any(table, std::slice::from_ref(entry)));
            }
            if !over.is_empty() {
                self.apply(&found, ListChange::Remove, &over, None)?;
                logged(format!("{}: expired {}", found.full_name(), name_some(&over)));
                continue;
            }
            // The kernel looks up only what is compiled in.
            let is_offloaded = plan.chain.offloads && found.slot.filter < plan.chain.leading_lists().len();
            let is_due = is_any_over() || (is_offloaded && lock(&table.additions).present().next().is_some());
            let is_rested = self.upkeep.rests_until.is_none_or(|until| until <= Instant::now());
            let is_crowded = lock(&table.additions).entries.len() >= MANY_ADDITIONS;
            if self.upkeep.merge.is_none() && (is_crowded || (is_due && is_rested)) {
                self.upkeep.merge = Some(Merge::start(value.clone(), table, now)?);
            }
        }
        Ok(())
    }

    fn finish_merge(&mut self) -> Result<()> {
        let compiled = self.upkeep.merge.as_ref().map(|merge| merge.table.try_recv());
        let compiled = compiled.filter(|compiled| !matches!(compiled, Err(TryRecvError::Empty)));
        let Some((compiled, merge)) = compiled.and_then(|compiled| Some((compiled, self.upkeep.merge.take()?))) else {
            return Ok(());
        };
        let rest = |upkeep: &mut Upkeep| {
            upkeep.rests_until = Some(Instant::now() + LEAST_REST.max(REST_FACTOR * merge.started.elapsed()))
        };
        rest(&mut self.upkeep);
        let (new, plan) = (compiled.map_err(|_| Error::internal())??, self.status.pipeline.plan());
        let is_ours = |found: &ChainParameter| table_at(&plan, found.slot).is_ok_and(|(value, _)| value.id == merge.id);
        let Some(found) = plan.chain.parameters().find(is_ours) else { return Ok(()) };
        let (old, later) = (table_at(&plan, found.slot)?.1, Vec::from_iter(merge.touched.iter().cloned()));
        let Some((_, additions)) = new.amend(ListChange::Add, &later) else { return Ok(()) };
        *lock(&new.additions) = additions;
        later.iter().for_each(|entry| lock(&new.terms).set(entry, lock(&old.terms).by_entry.get(entry).copied()));
        self.replace_table(found.slot, new)?;
        let expired = merge.expired.iter().filter(|entry| !merge.touched.contains(*entry));
        self.note_expired(&found, &Vec::from_iter(expired.cloned()));
        rest(&mut self.upkeep);
        Ok(())
    }
}

fn name_some(entries: &[String]) -> String {
    let named: Vec<String> = entries.iter().take(ENTRIES_NAMED).map(quote).collect();
    let more = if entries.len() > ENTRIES_NAMED { ", ..." } else { "" };
    let named = if named.is_empty() { String::new() } else { format!(" ({}{more})", named.join(", ")) };
    format!("{}{named}", entries.len())
}

fn describe(
    list: &ChainParameter,
    change: ListChange,
    Edited { changed, others }: &Edited,
    time: Option<Duration>,
) -> String {
    let (verb, reason) = match change {
        ListChange::Add => ("added", "added already"),
        ListChange::Remove => ("removed", "not in the list"),
    };
    let time = time.map(|time| format!(" for {}", humantime::format_duration(time))).unwrap_or_default();
    let others = if *others == 0 { String::new() } else { format!("; {reason}: {others}") };
    format!("{}: {verb} {}{time}{others}", list.full_name(), name_some(changed))
}
