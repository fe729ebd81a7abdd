//! One stream's or datagram's held bytes: measuring, comparing, adding and copying runs of them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::pages::{Need, PAGE, Pages};

/// Enough for what a stream whose bytes are acknowledged promptly has to keep.
const RECENT: u64 = 8;

/// How to find one stream's pages. Their tags are its id plus their numbers.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Directory {
    pub id: u64,
    /// The store's index has no page of its own with this number or a later one.
    indexed_to: u64,
    /// By number, modulo their count: where the latest pages were put.
    recent: [u32; RECENT as usize],
}

impl Directory {
    /// The id must be as good as random.
    pub fn new(id: u64) -> Self {
        Self { id, ..Zeroable::zeroed() }
    }
}

/// Pages that end after `solid_from` and by one of the other two are spare or history. The rest are edges.
#[derive(Default, Clone, Copy)]
pub struct Needs {
    pub solid_from: u64,
    pub spare_to: u64,
    pub history_to: u64,
}

impl Needs {
    fn of(self, page: u64) -> Need {
        match (page + 1) * PAGE {
            end if end <= self.solid_from => Need::Edge,
            end if end <= self.spare_to => Need::Spare,
            end if end <= self.history_to => Need::History,
            _ => Need::Edge,
        }
    }
}

pub struct Held<'a> {
    pub pages: &'a mut Pages,
    /// A copy, which the owner takes back after a write.
    pub directory: Directory,
    /// These count as not held, whether they are or not.
    pub forgotten: Range<u64>,
    /// The last page that was looked for, and where it is.
    last: (u64, Option<u32>),
}

/// Cuts a range wherever a multiple of `unit` falls within it.
fn cut(Range { mut start, end }: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let part = (start < end).then(|| start..end.min((start / unit + 1) * unit))?;
        start = part.end;
        Some(part)
    })
}

/// The bits of a range that lies within one word.
fn bits(part: &Range<u64>) -> u64 {
    if part.is_empty() { 0 } else { u64::MAX >> (64 - (part.end - part.start)) << (part.start % 64) }
}

fn in_page(part: &Range<u64>) -> Range<usize> {
    (part.start % PAGE) as usize..(part.start % PAGE + part.end - part.start) as usize
}

impl<'a> Held<'a> {
    #[inline]
    pub fn new(pages: &'a mut Pages, directory: Directory) -> Self {
        Self { pages, directory, forgotten: 0..0, last: (u64::MAX, None) }
    }

    /// The page that has this position.
    #[inline]
    pub fn find(&mut self, at: u64) -> Option<u32> {
        let number = at / PAGE;
        if self.last.0 != number {
            let (tag, recent) =
                (self.directory.id.wrapping_add(number), self.directory.recent[(number % RECENT) as usize]);
            let indexed =
                |pages: &mut Pages| if number < self.directory.indexed_to { pages.look_up(tag) } else { None };
            self.last = (number, if self.pages.tag(recent) == tag { Some(recent) } else { indexed(self.pages) });
        }
        self.last.1
    }

    /// Starts loading a short range, if it is in the latest pages.
    #[inline]
    pub fn prefetch(&mut self, range: Range<u64>) {
        for part in cut(range, PAGE) {
            self.pages.prefetch(self.directory.recent[(part.start / PAGE % RECENT) as usize], in_page(&part));
        }
    }

    /// A stream that keeps moving takes over its own forgotten pages, which are still in the cache.
    fn add(&mut self, number: u64) -> u32 {
        let Directory { id, indexed_to, recent } = &mut self.directory;
        let recent = &mut recent[(number % RECENT) as usize];
        let displaced = self.pages.tag(*recent).wrapping_sub(*id);
        // Another stream's tag is all but sure to lie further off than any sequence number.
        let is_ours = displaced.abs_diff(number) < 1 << 24 && displaced % RECENT == number % RECENT;
        if !(is_ours && self.forgotten.start <= displaced * PAGE && (displaced + 1) * PAGE <= self.forgotten.end) {
            if is_ours {
                self.pages.add_to_index(*recent);
                *indexed_to = (displaced + 1).max(*indexed_to);
            }
            *recent = self.pages.sweep();
        }
        self.pages.start(*recent, id.wrapping_add(number));
        *recent
    }

