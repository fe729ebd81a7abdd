//! Searches bytes for many patterns at once. `filters/signatures.cl` reads the same tables.
//!
//! Each pattern has a key of four bytes. A bit for each key's hash screens the text, and where one is set, up to 16 bytes
//! of the pattern are compared.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::screen::{KEY, Screen, key_of};
use crate::error::Result;
use crate::signatures::model::{BOTH_SIDES, Sides};
use crate::table::Image;

pub const WINDOW: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    /// The text around the key, under `mask`, must be this.
    pub value: [u8; WINDOW],
    pub mask: [u8; WINDOW],
    pub key: u32,
    pub rule: u32,
    /// The key lies no further in.
    pub last_place: u32,
    /// The least and the most: of the two ports, and of the payload's length.
    pub bounds: [[u16; 2]; 3],
    pub key_at: u8,
    pub len: u8,
    pub sides: Sides,
    pub unused: [u8; 5],
}

/// What is known of a text before it is searched.
#[derive(Clone, Copy)]
pub struct Context {
    pub ports: [u16; 2],
    pub sides: Sides,
    /// Set if the text is a whole payload.
    pub size: Option<u16>,
    /// Whether patterns' depths can be counted from the text's start.
    pub is_start: bool,
}

impl Context {
    pub fn new(ports: [u16; 2], side: Option<usize>) -> Self {
        Self { ports, sides: side.map_or(BOTH_SIDES, |side| 1 << side), size: None, is_start: true }
    }
}

/// Where a sieve's parts lie in the device's table.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    screen: u32,
    starts: u32,
    entries: u32,
    shift: u32,
}

pub struct Sieve {
    screen: Screen,
    /// The first entry for each of the screen's words, and the end.
    starts: Vec<u32>,
    entries: Vec<Entry>,
    /// The entries' keys again, as most that pass the screen fail on those.
    keys: Vec<u32>,
}

impl Sieve {
    pub fn new(mut entries: Vec<Entry>) -> Self {
        let screen = Screen::new(entries.iter().map(|entry| entry.key));
        entries.sort_by_key(|entry| screen.word_of(entry.key));
        let first_of = |word| entries.partition_point(|entry| screen.word_of(entry.key) < word) as u32;
        let starts = (0..=screen.parts().0.len()).map(first_of).collect();
        Self { screen, starts, keys: entries.iter().map(|entry| entry.key).collect(), entries }
    }

    pub fn add_to<H: Pod>(&self, image: &mut Image<H>) -> Result<Header> {
        let (words, shift) = self.screen.parts();
        Ok(Header {
            screen: image.add(words)?,
            starts: image.add(&self.starts)?,
            entries: image.add(&self.entries)?,
            shift,
        })
    }

    /// Adds the rules whose keys start at these places. A rule may be added more than once.
    pub fn search(&self, text: &[u8], places: Range<usize>, context: &Context, hits: &mut Vec<u32>) {
        let end = places.end.min(text.len().saturating_sub(KEY - 1));
        for start in (places.start..end).step_by(64).filter(|_| !self.keys.is_empty()) {
            let mut passed = self.screen.test(&text[start..], (end - start).min(64));
            while passed != 0 {
                self.confirm(text, start + passed.trailing_zeros() as usize, context, hits);
                passed &= passed - 1;
            }
        }
    }

    /// Searches the blocks that the device has marked.
    pub fn search_marked(&self, text: &[u8], mut marks: u64, context: &Context, hits: &mut Vec<u32>) {
        if marks == u64::MAX {
            return self.search(text, 0..text.len(), context, hits);
        }
        let block = text.len().div_ceil(64).next_power_of_two().max(8);
        while marks != 0 {
            let start = marks.trailing_zeros() as usize * block;
            self.search(text, start..start + block, context, hits);
            marks &= marks - 1;
        }
    }

    fn confirm(&self, text: &[u8], at: usize, context: &Context, hits: &mut Vec<u32>) {
        let key = text[at..].first_chunk().map_or(0, |key| key_of(*key));
        let bucket = self.screen.word_of(key);
        let numbers = self.starts[bucket] as usize..self.starts[bucket + 1] as usize;
        for entry in numbers.filter(|number| self.keys[*number] == key).map(|number| &self.entries[number]) {
            if entry.matches(text, at, context) && !hits.iter().rev().take(8).any(|rule| *rule == entry.rule) {
                hits.push(entry.rule);
            }
        }
    }
}

impl Entry {
    #[inline(always)]
    fn matches(&self, text: &[u8], at: usize, context: &Context) -> bool {
        let Some(rest) = at.checked_sub(self.key_at.into()).map(|start| &text[start..]) else { return false };
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; WINDOW];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let within = |which: usize, value: u16| (self.bounds[which][0]..=self.bounds[which][1]).contains(&value);
        u128::from_le_bytes(window) & u128::from_le_bytes(self.mask) == u128::from_le_bytes(self.value)
            && rest.len() >= self.len.into()
            && self.sides & context.sides != 0
            && (at <= self.last_place as usize || !context.is_start)
            && within(0, context.ports[0])
            && within(1, context.ports[1])
            && context.size.is_none_or(|size| within(2, size))
    }
}
