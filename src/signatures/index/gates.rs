//! Finds the payload rules that have no pattern to be looked for by.
//!
//! A packet is boiled down to a few bytes. For each of those and each value, a bit says whether a rule allows it.

use std::cmp::Reverse;

use crate::signatures::model::{Apps, Ends, FlowState, Side, TO_CLIENT};
use crate::signatures::rule::{Amount, Condition, Ranges, Rule, Scope};

/// The bits of an outline's first byte, beside the side.
pub mod situation {
    pub const HAS_BITS: u8 = 2;
    pub const IS_ESTABLISHED: u8 = 4;
    /// These two are for rules that are tried once for each side.
    pub const IS_FIRST: u8 = 8;
    pub const APP_IS_NEW: u8 = 16;
    pub const IS_ENCRYPTED: u8 = 32;
    /// A stream's rule is tried again later, when the flow may be another.
    pub const IS_IN_STREAM: u8 = 64;
}

/// Where each thing lies in an outline.
const SITUATION: usize = 0;
const SIZE: usize = 1;
const APP: usize = 2;
const SERVER_SIZE: usize = 3;
const PROTOCOL: usize = 4;
const PORTS: [usize; 2] = [5, 7];
const ADDRESSES: [usize; 2] = [9, 13];
const PAYLOAD: usize = 17;
const LEN: usize = PAYLOAD + Outline::REACH;
/// For `APP`: it is unknown, and whether it may become known in time.
const NO_APP: [u8; 2] = [254, 255];

pub struct Outline([u8; LEN]);

impl Outline {
    /// How many bytes at a text's start it looks at.
    pub const REACH: usize = 32;

    #[inline]
    pub fn new(ends: &Ends, side: Side, flow: &FlowState, situation: u8, payload: &[u8]) -> Self {
        let mut bytes = [0; LEN];
        let state = u8::from(!flow.bits.is_empty()) * situation::HAS_BITS
            | u8::from(flow.is_established) * situation::IS_ESTABLISHED;
        (bytes[SITUATION], bytes[SIZE]) = (situation | state | side as u8, payload.len().min(255) as u8);
        bytes[APP] = flow.app.map_or(NO_APP[usize::from(situation & situation::IS_IN_STREAM != 0)], |app| app as u8);
        (bytes[SERVER_SIZE], bytes[PROTOCOL]) =
            (flow.stream_sizes.map_or(255, |sizes| sizes[TO_CLIENT].min(255) as u8), ends.protocol);
        match payload.first_chunk::<{ Self::REACH }>() {
            Some(start) => bytes[PAYLOAD..].copy_from_slice(start),
            None if payload.is_empty() => {}
            None => bytes[PAYLOAD..][..payload.len()].copy_from_slice(payload),
        }
        for end in 0..2 {
            bytes[PORTS[end]..][..2].copy_from_slice(&ends.ports[end].to_le_bytes());
            bytes[ADDRESSES[end]..][..4].copy_from_slice(&(ends.addresses[end] as u32).to_le_bytes());
        }
        Self(bytes)
    }
}

type Row = [bool; 256];

fn row(allows: impl Fn(u8) -> bool) -> Row {
    std::array::from_fn(|value| allows(value as u8))
}

fn conditions(rule: &Rule) -> impl Iterator<Item = &Condition> {
    rule.conditions.iter().map(|(condition, _)| condition)
}

fn allows_situation(rule: &Rule, situation: u8) -> bool {
    let has = |bit: u8| situation & bit != 0;
    let is_later = has(situation::IS_IN_STREAM) && rule.searches_streams();
    let holds = |condition: &Condition| match condition {
        Condition::Bits(_, true) => is_later || has(situation::HAS_BITS),
        Condition::PayloadSize(_) => !has(situation::IS_ENCRYPTED),
        Condition::Established(wanted) => is_later || has(situation::IS_ESTABLISHED) == *wanted,
        _ => true,
    };
    let minds_app = conditions(rule).any(|ours| matches!(ours, Condition::App(_)));
    rule.sides & 1 << (situation & 1) != 0
        && conditions(rule).all(holds)
        && (!rule.is_once || has(if minds_app { situation::APP_IS_NEW } else { situation::IS_FIRST }))
}

/// `rows` are for a number's bytes, the lowest first.
fn allow_only(rows: &mut [Row], ranges: &Ranges) {
    for (row, shift) in rows.iter_mut().zip((0..).step_by(8)) {
        *row = [false; 256];
        for (first, last) in ranges.all() {
            (first >> shift..=last >> shift).take(256).for_each(|value| row[value as u8 as usize] = true);
        }
    }
}

/// The bytes that a rule wants at fixed places within an outline's reach, each with whether its case is ignored.
pub fn fixed_bytes(rule: &Rule) -> impl Iterator<Item = (usize, u8, bool)> {
    let contents =
        rule.payload.iter().filter(|step| !step.is_negated && !step.is_relative).filter_map(|step| step.content());
    let fixed = contents.filter(|content| content.span == Some(Amount::Fixed(content.bytes.len() as i64)));
    fixed.flat_map(|content| {
        let start = content.skip.fixed().and_then(|skip| usize::try_from(skip).ok()).unwrap_or(Outline::REACH);
        (start..Outline::REACH).zip(&content.bytes).map(|(at, byte)| (at, *byte, content.nocase))
    })
}

