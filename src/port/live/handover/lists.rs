//! Address lists whose packets the kernel drops. `bpf/c/lists.h` reads them.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::port::live::bpf::{MOST_LISTS, Programs, Words};

const LIST_WORDS: usize = 4;

pub struct List<'a> {
    /// A `prefix_set`.
    pub table: &'a [u8],
    pub rules: usize,
    /// A bit for each port that it is on.
    pub ports: u32,
    /// Whether the source is looked up, and the destination.
    pub sides: [bool; 2],
}

/// Those that the kernel has been given.
pub struct Lists {
    words: Words,
    /// By list.
    hits: Vec<Range<usize>>,
}

impl Lists {
    /// They take the place of any earlier ones.
    pub fn install(programs: &Programs, lists: &[List]) -> nix::Result<Self> {
        static VERSION: AtomicU64 = AtomicU64::new(1);
        let mut words = vec![0u64; MOST_LISTS * LIST_WORDS];
        words.push(VERSION.fetch_add(1, Ordering::Relaxed));
        for (number, List { table, ports, sides: [source, destination], .. }) in lists.iter().enumerate() {
            let start = words.len();
            words[number * LIST_WORDS] = u64::from(*ports) | u64::from(*source) << 32 | u64::from(*destination) << 33;
            words[number * LIST_WORDS + 1] = start as u64;
            words.resize(start + table.len().div_ceil(size_of::<u64>()), 0);
            bytemuck::cast_slice_mut(&mut words[start..])[..table.len()].copy_from_slice(table);
        }
        let (mut end, mut hits) = (words.len(), Vec::new());
        for (number, list) in lists.iter().enumerate() {
            words[number * LIST_WORDS + 2] = end as u64;
            hits.push(end..end + list.rules);
            end += list.rules;
        }
        Ok(Self { words: programs.set_lists(&words, end)?, hits })
    }

    /// Each rule that has been hit since the last call, and how often.
    pub fn take_hits(&self, list: usize) -> impl Iterator<Item = (usize, u64)> {
        let hit =
            self.words[self.hits[list].clone()].iter().enumerate().filter(|(_, hits)| hits.load(Ordering::Relaxed) > 0);
        hit.map(|(rule, hits)| (rule, hits.swap(0, Ordering::Relaxed)))
    }
}
