//! The store of held bytes, in pages that all streams of a shard share.
//!
//! Streams own nothing that has to be freed. A page has its stream's tag until a hand that sweeps the store takes it
//! for another, and the hand passes over pages that are more needed than the rest.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::array::{Array, Leaf};
use crate::batch::prefetch;
use crate::error::Result;

pub const PAGE: u64 = 512;
/// The hand looks for the least needed kind of which there is one page in so many.
const SWEEP: usize = 64;
/// Of so many edges, it takes the oldest.
const EDGES_COMPARED: usize = 32;
/// The clock counts in units of this many nanoseconds, and one more for each use of a page.
const TICK: u64 = 64;
const LONGEST_STEP: u64 = 3_600_000_000_000;
const NEED_SHIFT: u32 = 62;
const IS_INDEXED: u64 = 1 << 61;
const CLOCK_MASK: u64 = IS_INDEXED - 1;

#[derive(Clone, Copy)]
pub enum Need {
    /// Acknowledged, or over its flow's cap.
    Spare,
    /// Needed only if its bytes are sent again.
    History,
    /// Next to bytes that are still to come.
    Edge,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Page {
    /// A bit for each byte.
    pub held: [u64; PAGE as usize / 64],
    pub bytes: [u8; PAGE as usize],
}

/// One more than a page's place, or 0.
type Link = u32;

/// Kept apart from the pages, so that marking and sweeping stay in the cache. The labels also hold an index by tag, of
/// the pages that their streams no longer point to.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Label {
    tag: u64,
    /// Its need, whether the index has it, and the clock at its last use.
    state: u64,
    /// The next in its chain of the index.
    next: Link,
    /// The start of the chain that has this label's place for its number.
    chain: Link,
}

impl Label {
    fn need(self) -> usize {
        (self.state >> NEED_SHIFT) as usize
    }

    fn used(self) -> u64 {
        self.state & CLOCK_MASK
    }
}

pub struct Pages {
    labels: Array<Label>,
    pages: Array<Page>,
    /// By need.
    counts: [usize; 4],
    hand: usize,
    clock: u64,
    /// The packets' time at which the clock was last set.
    timestamp: u64,
    /// Pages that have not been used for this long count as spare.
    stale_after: u64,
    /// The latest use of any page that was taken from a stream's edge.
    newest_lost: u64,
}

impl Pages {
    pub fn new(memory: usize, key: &str) -> Result<Self> {
        let count = (memory / (size_of::<Label>() + size_of::<Page>())).max(SWEEP);
        let (labels, pages) = (Array::new(count, key)?, Array::new(count, key)?);
        let (hand, timestamp, stale_after, newest_lost) = Default::default();
        Ok(Self { labels, pages, counts: [count, 0, 0, 0], hand, clock: 1, timestamp, stale_after, newest_lost })
    }

    /// No page is read without its label.
    pub fn clear(&mut self) {
        self.labels.clear();
        (self.counts, self.clock) = ([self.labels.len(), 0, 0, 0], 1);
        (self.hand, self.timestamp, self.stale_after, self.newest_lost) = Default::default();
    }

    pub fn visit_leaves(&mut self, visit: &mut dyn FnMut(Leaf)) {
        let Self { labels, pages, counts, hand, clock, timestamp, stale_after, newest_lost } = self;
        [labels.leaf(), pages.leaf()].into_iter().for_each(&mut *visit);
        [clock, timestamp, stale_after, newest_lost].into_iter().for_each(|number| visit(Leaf::Number(number)));
        counts.iter_mut().chain([hand]).for_each(|number| Leaf::visit_number(number, visit));
    }

