//! Chooses the pattern by which each rule is looked for, and the key within it.
//!
//! Rules resemble the traffic that they search, so bytes that many of them have would often be found.

use std::cmp::Reverse;

use bytemuck::Zeroable;

use super::gates::fixed_bytes;
use super::screen::{KEY, key_of};
use super::sieve::{Entry, WINDOW};
use crate::signatures::model::{Field, TO_SERVER};
use crate::signatures::rule::{Amount, Content, Inspection, Rule, Scope, Step};

const COUNTER_BITS: u32 = 20;
/// A key that is this dull, such as three zeroes and any byte, is found all over.
const FILLER: usize = 5;

/// How often each key occurs in the rules, by hash.
pub struct Keys(Vec<u16>);

/// A content that must be there for its rule to match.
#[derive(Clone, Copy)]
pub struct Pattern<'a> {
    /// `None` for the payload.
    pub inspection: Option<&'a Inspection>,
    step: &'a Step,
    content: &'a Content,
}

fn patterns(rule: &Rule) -> impl Iterator<Item = Pattern<'_>> {
    // A rule that spans both sides is tried on the response.
    let usable = rule.inspections.iter().filter(|ours| !ours.passes_absent && ours.side != Some(TO_SERVER));
    let lists = usable.map(|ours| (Some(ours), &ours.steps)).chain([(None, &rule.payload)]);
    lists.flat_map(|(inspection, steps)| {
        let positive = steps.iter().filter(|step| !step.is_negated);
        positive.filter_map(move |step| Some(Pattern { inspection, step, content: step.content()? }))
    })
}

fn slot(key: &[u8; KEY]) -> usize {
    (key_of(*key).wrapping_mul(0x85eb_ca6b) >> (u32::BITS - COUNTER_BITS)) as usize
}

/// Binary data is full of zeroes and of runs, whatever the rules have.
fn dullness(key: &[u8; KEY]) -> usize {
    key.iter().filter(|byte| **byte == 0).count() + key.windows(2).filter(|pair| pair[0] == pair[1]).count()
}

impl Keys {
    pub fn of(rules: &[Rule]) -> Self {
        let mut counts = vec![0u16; 1 << COUNTER_BITS];
        for key in rules.iter().flat_map(patterns).flat_map(|pattern| pattern.content.bytes.array_windows()) {
            counts[slot(key)] = counts[slot(key)].saturating_add(1);
        }
        Self(counts)
    }

    /// How common a content's rarest key is, and where that starts.
    fn rarest(&self, content: &Content) -> Option<(u32, usize)> {
        let commonness = |key: &[u8; KEY]| u32::from(self.0[slot(key)]) << (2 * dullness(key));
        content.bytes.array_windows().map(commonness).zip(0..).min()
    }

    /// `None` for a rule that has no content of four bytes, or is better found in another way.
    pub fn choose<'a>(&self, rule: &'a Rule) -> Option<Pattern<'a>> {
        let cost = |pattern: Pattern<'a>| {
            let ((commonness, at), len) = (self.rarest(pattern.content)?, pattern.content.bytes.len());
            let dullness = dullness(pattern.content.bytes[at..].first_chunk()?);
            let is_usual = pattern
                .inspection
                .is_some_and(|ours| matches!(ours.field, Field::Method | Field::Protocol | Field::HeaderNames));
            let rank = commonness.max(4).ilog2() as usize + 12 - len.min(12);
            Some((
                (dullness >= FILLER, is_usual, !pattern.content.is_fast_pattern, rank, Reverse(len)),
                dullness,
                pattern,
            ))
        };
        let (_, dullness, pattern) = patterns(rule).filter_map(cost).min_by_key(|(cost, ..)| *cost)?;
        let is_poor = dullness >= FILLER || (dullness >= 2 && fixed_bytes(rule).len() >= 2);
        (!is_poor || !rule.inspections.is_empty()).then_some(pattern)
    }

    pub fn entry(&self, number: u32, rule: &Rule, Pattern { inspection, step, content }: Pattern) -> Entry {
        let (bytes, key_at) = (&content.bytes, self.rarest(content).map_or(0, |rarest| rarest.1));
        let start = key_at.saturating_sub((WINDOW - KEY) / 2).min(bytes.len().saturating_sub(WINDOW));
        let window = &bytes[start..bytes.len().min(start + WINDOW)];
        let mut entry = Entry {
            rule: number,
            key_at: (key_at - start) as u8,
            len: window.len() as u8,
            sides: rule.sides,
            ..Zeroable::zeroed()
        };
        for (at, byte) in window.iter().enumerate() {
            entry.mask[at] = content.mask_for(*byte);
            entry.value[at] = byte & entry.mask[at];
        }
        entry.key = bytes[key_at..].first_chunk().map_or(0, |key| key_of(*key));
        entry.last_place = match (content.skip, content.span) {
            (Amount::Fixed(skip @ 0..), Some(Amount::Fixed(span @ 0..))) if !step.is_relative => {
                let last = (skip as u64 + span as u64).saturating_sub((bytes.len() - key_at) as u64);
                last.try_into().unwrap_or(u32::MAX)
            }
            _ => u32::MAX,
        };
        let minds_order = !rule.header.is_either_way && !rule.spans_sides;
        let ports =
            rule.header.ports.each_ref().map(|ports| ports.as_ref().filter(|_| minds_order).map(|ports| ports.hull()));
        let sizes = (inspection.is_none() && rule.scope == Scope::Packets).then(|| rule.payload_sizes());
        let bound = |hull: Option<(u128, u128)>| {
            <[u128; 2]>::from(hull.unwrap_or((0, u128::MAX))).map(|end| end.min(0xffff) as u16)
        };
        entry.bounds = [ports[0], ports[1], sizes].map(bound);
        entry
    }
}
