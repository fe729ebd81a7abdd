//! Joins the parts' packets into conversations, and writes those that have a hit.
//!
//! The packets are gone through twice: a conversation is known to have one only after its last packet.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::archive::Archive;
use super::attribution::{name_reader, text_field};
use super::feeder::unless_stopped;
use super::marks::{Key, Mark, is_swapped, key_of};
use super::quarry::Quarry;
use super::records::{Caught, FileResult, Hit, Label, PartResult, cannot_write, packets};
use super::repair;
use super::store::{LEAD_OUT, PACKETS, Store};
use super::workers::Workers;
use crate::error::Result;
use crate::port::file::CommentedWriter;
use crate::process::{Stop, lock};
use crate::signatures::Ends;

/// The silence after which the same ends are another conversation, in nanoseconds: for TCP, and for all else.
const TCP_GAP: u64 = 3600 * 1_000_000_000;
const OTHER_GAP: u64 = 300 * 1_000_000_000;
/// A conversation's name is looked for in so many of its first packets.
const OPENING_PACKETS: u64 = 32;

#[derive(Default)]
pub struct Conversation {
    pub first: u64,
    pub last: u64,
    pub packets: u64,
    pub bytes: u64,
    /// Among the archive's.
    pub files: Vec<usize>,
    /// The first packet's sender comes first.
    pub ends: Option<Ends>,
    /// The first that it asks for.
    pub name: Option<String>,
    /// By label.
    pub sightings: BTreeMap<usize, Sighting>,
    key: Key,
    starts_swapped: bool,
    /// The labels of the hits that no packet stands for.
    late: Vec<usize>,
}

pub struct Sighting {
    pub first: u64,
    pub count: u64,
    /// The one that has matched.
    pub name: Option<String>,
}

pub struct Found {
    pub labels: IndexSet<Label>,
    /// In the order of their first packets. Those without sightings only share their ends with one that has some.
    all: Vec<Conversation>,
    /// By the archive's file.
    pub files: Vec<FileResult>,
    /// By part, what its labels are among all.
    numbering: Vec<Vec<usize>>,
}

impl Found {
    pub fn conversations(&self) -> impl Iterator<Item = &Conversation> {
        self.all.iter().filter(|conversation| !conversation.sightings.is_empty())
    }

    pub fn rows(&self) -> impl Iterator<Item = (&Conversation, &Label, &Sighting)> {
        self.conversations()
            .flat_map(move |it| it.sightings.iter().map(move |(label, seen)| (it, &self.labels[*label], seen)))
    }

    pub fn total(&self, count: impl Fn(&FileResult) -> u64) -> u64 {
        self.files.iter().map(count).sum()
    }
}

impl Conversation {
    fn note(&mut self, time: u64, Hit { label, name, ends }: Hit) {
        let sighting = self.sightings.entry(label).or_insert(Sighting { first: time, count: 0, name });
        (sighting.first, sighting.count) = (sighting.first.min(time), sighting.count + 1);
        // A later fragment has no ports.
        if let Some(ends) = ends.filter(|_| self.ends.is_none_or(|known| known.ports == [0; 2])) {
            self.ends = Some(ends.on((is_swapped(&ends) != self.starts_swapped).into()));
        }
    }

    fn distance(&self, time: u64) -> u64 {
        self.first.saturating_sub(time).max(time.saturating_sub(self.last))
    }
}

/// Numbers conversations as their packets come.
#[derive(Default)]
struct Numberer {
    /// By key and in the order of time: each one's number, and its first and last time. Files may overlap in time.
    all: HashMap<Key, Vec<(usize, u64, u64)>>,
    count: usize,
}

