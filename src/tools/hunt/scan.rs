//! Reads one part, once. Judged batches wait in a window, so that a match still finds the packets before it. What
//! leaves the window unwanted is noted in an index, in case a later match or another part wants it after all.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use foldhash::HashSet;

use super::archive::{Archive, Period};
use super::feeder::{Feeder, Judged, Run};
use super::marks::{Key, Mark, key_of};
use super::quarry::{Hits, Quarry};
use super::records::{FileResult, Hit, Packets, PartResult, Records, Stretch};
use super::store::{INDEX, LEAD_OUT, PACKETS, RESULT};
use crate::error::Result;

/// The next part's first packets are judged too, for matches that span the cut: at least so many,
const LEAD_OUT_PACKETS: u64 = 50_000;
/// or one for so many of the part's own.
const LEAD_OUT_RATIO: u64 = 32;
const RECENT_KEYS: usize = 1 << 12;

struct Waiting {
    judged: Judged,
    marks: Vec<Mark>,
    /// By packet.
    hits: BTreeMap<usize, Vec<Hit>>,
}

struct Scan<'a> {
    period: &'a Period,
    hits: Hits<'a>,
    wanted: HashSet<Key>,
    packets: Packets,
    index: Records,
}

pub fn scan(
    feeder: &Feeder,
    archive: &Archive,
    part: usize,
    quarry: &Quarry,
    folder: &Path,
    advance: &dyn Fn(u64),
) -> Result<()> {
    let paths = |part| archive.files_of(part).iter().map(|file| &*file.path).collect::<Vec<_>>();
    let (packets, index) = (Packets::create(&folder.join(PACKETS))?, Records::create(&folder.join(INDEX))?);
    let (period, hits, pool) = (&archive.period, Hits::new(quarry, feeder.pipeline.plan()), feeder.pipeline.pool());
    let mut scan = Scan { period, hits, wanted: HashSet::default(), packets, index };
    let (mut window, mut files) = (VecDeque::new(), vec![FileResult::default(); paths(part).len()]);

    let faults = feeder.judge(&paths(part), None, |judged| {
        advance(judged.batch.origin.input_bytes);
        let waiting = scan.take(judged);
        waiting.judged.runs.iter().for_each(|run| count(&mut files[run.file], &waiting, run, period));
        window.push_back(waiting);
        let oldest = (window.len() > feeder.pipeline.sizing().batches_kept).then(|| window.pop_front()).flatten();
        oldest.map_or(Ok(()), |oldest| scan.let_go(oldest).map(|judged| pool.put(judged.batch)))
    })?;
    files.iter_mut().zip(faults).for_each(|(file, fault)| file.fault = fault);

    let mut lead_out = Packets::create(&folder.join(LEAD_OUT))?;
    let most = LEAD_OUT_PACKETS.max(files.iter().map(|file| file.packets).sum::<u64>() / LEAD_OUT_RATIO);
    feeder.judge(&paths(part + 1), Some(most), |judged| {
        let Waiting { judged, marks, hits } = scan.take(judged);
        for (index, hits) in hits {
            lead_out.add(&judged, run_of(&judged, index), index, marks[index], &hits)?;
        }
        pool.put(judged.batch);
        Ok(())
    })?;
    scan.hits.add_late(&feeder.pipeline.finish_stages());
    scan.hits.late.retain(|(time, _)| period.contains(time));
    scan.wanted.extend(scan.hits.late.iter().filter_map(|(_, hit)| hit.ends.as_ref().map(key_of)));
    window.into_iter().try_for_each(|waiting| scan.let_go(waiting).map(|judged| pool.put(judged.batch)))?;

    let (mut result, Hits { labels, late: late_hits, .. }) = (Records::create(&folder.join(RESULT))?, scan.hits);
    let (labels, wanted) = (labels.into_iter().collect(), scan.wanted.into_iter().collect());
    result.add(&PartResult { labels, wanted, late_hits, files })?;
    scan.packets.finish().and(lead_out.finish()).and(scan.index.finish()).and(result.finish())
}

fn run_of(judged: &Judged, index: usize) -> &Run {
    &judged.runs[judged.runs.partition_point(|run| run.packets.end <= index)]
}

fn count(file: &mut FileResult, Waiting { judged, marks, .. }: &Waiting, run: &Run, period: &Period) {
    let (mut first, mut last) = file.times.unwrap_or((u64::MAX, 0));
    let packets = judged.batch.descriptors()[run.packets.clone()].iter().zip(&marks[run.packets.clone()]);
    for (packet, mark) in packets.filter(|(packet, _)| period.contains(&packet.timestamp)) {
        (first, last) = (first.min(packet.timestamp), last.max(packet.timestamp));
        file.packets += 1;
        file.bytes += u64::from(packet.wire_len);
        file.without_ip += u64::from(mark.has_no_ip());
        file.cut += u64::from(mark.is_cut());
    }
    file.times = (first <= last).then_some((first, last));
}

impl Scan<'_> {
    fn take(&mut self, judged: Judged) -> Waiting {
        let (mut marks, mut hits) = (judged.marks(self.period), self.hits.of(&judged.batch));
        hits.retain(|&index, _| {
            let time = judged.batch.descriptors()[index].timestamp;
            marks[index] = marks[index].alone(time, run_of(&judged, index).number(index));
            self.period.contains(&time)
        });
        self.wanted.extend(hits.keys().map(|index| marks[*index].key()));
        Waiting { judged, marks, hits }
    }

    fn let_go(&mut self, Waiting { judged, marks, mut hits }: Waiting) -> Result<Judged> {
        for run in &judged.runs {
            // Spares most packets the look-up, and the index most repeats.
            let (mut recent, mut keys) = ([0; RECENT_KEYS], Vec::new());
            for (index, &mark) in run.packets.clone().zip(&marks[run.packets.clone()]) {
                let (key, slot) = (mark.key(), &mut recent[mark.key() as usize % RECENT_KEYS]);
                if *slot == key || key == 0 {
                } else if self.wanted.contains(&key) {
                    self.packets.add(&judged, run, index, mark, &hits.remove(&index).unwrap_or_default())?;
                } else {
                    *slot = key;
                    keys.extend(key.to_le_bytes());
                }
            }
            self.index.add(&Stretch { file: run.file, end: run.number(run.packets.end), keys })?;
        }
        Ok(judged)
    }
}