fn allowed(rule: &Rule) -> [Row; LEN] {
    let mut allowed = [[true; 256]; LEN];
    allowed[SITUATION] = row(|value| allows_situation(rule, value));
    let (least, most) = if rule.scope == Scope::Packets { rule.payload_sizes() } else { (0, u128::MAX) };
    allowed[SIZE] = row(|size| (least.max((!rule.payload.is_empty()).into()).min(255)..=most).contains(&size.into()));
    if rule.apps != Apps::MAX {
        let is_ours = |value: u8| rule.apps.checked_shr(value.into()).is_some_and(|rest| rest & 1 != 0);
        allowed[APP] = row(|value| is_ours(value) || (value == NO_APP[1] && rule.searches_streams()));
    }
    for condition in conditions(rule) {
        match condition {
            Condition::StreamSize(TO_CLIENT, wanted) => {
                allowed[SERVER_SIZE] = row(|size| u64::from(size) <= wanted.bounds().1)
            }
            Condition::Protocol(wanted) => allowed[PROTOCOL] = row(|protocol| wanted.holds(protocol.into())),
            _ => {}
        }
    }
    for (at, byte, nocase) in fixed_bytes(rule) {
        allowed[PAYLOAD + at] = row(|value| value == byte || (nocase && value.eq_ignore_ascii_case(&byte)));
    }
    for end in (0..2).filter(|_| !rule.header.is_either_way) {
        rule.header.ports[end].iter().for_each(|ports| allow_only(&mut allowed[PORTS[end]..][..2], ports));
        rule.header.addresses[end]
            .iter()
            .for_each(|addresses| allow_only(&mut allowed[ADDRESSES[end]..][..4], addresses));
    }
    allowed
}

/// The hashes of all pairs of neighbouring bytes in a payload. They rule out most rules that have only short contents.
struct Pairs([u64; 128]);

impl Pairs {
    /// From so many rules on, it is cheaper than searching for each.
    const WORTH: u32 = 6;

    fn hash(pair: &[u8; 2]) -> u16 {
        (u16::from_le_bytes(*pair) | 0x2020).wrapping_mul(0x9e37) >> 3
    }

    fn of(payload: &[u8]) -> Self {
        let mut words = [0; _];
        payload.array_windows().map(Self::hash).for_each(|hash| words[usize::from(hash / 64)] |= 1 << (hash % 64));
        Self(words)
    }

    fn has(&self, hash: u16) -> bool {
        self.0[usize::from(hash / 64)] >> (hash % 64) & 1 != 0
    }

    /// In a stream, a pair may span two packets.
    fn needed_by(rule: &Rule) -> Option<u16> {
        let contents = rule
            .payload
            .iter()
            .filter(|step| !step.is_negated && !rule.searches_streams())
            .filter_map(|step| step.content());
        contents
            .flat_map(|content| content.bytes.array_windows())
            .min_by_key(|pair: &&[u8; 2]| pair.contains(&0))
            .map(Self::hash)
    }
}

/// For up to 64 rules.
struct Group {
    /// Each with a pair that it needs.
    rules: Vec<(u32, Option<u16>)>,
    /// The places in an outline that any of them minds, with the rules that allow each value. The strictest come first.
    gates: Vec<(usize, [u64; 256])>,
}

impl Group {
    fn new(numbers: &[u32], rules: &[Rule]) -> Self {
        let mut gates: Vec<_> = (0..LEN).map(|at| (at, [0; 256])).collect();
        for (place, number) in numbers.iter().enumerate() {
            for ((_, words), row) in gates.iter_mut().zip(allowed(&rules[*number as usize])) {
                words.iter_mut().zip(row).for_each(|(word, is_allowed)| *word |= u64::from(is_allowed) << place);
            }
        }
        let closed =
            |words: &[u64; 256]| words.iter().map(|word| numbers.len() - word.count_ones() as usize).sum::<usize>();
        gates.retain(|(at, words)| *at <= SIZE || closed(words) > 0);
        gates.sort_by_cached_key(|(at, words)| (*at > SIZE, Reverse(closed(words))));
        Self {
            rules: numbers.iter().map(|number| (*number, Pairs::needed_by(&rules[*number as usize]))).collect(),
            gates,
        }
    }
}

pub struct Gates {
    groups: Vec<Group>,
    /// How many of them, from the first on, have a rule for a packet with no payload.
    for_empty: usize,
}

impl Gates {
    pub fn new(mut numbers: Vec<u32>, rules: &[Rule]) -> Self {
        // Like rules share a group, which most packets then leave at its first gates.
        numbers.sort_by_cached_key(|number| {
            let rule = &rules[*number as usize];
            let port = rule.header.ports[1].as_ref().map(|ports| ports.hull());
            (!rule.payload.is_empty(), rule.is_once, fixed_bytes(rule).next().map(|(at, ..)| at), rule.sides, port)
        });
        let for_empty = numbers.partition_point(|number| rules[*number as usize].payload.is_empty()).div_ceil(64);
        Self { groups: numbers.chunks(64).map(|numbers| Group::new(numbers, rules)).collect(), for_empty }
    }

    #[inline]
    pub fn search(&self, Outline(bytes): &Outline, payload: &[u8], hits: &mut Vec<u32>) {
        let mut pairs = None;
        for group in &self.groups[..if bytes[SIZE] == 0 { self.for_empty } else { self.groups.len() }] {
            let mut open = u64::MAX;
            for gates in group.gates.chunks(4) {
                open = gates.iter().fold(open, |open, (at, words)| open & words[usize::from(bytes[*at])]);
                if open == 0 {
                    break;
                }
            }
            if pairs.is_none() && open.count_ones() >= Pairs::WORTH && bytes[SIZE] > 0 {
                pairs = Some(Box::new(Pairs::of(payload)));
            }
            while open != 0 {
                let (rule, pair) = group.rules[open.trailing_zeros() as usize];
                if pairs.as_ref().zip(pair).is_none_or(|(all, pair)| all.has(pair)) {
                    hits.push(rule);
                }
                open &= open - 1;
            }
        }
    }
}