    /// A bit for each held byte of the word that has this position.
    fn word(&mut self, at: u64) -> u64 {
        let held = self.find(at).map_or(0, |index| self.pages.page(index).held[(at % PAGE / 64) as usize]);
        let start = at - at % 64;
        held & !bits(&(self.forgotten.start.max(start)..self.forgotten.end.min(start + 64)))
    }

    /// Whether all of the page that starts here is held.
    fn is_whole(&mut self, start: u64) -> bool {
        let is_kept = start >= self.forgotten.end || start + PAGE <= self.forgotten.start;
        is_kept && self.find(start).is_some_and(|index| self.pages.page(index).held == [u64::MAX; _])
    }

    /// Where the held bytes that start the range end.
    pub fn until(&mut self, range: Range<u64>) -> u64 {
        let gap = cut(range.clone(), 64).find_map(|part| {
            let gaps = !self.word(part.start) & bits(&part);
            (gaps != 0).then(|| part.start - part.start % 64 + u64::from(gaps.trailing_zeros()))
        });
        gap.unwrap_or(range.end)
    }

    /// Where the held bytes that end the range start.
    pub fn since(&mut self, Range { start, mut end }: Range<u64>) -> u64 {
        while end > start {
            let page = (end - 1) / PAGE * PAGE;
            if end == page + PAGE && self.is_whole(page) {
                end = page;
                continue;
            }
            let gaps = !self.word(end - 1) << (63 - (end - 1) % 64);
            if gaps != 0 {
                return start.max(end - u64::from(gaps.leading_zeros()));
            }
            end = (end - 1) / 64 * 64;
        }
        start
    }

    /// Whether any byte that is held from `from` on is not the one in `bytes`.
    pub fn differs(&mut self, from: u64, bytes: &[u8]) -> bool {
        cut(from..from + bytes.len() as u64, 64).any(|part| {
            let held = (self.word(part.start) & bits(&part)) >> (part.start % 64);
            let Some(index) = self.find(part.start).filter(|_| held != 0) else { return false };
            let ours = &self.pages.page(index).bytes[in_page(&part)];
            let theirs = &bytes[(part.start - from) as usize..][..ours.len()];
            ours != theirs && (0..ours.len()).any(|at| held >> at & 1 != 0 && ours[at] != theirs[at])
        })
    }

    /// Puts the bytes that are held from `from` on in place of those in `bytes`.
    pub fn overlay(&mut self, from: u64, bytes: &mut [u8]) {
        for (at, byte) in (from..).zip(bytes) {
            let is_held = self.word(at) >> (at % 64) & 1 != 0;
            *byte =
                self.find(at).filter(|_| is_held).map_or(*byte, |it| self.pages.page(it).bytes[(at % PAGE) as usize]);
        }
    }

    /// Holds bytes, and returns how many pages that has added. No page starts at `top` or later.
    pub fn write(&mut self, from: u64, bytes: &[u8], top: u64, needs: Needs) -> u32 {
        let mut added = 0;
        for part in cut(from..from + bytes.len() as u64, PAGE) {
            let number = part.start / PAGE;
            let found = if number * PAGE < top { self.find(part.start) } else { None };
            added += u32::from(found.is_none());
            let index = found.unwrap_or_else(|| self.add(number));
            self.last = (number, Some(index));
            self.pages.mark(index, needs.of(number));
            let (page, room) = (self.pages.page(index), in_page(&part));
            page.bytes[room.clone()].copy_from_slice(&bytes[(part.start - from) as usize..][..room.len()]);
            if room.len() == PAGE as usize {
                page.held = [u64::MAX; _];
            } else {
                cut(part, 64).for_each(|word| page.held[(word.start % PAGE / 64) as usize] |= bits(&word));
            }
        }
        added
    }

    /// Appends a range that is held.
    pub fn read(&mut self, range: Range<u64>, out: &mut Vec<u8>) {
        for part in cut(range, PAGE) {
            let room = in_page(&part);
            match self.find(part.start) {
                Some(index) => out.extend_from_slice(&self.pages.page(index).bytes[room]),
                None => out.resize(out.len() + room.len(), 0),
            }
        }
    }

    /// Marks the pages that a range touches with their present need.
    pub fn review(&mut self, range: Range<u64>, needs: Needs) {
        for part in cut(range, PAGE) {
            self.find(part.start).into_iter().for_each(|index| self.pages.mark(index, needs.of(part.start / PAGE)));
        }
    }
}
