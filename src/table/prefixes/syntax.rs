//! The forms that a line of an address list takes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::Value;

use super::addresses::{Addresses, parse_decimal};
use crate::table::list::{Line, List};
use crate::text::{quote, refang};

const COMMENT_MARKS: [&str; 3] = ["#", ";", "//"];

/// A line without the space around it, or `None` if it is blank or a comment. Labels and comments may be in
/// any encoding, and lists that were joined with `cat` have byte order marks inside.
pub fn content<'a>(line: &Line<'a>) -> Option<Cow<'a, str>> {
    fn trim(text: &str) -> &str {
        text.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
    }
    let text = match str::from_utf8(line.text) {
        Ok(text) => Cow::Borrowed(trim(text)),
        Err(_) => Cow::Owned(trim(&String::from_utf8_lossy(line.text)).to_owned()),
    };
    (!says_nothing(&text)).then_some(text)
}

/// Refuses an inline entry of several lines, where a comment would hide those after it.
pub fn check_single_lines(list: &List) -> crate::error::Result<()> {
    let List::Inline { entries, .. } = list else { return Ok(()) };
    match entries.iter().zip(1..).find(|(entry, _)| entry.trim().contains(['\n', '\r'])) {
        Some((_, number)) => {
            Err(list.refuse_line(number, "this entry has several lines; make each a string of its own"))
        }
        None => Ok(()),
    }
}

/// The text up to a `#`, or up to a `//` that follows a space.
pub fn without_comment(text: &str) -> &str {
    let starts_comment = |&at: &usize| {
        text[at..].starts_with('#') || text[at..].starts_with("//") && text[..at].ends_with(char::is_whitespace)
    };
    &text[..memchr::memchr2_iter(b'#', b'/', text.as_bytes()).find(starts_comment).unwrap_or(text.len())]
}

/// The entry in a line's content. Only a JSON list's metadata has none.
pub fn parse(text: &str) -> Result<Option<Addresses>, String> {
    if text.starts_with('{') {
        return parse_json(text);
    }
    let text = &*refang(text);
    let entry = parse_plain(text).or_else(|complaint| {
        let (label, range) = split_label(text).ok_or(complaint)?;
        parse_labelled(label, range)
    });
    entry.map(Some)
}

/// An entry by itself. It may be defanged, and an address may have a port, which counts for nothing.
pub fn parse_word(word: &str) -> Result<Addresses, String> {
    let word = refang(word);
    Addresses::parse(&word)
        .or_else(|why| Addresses::parse(&word.parse::<SocketAddr>().map_err(|_| why)?.ip().to_string()))
}

fn says_nothing(text: &str) -> bool {
    let text = text.trim_start_matches(is_separator);
    text.is_empty() || COMMENT_MARKS.iter().any(|mark| text.starts_with(mark))
}

/// What stands between the fields of a line. Spreadsheets add the quotes.
fn is_separator(character: char) -> bool {
    character.is_whitespace() || matches!(character, ',' | '"')
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_separator).filter(|word| !word.is_empty())
}

fn is_address(word: &str) -> bool {
    Addresses::parse(word).is_ok()
}

fn second_address(word: &str) -> String {
    let remedy = "put each entry on a line of its own, and write a range as FIRST-LAST or a mask as ADDRESS/MASK";
    format!("{} is a second address on the line; {remedy}", quote(word))
}

/// An entry, then perhaps a count, then perhaps a comment.
fn parse_plain(text: &str) -> Result<Addresses, String> {
    let text = without_comment(text);
    let (text, remarks) = text.split_once(';').unwrap_or((text, ""));
    let (entry, rest) = split_entry(text.trim_start_matches(is_separator));
    let entry = parse_word(entry)?;

    // A semicolon starts a comment, but people also separate addresses with it.
    let field_starts = remarks.split(';').filter_map(|field| words(field).next());
    if let Some(word) = words(rest).chain(field_starts).find(|word| is_address(word)) {
        return Err(second_address(word));
    }
    let mut rest = words(rest).peekable();
    let count = rest.next_if(|word| parse_decimal(word).is_some());
    match rest.next() {
        None => Ok(entry),
        Some(word) if count.is_none() && looks_like_host(word) => Err(format!(
            "this is a hosts file's line, whose address is only where {} is sent; \
             give such a list to the filter `domains`, or start a comment with #",
            quote(word)
        )),
        Some(word) => Err(format!("{} follows the address; remove it, or start a comment with #", quote(word))),
    }
}

/// Splits after the first word, or after the second where a dash or a slash joins them.
fn split_entry(text: &str) -> (&str, &str) {
    let word_end = |from: usize| text[from..].find(is_separator).map_or(text.len(), |len| from + len);
    let next_word = |from: usize| text.len() - text[from..].trim_start().len();
    let mut end = word_end(0);
    if text[next_word(end)..].starts_with(['-', '/']) {
        end = word_end(next_word(end));
    }
    if text[..end].ends_with(['-', '/']) {
        end = word_end(next_word(end));
    }
    text.split_at(end)
}

fn looks_like_host(word: &str) -> bool {
    word.eq_ignore_ascii_case("localhost") || word.contains('.') && word.contains(char::is_alphabetic)
}

/// Splits a P2P line at the first colon that an IPv4 range follows. The label may hold anything.
fn split_label(text: &str) -> Option<(&str, &str)> {
    let starts_with_range = |text: &str| {
        let rest = text.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
        text[..text.len() - rest.len()].matches('.').count() == 3 && rest.trim_start().starts_with('-')
    };
    let mut splits = text.match_indices(':').map(|(at, _)| (&text[..at], text[at + 1..].trim_start()));
    splits.find(|(_, range)| starts_with_range(range))
}

fn parse_labelled(label: &str, range: &str) -> Result<Addresses, String> {
    let entry = parse_plain(range)?;
    check_labels(entry, words(label).flat_map(|word| word.split(';')))
}

/// Refuses an entry if a word that would be ignored is an address outside it.
fn check_labels<'a>(entry: Addresses, labels: impl Iterator<Item = &'a str>) -> Result<Addresses, String> {
    let is_outside = |other: Addresses| other.family != entry.family || !entry.span.contains(other.span);
    let mut candidates = labels.filter(|word| word.contains(['.', ':']));
    candidates
        .find(|word| Addresses::parse(word).is_ok_and(is_outside))
        .map_or(Ok(entry), |word| Err(second_address(word)))
}

#[derive(Deserialize)]
struct Record {
    cidr: Option<String>,
    r#type: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// A line of Spamhaus's JSON lists.
fn parse_json(text: &str) -> Result<Option<Addresses>, String> {
    match serde_json::from_str(&text.to_ascii_lowercase()) {
        Ok(Record { cidr: Some(cidr), others, .. }) => {
            check_labels(Addresses::parse(cidr.trim())?, others.values().filter_map(Value::as_str)).map(Some)
        }
        Ok(Record { r#type: Some(kind), .. }) if kind == "metadata" => Ok(None),
        _ => Err(format!(
            r#"{} is not a JSON entry; give each line one object, like {{"cidr":"192.0.2.0/24"}}"#,
            quote(text)
        )),
    }
}
