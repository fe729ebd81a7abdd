//! The options that walk through a buffer, one after another.

use super::numbers::Comparison;
use super::regex::Regex;

pub const MOST_VARIABLES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    Fixed(i64),
    /// What the `byte_extract` or `byte_math` with this number has stored.
    Variable(u8),
}

impl Amount {
    pub fn fixed(self) -> Option<i64> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }
}

pub struct Step {
    pub test: Test,
    /// Whether it starts where the last match ended.
    pub is_relative: bool,
    pub is_negated: bool,
    /// Whether later steps could pass after a later match of this one.
    pub retries: bool,
    /// Its place among the rule's options.
    pub option: u16,
}

pub enum Test {
    Content(Content),
    /// With whether it may look at the buffer's start, and at its end.
    Regex(Box<Regex>, [bool; 2]),
    IsDataAt(Amount),
    Size(Comparison),
    /// Of a field that is a number.
    Number(Comparison),
    Bytes(Box<(Reading, Use)>),
    /// Decodes at most `len` bytes for the steps within.
    Base64 {
        offset: usize,
        len: usize,
        steps: Vec<Step>,
    },
}

pub struct Content {
    /// In lower case, if that is ignored.
    pub bytes: Box<[u8]>,
    pub nocase: bool,
    /// `offset` or `distance`, and `depth` or `within`.
    pub skip: Amount,
    pub span: Option<Amount>,
    pub is_at_end: bool,
    pub is_fast_pattern: bool,
}

/// How the `byte_` keywords get a number.
pub struct Reading {
    pub len: Amount,
    pub offset: Amount,
    /// Set for digits; 0 lets a prefix choose, as in C.
    pub radix: Option<u32>,
    pub is_little_endian: bool,
    pub mask: Option<u64>,
}

pub enum Use {
    Test { passes: fn(u64, u64) -> bool, value: Amount },
    Jump { multiplier: u64, align: u64, from: Origin, post_offset: Amount },
    Extract { multiplier: u64, align: u64, variable: u8 },
    Math { operate: fn(u64, u64) -> Option<u64>, value: Amount, variable: u8 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Here,
    Start,
    End,
}

impl Content {
    /// The bits that count in one of its bytes.
    pub fn mask_for(&self, byte: u8) -> u8 {
        if self.nocase && byte.is_ascii_alphabetic() { !0x20 } else { 0xff }
    }
}

impl Step {
    pub fn content(&self) -> Option<&Content> {
        if let Test::Content(content) = &self.test { Some(content) } else { None }
    }

    pub fn moves_cursor(&self) -> bool {
        match &self.test {
            Test::Content(_) | Test::Regex(..) => !self.is_negated,
            Test::Bytes(bytes) => !matches!(bytes.1, Use::Test { .. }),
            _ => false,
        }
    }

    /// Whether it would still pass, and at the same place, if more bytes followed.
    pub fn is_lasting(&self) -> bool {
        match &self.test {
            Test::Content(content) => !self.is_negated && !content.is_at_end,
            Test::Regex(_, [_, minds_end]) => !self.is_negated && !minds_end && !self.retries,
            Test::IsDataAt(_) => !self.is_negated,
            Test::Bytes(bytes) => !matches!(bytes.1, Use::Jump { from: Origin::End, .. }),
            Test::Number(_) => true,
            Test::Size(_) | Test::Base64 { .. } => false,
        }
    }

    /// Whether it minds where the buffer starts, given whether an earlier step has moved on from there.
    pub fn is_anchored(&self, has_moved: bool) -> bool {
        let counts_from_start = !(self.is_relative && has_moved);
        match &self.test {
            Test::Content(content) => counts_from_start && (content.span.is_some() || content.skip != Amount::Fixed(0)),
            Test::Regex(_, [minds_start, _]) => counts_from_start && *minds_start,
            Test::Bytes(bytes) => counts_from_start || matches!(bytes.1, Use::Jump { from: Origin::Start, .. }),
            _ => counts_from_start,
        }
    }
}
