//! `domain_set`: domains with their subdomains, and wildcards. `filters/pktsieve/domain_set.h` explains the look-up.

pub(super) mod syntax;

use std::cmp::Reverse;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::image::{Image, Table};
use super::list::{Fault, Line, List, Options, too_many};
use super::prefixes::NO_RULE;
use super::prefixes::syntax::check_single_lines;
use super::subject::Subject;
use crate::error::Result;
use crate::text::quote;

/// A slot has 24 bits for a zone's index.
pub const MAX_DOMAINS: usize = 10_000_000;
const INDEX_MASK: u32 = 0x00ff_ffff;
/// In place of a zone's rule.
const EXCEPTED: u32 = u32::MAX;
/// A zone's wildcards are tried one by one.
const MAX_WILDCARDS_IN_ZONE: usize = 1000;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    seed: u64,
    slots: u32,
    slot_mask: u32,
    zones: u32,
    wildcards: u32,
    text: u32,
    most_labels: u32,
    across_labels: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Zone {
    text: u32,
    rule: u32,
    wildcards: u32,
    len: u16,
    wildcard_count: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Wildcard {
    text: u32,
    rule: u32,
    len: u32,
    rank: u32,
}

/// Every entry's text, end to end, and each one's end in it. The rules come first, each with its line, and then the exceptions.
#[derive(Default)]
pub(super) struct Entries {
    text: Vec<u8>,
    ends: Vec<u32>,
    lines: Vec<u32>,
}

impl Entries {
    pub fn add(&mut self, name: &str, line: u32) {
        self.text.extend_from_slice(name.as_bytes());
        self.ends.push(self.text.len() as u32);
        self.lines.push(line);
    }
}

pub fn compile(list: &List, options: &Options) -> Result<Table> {
    lay_out(list, read(list)?, options.across_labels)
}

pub(super) fn lay_out(list: &List, Entries { text, ends, lines }: Entries, across_labels: bool) -> Result<Table> {
    let mut zones = Zones::new(&text, ends.len());
    let mut wildcards = Vec::new();
    let mut start = 0;
    for (end, rule) in ends.into_iter().map(|end| end as usize).zip(0..) {
        let (entry, is_exception) = (&text[start..end], rule as usize >= lines.len());
        if let Some(star) = memchr::memrchr(b'*', entry) {
            let len = memchr::memchr(b'.', &entry[star..]).map_or(entry.len(), |dot| star + dot);
            let (rule, rank) = if is_exception { (NO_RULE, u32::MAX) } else { (rule, rank(entry)) };
            let wildcard = Wildcard { text: start as u32, rule, len: len as u32, rank };
            wildcards.push((zones.find_or_add(end.min(start + len + 1)..end), wildcard));
        } else {
            let index = zones.find_or_add(start..end);
            // Of equal entries, the first in the list gets the hits.
            zones.all[index].rule = if is_exception { EXCEPTED } else { zones.all[index].rule.min(rule) };
        }
        start = end;
    }
    let wildcards = zones.attach(wildcards).map_err(|(zone, rule)| {
        let under = if zone.is_empty() { "in their last label".to_owned() } else { format!("under {}", quote(zone)) };
        let remedy = "write some of them out, or split the list among several filters";
        let message = format!("more than {MAX_WILDCARDS_IN_ZONE} entries have a * right {under}; {remedy}");
        list.refuse_line(lines.get(rule as usize).copied().unwrap_or(1), message)
    })?;

    let mut image = Image::new();
    let header = Header {
        seed: zones.seed,
        slots: image.add(&zones.slots)?,
        slot_mask: zones.slots.len() as u32 - 1,
        zones: image.add(&zones.all)?,
        wildcards: image.add(&wildcards)?,
        text: image.add(&text)?,
        most_labels: zones.most_labels as u32,
        across_labels: across_labels.into(),
    };
    Ok(Table { image: image.finish(&header), lines, lengths: None })
}

pub fn plain_entries(line: &Line) -> Vec<String> {
    let names = syntax::names(line.text).into_iter().flatten();
    let spell = |name: &str| if syntax::is_exception(line.text) { format!("@@||{name}^") } else { name.to_owned() };
    names.filter_map(|name| Some(spell(&syntax::normalize(name).ok()?))).collect()
}

pub fn covers(line: &Line, subject: &Subject, options: &Options) -> bool {
    let Subject::Name(name) = subject else { return false };
    let covers = |entry: &str| {
        if options.across_labels {
            let mut zones = std::iter::successors(Some(&**name), |name| Some(name.split_once('.')?.1));
            return zones.any(|zone| label_matches(entry, zone));
        }
        let mut labels = name.rsplit('.');
        entry.rsplit('.').all(|ours| labels.next().is_some_and(|theirs| label_matches(ours, theirs)))
    };
    syntax::names(line.text).into_iter().flatten().any(|entry| syntax::normalize(entry).is_ok_and(|it| covers(&it)))
}

pub(super) fn label_matches(pattern: &str, label: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == label };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = label.strip_prefix(start).and_then(|label| label.strip_suffix(end));
    between.and_then(|left| middle.split('*').try_fold(left, |left, part| Some(left.split_once(part)?.1))).is_some()
}

