//! A batch between the processor and the output, and how its devices' reports become its verdicts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use super::blame::Blame;
use crate::batch::{Batch, Event, Pool};
use crate::device::{Job, check_report};
use crate::error::{Error, Place, Result};
use crate::expression::tag_advice;

pub struct Submitted {
    pub since: Instant,
    pub original: Original,
    /// The one that judges whatever the copies leave.
    pub device: usize,
    /// Each with its pool and its device.
    pub copies: Vec<(Box<dyn Job>, Pool, usize)>,
    /// Or why no device has the batch, if that is news.
    pub reader: std::result::Result<Arc<ReportReader>, Option<Error>>,
}

#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each batch")]
pub enum Original {
    AtDevice(Box<dyn Job>),
    Kept(Batch),
}

/// A batch that no device has any longer.
pub struct Returned {
    pub batch: Batch,
    /// If not, its packets are as they came, where the processor `is_guarded`.
    pub is_judged: bool,
    pub failure: Option<Error>,
}

impl Submitted {
    pub fn unjudged(batch: Batch, failure: Option<Error>) -> Self {
        Self {
            since: Instant::now(),
            original: Original::Kept(batch),
            device: 0,
            copies: Vec::new(),
            reader: Err(failure),
        }
    }

    pub fn wait(self) -> Returned {
        let is_kept = matches!(self.original, Original::Kept(_));
        let (mut batch, mut outcome) = match self.original {
            Original::AtDevice(job) => job.wait(),
            Original::Kept(batch) => (batch, Ok(())),
        };
        let mut copies = Vec::new();
        for (job, pool, device) in self.copies {
            let (copy, theirs) = job.wait();
            outcome = outcome.and(theirs);
            copies.push((copy, pool, device));
        }
        if is_kept {
            batch.reset_tally();
        }
        let read = self.reader.and_then(|reader| {
            let read = outcome.and_then(|()| reader.read(&mut batch, self.device, &copies));
            read.map_err(|error| Some(reader.blame.iter().fold(error, |error, blame| blame.add_to(error))))
        });
        copies.into_iter().for_each(|(copy, pool, _)| pool.put(copy));
        Returned { batch, is_judged: read.is_ok(), failure: read.err().flatten() }
    }
}

/// What it takes to read one chain's reports.
pub struct ReportReader {
    pub blame: Option<Blame>,
    pub egress_ports: u32,
    pub writes_packets: bool,
    /// Each with whether it has been warned of.
    pub expressions: Vec<(Place, AtomicBool)>,
    pub judged: Arc<[AtomicU64]>,
}

impl ReportReader {
    fn read(&self, batch: &mut Batch, device: usize, copies: &[(Batch, Pool, usize)]) -> Result<()> {
        let taken: Vec<usize> = copies.iter().map(|(copy, ..)| batch.merge_report(copy)).collect();
        for tags in batch.events.extract_if(.., |event| event.filter == Event::NO_FILTER) {
            if let Some(((label, is_warned), advice)) =
                self.expressions.get(tags.packet as usize).zip(tag_advice(tags.rule))
                && !is_warned.swap(true, Ordering::Relaxed)
            {
                log::warn!("{label}: {advice}");
            }
        }
        batch.fields.take_from(&mut batch.events);
        check_report(batch, self.egress_ports)?;
        batch.events.sort_unstable_by_key(|event| (event.packet, event.filter));
        let count = |device: usize, packets: usize| self.judged[device].fetch_add(packets as u64, Ordering::Relaxed);
        count(device, batch.len().saturating_sub(taken.iter().sum()));
        for ((copy, _, device), packets) in copies.iter().zip(taken) {
            count(*device, packets);
            if self.writes_packets {
                batch.merge_bytes(copy);
            }
        }
        Ok(())
    }
}
