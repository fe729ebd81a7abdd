//! Sets of bytes, and the classes of bytes that an automaton treats alike.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::{BitAnd, BitOr, Not, RangeInclusive};

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSet([u64; 4]);

impl ByteSet {
    pub const ALL: Self = Self([u64::MAX; 4]);

    pub fn of(ranges: impl IntoIterator<Item = RangeInclusive<u8>>) -> Self {
        let mut set = Self::default();
        for byte in ranges.into_iter().flatten() {
            set.0[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        set
    }

    pub fn only(byte: u8) -> Self {
        Self::of([byte..=byte])
    }

    /// The set with both cases of each of its letters.
    pub fn caseless(mut self) -> Self {
        self.0[1] |= (self.0[1] & 0x07ff_fffe_07ff_fffe).rotate_left(32);
        self
    }

    /// The set with bit 5 set in each byte, which is how a kernel cheaply ignores case.
    pub fn folded(self) -> Self {
        Self(self.0.map(|word| (word | word << 32) >> 32 << 32))
    }

    /// Every byte that folds as one of these does.
    pub fn unfolded(self) -> Self {
        Self(self.0.map(|word| word | word.rotate_left(32)))
    }

    /// The byte that all of these fold to, if there is just one.
    pub fn letter(self) -> Option<u8> {
        let mut bytes = self.folded().iter();
        bytes.next().filter(|_| bytes.next().is_none())
    }

    pub fn has(self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 != 0
    }

    pub fn words(self) -> [u64; 4] {
        self.0
    }

    pub fn count(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(self) -> impl Iterator<Item = u8> {
        (0..4u8).flat_map(move |index| {
            let mut rest = self.0[usize::from(index)];
            std::iter::from_fn(move || {
                let bit = (rest != 0).then(|| rest.trailing_zeros() as u8)?;
                rest &= rest - 1;
                Some(index * 64 + bit)
            })
        })
    }
}

impl BitOr for ByteSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }
}

impl BitAnd for ByteSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        !(!self | !other)
    }
}

impl Not for ByteSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}

#[derive(Clone)]
pub struct Classes {
    pub of_byte: [u8; 256],
    /// A byte of each class.
    pub samples: Vec<u8>,
}

impl Classes {
    /// Bytes with equal keys share a class.
    pub fn by<K: Hash + Eq>(key: impl Fn(u8) -> K) -> Self {
        let (mut known, mut samples) = (HashMap::new(), Vec::new());
        let of_byte = std::array::from_fn(|byte| {
            *known.entry(key(byte as u8)).or_insert_with(|| {
                samples.push(byte as u8);
                (samples.len() - 1) as u8
            })
        });
        Self { of_byte, samples }
    }

    pub fn of(&self, byte: u8) -> usize {
        self.of_byte[usize::from(byte)].into()
    }
}
