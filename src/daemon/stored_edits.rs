//! Keeps lists' changes in the state folder, as JSON lines: each change is appended, and now and then all are summed up.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::systemd::state_folder_of;
use crate::engine::Plan;
use crate::filter::{ChainParameter, ListChange, Role};
use crate::table::{Edits, Line, Options};
use crate::text::quote;

/// The name has the format's version.
const FILE: &str = "changes-1.jsonl";
/// It is summed up once it has twice as many entries as it had then, and so many more.
const SLACK: usize = 10_000;

/// In milliseconds since 1970.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct ListName {
    /// `FILTER.ARGUMENT`
    list: String,
    kind: String,
    /// For a filter without a `name`, whose own may be another's by the next start: a digest of its argument and action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

impl ListName {
    fn of(found: &ChainParameter) -> Option<Self> {
        let (Role::Table(kind), link) = (&found.parameter.role, found.link) else { return None };
        let digest = || {
            let argument = link.given(found.parameter).0.map(ToString::to_string).unwrap_or_default();
            hex::encode(&Sha256::digest(format!("{argument} {}", link.drops_matches()))[..8])
        };
        Some(Self {
            list: found.full_name(),
            kind: kind.type_name.into(),
            digest: link.settings.name.is_none().then(digest),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    name: ListName,
    change: ListChange,
    entries: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<u64>,
}

#[derive(Default)]
pub struct StoredEdits {
    /// `None` without a state folder, and after a failure.
    file: Option<File>,
    problem: Option<String>,
    is_unsynced: bool,
    /// How many more entries it takes before it is summed up.
    room: usize,
}

fn path(plan: &Plan) -> Option<PathBuf> {
    state_folder_of(&plan.config).map(|folder| folder.join(FILE))
}

fn read(path: &Path) -> io::Result<HashMap<ListName, Edits>> {
    let mut all = HashMap::<_, Edits>::new();
    for (number, line) in (1..).zip(BufReader::new(File::open(path)?).split(b'\n')) {
        let Ok(Record { name, change, entries, until }) = serde_json::from_slice(&line?) else {
            log::warn!("{}:{number}: this change is cut or damaged, and is left out", path.display());
            continue;
        };
        let (is_ordered, edits) = (name.kind == "rule_set", all.entry(name).or_default());
        for entry in entries {
            let was_taken_out = edits.terms.remove(&entry) == Some(0);
            if change == ListChange::Add {
                edits.terms.extend(until.map(|end| (entry.clone(), end)));
                (was_taken_out && is_ordered).then(|| edits.added.shift_remove(&entry));
                edits.added.insert(entry);
            } else if edits.added.contains(&entry) && !was_taken_out {
                // Taking it out at once would move all that follow.
                edits.terms.insert(entry, 0);
            } else {
                edits.terms.extend(was_taken_out.then(|| (entry.clone(), 0)));
                edits.removed.insert(entry);
            }
        }
    }
    Ok(all)
}

/// Hands a plan's lists what an earlier run has left.
pub fn restore(plan: &mut Plan) {
    let Some(path) = path(plan).filter(|path| path.exists()) else { return };
    let unread = |error: &io::Error| {
        log::error!("cannot read {}: {error}; the lists start without their changes", path.display())
    };
    let (mut all, mut ours) = (read(&path).inspect_err(unread).unwrap_or_default(), Vec::new());
    for found in plan.chain.parameters() {
        let (Role::Table(kind), Some(mut edits)) =
            (&found.parameter.role, ListName::of(&found).and_then(|name| all.remove(&name)))
        else {
            continue;
        };
        edits.expire(now());
        let dialects = [false, true].map(|pcre| Options { pcre, ..Options::default() });
        edits.added.retain(|entry| {
            dialects
                .iter()
                .any(|options| (kind.count_entries)(Line { number: 0, text: entry.as_bytes() }, options).is_ok())
        });
        ours.push((found.slot.filter, found.parameter.name.clone(), edits));
    }
    for (filter, argument, edits) in ours {
        std::sync::Arc::make_mut(&mut plan.chain.links[filter].safeguards.stored_edits).insert(argument, edits);
    }
    all.values_mut().for_each(|edits| _ = edits.expire(now()));
    for name in all.iter().filter(|(_, edits)| !edits.is_empty()).map(|(name, _)| quote(&name.list)) {
        log::warn!(
            "the list {name} is gone or another, and so are its changes; they last while a filter keeps its `name`"
        );
    }
}

fn write(
    out: &mut impl Write,
    name: &ListName,
    change: ListChange,
    entries: Vec<String>,
    until: Option<u64>,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Record { name: name.clone(), change, entries, until })?;
    line.push(b'\n');
    out.write_all(&line)
}

impl StoredEdits {
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// Notes a change that `plan` has already.
    pub fn add(
        &mut self,
        plan: &Plan,
        list: &ChainParameter,
        change: ListChange,
        entries: &[String],
        until: Option<u64>,
    ) {
        let Some(name) = ListName::of(list).filter(|_| !entries.is_empty()) else { return };
        let file = self.file.as_mut().filter(|_| self.room >= entries.len());
        if file.is_some_and(|file| write(file, &name, change, entries.to_vec(), until).is_ok()) {
            (self.room, self.is_unsynced) = (self.room - entries.len(), true);
        } else {
            self.rewrite(plan);
        }
    }

    /// A crash of the daemon loses nothing without it, but a power cut may.
    pub fn sync(&mut self) {
        self.file.iter().filter(|_| std::mem::take(&mut self.is_unsynced)).for_each(|file| _ = file.sync_data());
    }

    /// Replaces the file with one that has just the plan's changes.
    pub fn rewrite(&mut self, plan: &Plan) {
        let Some(bindings) = &plan.bindings else { return };
        let Some(path) = path(plan) else { return *self = Self::default() };
        let mut count = 0;
        let mut attempt = || {
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut draft = io::BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
            for found in plan.chain.parameters() {
                let Some((name, table)) = ListName::of(&found).zip(bindings.at(found.slot).table()) else { continue };
                let Edits { added, removed, terms } = table.edits();
                count += added.len() + removed.len();
                if !removed.is_empty() {
                    write(&mut draft, &name, ListChange::Remove, removed.into_iter().collect(), None)?;
                }
                for run in Vec::from_iter(added).chunk_by(|one, other| terms.get(one) == terms.get(other)) {
                    write(&mut draft, &name, ListChange::Add, run.to_vec(), terms.get(&run[0]).copied())?;
                }
            }
            let draft = draft.into_inner()?;
            draft.as_file().sync_data()?;
            io::Result::Ok(draft.persist(&path)?)
        };
        let written = attempt().map_err(|error| format!("cannot write {}: {error}", path.display()));
        written
            .as_ref()
            .err()
            .filter(|_| self.problem.is_none())
            .inspect(|why| log::warn!("{why}; lists' changes will not outlast a stop"));
        *self = Self {
            problem: written.as_ref().err().cloned(),
            file: written.ok(),
            is_unsynced: false,
            room: count + SLACK,
        };
    }
}
