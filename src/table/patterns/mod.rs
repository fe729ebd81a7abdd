//! `pattern_set`: literal byte strings. `filters/pktsieve/pattern_set.h` explains the search.

mod keys;
mod screens;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::image::Image;
use super::list::Line;
use super::subject::Subject;
use super::{Lengths, List, Options, Table};
use crate::error::Result;
use crate::text::quote;
use keys::{Rarity, key};
use screens::{Screens, hash};

/// A match has 22 bits for its rule.
pub const MAX_PATTERNS: usize = 4_000_000;
/// Short patterns come first, as they match soonest, and a match shortens the search for the others.
const KEY_LENGTHS: [usize; 4] = [1, 2, 4, 8];
const NO_ENTRY: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    longest: u32,
    nocase: u32,
    class_count: u32,
    entries: u32,
    backwards: u32,
    classes: [Class; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Class {
    key_len: u32,
    most_before: u32,
    most_after: u32,
    bloom: u32,
    bloom_shift: u32,
    buckets: u32,
    bucket_shift: u32,
    sieve: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Entry {
    key: u64,
    key_at: u32,
    group_end: u32,
    bytes: u32,
    len: u32,
    prefix: u32,
    rule: u32,
}

/// Every pattern's bytes, end to end, and each rule's range in them.
#[derive(Default)]
struct Patterns {
    bytes: Vec<u8>,
    ranges: Vec<Range<u32>>,
    nocase: bool,
    /// Whether each is stored, and compared, from its last byte to its first.
    backwards: bool,
}

impl Patterns {
    fn get(&self, rule: u32) -> &[u8] {
        let range = &self.ranges[rule as usize];
        &self.bytes[range.start as usize..range.end as usize]
    }
}

pub fn compile(list: &List, options: &Options) -> Result<Table> {
    list.check_size(MAX_PATTERNS, |_| true)?;
    let mut patterns = Patterns { nocase: options.nocase, backwards: options.streams, ..Patterns::default() };
    let mut lines = Vec::new();
    list.read_each(|line| {
        let start = patterns.bytes.len() as u32;
        unescape(line, &mut patterns.bytes)?;
        if patterns.backwards {
            patterns.bytes[start as usize..].reverse();
        }
        patterns.ranges.push(start..patterns.bytes.len() as u32);
        lines.push(line.number);
        Ok(())
    })?;
    if let List::Files(_) = list {
        warn_of_accidents(list);
        warn_of_wide_patterns(list, options);
    }
    if options.nocase {
        patterns.bytes.make_ascii_lowercase();
    }

    let mut image = Image::new();
    let mut header = Header { nocase: options.nocase.into(), backwards: options.streams.into(), ..Header::zeroed() };
    header.longest = patterns.ranges.iter().map(|range| range.end - range.start).max().unwrap_or(0);
    let bytes_at = image.add(&patterns.bytes)?;
    let mut entries = Vec::with_capacity(lines.len());
    for key_len in KEY_LENGTHS {
        let in_class =
            |rule: &u32| KEY_LENGTHS.into_iter().rfind(|&len| len <= patterns.get(*rule).len()) == Some(key_len);
        let rules: Vec<u32> = (0..lines.len() as u32).filter(in_class).collect();
        if !rules.is_empty() {
            let class = add_class(&mut image, &mut entries, &patterns, &rules, key_len, bytes_at)?;
            header.classes[header.class_count as usize] = class;
            header.class_count += 1;
        }
    }
    header.entries = image.add(&entries)?;
    let lengths = Some(Lengths { longest: header.longest, first_unbounded: 0 });
    Ok(Table { image: image.finish(&header), lines, lengths })
}

/// Both are legal, and both are more often a mistake in saving the file.
fn warn_of_accidents(list: &List) {
    if let Some(line) = list.lines().find(|line| line.text.contains(&0)) {
        log::warn!(
            r"{}: this pattern has a raw NUL byte; if the file is UTF-16, save it as UTF-8, else write \x00",
            list.place(line.number)
        );
    } else if list.lines().nth(1).is_some()
        && list.lines().all(|line| line.text.ends_with(b" ") || line.text.ends_with(b"\t"))
    {
        log::warn!(
            r"{}: every pattern ends in a space, which must then match too; remove them, or write \x20",
            list.place(1)
        );
    }
}

/// Such patterns match much of all traffic. An escape shows that one is meant.
fn warn_of_wide_patterns(list: &List, options: &Options) {
    let warn = |is_suspect: &dyn Fn(&[u8]) -> bool, finding: &str, remedy: &str| {
        let mut suspects = list.lines().filter(|line| is_suspect(line.text));
        let Some(first) = suspects.next() else { return };
        let others = Some(suspects.count()).filter(|count| *count > 0).map(|count| format!(" (and {count} more)"));
        log::warn!(
            "{}: {}{} {finding}; {remedy}",
            list.place(first.number),
            quote(first.text),
            others.unwrap_or_default()
        );
    };
    let is_comment = |text: &[u8]| text.starts_with(b"# ") || text.iter().all(|byte| *byte == b'#');
    warn(&is_comment, "looks like a comment, but a pattern list has none", r"remove it, or write \x23 for the #");
    if options.drops {
        let is_short = |text: &[u8]| text.len() <= 2 && !is_comment(text) && !text.contains(&b'\\');
        warn(&is_short, "is so short that it drops much of any traffic", r"remove it, or write it with \xNN");
    }
}

pub fn count_entries(line: Line, _: &Options) -> std::result::Result<usize, String> {
    unescape(line, &mut Vec::new()).map(|()| 1)
}

/// Whether the pattern lies within a name, as a hello or a request would carry it.
pub fn covers(line: &Line, subject: &Subject, options: &Options) -> bool {
    let (Subject::Name(name), mut pattern) = (subject, Vec::new()) else { return false };
    let is_read = unescape(*line, &mut pattern).is_ok();
    let pattern = if options.nocase { pattern.to_ascii_lowercase() } else { pattern };
    is_read && memchr::memmem::find(name.as_bytes(), &pattern).is_some()
}

/// The patterns of a list, for planting them in traffic.
pub fn read_patterns(list: &List) -> Result<Vec<Vec<u8>>> {
    list.check_size(MAX_PATTERNS, |_| true)?;
    let read = |line: Line| {
        let mut pattern = Vec::new();
        unescape(line, &mut pattern).map(|()| pattern).map_err(|complaint| list.refuse_line(line.number, complaint))
    };
    list.lines().map(read).collect()
}

fn unescape(line: Line, out: &mut Vec<u8>) -> std::result::Result<(), String> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
    let mut rest = line.text;
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        rest = match &rest[at + 1..] {
            [b'\\', rest @ ..] => {
                out.push(b'\\');
                rest
            }
            [b'x' | b'X', high, low, rest @ ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                out.push(hex(high) << 4 | hex(low));
                rest
            }
            _ => {
                let escape = quote(&rest[at..rest.len().min(at + 4)]);
                let remedy = r"write \\ for a backslash, or \xNN with two hex digits for any byte";
                return Err(format!("unknown escape at {escape}; {remedy}"));
            }
        };
    }
    out.extend_from_slice(rest);
    Ok(())
}

