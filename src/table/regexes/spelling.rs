//! Spellings: short rows of byte sets, which a sieve can look for.

use super::bytes::ByteSet;
use super::traffic::{Odds, frequency};

pub const LONGEST: usize = 16;
/// A key's first three bytes are hashed, once for each value that they may have.
pub const HASHED: usize = 3;
const MAX_HASHES: usize = 32;
/// How many sets of a spelling without a key the sieve reads.
pub const SIEVED: usize = 8;

#[derive(Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spelling(pub Vec<ByteSet>);

impl Spelling {
    /// Where keys of three or four sets start, and how often each stands in traffic.
    pub fn keys(&self) -> impl Iterator<Item = (usize, f32)> {
        let counts: Vec<usize> = self.0.iter().map(|set| set.folded().count()).collect();
        let odds: Vec<Odds> = self.0.iter().map(|set| Odds::of(set.unfolded())).collect();
        (0..counts.len().saturating_sub(HASHED - 1)).filter_map(move |at| {
            let hashes: usize = counts[at..at + HASHED].iter().product();
            // Each hash also lets other bytes through by chance.
            let strays = hashes as f32 * counts.get(at + HASHED).map_or(32, |&count| count.min(32)) as f32 * 2e-6;
            (hashes <= MAX_HASHES).then(|| (at, frequency(odds[at..].iter().take(HASHED + 1).copied()) + strays))
        })
    }

    pub fn has_key(&self) -> bool {
        self.0.windows(HASHED).any(|sets| sets.iter().map(|set| set.folded().count()).product::<usize>() <= MAX_HASHES)
    }

    /// Its longest run of fixed bytes, or all of it if that is short.
    fn fixed_run(&self) -> &[ByteSet] {
        let longest = self.0.split(|set| set.letter().is_none()).rev().max_by_key(|run| run.len());
        longest.filter(|run| run.len() >= HASHED).unwrap_or(&self.0)
    }

    /// What it has in common with the spellings that the same text is likely to match.
    pub fn core(&self) -> Self {
        Self(self.fixed_run().iter().map(|set| set.folded()).collect())
    }

    /// What a sender would repeat to have it found.
    pub fn sample(&self) -> Vec<u8> {
        self.fixed_run().iter().filter_map(|set| set.iter().last()).collect()
    }
}
