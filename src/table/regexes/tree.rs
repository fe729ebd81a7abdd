//! A regex as a tree that says only which texts hold a match.

use super::bytes::ByteSet;
use super::context::Contexts;

pub const MAX_NESTING: u32 = 100;
/// `PKS_REGEX_MAX_WORDS` in `regex_table.h` has a bit for each.
pub const MAX_SIZE: usize = 6000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Node {
    Byte(ByteSet),
    Assertion(Contexts),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    Repeat { body: Box<Node>, min: usize, max: Option<usize> },
}

impl Node {
    /// Bytes, classes and assertions, with counted repeats written out.
    pub fn size(&self) -> usize {
        match self {
            Self::Byte(_) | Self::Assertion(_) => 1,
            Self::Sequence(parts) | Self::Choice(parts) => parts.iter().map(Self::size).fold(0, usize::saturating_add),
            Self::Repeat { body, min, max } => body.size().saturating_mul(max.unwrap_or(*min).max(1)),
        }
        .max(1)
    }

    /// The length of the longest match; `u32::MAX` where there is no bound.
    pub fn longest(&self) -> u32 {
        match self {
            Self::Byte(_) => 1,
            Self::Assertion(_) => 0,
            Self::Sequence(parts) => parts.iter().map(Self::longest).fold(0, u32::saturating_add),
            Self::Choice(parts) => parts.iter().map(Self::longest).max().unwrap_or(0),
            Self::Repeat { body, max, .. } => body.longest().saturating_mul(max.map_or(u32::MAX, |max| max as u32)),
        }
    }

    pub fn shortest(&self) -> u32 {
        match self {
            Self::Byte(_) => 1,
            Self::Assertion(_) => 0,
            Self::Sequence(parts) => parts.iter().map(Self::shortest).fold(0, u32::saturating_add),
            Self::Choice(parts) => parts.iter().map(Self::shortest).min().unwrap_or(0),
            Self::Repeat { body, min, .. } => body.shortest().saturating_mul(*min as u32),
        }
    }

    /// The bytes that matches are made of.
    pub fn alphabet(&self) -> ByteSet {
        match self {
            Self::Byte(set) => *set,
            Self::Assertion(_) => ByteSet::default(),
            Self::Sequence(parts) | Self::Choice(parts) => {
                parts.iter().fold(ByteSet::default(), |all, part| all | part.alphabet())
            }
            Self::Repeat { body, .. } => body.alphabet(),
        }
    }

    /// Whether every match passes a place that is one of `contexts`, such as the text's start.
    pub fn is_tied(&self, contexts: Contexts) -> bool {
        match self {
            Self::Byte(_) => false,
            Self::Assertion(ours) => ours & !contexts == 0,
            Self::Sequence(parts) => parts.iter().any(|part| part.is_tied(contexts)),
            Self::Choice(parts) => parts.iter().all(|part| part.is_tied(contexts)),
            Self::Repeat { body, min, .. } => *min > 0 && body.is_tied(contexts),
        }
    }

    /// Matches its matches backwards, and more, since it has no assertions.
    pub fn reversed(&self) -> Self {
        match self {
            Self::Byte(set) => Self::Byte(*set),
            Self::Assertion(_) => Self::Sequence(Vec::new()),
            Self::Sequence(parts) => Self::Sequence(parts.iter().rev().map(Self::reversed).collect()),
            Self::Choice(parts) => Self::Choice(parts.iter().map(Self::reversed).collect()),
            Self::Repeat { body, min, max } => Self::Repeat { body: body.reversed().into(), min: *min, max: *max },
        }
    }

    /// What it is a sequence of.
    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Sequence(parts) => parts,
            other => std::slice::from_ref(other),
        }
    }

    /// A sequence with none directly inside it.
    pub fn sequence(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Self::Sequence(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        Self::Sequence(flat)
    }

    /// The least regex that the same texts hold a match for, if that is within the limit.
    pub fn trimmed(mut self) -> Result<Self, String> {
        self.trim(true);
        self.trim(false);
        if self.size() > MAX_SIZE { Err(too_large()) } else { Ok(self) }
    }

    /// Cuts repeats at one end down to their minimum: a text holds `\w+@x.*` just when it holds `\w@x`.
    /// Returns whether nothing is left.
    fn trim(&mut self, at_start: bool) -> bool {
        match self {
            Self::Byte(_) | Self::Assertion(_) => false,
            Self::Sequence(parts) => {
                let trim = |part: &mut Self| part.trim(at_start);
                if at_start { parts.iter_mut().all(trim) } else { parts.iter_mut().rev().all(trim) }
            }
            Self::Choice(parts) => {
                for part in parts {
                    part.trim(at_start);
                }
                false
            }
            Self::Repeat { min: 0, .. } => {
                *self = Self::Sequence(Vec::new());
                true
            }
            Self::Repeat { min, max, .. } => {
                *max = Some(*min);
                false
            }
        }
    }
}

pub fn too_large() -> String {
    format!(
        "the regex has more than {MAX_SIZE} bytes and classes once its repeats are written out; \
         lower the counts, or split it into several lines"
    )
}
