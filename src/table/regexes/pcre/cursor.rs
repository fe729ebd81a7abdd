//! A place in a pattern.

use crate::text::quote;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn take(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    /// Moves past the text, if that is next.
    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    pub fn take_while(&mut self, most: usize, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let len = self.rest.iter().take(most).take_while(|&&byte| wanted(byte)).count();
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    /// The value of up to `most` digits, if there are any. It stops growing at `u32::MAX`.
    pub fn number(&mut self, radix: u32, most: usize) -> Option<u32> {
        let digits = self.take_while(most, |byte| char::from(byte).is_digit(radix));
        let values = digits.iter().filter_map(|&byte| char::from(byte).to_digit(radix));
        values.reduce(|value, digit| value.saturating_mul(radix).saturating_add(digit))
    }

    /// Refuses what stands here.
    pub fn refuse<T>(self, cause: &str, remedy: &str) -> Result<T, String> {
        Err(format!("{cause}, at {}; {remedy}", quote(self.rest)))
    }
}
