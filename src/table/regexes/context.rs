//! Assertions such as `^` and `\b`, as sets of the byte pairs between which they hold.

use regex_syntax::hir::Look;

/// What an assertion can tell about one side of a place in the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The text starts or ends here.
    Edge,
    LineFeed,
    Return,
    Word,
    Other,
    /// A stream's text is cut here, so it may be any of the others.
    Unknown,
}

impl Side {
    pub const ALL: [Self; 5] = [Self::Edge, Self::LineFeed, Self::Return, Self::Word, Self::Other];
    pub const BEFORE: [Self; 6] = [Self::Edge, Self::LineFeed, Self::Return, Self::Word, Self::Other, Self::Unknown];

    pub fn of(byte: u8) -> Self {
        match byte {
            b'\n' => Self::LineFeed,
            b'\r' => Self::Return,
            b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => Self::Word,
            _ => Self::Other,
        }
    }
}

/// A set of contexts, with the bit that [`between`] gives for each.
pub type Contexts = u32;
pub const ANYWHERE: Contexts = (1 << 30) - 1;

/// Where the text starts, and where it ends.
pub const AT_START: Contexts = 0x1f;
pub const AT_END: Contexts = ANYWHERE / AT_START;

/// Only `before` may be unknown.
pub fn between(before: Side, after: Side) -> Contexts {
    1 << (before as u32 * 5 + after as u32)
}

/// The sides that may follow `before`, a bit for each.
pub fn following(contexts: Contexts, before: Side) -> u32 {
    contexts >> (before as u32 * 5) & 0x1f
}

/// Where an assertion holds, or `None` if one byte on each side cannot tell.
pub fn of_assertion(look: Look) -> Option<Contexts> {
    use Side::{Edge, LineFeed, Return, Word};
    let holds: fn(Side, Side) -> bool = match look {
        Look::Start => |before, _| before == Edge,
        Look::End => |_, after| after == Edge,
        Look::StartLF => |before, _| matches!(before, Edge | LineFeed),
        Look::EndLF => |_, after| matches!(after, Edge | LineFeed),
        Look::StartCRLF => |before, after| matches!(before, Edge | LineFeed) || before == Return && after != LineFeed,
        Look::EndCRLF => |before, after| matches!(after, Edge | Return) || after == LineFeed && before != Return,
        Look::WordAscii => |before, after| (before == Word) != (after == Word),
        Look::WordAsciiNegate => |before, after| (before == Word) == (after == Word),
        Look::WordStartAscii => |before, after| before != Word && after == Word,
        Look::WordEndAscii => |before, after| before == Word && after != Word,
        Look::WordStartHalfAscii => |before, _| before != Word,
        Look::WordEndHalfAscii => |_, after| after != Word,
        _ => return None,
    };
    Some(all_where(holds))
}

pub fn all_where(holds: fn(Side, Side) -> bool) -> Contexts {
    let holds = |before, after| match before {
        Side::Unknown => Side::ALL.into_iter().all(|before| holds(before, after)),
        known => holds(known, after),
    };
    let pairs = Side::BEFORE.into_iter().flat_map(|before| Side::ALL.map(|after| (before, after)));
    pairs.filter(|&(before, after)| holds(before, after)).map(|(before, after)| between(before, after)).sum()
}
