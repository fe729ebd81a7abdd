//! A bit for each key's hash, and the loop that tests every place in a text against them.
#![expect(unsafe_code, reason = "a gather has no safe form")]

pub const KEY: usize = 4;
const MULTIPLIER: u32 = 0x9e37_79b1;

/// Keys ignore letter case, and with it a little more.
#[inline(always)]
pub fn key_of(bytes: [u8; KEY]) -> u32 {
    let key = u32::from_le_bytes(bytes);
    key | (key & 0x4040_4040) >> 1
}

pub struct Screen {
    /// One for each value of [`Self::word_of`].
    words: Vec<u32>,
    /// From a key's product to its bit.
    shift: u32,
}

impl Screen {
    pub fn new(keys: impl ExactSizeIterator<Item = u32>) -> Self {
        let bits = (64 * keys.len()).next_power_of_two().ilog2().clamp(12, 24);
        let mut screen = Self { words: vec![0; (1 << bits) / 32], shift: u32::BITS - bits };
        for key in keys {
            let hash = screen.hash(key);
            screen.words[hash as usize / 32] |= 1 << (hash % 32);
        }
        screen
    }

    pub fn parts(&self) -> (&[u32], u32) {
        (&self.words, self.shift)
    }

    #[inline(always)]
    fn hash(&self, key: u32) -> u32 {
        key.wrapping_mul(MULTIPLIER) >> self.shift
    }

    #[inline(always)]
    pub fn word_of(&self, key: u32) -> usize {
        self.hash(key) as usize / 32
    }

    /// A bit for each of the text's first `count` places, at most 64, whose key may be one of ours.
    #[inline(always)]
    pub fn test(&self, text: &[u8], count: usize) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { self.test_eights(text, count) };
        }
        self.test_each(text, 0, count)
    }

    /// For the places from `first` on.
    #[inline(always)]
    fn test_each(&self, text: &[u8], first: usize, count: usize) -> u64 {
        text.array_windows().take(count).enumerate().skip(first).fold(0, |passed, (at, key)| {
            let hash = self.hash(key_of(*key));
            passed | u64::from(self.words[hash as usize / 32] >> (hash % 32) & 1) << at
        })
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn test_eights(&self, text: &[u8], count: usize) -> u64 {
        use std::arch::x86_64::*;
        let spread: __m256i = bytemuck::cast(SPREAD);
        let (shift, mut passed, mut at) = (_mm_cvtsi32_si128(self.shift as i32), 0, 0);
        while at < count
            && let Some(bytes) = text[at..].first_chunk::<16>()
        {
            let keys = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(*bytes)), spread);
            let keys = _mm256_or_si256(keys, _mm256_srli_epi32(_mm256_and_si256(keys, _mm256_set1_epi8(0x40)), 1));
            let hashes = _mm256_srl_epi32(_mm256_mullo_epi32(keys, _mm256_set1_epi32(MULTIPLIER as i32)), shift);
            // SAFETY: a hash has `32 - shift` bits, and `new` has made a word for every 32 values of those.
            let words = unsafe { _mm256_i32gather_epi32(self.words.as_ptr().cast(), _mm256_srli_epi32(hashes, 5), 4) };
            let signs = _mm256_sllv_epi32(words, _mm256_andnot_si256(hashes, _mm256_set1_epi32(31)));
            passed |= (_mm256_movemask_ps(_mm256_castsi256_ps(signs)) as u64) << at;
            at += 8;
        }
        if at < count { passed | self.test_each(text, at, count) } else { passed & u64::MAX >> (64 - count.max(1)) }
    }
}

/// Picks the keys at eight neighbouring places.
#[cfg(target_arch = "x86_64")]
const SPREAD: [u8; 32] =
    [0, 1, 2, 3, 1, 2, 3, 4, 2, 3, 4, 5, 3, 4, 5, 6, 4, 5, 6, 7, 5, 6, 7, 8, 6, 7, 8, 9, 7, 8, 9, 10];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_loops_pass_the_same_places() {
        let mut random = fastrand::Rng::with_seed(1);
        let screen = Screen::new((0..40).map(|_| key_of([0; KEY].map(|_| random.u8(b'a'..b'd')))));
        let mut passed = 0;
        for len in 0..100 {
            let text: Vec<u8> = (0..len).map(|_| random.u8(b'a'..b'd')).collect();
            for count in 1..=64 {
                assert_eq!(screen.test(&text, count), screen.test_each(&text, 0, count));
                passed |= screen.test(&text, count);
            }
        }
        assert_eq!(passed, u64::MAX);
    }
}