fn add_class(
    image: &mut Image<Header>,
    entries: &mut Vec<Entry>,
    patterns: &Patterns,
    rules: &[u32],
    key_len: usize,
    bytes_at: u32,
) -> Result<Class> {
    // A bucket and a word of each screen for every pattern; small sets can afford more.
    let count_bits = rules.len().next_power_of_two().ilog2();
    let bucket_bits = count_bits.max((count_bits + 3).min(13));
    let bucket_shift = 64 - bucket_bits;

    let rarity = Rarity::of(rules.iter().map(|&rule| patterns.get(rule)), key_len);
    let mut screens = Screens::new(bucket_bits, key_len, patterns.nocase);
    let mut sorted = Vec::with_capacity(rules.len());
    let (mut most_before, mut most_after) = (0, 0);
    for &rule in rules {
        let pattern = patterns.get(rule);
        let key_at = rarity.rarest(pattern);
        let (stored, rest) = (key(&pattern[key_at..key_at + key_len]), pattern.len() - key_at - key_len);
        let (key, before, after) = match patterns.backwards {
            true => (stored.swap_bytes() >> (64 - 8 * key_len), rest, key_at),
            false => (stored, key_at, rest),
        };
        (most_before, most_after) = (most_before.max(before as u32), most_after.max(after as u32));
        screens.add(key);
        sorted.push((((hash(key) >> bucket_shift) as u32, key, key_at as u32), pattern, rule));
    }
    sorted.sort_unstable();
    // Of equal patterns, the first in the list gets the hits.
    sorted.dedup_by_key(|(_, pattern, _)| *pattern);

    let mut starts = Vec::with_capacity((1 << bucket_bits) + 1);
    let mut prefixes: Vec<(&[u8], u32)> = Vec::new();
    for group in sorted.chunk_by(|first, second| first.0 == second.0) {
        let (bucket, key, key_at) = group[0].0;
        let group_end = (entries.len() + group.len()) as u32;
        starts.resize(bucket as usize + 1, entries.len() as u32);
        prefixes.clear();
        for &(_, pattern, rule) in group {
            while prefixes.pop_if(|(prefix, _)| !pattern.starts_with(prefix)).is_some() {}
            let prefix = prefixes.last().map_or(NO_ENTRY, |&(_, index)| index);
            prefixes.push((pattern, entries.len() as u32));
            let bytes = bytes_at + patterns.ranges[rule as usize].start;
            entries.push(Entry { key, key_at, group_end, bytes, len: pattern.len() as u32, prefix, rule });
        }
    }
    starts.resize((1 << bucket_bits) + 1, entries.len() as u32);
    let (bloom, sieve, buckets) = (image.add(&screens.bloom)?, image.add(&screens.sieve)?, image.add(&starts)?);
    Ok(Class {
        key_len: key_len as u32,
        most_before,
        most_after,
        bloom,
        bloom_shift: screens.shift,
        buckets,
        bucket_shift,
        sieve,
    })
}
