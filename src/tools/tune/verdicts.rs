//! The reference run's verdicts, kept in a temporary file, and the comparison of other runs with them.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};

use super::rig::{Course, Limit, Rig, Run};
use crate::batch::{Batch, Outcome};
use crate::config::Port;
use crate::error::{Error, Result};
use crate::filter::Chain;

/// How a run departs from the reference run.
#[derive(Debug, Clone)]
pub struct Difference {
    /// The first that differs: its capture, and its number there from 1. `None` where only totals differ.
    pub packet: Option<(PathBuf, u64)>,
    pub words: String,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
struct Verdict {
    outcome: Outcome,
    /// Of the packet's bytes. Only a chain that rewrites packets has it computed and stored.
    digest: u64,
}

impl Verdict {
    fn all(batch: &Batch, writes_packets: bool) -> impl Iterator<Item = Self> {
        batch.descriptors().iter().zip(batch.outcomes()).map(move |(packet, &outcome)| {
            let digest = writes_packets.then(|| {
                let mut hasher = DefaultHasher::new();
                hasher.write(batch.packet(packet));
                hasher.finish()
            });
            let port = if outcome.fate == Outcome::STEER { outcome.port } else { 0 };
            Self { outcome: Outcome { port, ..outcome }, digest: digest.unwrap_or(0) }
        })
    }

    fn stored_len(writes_packets: bool) -> usize {
        if writes_packets { size_of::<Self>() } else { size_of::<Outcome>() }
    }

    fn describe(&self, ports: &[Port]) -> String {
        let Outcome { fate, port, copies, .. } = self.outcome;
        let mut words = vec![match (fate, ports.get(usize::from(port))) {
            (Outcome::DROP, _) => "dropped".to_owned(),
            (Outcome::STEER, Some(port)) => format!("sent to {}", port.name),
            _ => "forwarded".to_owned(),
        }];
        let copied = ports.iter().enumerate().filter(|(index, _)| copies >> index & 1 == 1);
        words.extend(copied.map(|(_, port)| format!("copied to {}", port.name)));
        words.join(" and ")
    }

    fn contrast(&self, expected: &Self, ports: &[Port]) -> String {
        match (self.describe(ports), expected.describe(ports)) {
            (ours, theirs) if ours != theirs => format!("is {ours}, but was {theirs} in the reference run"),
            _ if self.digest != expected.digest => "has other bytes than in the reference run".to_owned(),
            _ => "goes to another member of a group than in the reference run".to_owned(),
        }
    }
}

pub struct Reference {
    file: File,
    pub run: Run,
    writes_packets: bool,
    filters: Vec<String>,
    ports: Vec<Port>,
}

impl Reference {
    /// Covers as much of the captures as is read `until` then.
    pub fn record(rig: &Rig, course: &Course, chain: &Chain, ports: &[Port], until: Instant) -> Result<Self> {
        let (file, writes_packets) = (tempfile::tempfile().map_err(file_failure)?, chain.writes_packets());
        let mut writer = file.try_clone().map_err(file_failure)?;
        let recorder = move |batch: &Batch, _: &[u32]| {
            let (mut stored, len) = (Vec::new(), Verdict::stored_len(writes_packets));
            Verdict::all(batch, writes_packets).for_each(|ours| stored.extend(&bytemuck::bytes_of(&ours)[..len]));
            writer.write_all(&stored).map_err(file_failure)
        };
        let run = rig.run(course, Limit { packets: u64::MAX, until }, Some(Box::new(recorder)))?;
        let filters = chain.links.iter().map(|link| link.name.clone()).collect();
        Ok(Self { file, run, writes_packets, filters, ports: ports.to_vec() })
    }

    /// Runs the same packets through `rig`, or as many as are read `until` then.
    pub fn check(&self, rig: &Rig, course: &Course, until: Instant) -> Result<std::result::Result<Run, Difference>> {
        let mut file = BufReader::new(self.file.try_clone().map_err(file_failure)?);
        file.rewind().map_err(file_failure)?;
        let (found, captures, ports) = (Arc::new(OnceLock::new()), course.captures.clone(), self.ports.clone());
        // The last batch may go past the packets in the file.
        let (mut left, writes_packets, first) = (0..self.run.sample.packets, self.writes_packets, Arc::clone(&found));
        let checker = move |batch: &Batch, _: &[u32]| {
            let numbered = Verdict::all(batch, writes_packets).zip(batch.origin.packets_before + 1..);
            for ((verdict, number), _) in numbered.zip(&mut left) {
                let mut expected = Verdict::zeroed();
                let stored = &mut bytemuck::bytes_of_mut(&mut expected)[..Verdict::stored_len(writes_packets)];
                file.read_exact(stored).map_err(file_failure)?;
                if verdict != expected {
                    let (capture, contrast) = (&captures[batch.origin.capture], verdict.contrast(&expected, &ports));
                    let words = format!("packet {number} of {} {contrast}", capture.display());
                    let _ = first.set(Difference { packet: Some((capture.clone(), number)), words: words.clone() });
                    // This ends the run.
                    return Err(Error::failed(words));
                }
            }
            Ok(())
        };
        let run = rig.run(course, Limit { packets: self.run.sample.packets, until }, Some(Box::new(checker)));
        match found.get() {
            Some(difference) => Ok(Err(difference.clone())),
            None => run.map(|run| self.compare_totals(&run).map_or(Ok(run), Err)),
        }
    }

    /// Totals also show the matches of filters that only count, and of dry runs.
    pub fn compare_totals(&self, run: &Run) -> Option<Difference> {
        if !(run.is_whole && self.run.is_whole) {
            return None;
        }
        let mut filters = self.filters.iter().zip(run.counts.iter().zip(&self.run.counts));
        let words = filters.find_map(|(name, (ours, theirs))| {
            let index = (0..ours.len()).find(|&index| ours[index] != theirs[index])?;
            let (verb, ours, theirs) = (["matches", "drops", "would drop"][index], ours[index], theirs[index]);
            Some(format!("the filter {name} {verb} {ours} packets, but {theirs} in the reference run"))
        });
        words.map(|words| Difference { packet: None, words })
    }
}

fn file_failure(error: io::Error) -> Error {
    Error::failed(format!("cannot keep the reference run's verdicts: {error}; set TMPDIR to a folder with room"))
}
