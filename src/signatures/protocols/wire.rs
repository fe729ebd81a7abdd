//! Takes numbers, vectors and lines off the front of some bytes.

use serde_json::Value;

pub fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    bytes.split_off(..len)
}

/// Big-endian, of `len` bytes.
pub fn number(bytes: &mut &[u8], len: usize) -> Option<usize> {
    Some(take(bytes, len)?.iter().fold(0, |value, byte| value << 8 | usize::from(*byte)))
}

/// Bytes that follow their length, which takes `len` bytes.
pub fn vector<'a>(bytes: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    let mut rest = *bytes;
    let len = number(&mut rest, len)?;
    take(&mut rest, len).inspect(|_| *bytes = rest)
}

/// With its line end.
pub fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    take(bytes, memchr::memchr(b'\n', bytes)? + 1)
}

pub fn chomp(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// What stands before and after the first `byte`.
pub fn halves(text: &[u8], byte: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(byte, text).map(|at| (&text[..at], &text[at + 1..]))
}

pub fn starts_nocase(text: &[u8], start: &[u8]) -> bool {
    text.get(..start.len()).is_some_and(|ours| ours.eq_ignore_ascii_case(start))
}

pub fn find_nocase(text: &[u8], word: &[u8]) -> Option<usize> {
    text.windows(word.len()).position(|ours| ours.eq_ignore_ascii_case(word))
}

pub fn logged(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into()
}
