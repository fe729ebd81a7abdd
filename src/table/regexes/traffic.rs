//! Guesses how often some bytes stand in traffic, of which half is taken to be text and half binary.

use std::sync::LazyLock;

use super::bytes::ByteSet;

/// Words that protocols and pages repeat far more often than their letters suggest.
const COMMON: &str = "GET /index.html HTTP/1.1\r\nHost: www.google.com\r\nUser-Agent: Mozilla/5.0 (compatible; MSIE \
    Windows NT 10.0; Win64; x64; rv:) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/ Safari/ Firefox/\r\nAccept: \
    text/html,application/xhtml+xml,image/png,*/*;q=0.9\r\nAccept-Language: en-US\r\nAccept-Encoding: gzip, deflate\r\n\
    Referer: https://\r\nCookie: session\r\nConnection: keep-alive close\r\nCache-Control: no-cache, max-age=0\r\n\
    Pragma: \r\n\r\nPOST /HTTP/1.1 200 OK\r\nDate: GMT\r\nServer: \r\nContent-Type: text/plain; charset=utf-8\r\n\
    Content-Length: \r\nLast-Modified: \r\nExpires: \r\nLocation: http://\r\nSet-Cookie: path=/; domain=\r\n\
    Content-Disposition: form-data; filename=\" .php?id= .js .css .jpg .gif .png .net .org json version \
    <html><head><title></title><meta content=\"<link href=\"<script type=\"text/javascript\" src=\"</script><body>\
    <div class=\"</div><span style=\"<a href=\"<img width=\" height=\"<input name=\" value=\"<table><select><option \
    onclick=\"function() { var return this. document. window. object string true false null error update port user \
    the and for with from that tion ing ment 0000000    ";

/// Rough shares of text, in thousandths.
fn in_text(byte: u8) -> f32 {
    match byte {
        b' ' => 90.0,
        b'e' | b't' | b'a' | b'o' | b'i' | b'n' | b's' | b'r' => 42.0,
        b'j' | b'k' | b'q' | b'x' | b'z' => 5.0,
        b'a'..=b'z' | b'0' | b'1' | b'.' | b'/' | b'"' => 15.0,
        b'2'..=b'9' | b'\r' | b'\n' | b'-' | b':' | b'=' | b',' | b'<' | b'>' => 9.0,
        b'A'..=b'Z' | b'\t' | b';' | b'(' | b')' | b'_' | b'\'' | b'&' | b'%' => 3.0,
        b'!'..=b'~' => 1.0,
        _ => 0.01,
    }
}

/// Padding comes in runs, so it counts for more than its share.
fn in_binary(byte: u8) -> f32 {
    match byte {
        0 => 0.3,
        0xff => 0.05,
        1..=8 => 0.015,
        _ => 1.0 / 256.0,
    }
}

/// A set of bytes, as the guess sees it.
#[derive(Clone, Copy)]
pub struct Odds {
    text: f32,
    binary: f32,
    letter: Option<u8>,
}

impl Odds {
    pub fn of(set: ByteSet) -> Self {
        // Wide sets are most often all but a few bytes.
        let sums = |set: ByteSet| set.iter().fold((0.0, 0.0), |sum, it| (sum.0 + in_text(it), sum.1 + in_binary(it)));
        let (text, binary) = if set.count() > 200 {
            let (text, binary) = sums(!set);
            (1000.0 - text, 1.0 - binary)
        } else {
            sums(set)
        };
        // Letters that a regex puts together are likelier to stand together than chance would have it.
        let text = (text / 1000.0).clamp(0.0, 1.0);
        Self { text: (text * text.sqrt()).sqrt(), binary: binary.clamp(0.0, 1.0), letter: set.letter() }
    }
}

fn is_common(four_letters: u32) -> bool {
    static ALL: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let gram = |bytes: &[u8]| bytes.iter().fold(0, |gram, &byte| gram << 8 | u32::from(byte | 0x20));
        let mut all: Vec<u32> = COMMON.as_bytes().windows(4).map(gram).collect();
        all.sort_unstable();
        all
    });
    ALL.binary_search(&four_letters).is_ok()
}

/// The share of places where bytes of these sets stand in a row.
pub fn frequency(row: impl IntoIterator<Item = Odds>) -> f32 {
    let (mut text, mut binary, mut letters) = (0.5, 0.5, 0u32);
    for odds in row {
        letters = odds.letter.map_or(0, |letter| letters << 8 | u32::from(letter));
        text *= if letters >> 24 != 0 && is_common(letters) { 0.9 } else { odds.text };
        binary *= odds.binary;
    }
    // No guess is good enough to tell the very rare apart.
    text + binary + 1e-10
}

pub fn frequency_of(sets: &[ByteSet]) -> f32 {
    frequency(sets.iter().copied().map(Odds::of))
}
