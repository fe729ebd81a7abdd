//! The store of held bytes, in pages that all streams of a shard share.
//!
//! A page is found by hashing its stream and number to two buckets, so streams own nothing that has to be freed. A new
//! page takes the place of the least needed one there.

use bytemuck::{Pod, Zeroable};

use super::array::Array;
use super::ways::bucket_of;
use crate::error::Result;

pub const PAGE: u64 = 512;
const WAYS: usize = 16;
const NEED_SHIFT: u32 = 62;
const CLOCK_MASK: u64 = (1 << NEED_SHIFT) - 1;
/// The clock counts in units of this many nanoseconds, and one more for each use of a page.
const TICK: u64 = 64;
const LONGEST_STEP: u64 = 3_600_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Acknowledged, or over its flow's cap.
    Spare = 1,
    /// Needed only if its bytes are sent again.
    History,
    /// Next to bytes that are still to come.
    Edge,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page {
    tag: u64,
    /// A bit for each byte.
    pub held: [u64; PAGE as usize / 64],
    pub bytes: [u8; PAGE as usize],
}

/// Kept apart from the pages, so that all of them fit a cache.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    /// Part of each page's tag.
    prints: [u16; WAYS],
    /// Its need, above the clock at its last use; 0 until first used.
    ranks: [u64; WAYS],
}

pub struct Pages {
    headers: Array<Header>,
    pages: Array<Page>,
    clock: u64,
    /// The packets' time at which the clock was last set.
    timestamp: u64,
    /// Pages that have not been used for this long count as spare.
    stale_after: u64,
    /// The latest use of any page that was taken from a stream's edge.
    newest_lost: u64,
}

impl Pages {
    pub fn new(memory: usize) -> Result<Self> {
        let buckets = (memory / (size_of::<Header>() + WAYS * size_of::<Page>())).max(1);
        let (headers, pages) = (Array::new(buckets, "memory")?, Array::new(buckets * WAYS, "memory")?);
        Ok(Self { headers, pages, clock: 1, timestamp: 0, stale_after: 0, newest_lost: 0 })
    }

    /// Pages go stale after two time-outs, as a live stream's end is marked only every half, and at its flow's next packet.
    pub fn begin_batch(&mut self, now: u64, tcp_timeout: u64) {
        // Half the range is left for uses.
        let step = now.saturating_sub(self.timestamp).min(LONGEST_STEP) / TICK;
        self.clock += if self.clock < CLOCK_MASK / 2 { step } else { 0 };
        (self.timestamp, self.stale_after) = (now, 2 * tcp_timeout / TICK);
    }

    pub fn clock(&self) -> u64 {
        self.clock
    }

    /// Whether a stream whose end was marked at this time must mark it again.
    pub fn is_due_for_marking(&self, marked: u64) -> bool {
        self.clock - marked > self.stale_after / 4
    }

    /// Whether an edge that was used at this time or later may have been taken.
    pub fn may_have_lost(&self, since: u64) -> bool {
        self.newest_lost >= since
    }

    fn choices(&self, tag: u64) -> [usize; 2] {
        [tag << 40, tag << 16].map(|key| bucket_of(key, self.headers.len()))
    }

    pub fn page(&mut self, index: usize) -> &mut Page {
        &mut self.pages.all()[index]
    }

    pub fn find(&mut self, tag: u64) -> Option<usize> {
        let choices = self.choices(tag);
        let (headers, pages) = (self.headers.all(), self.pages.all());
        choices.into_iter().find_map(|bucket| {
            let alike = headers[bucket].prints.iter().enumerate();
            let mut alike = alike.fold(0u32, |all, (way, theirs)| all | u32::from(*theirs == print(tag)) << way);
            while alike != 0 {
                let index = bucket * WAYS + alike.trailing_zeros() as usize;
                if pages[index].tag == tag {
                    return Some(index);
                }
                alike &= alike - 1;
            }
            None
        })
    }

    /// Notes a use.
    pub fn mark(&mut self, index: usize, need: Need) {
        self.clock += 1;
        self.headers.all()[index / WAYS].ranks[index % WAYS] = (need as u64) << NEED_SHIFT | self.clock;
    }

    /// Starts an empty page with a tag that none has. The caller marks it.
    pub fn add(&mut self, tag: u64) -> usize {
        let [first, second] = self.choices(tag).map(|bucket| self.least_needed(bucket));
        // Of two that are equally needed, the emptier bucket's goes, so that edges spread evenly.
        let (.., index) = first.min(second);
        let header = &mut self.headers.all()[index / WAYS];
        let rank = header.ranks[index % WAYS];
        header.prints[index % WAYS] = print(tag);
        if rank >> NEED_SHIFT == Need::Edge as u64 {
            self.newest_lost = self.newest_lost.max(rank & CLOCK_MASK);
        }
        let page = self.page(index);
        (page.tag, page.held) = (tag, Zeroable::zeroed());
        index
    }

    /// That page's need, the bucket's load, and the page.
    fn least_needed(&mut self, bucket: usize) -> (u64, u64, usize) {
        let fresh_from = self.clock.saturating_sub(self.stale_after);
        let (mut least, mut chosen, mut load) = (u64::MAX, 0, 0);
        for (way, &rank) in self.headers.all()[bucket].ranks.iter().enumerate() {
            let used = rank & CLOCK_MASK;
            let rank = if used < fresh_from { rank.min((Need::Spare as u64) << NEED_SHIFT | used) } else { rank };
            load += [0, 1, 8, 27][(rank >> NEED_SHIFT) as usize];
            (least, chosen) = if rank < least { (rank, way) } else { (least, chosen) };
        }
        (least >> NEED_SHIFT, load, bucket * WAYS + chosen)
    }
}

fn print(tag: u64) -> u16 {
    (tag >> 48) as u16
}
