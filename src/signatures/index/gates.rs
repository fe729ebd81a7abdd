//! Finds the packet rules that have no pattern to be looked for by.
//!
//! A packet is boiled down to a few bytes. For each of those and each value, a bit says whether a rule allows it.

use crate::signatures::model::{Apps, Ends, Side};
use crate::signatures::rule::{Amount, Condition, Ranges, Rule, Scope};

/// The bits of an outline's first byte, beside the side.
pub mod situation {
    pub const HAS_BITS: u8 = 2;
    pub const HAS_APP: u8 = 4;
    /// These two are for rules that are tried once for each side.
    pub const IS_FIRST: u8 = 8;
    pub const APP_IS_NEW: u8 = 16;
    pub const IS_ENCRYPTED: u8 = 32;
}

/// Where each thing lies in an outline. Those that rule out the most come first.
const SITUATION: usize = 0;
const SIZE: usize = 1;
const PAYLOAD: usize = 2;
const PORTS: [usize; 2] = [12, 10];
const ADDRESSES: [usize; 2] = [14, 18];
const LEN: usize = 22;
const PAYLOAD_BYTES: usize = PORTS[1] - PAYLOAD;

pub struct Outline([u8; LEN]);

impl Outline {
    /// How many bytes at a text's start it looks at.
    pub const REACH: usize = PAYLOAD_BYTES;

    #[inline]
    pub fn new(ends: &Ends, side: Side, situation: u8, payload: &[u8]) -> Self {
        let mut bytes = [0; LEN];
        (bytes[SITUATION], bytes[SIZE]) = (situation | side as u8, payload.len().min(255) as u8);
        match payload.first_chunk::<PAYLOAD_BYTES>() {
            Some(start) => bytes[PAYLOAD..PORTS[1]].copy_from_slice(start),
            None => bytes[PAYLOAD..].iter_mut().zip(payload).for_each(|(ours, byte)| *ours = *byte),
        }
        for end in 0..2 {
            bytes[PORTS[end]..][..2].copy_from_slice(&ends.ports[end].to_le_bytes());
            bytes[ADDRESSES[end]..][..4].copy_from_slice(&(ends.addresses[end] as u32).to_le_bytes());
        }
        Self(bytes)
    }
}

type Allowed = [[bool; 256]; LEN];

fn allows_situation(rule: &Rule, situation: u8) -> bool {
    let has = |bit: u8| situation & bit != 0;
    let any = |test: fn(&Condition) -> bool| rule.conditions.iter().any(|(condition, _)| test(condition));
    let minds_app = any(|ours| matches!(ours, Condition::App(_)));
    // A stream's rule is tried again later, when the flow may be another.
    let is_for_now = rule.scope == Scope::Packets || rule.payload.is_empty();
    rule.sides & 1 << (situation & 1) != 0
        && (!is_for_now || has(situation::HAS_BITS) || !any(|ours| matches!(ours, Condition::Bits(_, true))))
        && (!is_for_now || has(situation::HAS_APP) || (rule.apps == Apps::MAX && !minds_app))
        && (!rule.is_once || has(if minds_app { situation::APP_IS_NEW } else { situation::IS_FIRST }))
        && !(has(situation::IS_ENCRYPTED)
            && (!rule.payload.is_empty() || any(|ours| matches!(ours, Condition::PayloadSize(_)))))
}

/// `rows` are for a number's bytes, the lowest first.
fn allow_only(rows: &mut [[bool; 256]], ranges: &Ranges) {
    for (row, shift) in rows.iter_mut().zip((0..).step_by(8)) {
        *row = [false; 256];
        for (first, last) in ranges.all() {
            (first >> shift..=last >> shift).take(256).for_each(|value| row[value as u8 as usize] = true);
        }
    }
}

fn allowed(rule: &Rule) -> Allowed {
    let (mut allowed, (least, most)) = ([[true; 256]; LEN], rule.payload_sizes());
    allowed[SITUATION] = std::array::from_fn(|value| allows_situation(rule, value as u8));
    let (least, most) = if rule.scope == Scope::Packets { (least, most) } else { (0, u128::MAX) };
    let least = least.max((!rule.payload.is_empty()).into()).min(255);
    allowed[SIZE] = std::array::from_fn(|size| (least..=most).contains(&(size as u128)));
    for (step, content) in rule.payload.iter().filter_map(|step| Some((step, step.content()?))) {
        let is_fixed =
            !step.is_negated && !step.is_relative && content.span == Some(Amount::Fixed(content.bytes.len() as i64));
        let Some(skip) = content.skip.fixed().and_then(|skip| usize::try_from(skip).ok()).filter(|_| is_fixed) else {
            continue;
        };
        for (row, byte) in allowed[PAYLOAD..PORTS[1]].iter_mut().skip(skip).zip(&content.bytes) {
            *row = std::array::from_fn(|value| {
                value as u8 == *byte || (content.nocase && byte.eq_ignore_ascii_case(&(value as u8)))
            });
        }
    }
    for end in (0..2).filter(|_| !rule.header.is_either_way) {
        rule.header.ports[end].iter().for_each(|ports| allow_only(&mut allowed[PORTS[end]..][..2], ports));
        rule.header.addresses[end]
            .iter()
            .for_each(|addresses| allow_only(&mut allowed[ADDRESSES[end]..][..4], addresses));
    }
    allowed
}

pub struct Gates {
    rules: Vec<u32>,
    /// For each 64 rules.
    tables: Vec<[[u64; 256]; LEN]>,
}

impl Gates {
    pub fn new(mut numbers: Vec<u32>, rules: &[Rule]) -> Self {
        // Like rules share a word, which most packets then pass over at the first look.
        numbers.sort_by_key(|number| {
            let rule = &rules[*number as usize];
            (rule.is_once, rule.payload.is_empty(), rule.sides, rule.payload_sizes().1)
        });
        let mut tables = vec![[[0; 256]; LEN]; numbers.len().div_ceil(64)];
        for (place, number) in numbers.iter().enumerate() {
            let (words, allowed) = (tables[place / 64].as_flattened_mut(), allowed(&rules[*number as usize]));
            words
                .iter_mut()
                .zip(allowed.as_flattened())
                .for_each(|(word, is_allowed)| *word |= u64::from(*is_allowed) << (place % 64));
        }
        Self { rules: numbers, tables }
    }

    #[inline]
    pub fn search(&self, Outline(bytes): &Outline, hits: &mut Vec<u32>) {
        for (table, rules) in self.tables.iter().zip(self.rules.chunks(64)) {
            let narrow = |open: u64, at: usize| open & table[at][usize::from(bytes[at])];
            let mut open = (0..PAYLOAD).fold(u64::MAX, narrow);
            if open != 0 {
                open = (PAYLOAD..LEN).fold(open, narrow);
            }
            while open != 0 {
                hits.push(rules[open.trailing_zeros() as usize]);
                open &= open - 1;
            }
        }
    }
}
