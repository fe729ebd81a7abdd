//! The raw stuff of messages: sizes, names, text and binary data.

use fastrand::Rng;

use crate::port::generator::prose::Prose;

pub struct Content {
    pub prose: Prose,
    pub rng: Rng,
}

impl Content {
    /// Each doubling between the two is as likely as the next.
    pub fn size(&mut self, least: usize, most: usize) -> usize {
        (least as f64 * (most as f64 / least as f64).powf(self.rng.f64())) as usize
    }

    pub fn one_of(&mut self, choices: &[&'static str]) -> &'static str {
        self.rng.choice(choices).copied().unwrap_or_default()
    }

    pub fn word(&mut self) -> String {
        String::from_utf8_lossy(self.prose.any_word(&mut self.rng)).into_owned()
    }

    pub fn host(&mut self) -> String {
        let (first, last) = (self.one_of(&["www", "api", "cdn", "static"]), self.one_of(&["com", "com", "net", "org"]));
        format!("{first}.{}.{last}", self.word())
    }

    /// Letters and digits, as in a cookie.
    pub fn token(&mut self, least: usize, most: usize) -> String {
        (0..self.size(least, most)).map(|_| self.rng.alphanumeric()).collect()
    }

    /// As encrypted or compressed bytes are.
    pub fn noise(&mut self, len: usize) -> Vec<u8> {
        let mut noise = vec![0; len];
        self.rng.fill(&mut noise);
        noise
    }

    /// As a binary protocol in the clear has: small numbers in wide fields, names and identifiers.
    pub fn fields(&mut self, len: usize) -> Vec<u8> {
        let mut fields = Vec::new();
        while fields.len() < len {
            match self.rng.u8(..8) {
                0..4 => fields.extend((self.size(1, 70_000) as u32 - 1).to_be_bytes()),
                4 => fields.extend(self.word().bytes()),
                _ => fields.extend(self.noise(4)),
            }
        }
        fields.truncate(len);
        fields
    }
}

/// The parts, after their length in this many big-endian bytes.
pub fn with_length(width: usize, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u64).to_be_bytes()[8 - width..], &body].concat()
}
