//! Picks the bytes by which each pattern is looked for.
//!
//! Patterns resemble the traffic that they search, so bytes that are common in the list ("http://w") would
//! also pass the Bloom filter often. The list itself says which bytes those are.

/// A key starts no later than this, which bounds the groups that one position can have to confirm.
const LAST_KEY_AT: usize = 24;

const MOST_KEY_COUNTER_BITS: u32 = 24;
/// Parts of keys are few where their counts matter.
const MOST_PART_COUNTER_BITS: u32 = 20;

/// Up to eight bytes as a little-endian number.
pub fn key(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |key, &byte| key << 8 | u64::from(byte))
}

/// How often each run of some length occurs, by hash.
struct Counts {
    counters: Vec<u16>,
    bits: u32,
}

impl Counts {
    fn of<'a>(patterns: impl Iterator<Item = &'a [u8]> + Clone, len: usize, most_bits: u32) -> Self {
        let runs: usize = patterns.clone().map(<[u8]>::len).sum();
        let bits = (4 * runs).next_power_of_two().ilog2().clamp(8, most_bits);
        let mut counts = Self { counters: vec![0; 1 << bits], bits };
        for run in patterns.flat_map(|pattern| pattern.windows(len)) {
            let slot = counts.slot(run);
            counts.counters[slot] = counts.counters[slot].saturating_add(1);
        }
        counts
    }

    fn slot(&self, run: &[u8]) -> usize {
        (key(run).wrapping_mul(0xd6e8_feb8_6659_fd93) >> (64 - self.bits)) as usize
    }

    fn get(&self, run: &[u8]) -> u16 {
        self.counters[self.slot(run)]
    }
}

pub struct Rarity {
    key_len: usize,
    keys: Counts,
    halves: Counts,
    /// Of the bytes that one half shares with the next, if any.
    overlaps: Option<Counts>,
}

impl Rarity {
    pub fn of<'a>(patterns: impl Iterator<Item = &'a [u8]> + Clone, key_len: usize) -> Self {
        let (heads, half_len) = (patterns.map(|pattern| head(pattern, key_len)), key_len.div_ceil(2));
        let parts = |len| Counts::of(heads.clone(), len, MOST_PART_COUNTER_BITS);
        let keys = Counts::of(heads.clone(), key_len, MOST_KEY_COUNTER_BITS);
        Self { key_len, keys, halves: parts(half_len), overlaps: (half_len > 1).then(|| parts(half_len - 1)) }
    }

    /// Where the pattern's rarest key starts. Most keys occur once, and then their likelihood decides.
    pub fn rarest(&self, pattern: &[u8]) -> usize {
        let keys = head(pattern, self.key_len).windows(self.key_len);
        // Positive floats sort as their bits do.
        let commonness = |key| (self.keys.get(key), self.likelihood(key).to_bits());
        keys.enumerate().min_by_key(|(_, key)| commonness(key)).map_or(0, |(at, _)| at)
    }

    /// How often the key would occur if each byte depended only on the few before it.
    fn likelihood(&self, key: &[u8]) -> f32 {
        let half_len = self.key_len.div_ceil(2);
        let chance = |half: &[u8]| {
            let context = self.overlaps.as_ref().map_or(1, |overlaps| overlaps.get(&half[..half_len - 1]));
            f32::from(self.halves.get(half)) / f32::from(context)
        };
        f32::from(self.halves.get(&key[..half_len])) * key[1..].windows(half_len).map(chance).product::<f32>()
    }
}

fn head(pattern: &[u8], key_len: usize) -> &[u8] {
    &pattern[..pattern.len().min(LAST_KEY_AT + key_len)]
}
