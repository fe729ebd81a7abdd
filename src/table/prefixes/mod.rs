//! `prefix_set`: IP addresses, prefixes and ranges. `filters/pktsieve/prefix_set.h` explains the look-up.

pub(super) mod addresses;
mod index;
mod intervals;
mod local;
pub(super) mod syntax;

use bytemuck::{Pod, Zeroable};

use self::addresses::{Addresses, Family, Span};
use self::index::{Index, Node};
use self::intervals::Intervals;
pub(super) use self::intervals::NO_RULE;
use super::image::{Image, Table};
use super::list::{Line, List, Options};
use super::subject::Subject;
use crate::error::Result;

/// Their intervals, two for each, must be numbered within a slot's 27 bits.
pub const MAX_ENTRIES: usize = 16_000_000;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    roots: [Node; 2],
    intervals: [u32; 2],
    last_interval: [u32; 2],
    nodes: u32,
    slots: u32,
    ranks: u32,
    sizes: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Interval4 {
    start: u32,
    rule: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Interval6 {
    start_high: u64,
    start_low: u64,
    rule: u32,
    unused: u32,
}

/// 2000::/3, which has all public IPv6 addresses.
const GLOBAL_UNICAST: Span = Span { first: 1 << 125, last: (1 << 126) - 1 };

fn entry(line: &Line) -> std::result::Result<Option<Addresses>, String> {
    syntax::content(line).map_or(Ok(None), |text| syntax::parse(&text))
}

pub fn count_entries(line: Line, _: &Options) -> std::result::Result<usize, String> {
    entry(&line).map(|entry| entry.iter().count())
}

/// Of IPv4, or of public IPv6, whichever is more.
pub fn coverage(list: &List) -> f64 {
    let entries: Vec<_> = list.lines().filter_map(|line| entry(&line).ok()?).collect();
    let share = |family, whole: Span| {
        let mut spans: Vec<_> = entries.iter().filter_map(|entry| entry.within(family)).collect();
        spans.sort_unstable_by_key(|span| span.first);
        let (mut covered, mut next) = (0, whole.first);
        for span in spans {
            let (first, end) = (span.first.max(next), span.last.min(whole.last) + 1);
            if first < end {
                (covered, next) = (covered + (end - first), end);
            }
        }
        covered as f64 / (whole.last - whole.first + 1) as f64
    };
    share(Family::V4, Family::V4.everything()).max(share(Family::V6, GLOBAL_UNICAST))
}

pub fn plain_entries(line: &Line) -> Vec<String> {
    entry(line).ok().flatten().iter().map(ToString::to_string).collect()
}

pub fn covers(line: &Line, subject: &Subject, _: &Options) -> bool {
    matches!((entry(line), subject), (Ok(Some(entry)), Subject::Address(address)) if entry.has(*address))
}

pub fn compile(list: &List, options: &Options) -> Result<Table> {
    let (entries, lines) = read(list)?;
    let (excepted, _) = list.except().map(read).transpose()?.unwrap_or_default();
    if options.drops {
        local::warn_of_local_ranges(list, &entries, &lines, &excepted);
    }

    let ranks = intervals::rank(&entries);
    let (mut image, mut header, mut index) = (Image::new(), Header::zeroed(), Index::default());
    for family in Family::BOTH {
        let intervals = Intervals::new(&entries, &ranks, &excepted, family);
        header.roots[family as usize] = index.add(&intervals);
        header.last_interval[family as usize] = intervals.starts.len() as u32 - 1;
        header.intervals[family as usize] = add_intervals(&mut image, intervals, family)?;
    }
    header.nodes = image.add(&index.nodes)?;
    header.slots = image.add(&index.slots)?;
    header.ranks = image.add(&ranks)?;
    header.sizes = image.add(&entries.iter().map(|it| (it.span.last - it.span.first) as f32).collect::<Vec<_>>())?;
    Ok(Table { image: image.finish(&header), lines, lengths: None })
}

/// The entries, and the line of each.
fn read(list: &List) -> Result<(Vec<Addresses>, Vec<u32>)> {
    syntax::check_single_lines(list)?;
    list.check_size(MAX_ENTRIES, |line| syntax::content(line).is_some())?;
    let (mut entries, mut lines, mut with_host_bits) = (Vec::new(), Vec::new(), Vec::new());
    list.read_each(|line| {
        if let Some(entry) = entry(&line)? {
            with_host_bits.extend(entry.had_host_bits.then_some(line.number));
            entries.push(entry);
            lines.push(line.number);
        }
        Ok(())
    })?;
    addresses::warn_of_host_bits(list, &with_host_bits);
    Ok((entries, lines))
}

fn add_intervals(image: &mut Image<Header>, intervals: Intervals, family: Family) -> Result<u32> {
    let intervals = intervals.starts.into_iter().zip(intervals.rules);
    let narrow = |(start, rule)| Interval4 { start: start as u32, rule };
    let wide = |(start, rule)| Interval6 { start_high: (start >> 64) as u64, start_low: start as u64, rule, unused: 0 };
    match family {
        Family::V4 => image.add(&intervals.map(narrow).collect::<Vec<_>>()),
        Family::V6 => image.add(&intervals.map(wide).collect::<Vec<_>>()),
    }
}
