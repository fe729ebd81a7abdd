//! Seeded text with the letter and word statistics of a language, and patterns that resemble it.

use std::collections::HashSet;

use fastrand::Rng;

const VOCABULARY: usize = 20_000;
/// Letters, each about as often as in English.
const VOWELS: &[u8] = b"eeeeeeeeeeeeeaaaaaaaaoooooooiiiiiiiuuuyy";
const CONSONANTS: &[u8] = b"tttttttttnnnnnnnsssssshhhhhhrrrrrrddddllllcccmmwwffggppbvkjxqz";

/// Makes text from a vocabulary in which no letter follows itself.
pub struct Prose {
    words: Vec<Vec<u8>>,
}

impl Prose {
    pub fn new(rng: &mut Rng) -> Self {
        // Common words are short.
        Self {
            words: (1..=VOCABULARY).map(|rank| word(rng.usize(2..=3 + rank.ilog2() as usize * 2 / 3), rng)).collect(),
        }
    }

    /// Frequencies follow Zipf's law.
    pub fn any_word(&self, rng: &mut Rng) -> &[u8] {
        let rank = (VOCABULARY as f64).powf(rng.f64()) as usize;
        &self.words[rank.clamp(1, VOCABULARY) - 1]
    }

    /// `len` bytes of words and spaces.
    pub fn text(&self, len: usize, rng: &mut Rng) -> Vec<u8> {
        let mut text = Vec::with_capacity(len + 16);
        while text.len() < len {
            text.extend(self.any_word(rng));
            text.push(b' ');
        }
        text.truncate(len);
        text
    }

    /// Distinct pieces of text, 8 to 20 bytes long. Each has one letter doubled, so within a payload it occurs only
    /// where it is planted, while its other bytes are common.
    pub fn patterns(&self, count: usize, rng: &mut Rng) -> Vec<Vec<u8>> {
        let mut seen = HashSet::new();
        let mut patterns = Vec::with_capacity(count);
        while patterns.len() < count {
            let mut pattern = self.text(rng.usize(7..20), rng);
            let at = rng.usize(..pattern.len());
            pattern.insert(at, pattern[at]);
            if pattern[at] != b' ' && seen.insert(pattern.clone()) {
                patterns.push(pattern);
            }
        }
        patterns
    }
}

fn word(len: usize, rng: &mut Rng) -> Vec<u8> {
    let mut word = Vec::with_capacity(len);
    let mut is_vowel = rng.u8(..3) == 0;
    while word.len() < len {
        let letters = if is_vowel { VOWELS } else { CONSONANTS };
        let letter = letters[rng.usize(..letters.len())];
        if word.last() != Some(&letter) {
            word.push(letter);
            is_vowel ^= rng.u8(..4) != 0;
        }
    }
    word
}