impl Numberer {
    fn of(&mut self, mark: Mark, time: u64) -> usize {
        let (gap, all) = (if mark.is_tcp() { TCP_GAP } else { OTHER_GAP }, self.all.entry(mark.key()).or_default());
        let at = all.partition_point(|(_, _, last)| last.saturating_add(gap) < time);
        if all.get(at).is_none_or(|(_, first, _)| time < first.saturating_sub(gap)) {
            all.insert(at, (self.count, time, time));
            self.count += 1;
        }
        let (number, first, last) = &mut all[at];
        (*first, *last) = (time.min(*first), time.max(*last));
        *number
    }
}

pub struct Sources<'a> {
    pub archive: &'a Archive,
    pub store: &'a Store,
    pub scratch: &'a Path,
    pub stop: &'a Stop,
}

impl Sources<'_> {
    /// Shows `visit` each packet once, in the archive's order, with its file and its conversation's number.
    fn each(
        &self,
        numbering: &[Vec<usize>],
        with_bytes: bool,
        mut visit: impl FnMut(usize, usize, Caught) -> Result<()>,
    ) -> Result<()> {
        let mut numberer = Numberer::default();
        for (part, files) in self.archive.parts.iter().enumerate() {
            let earlier = part.checked_sub(1).map(|earlier| (earlier, self.store.path(earlier, LEAD_OUT)));
            let repaired = Some((part, repair::path(self.scratch, part))).filter(|(_, path)| path.exists());
            let mut streams = Vec::new();
            for (maker, path) in [Some((part, self.store.path(part, PACKETS))), earlier, repaired].into_iter().flatten()
            {
                let mut rest = packets(&path, with_bytes)?;
                streams.push((rest.next().transpose()?, rest, &numbering[maker]));
            }
            while let Some(place) = streams.iter().filter_map(|(next, ..)| Some(next.as_ref()?.place)).min() {
                let mut joined = None;
                for (next, rest, labels) in &mut streams {
                    if let Some(mut copy) = next.take_if(|next| next.place == place) {
                        copy.hits.retain_mut(|hit| labels.get(hit.label).map(|label| hit.label = *label).is_some());
                        joined = joined.into_iter().chain([copy]).reduce(join);
                        *next = rest.next().transpose()?;
                    }
                }
                let Some(caught) = joined else { break };
                let number = numberer.of(caught.mark, caught.packet.timestamp);
                visit(files.start.saturating_add(place.0).min(files.end - 1), number, caught)?;
                unless_stopped(self.stop)?;
            }
        }
        Ok(())
    }

    pub fn gather(&self, results: Vec<PartResult>) -> Result<Found> {
        let (mut labels, mut files, mut numbering, mut late_hits) =
            (IndexSet::new(), Vec::new(), Vec::new(), Vec::new());
        for result in results {
            let numbers: Vec<usize> = result.labels.into_iter().map(|label| labels.insert_full(label).0).collect();
            let renumber = |(time, hit): (u64, Hit)| Some((time, Hit { label: *numbers.get(hit.label)?, ..hit }));
            late_hits.extend(result.late_hits.into_iter().filter_map(renumber));
            numbering.push(numbers);
            files.extend(result.files);
        }
        let mut all = Vec::<Conversation>::new();
        self.each(&numbering, false, |file, number, Caught { mark, packet, hits, .. }| {
            let time = packet.timestamp;
            if number == all.len() {
                let (key, starts_swapped) = (mark.key(), mark.is_swapped());
                all.push(Conversation { first: time, key, starts_swapped, ..Conversation::default() });
            }
            let ours = &mut all[number];
            (ours.first, ours.last) = (ours.first.min(time), ours.last.max(time));
            (ours.packets, ours.bytes) = (ours.packets + 1, ours.bytes + u64::from(packet.wire_len));
            ours.files.extend(Some(file).filter(|file| ours.files.last() != Some(file)));
            hits.into_iter().for_each(|hit| ours.note(time, hit));
            Ok(())
        })?;
        add_late_hits(&mut all, late_hits);
        Ok(Found { labels, all, files, numbering })
    }

    fn openings(&self) -> PathBuf {
        self.scratch.join("openings")
    }

    /// With `keeps_openings`, conversations' first packets also go to a file. Returns the conversation of each there.
    pub fn write(&self, found: &Found, out: &mut dyn Write, keeps_openings: bool) -> Result<Vec<usize>> {
        let openings = BufWriter::new(std::fs::File::create(self.openings()).map_err(cannot_write)?);
        let (mut out, mut openings, mut owners) =
            (CommentedWriter::new(out), CommentedWriter::new(openings), Vec::new());
        let mut written = vec![0; found.all.len()];
        self.each(&found.numbering, true, |_, number, Caught { packet, hits, bytes, .. }| {
            let Some(ours) = found.all.get(number).filter(|ours| !ours.sightings.is_empty()) else { return Ok(()) };
            written[number] += 1;
            let late = ours.late.iter().copied().filter(|_| written[number] == ours.packets);
            let labels = hits.iter().map(|hit| hit.label).chain(late).map(|label| &found.labels[label]);
            let comment = labels.map(|label| format!("{} {}", label.kind, label.text)).collect::<Vec<_>>().join("; ");
            let lacks_name = ours.sightings.values().any(|sighting| sighting.name.is_none());
            if keeps_openings && lacks_name && written[number] <= OPENING_PACKETS {
                owners.push(number);
                openings.add(&packet, &bytes, "").map_err(cannot_write)?;
            }
            out.add(&packet, &bytes, &comment).map_err(cannot_write)
        })?;
        out.finish().and(openings.finish()).map_err(cannot_write).map(|()| owners)
    }

    pub fn read_names(
        &self,
        workers: &mut Workers,
        quarry: &Quarry,
        owners: &[usize],
        found: &mut Found,
    ) -> Result<()> {
        let (paths, all) = (Vec::from_iter(owners.first().map(|_| self.openings())), Mutex::new(&mut found.all));
        workers.for_each(quarry.plan_beside(vec![name_reader()])?, quarry.port, false, &paths, |feeder, path| {
            let faults = feeder.judge(&[path], None, |judged| {
                let (batch, mut all) = (&judged.batch, lock(&all));
                for event in &batch.events {
                    let owner = owners.get(judged.runs[0].number(event.packet as usize) as usize);
                    if let Some(name @ None) = owner.map(|owner| &mut all[*owner].name) {
                        *name = text_field(batch, event, b"name");
                    }
                }
                feeder.pipeline.pool().put(judged.batch);
                Ok(())
            });
            faults.map(drop)
        })
    }
}

