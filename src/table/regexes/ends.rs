//! Which bytes a text may start and end with, if it is to match an anchored regex.

use super::branches::Branch;
use super::bytes::ByteSet;
use super::nfa::Nfa;
use super::traffic::frequency_of;

/// `PKS_REGEX_ROWS` in `regex_table.h`.
pub const DEPTH: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ends {
    pub first: [ByteSet; DEPTH],
    /// From the last byte backwards.
    pub last: [ByteSet; DEPTH],
    pub may_be_empty: bool,
}

impl Ends {
    /// `None` for a regex that is not anchored.
    pub fn of(Branch { regex, nfa, bounds }: &Branch) -> Option<Self> {
        let first = bounds.at_start.then(|| nfa.opening(bounds.at_end));
        let last = bounds.at_end.then(|| Nfa::new(&regex.reversed()).ok()).flatten();
        let last = last.map(|backwards| backwards.opening(bounds.at_start));
        let any = [ByteSet::ALL; DEPTH];
        let may_be_empty = bounds.shortest == 0;
        first.or(last).map(|_| Self { first: first.unwrap_or(any), last: last.unwrap_or(any), may_be_empty })
    }

    /// A guess at the share of texts that have such ends.
    pub fn frequency(&self) -> f32 {
        // Short texts get by without the later sets, so only half of them count.
        let mut last = self.last;
        last.reverse();
        let share = |sets: &[ByteSet]| {
            frequency_of(&sets.iter().copied().filter(|&set| set != ByteSet::default()).collect::<Vec<_>>())
        };
        share(&self.first[..DEPTH / 2]).min(share(&last[DEPTH / 2..]))
    }
}
