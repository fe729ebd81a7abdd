//! Reads again the files in which a scan has left behind packets of a wanted conversation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::archive::Archive;
use super::marks::Key;
use super::quarry::Quarry;
use super::records::{Packets, PartResult, Stretch, records};
use super::store::{INDEX, Store};
use super::workers::Workers;
use crate::error::{Error, Result};

/// Where a part's packets go, if it lacks any.
pub fn path(scratch: &Path, part: usize) -> PathBuf {
    scratch.join(part.to_string())
}

pub fn repair(
    workers: &mut Workers,
    archive: &Archive,
    quarry: &Quarry,
    store: &Store,
    results: &[PartResult],
    scratch: &Path,
) -> Result<()> {
    let wanted: HashSet<Key> = results.iter().flat_map(|result| &result.wanted).copied().collect();
    // By part and file, how many packets are to be read.
    let mut lacking = BTreeMap::<usize, BTreeMap<usize, u64>>::new();
    for part in (0..results.len()).filter(|_| !wanted.is_empty()) {
        for stretch in records(&store.path(part, INDEX))? {
            let Stretch { file, end, keys } = stretch?;
            if keys.as_chunks().0.iter().any(|key| wanted.contains(&Key::from_le_bytes(*key))) {
                lacking.entry(part).or_default().insert(file, end);
            }
        }
    }
    let (files, packets) = lacking.values().flatten().fold((0, 0), |(files, all), (_, end)| (files + 1, all + end));
    log::debug!("reading {packets} packets of {files} files again");
    let plan = quarry.plan_beside(Vec::new())?;
    workers.for_each(plan, quarry.port, false, &Vec::from_iter(lacking), |feeder, (part, ends)| {
        let mut out = Packets::create(&path(scratch, *part))?;
        for (index, (file, end)) in
            ends.iter().filter_map(|(at, end)| Some((*at, (archive.files_of(*part).get(*at)?, end))))
        {
            let mut read = 0;
            feeder.judge(&[&file.path], Some(*end), |mut judged| {
                read += judged.batch.len() as u64;
                let marks = judged.marks(&archive.period);
                judged.runs.iter_mut().for_each(|run| run.file = index);
                for run in &judged.runs {
                    for packet in run.packets.clone().filter(|packet| wanted.contains(&marks[*packet].key())) {
                        out.add(&judged, run, packet, marks[packet], &[])?;
                    }
                }
                feeder.pipeline.pool().put(judged.batch);
                Ok(())
            })?;
            if read < *end {
                return Err(Error::failed(format!("{} has changed or gone during the hunt; hunt again", file.name())));
            }
        }
        out.finish()
    })
}
