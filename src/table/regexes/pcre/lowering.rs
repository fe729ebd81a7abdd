//! Rewrites `$` and possessive repeats, which look ahead, in terms that an automaton has.

use super::super::bytes::ByteSet;
use super::super::context::{AT_END, Contexts};
use super::super::tree::Node;

/// A regex as PCRE has it.
pub enum Part {
    Byte(ByteSet),
    Assertion(Contexts),
    /// At the end, or before a `\n` that ends the text.
    Dollar,
    Sequence(Vec<Part>),
    Choice(Vec<Part>),
    Repeat {
        body: Box<Part>,
        min: usize,
        max: Option<usize>,
        is_possessive: bool,
    },
}

/// How the matches of some part can start.
#[derive(Default, Clone, Copy)]
struct Outline {
    /// The bytes that may be next where it matches, unless it may be empty.
    first: ByteSet,
    /// Whether it matches empty text: anywhere; where the text ends; if its assertions allow.
    is_optional: bool,
    is_optional_at_end: bool,
    may_be_empty: bool,
    may_be_line_feed: bool,
}

impl Outline {
    fn empty() -> Self {
        Self { is_optional: true, is_optional_at_end: true, may_be_empty: true, ..Self::default() }
    }

    fn of(part: &Part) -> Self {
        match part {
            Part::Byte(set) => Self { first: *set, may_be_line_feed: set.has(b'\n'), ..Self::default() },
            Part::Assertion(_) => Self { first: ByteSet::ALL, may_be_empty: true, ..Self::default() },
            Part::Dollar => Self { first: ByteSet::only(b'\n'), is_optional: false, ..Self::empty() },
            Part::Sequence(parts) => parts.iter().map(Self::of).fold(Self::empty(), Self::then),
            Part::Choice(parts) => parts.iter().map(Self::of).fold(Self::default(), Self::or),
            Part::Repeat { body, min: 0, .. } => Self::of(body).or(Self::empty()),
            Part::Repeat { body, .. } => Self::of(body),
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            first: self.first | other.first,
            is_optional: self.is_optional || other.is_optional,
            is_optional_at_end: self.is_optional_at_end || other.is_optional_at_end,
            may_be_empty: self.may_be_empty || other.may_be_empty,
            may_be_line_feed: self.may_be_line_feed || other.may_be_line_feed,
        }
    }

    fn then(self, next: Self) -> Self {
        Self {
            first: if self.may_be_empty { self.first | next.first } else { self.first },
            is_optional: self.is_optional && next.is_optional,
            is_optional_at_end: self.is_optional_at_end && next.is_optional_at_end,
            may_be_empty: self.may_be_empty && next.may_be_empty,
            may_be_line_feed: self.may_be_line_feed && next.may_be_empty || self.may_be_empty && next.may_be_line_feed,
        }
    }
}

pub fn lower(regex: &Part) -> Result<Node, String> {
    lower_before(regex, Outline::empty())
}

/// `rest` is all of the regex that follows the part.
fn lower_before(part: &Part, mut rest: Outline) -> Result<Node, String> {
    Ok(match part {
        Part::Byte(set) => Node::Byte(*set),
        Part::Assertion(contexts) => Node::Assertion(*contexts),
        // Taking the line end makes no difference, unless the rest must look at it.
        Part::Dollar if rest.is_optional_at_end || !(rest.may_be_empty || rest.may_be_line_feed) => {
            let line_end = Node::Repeat { body: Node::Byte(ByteSet::only(b'\n')).into(), min: 0, max: Some(1) };
            Node::Sequence(vec![line_end, Node::Assertion(AT_END)])
        }
        Part::Dollar => {
            return Err(r"a $ before an assertion or a line end is not supported; write \n?\z at the end".into());
        }
        Part::Sequence(parts) => {
            let mut nodes = Vec::new();
            for part in parts.iter().rev() {
                nodes.push(lower_before(part, rest)?);
                rest = Outline::of(part).then(rest);
            }
            Node::sequence(nodes.into_iter().rev())
        }
        Part::Choice(parts) => {
            let nodes: Vec<Node> = parts.iter().map(|part| lower_before(part, rest)).collect::<Result<_, _>>()?;
            let with = |all, node: &Node| if let [Node::Byte(set)] = node.parts() { Some(all | *set) } else { None };
            nodes.iter().try_fold(ByteSet::default(), with).map_or(Node::Choice(nodes), Node::Byte)
        }
        Part::Repeat { body, min, max, is_possessive } => {
            // Giving bytes back is of no use where the rest needs none, or cannot start with them.
            let keeps_nothing_back =
                |set: ByteSet| *max == Some(*min) || rest.is_optional || set & rest.first == ByteSet::default();
            if *is_possessive && !matches!(**body, Part::Byte(set) if keeps_nothing_back(set)) {
                return Err("a possessive repeat is supported only of one byte or class that cannot also follow it; \
                            remove its +, which may match more"
                    .into());
            }
            if max.is_none_or(|max| max > 1) {
                let again = Outline::of(body).then(rest);
                // Some copy is followed by another: one that is required, or one that is not.
                let is_optional = rest.is_optional && (*min < 2 || again.is_optional);
                let is_optional_at_end = rest.is_optional_at_end && (*min < 2 || again.is_optional_at_end);
                rest = Outline { is_optional, is_optional_at_end, ..rest.or(again) };
            }
            Node::Repeat { body: lower_before(body, rest)?.into(), min: *min, max: *max }
        }
    })
}
