//! The two filters that rule out most positions of a text before any pattern is compared.

/// The bit by which ASCII letters' cases differ, in each byte.
const CASE_BITS: u64 = 0x2020_2020_2020_2020;
/// Keys up to this long have so few values that the sieve has a bit for each.
const LONGEST_EXACT_KEY: usize = 2;

pub fn hash(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub struct Screens {
    /// Two bits for each key.
    pub bloom: Vec<u32>,
    /// Three bits for each gram: the part of a key that a search in strides is sure to land on.
    pub sieve: Vec<u32>,
    /// Turns a hash into a word's index in either.
    pub shift: u32,
    key_len: usize,
    nocase: bool,
}

impl Screens {
    /// With `1 << bits` words. One for each key keeps false positives near 1 in 150, and 1 in 25 strides.
    pub fn new(bits: u32, key_len: usize, nocase: bool) -> Self {
        let sieve_words = if key_len <= LONGEST_EXACT_KEY { (1 << (8 * key_len)) / 32 } else { 1 << bits };
        Self { bloom: vec![0; 1 << bits], sieve: vec![0; sieve_words], shift: 64 - bits, key_len, nocase }
    }

    pub fn add(&mut self, key: u64) {
        let bit = |number: u64| 1 << (number & 31);
        let hashed = hash(key);
        self.bloom[(hashed >> self.shift) as usize] |= bit(hashed >> 32) | bit(hashed >> 37);
        if self.key_len <= LONGEST_EXACT_KEY { self.add_spellings(key as u16) } else { self.add_grams(key) }
    }

    fn add_spellings(&mut self, key: u16) {
        let cases = |byte: u8| [byte, if self.nocase { byte.to_ascii_uppercase() } else { byte }];
        let [firsts, seconds] = key.to_le_bytes().map(cases);
        for spelling in firsts.into_iter().flat_map(|first| seconds.map(|second| u16::from_le_bytes([first, second]))) {
            self.sieve[usize::from(spelling / 32)] |= 1 << (spelling % 32);
        }
    }

    /// The twin of `pks_pattern_grams`.
    fn add_grams(&mut self, key: u64) {
        let bit = |number: u32| 1 << (!number & 31);
        let (shift, fold) = (self.shift - 32, if self.nocase { CASE_BITS } else { 0 });
        let (first_factor, second_factor) =
            if self.key_len == 8 { (0x9e37_79b1, 0x85eb_ca6b) } else { (0x3779_b100, 0) };
        for skew in 0..self.key_len / 2 {
            let gram = key >> (8 * skew) | fold;
            let part = (gram as u32).wrapping_mul(first_factor);
            let hashed = part.wrapping_add(((gram >> 8) as u32).wrapping_mul(second_factor));
            self.sieve[(hashed >> shift) as usize] |= bit(gram as u32) | bit(part >> 27) | bit(hashed >> (shift - 5));
        }
    }
}
