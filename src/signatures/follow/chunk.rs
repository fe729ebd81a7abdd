//! Which rules to try on a stream's bytes, and when.
//!
//! Suricata searches a stream in chunks, and rules' depths count from a chunk's start. So it is here too. But a rule that
//! more bytes could not undo is tried at once, and sees the end of the chunk before.

use serde::{Deserialize, Serialize};

use super::stream::Stream;
use crate::signatures::rule::Rule;

/// A chunk ends with the packet that takes it to this size, or with a protocol's message.
pub const SIZE: u64 = 2560;
pub const HTTP_SIZE: u64 = 40 << 10;

/// A rule whose pattern has turned up.
#[derive(Serialize, Deserialize)]
struct Candidate {
    rule: u32,
    is_new: bool,
    /// How long the stream was at the latest hit of its pattern, and at its latest match.
    hit_at: u64,
    matched_at: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chunk {
    pub start: u64,
    /// Where the present message starts. Only an urgent rule looks further back.
    floor: u64,
    /// In the rules' order.
    candidates: Vec<Candidate>,
}

impl Chunk {
    /// `end` is the stream's, here and below.
    pub fn add(&mut self, rule: u32, end: u64) {
        match self.candidates.binary_search_by_key(&rule, |ours| ours.rule) {
            Ok(at) => self.candidates[at].hit_at = end,
            Err(at) => self.candidates.insert(at, Candidate { rule, is_new: true, hit_at: end, matched_at: 0 }),
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = u32> {
        self.candidates.iter().map(|ours| ours.rule)
    }

    /// Those to try now. Each matches at most once in a chunk.
    pub fn due(&mut self, rules: &[Rule], end: u64, is_closing: bool) -> impl Iterator<Item = u32> {
        let (start, is_short) = (self.start, end - self.start <= SIZE);
        self.candidates.iter_mut().filter_map(move |ours| {
            let (rule, is_new) = (&rules[ours.rule as usize], std::mem::take(&mut ours.is_new));
            let is_open = ours.matched_at <= start && ours.matched_at < ours.hit_at && end > start;
            let is_time = is_closing || rule.is_urgent || (rule.is_lasting && (is_new || is_short));
            (is_open && is_time && rule.inspections.is_empty()).then_some(ours.rule)
        })
    }

    /// The bytes on which to try a rule, one after the other.
    pub fn texts<'a>(&self, number: u32, rule: &Rule, stream: &'a Stream, carry: u64) -> [Option<&'a [u8]>; 2] {
        let found = self.candidates.binary_search_by_key(&number, |ours| ours.rule);
        let floor =
            found.map_or(0, |at| self.candidates[at].matched_at).max(if rule.is_urgent { 0 } else { self.floor });
        let earlier = self.start.saturating_sub(carry).max(floor).max(stream.base());
        let looks_back =
            earlier < self.start && (rule.is_lasting || rule.is_urgent) && (!rule.is_anchored || earlier == 0);
        let needs_own = !looks_back || !rule.is_lasting || rule.is_anchored;
        [needs_own.then(|| stream.from(self.start)), looks_back.then(|| stream.from(earlier))]
    }

    pub fn note_match(&mut self, rule: u32, end: u64) {
        if let Ok(at) = self.candidates.binary_search_by_key(&rule, |ours| ours.rule) {
            self.candidates[at].matched_at = end;
        }
    }

    pub fn close(&mut self, rules: &[Rule], end: u64, carry: u64, ends_message: bool) {
        (self.start, self.floor) = (end, if ends_message { end } else { self.floor });
        self.candidates.retain(|ours| {
            let rule = &rules[ours.rule as usize];
            ours.hit_at.max(ours.matched_at) + carry > end && (rule.is_urgent || (rule.is_lasting && !ends_message))
        });
    }

    /// The first byte that a rule may still look at.
    pub fn needs_from(&self, carry: u64, has_urgent: bool) -> u64 {
        self.start.saturating_sub(carry).max(if has_urgent { 0 } else { self.floor })
    }

    /// After a gap, or for other rules.
    pub fn forget_rules(&mut self) {
        self.candidates = Vec::new();
    }
}