pub fn count_entries(line: Line, _: &Options) -> std::result::Result<usize, String> {
    syntax::names(line.text)?.map(|name| syntax::normalize(name).map(|_| 1)).sum()
}

/// 1 if an entry or an exception is nothing but stars, and else as good as none.
pub fn coverage(list: &List) -> f64 {
    let starred = list.lines().filter(|line| line.text.contains(&b'*'));
    let is_all =
        starred.flat_map(|line| plain_entries(&line)).any(|name| name.bytes().all(|byte| b"*.@|^".contains(&byte)));
    is_all.into()
}

fn read(list: &List) -> Result<Entries> {
    let (mut entries, mut exceptions) = (Entries::default(), Entries::default());
    for (list, is_excepted) in std::iter::once((list, false)).chain(list.except().map(|list| (list, true))) {
        check_single_lines(list)?;
        list.check_size(MAX_DOMAINS, |line| !syntax::is_comment(line.text))?;
        list.read_each(|line| {
            for name in syntax::names(line.text)? {
                // A line of a hosts file may hold many names.
                if entries.ends.len() + exceptions.ends.len() == MAX_DOMAINS {
                    return Err(Fault::PastLimit(too_many(MAX_DOMAINS)));
                }
                let ours = if is_excepted || syntax::is_exception(line.text) { &mut exceptions } else { &mut entries };
                ours.add(&syntax::normalize(name)?, line.number);
            }
            Ok(())
        })?;
    }
    let before = entries.text.len() as u32;
    entries.ends.extend(exceptions.ends.iter().map(|end| before + end));
    entries.text.extend(exceptions.text);
    Ok(entries)
}

fn count_labels(name: &[u8]) -> usize {
    1 + name.iter().filter(|&&byte| byte == b'.').count()
}

/// How specific a wildcard is: by its labels, then its literal bytes, then the fewest `*`. The kernel ranks an
/// entry without a `*` above all of as many labels.
fn rank(entry: &[u8]) -> u32 {
    let stars = memchr::memchr_iter(b'*', entry).count();
    (count_labels(entry) << 16 | (entry.len() - stars) << 8 | (255 - stars)) as u32
}

/// The hash table, with linear probing. At least half of its slots stay empty.
struct Zones<'a> {
    text: &'a [u8],
    /// Random, so that no list can be written to fill one run of slots.
    seed: u64,
    slots: Vec<u32>,
    all: Vec<Zone>,
    most_labels: usize,
}

impl<'a> Zones<'a> {
    fn new(text: &'a [u8], capacity: usize) -> Self {
        let slots = vec![0; (2 * capacity).next_power_of_two()];
        let root = Zone { rule: NO_RULE, ..Zone::zeroed() };
        Self { text, seed: fastrand::u64(..), slots, all: vec![root], most_labels: 0 }
    }

    fn name(&self, index: usize) -> &'a [u8] {
        &self.text[self.all[index].text as usize..][..self.all[index].len.into()]
    }

    fn find_or_add(&mut self, range: Range<usize>) -> usize {
        let name = &self.text[range.clone()];
        if name.is_empty() {
            return 0;
        }
        let mix = |hash: u64, &byte: &u8| (hash ^ hash >> 32 ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = name.iter().rfold(self.seed, mix);
        let (tag, mask) = (hash as u32 & !INDEX_MASK, self.slots.len() - 1);
        let mut at = (hash >> 32) as usize & mask;
        while self.slots[at] != 0 {
            let index = (self.slots[at] & INDEX_MASK) as usize;
            if self.slots[at] & !INDEX_MASK == tag && self.name(index) == name {
                return index;
            }
            at = (at + 1) & mask;
        }
        self.slots[at] = tag | self.all.len() as u32;
        self.all.push(Zone { text: range.start as u32, rule: NO_RULE, len: name.len() as u16, ..Zone::zeroed() });
        self.most_labels = self.most_labels.max(count_labels(name));
        self.all.len() - 1
    }

    /// Gives each zone its run of the returned wildcards, or names a zone with too many and the rule past the limit.
    fn attach(&mut self, mut wildcards: Vec<(usize, Wildcard)>) -> std::result::Result<Vec<Wildcard>, (&'a [u8], u32)> {
        let text = self.text;
        let entry =
            |(zone, wildcard): &(usize, Wildcard)| (*zone, &text[wildcard.text as usize..][..wildcard.len as usize]);
        wildcards.sort_by_key(|wildcard| (entry(wildcard), Reverse(wildcard.1.rank)));
        wildcards.dedup_by_key(|wildcard| entry(wildcard));
        let mut attached = Vec::with_capacity(wildcards.len());
        for run in wildcards.chunk_by_mut(|one, other| one.0 == other.0) {
            let index = run[0].0;
            run.sort_unstable_by_key(|(_, wildcard)| wildcard.rule);
            if let Some((_, extra)) = run.get(MAX_WILDCARDS_IN_ZONE) {
                return Err((self.name(index), extra.rule));
            }
            run.sort_by_key(|(_, wildcard)| Reverse(wildcard.rank));
            self.all[index].wildcards = attached.len() as u32;
            self.all[index].wildcard_count = run.len() as u16;
            attached.extend(run.iter().map(|&(_, wildcard)| wildcard));
        }
        Ok(attached)
    }
}