/// Of two copies of a packet, the first has its own part's view.
fn join(mut packet: Caught, copy: Caught) -> Caught {
    let new: Vec<Hit> =
        copy.hits.into_iter().filter(|hit| packet.hits.iter().all(|ours| ours.label != hit.label)).collect();
    packet.hits.extend(new);
    packet
}

/// Each goes to the nearest conversation between its ends, unless a packet has shown it there.
fn add_late_hits(all: &mut Vec<Conversation>, mut hits: Vec<(u64, Hit)>) {
    let mut by_key = HashMap::<Key, Vec<usize>>::default();
    all.iter().enumerate().for_each(|(number, ours)| by_key.entry(ours.key).or_default().push(number));
    hits.sort_by_key(|(time, hit)| (*time, hit.ends.as_ref().map(key_of)));
    for (time, hit) in hits {
        let candidates = hit.ends.as_ref().and_then(|ends| by_key.get(&key_of(ends))).into_iter().flatten();
        let number = candidates.copied().min_by_key(|number| all[*number].distance(time)).unwrap_or(all.len());
        if number == all.len() {
            all.push(Conversation { first: time, last: time, ..Conversation::default() });
        }
        if !all[number].sightings.contains_key(&hit.label) {
            all[number].late.push(hit.label);
            all[number].note(time, hit);
        }
    }
}