    /// Pages go stale after two time-outs, as a live stream's end is marked only every half, and at its flow's next packet.
    pub fn set_time(&mut self, now: u64, tcp_timeout: u64) {
        // Half the range is left for uses.
        let step = now.saturating_sub(self.timestamp).min(LONGEST_STEP) / TICK;
        self.clock += if self.clock < CLOCK_MASK / 2 { step } else { 0 };
        (self.timestamp, self.stale_after) = (now, tcp_timeout / (TICK / 2));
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

    #[inline]
    pub fn page(&mut self, place: u32) -> &mut Page {
        &mut self.pages.all()[place as usize]
    }

    #[inline]
    fn label(&mut self, place: u32) -> &mut Label {
        &mut self.labels.all()[place as usize]
    }

    #[inline]
    pub fn tag(&mut self, place: u32) -> u64 {
        self.label(place).tag
    }

    #[inline]
    pub fn prefetch(&mut self, place: u32, bytes: Range<usize>) {
        prefetch(self.label(place));
        prefetch(&self.page(place).held);
        prefetch(&self.page(place).bytes[bytes]);
    }

    /// A stream's tags follow each other, and so do their chains.
    fn chain(&mut self, tag: u64) -> &mut Link {
        let number = tag % self.labels.len() as u64;
        &mut self.label(number as u32).chain
    }

    pub fn look_up(&mut self, tag: u64) -> Option<u32> {
        let mut place = self.chain(tag).checked_sub(1)?;
        while self.tag(place) != tag {
            place = self.label(place).next.checked_sub(1)?;
        }
        Some(place)
    }

    pub fn add_to_index(&mut self, place: u32) {
        let Label { tag, state, .. } = *self.label(place);
        if state & IS_INDEXED == 0 {
            self.label(place).next = std::mem::replace(self.chain(tag), place + 1);
            self.label(place).state |= IS_INDEXED;
        }
    }

    fn remove_from_index(&mut self, place: u32) {
        let Label { tag, next, .. } = *self.label(place);
        let mut before = *self.chain(tag) - 1;
        if before == place {
            return *self.chain(tag) = next;
        }
        while self.label(before).next != place + 1 {
            before = self.label(before).next - 1;
        }
        self.label(before).next = next;
    }

    /// Notes a use.
    #[inline]
    pub fn mark(&mut self, place: u32, need: Need) {
        self.clock += 1;
        let earlier = *self.label(place);
        self.label(place).state = (need as u64) << NEED_SHIFT | earlier.state & IS_INDEXED | self.clock;
        self.counts[earlier.need()] -= 1;
        self.counts[need as usize] += 1;
    }

    /// Empties a page, and gives it a tag that none has. The caller marks it.
    pub fn start(&mut self, place: u32, tag: u64) {
        if self.label(place).state & IS_INDEXED != 0 {
            self.remove_from_index(place);
        }
        let label = self.label(place);
        (label.tag, label.state) = (tag, label.state & !IS_INDEXED);
        self.page(place).held = Zeroable::zeroed();
    }

    /// A page that is little needed.
    pub fn sweep(&mut self) -> u32 {
        self.pages.all().get(self.hand + 4).into_iter().for_each(prefetch);
        let (labels, [spare, history, ..]) = (self.labels.all(), self.counts);
        let (len, fresh_from) = (labels.len(), self.clock.saturating_sub(self.stale_after));
        let wanted = [spare, spare + history].iter().position(|count| count * SWEEP >= len);
        let (mut oldest, mut edges) = (self.hand, 0);
        loop {
            let (place, label) = (self.hand, labels[self.hand]);
            self.hand = if place + 1 == len { 0 } else { place + 1 };
            let is_edge = label.need() == Need::Edge as usize;
            if label.need() <= wanted.unwrap_or(Need::History as usize) || label.used() < fresh_from {
                self.newest_lost = self.newest_lost.max(if is_edge { label.used() } else { 0 });
                return place as u32;
            }
            (oldest, edges) = (if label.used() < labels[oldest].used() { place } else { oldest }, edges + 1);
            if wanted.is_none() && edges == EDGES_COMPARED {
                self.newest_lost = self.newest_lost.max(labels[oldest].used());
                return oldest as u32;
            }
        }
    }
}
