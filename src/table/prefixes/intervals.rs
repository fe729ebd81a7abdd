//! Flattens entries that may overlap into intervals that do not.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::addresses::{Addresses, Family};

pub const NO_RULE: u32 = 0x1fff_ffff;

/// A family's whole address space, cut wherever the winning rule changes. The first interval starts at 0.
pub struct Intervals {
    pub starts: Vec<u128>,
    pub rules: Vec<u32>,
}

/// Each entry's place in the order of precedence: fewest addresses first, then earliest.
pub fn rank(entries: &[Addresses]) -> Vec<u32> {
    let mut sizes: Vec<(u128, u32)> = entries.iter().map(|entry| entry.span.last - entry.span.first).zip(0..).collect();
    sizes.sort_unstable();
    let mut ranks = vec![0; entries.len()];
    for (rank, (_, rule)) in (0..).zip(sizes) {
        ranks[rule as usize] = rank;
    }
    ranks
}

impl Intervals {
    pub fn new(entries: &[Addresses], ranks: &[u32], excepted: &[Addresses], family: Family) -> Self {
        // An exception has the first rank, and wins a tie by its number.
        let spans = entries.iter().zip(ranks).zip(0u32..).chain(excepted.iter().map(|entry| ((entry, &0), NO_RULE)));
        let mut spans: Vec<_> =
            spans.filter_map(|((entry, &rank), rule)| Some((entry.within(family)?, rank, rule))).collect();
        spans.sort_unstable_by_key(|(span, ..)| span.first);
        let mut waiting = spans.into_iter().peekable();

        let mut intervals = Self { starts: Vec::new(), rules: Vec::new() };
        // Entries that have started, the winner on top. One that has ended leaves when it gets there.
        let mut open = BinaryHeap::new();
        let mut next = Some(0);
        while let Some(at) = next {
            while open.peek().is_some_and(|&(_, _, last)| last < at) {
                open.pop();
            }
            while let Some((span, rank, rule)) = waiting.next_if(|(span, ..)| span.first == at) {
                open.push((Reverse(rank), rule, span.last));
            }
            let (rule, last) = open.peek().map_or((NO_RULE, u128::MAX), |&(_, rule, last)| (rule, last));
            if intervals.rules.last() != Some(&rule) {
                intervals.starts.push(at);
                intervals.rules.push(rule);
            }
            let winner_ends = (last < family.everything().last).then(|| last + 1);
            next = winner_ends.into_iter().chain(waiting.peek().map(|(span, ..)| span.first)).min();
        }
        intervals
    }
}
