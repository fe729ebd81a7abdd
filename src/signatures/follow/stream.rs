//! One direction's bytes, put in order. The first copy of each wins.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// What a piece costs beside its bytes.
const PIECE_OVERHEAD: usize = 64;
/// A reader's time and memory are bounded only for a few packets' bytes at a time.
const TAKEN_AT_ONCE: u64 = 4 << 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Stream {
    /// The latest bytes that are in order, and the place of the first.
    #[serde(with = "serde_bytes")]
    kept: Vec<u8>,
    base: u64,
    /// Those behind a gap, by place. None overlap.
    ahead: BTreeMap<u64, ByteBuf>,
    ahead_memory: usize,
}

fn overlap(first: Range<u64>, second: Range<u64>) -> Range<u64> {
    first.start.max(second.start)..first.end.min(second.end)
}

/// The part of some bytes, which start at `start`, that lies at these places.
fn part(bytes: &[u8], start: u64, places: Range<u64>) -> &[u8] {
    let places = overlap(places, start..start + bytes.len() as u64);
    if places.is_empty() { &[] } else { &bytes[(places.start - start) as usize..(places.end - start) as usize] }
}

impl Stream {
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The end of the bytes that are in order.
    pub fn end(&self) -> u64 {
        self.base + self.kept.len() as u64
    }

    /// As far as they are kept.
    pub fn from(&self, place: u64) -> &[u8] {
        &self.kept[(place.saturating_sub(self.base) as usize).min(self.kept.len())..]
    }

    /// Where bytes go on after the first gap.
    pub fn resumes_at(&self) -> Option<u64> {
        self.ahead.first_key_value().map(|(place, _)| *place)
    }

    fn pieces_near(&self, places: Range<u64>) -> impl Iterator<Item = (u64, &[u8])> {
        let before = self.ahead.range(..places.start).next_back();
        before.into_iter().chain(self.ahead.range(places)).map(|(place, bytes)| (*place, &bytes[..]))
    }

    /// Whether any of the bytes differs from a copy that is held.
    pub fn contradicts(&self, place: u64, bytes: &[u8]) -> bool {
        let ours = place..place + bytes.len() as u64;
        let differs = |(start, held): (u64, &[u8])| {
            part(held, start, ours.clone()) != part(bytes, place, start..start + held.len() as u64)
        };
        (place < self.end() && differs((self.base, &self.kept)))
            || (!self.ahead.is_empty() && self.pieces_near(ours.clone()).any(differs))
    }

    pub fn add(&mut self, place: u64, bytes: &[u8]) {
        let end = place + bytes.len() as u64;
        if place <= self.end() && self.ahead.is_empty() {
            return self.kept.extend_from_slice(part(bytes, place, self.end()..end));
        }
        let (mut next, mut holes) = (place.max(self.end()), Vec::new());
        for (start, held) in self.pieces_near(place..end).chain([(end, &[][..])]) {
            holes.extend((next < start).then_some(next..start));
            next = next.max(start + held.len() as u64);
        }
        for hole in holes {
            self.ahead_memory += (hole.end - hole.start) as usize + PIECE_OVERHEAD;
            self.ahead.insert(hole.start, part(bytes, place, hole).to_vec().into());
        }
        self.take_up();
    }

    /// Puts the next few bytes in order, of those that no longer have a gap before them.
    pub fn take_up(&mut self) {
        let enough = self.end() + TAKEN_AT_ONCE;
        while self.resumes_at() == Some(self.end())
            && self.end() < enough
            && let Some((_, bytes)) = self.ahead.pop_first()
        {
            self.ahead_memory -= bytes.len() + PIECE_OVERHEAD;
            self.kept.extend(bytes.into_vec());
        }
    }

    /// Gives up on the first gap.
    pub fn skip_gap(&mut self) {
        self.base = self.resumes_at().unwrap_or(self.end());
        self.kept.clear();
    }

    /// It may keep them a little longer, so that moving the rest stays cheap.
    pub fn forget_before(&mut self, place: u64) {
        let len = self.kept.len() - self.from(place).len();
        if len == self.kept.len() {
            (self.base, self.kept) = (self.end(), Vec::new());
        } else if len >= self.kept.len() / 2 {
            self.kept.drain(..len);
            self.base += len as u64;
        }
    }

    pub fn held(&self) -> usize {
        self.kept.len() + self.ahead_memory
    }

    pub fn memory(&self) -> usize {
        self.kept.capacity() + self.ahead_memory
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_copy_of_each_byte_wins_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut stream, mut model) = (Stream::default(), [None; 80]);
            for _ in 0..20 {
                let (place, bytes) =
                    (random.usize(..60), (0..random.usize(1..20)).map(|_| random.u8(..2)).collect::<Vec<_>>());
                let differs =
                    model[place..].iter().zip(&bytes).any(|(held, byte)| held.is_some_and(|held| held != *byte));
                assert_eq!(stream.contradicts(place as u64, &bytes), differs);
                stream.add(place as u64, &bytes);
                model[place..].iter_mut().zip(&bytes).for_each(|(held, byte)| *held = held.or(Some(*byte)));
                assert_eq!(stream.from(0), model.iter().map_while(|byte| *byte).collect::<Vec<_>>());
            }
        }
    }
}
