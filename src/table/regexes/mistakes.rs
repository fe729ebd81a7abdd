//! Warns of valid lines that may not mean what their writer did, most often because they were written for PCRE.

use std::collections::BTreeMap;
use std::convert::Infallible;

use regex_syntax::ast::{self, AssertionKind, Ast, ClassSetBinaryOp, ClassSetItem};

use super::nfa::Nfa;
use super::syntax::escape_stray_bytes;
use crate::table::List;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mistake {
    MatchesAll,
    Delimited,
    TrailingSpace,
    AngleEscape,
    ClassOperator,
    Possessive,
}

impl Mistake {
    fn explanation(self) -> &'static str {
        match self {
            Self::MatchesAll => {
                "this regex can match empty text, so it matches every packet; \
                 look for a stray | or *, or write \\| and \\* for the characters"
            }
            Self::Delimited => {
                "this looks like /regex/flags, but each line is taken as it stands, slashes and flags too; \
                 write /abc/i as (?i)abc, or start with \\/ to match a slash"
            }
            Self::TrailingSpace => {
                r"this line ends in a space or tab, which is part of the regex; remove it, or write \x20 or \t"
            }
            Self::AngleEscape => {
                "\\< and \\> are the ends of a word, unlike in PCRE; \
                 write < and > for the characters, or \\b{start} and \\b{end}"
            }
            Self::ClassOperator => {
                "in a class, &&, --, ~~ and [...] combine sets, unlike in PCRE; \
                 write \\&, \\-, \\~ and \\[ for the characters"
            }
            Self::Possessive => {
                "a + after a repeat repeats it again, and is not possessive as in PCRE; remove it, or write (?:x{2})+"
            }
        }
    }
}

/// The first line that has each kind of mistake, and how many more do.
#[derive(Default)]
pub struct Mistakes(BTreeMap<Mistake, (u32, usize)>);

impl Mistakes {
    /// The line has compiled to `nfa`, so it is within the limits of length and nesting.
    pub fn inspect(&mut self, number: u32, line: &[u8], nfa: &Nfa) {
        let tree = ast::parse::Parser::new().parse(&escape_stray_bytes(line));
        let mut found = tree.ok().and_then(|tree| ast::visit(&tree, PcreHabits::default()).ok()).unwrap_or_default();
        found.extend(nfa.matches_any_text().then_some(Mistake::MatchesAll));
        found.extend(looks_delimited(line).then_some(Mistake::Delimited));
        found.extend(matches!(line, [.., b' ' | b'\t']).then_some(Mistake::TrailingSpace));
        found.sort_unstable();
        found.dedup();
        for mistake in found {
            self.0.entry(mistake).and_modify(|(_, more)| *more += 1).or_insert((number, 0));
        }
    }

    pub fn warn(&self, list: &List) {
        for (mistake, &(first, more)) in &self.0 {
            let others = if more == 0 { String::new() } else { format!(" ({more} more like it)") };
            log::warn!("{}: {}{others}", list.place(first), mistake.explanation());
        }
    }
}

/// Whether the line has the form `/.../flags`, with PCRE's or Snort's flags, or is a rule's whole `pcre:"..."` option.
fn looks_delimited(line: &[u8]) -> bool {
    let option = line.strip_prefix(b"pcre:").unwrap_or(line).trim_ascii_start();
    let bare = match option {
        [b'"', quoted @ .., b'"'] | [b'"', quoted @ .., b'"', b';'] => quoted,
        _ => line,
    };
    let flags = bare.strip_prefix(b"/").and_then(|rest| Some(&rest[memchr::memrchr(b'/', rest)? + 1..]));
    flags.is_some_and(|flags| flags.iter().all(|flag| b"gimsxABCDEGHIKMOPQRSUVWY".contains(flag)))
}

/// Collects what both dialects accept and read differently.
#[derive(Default)]
struct PcreHabits(Vec<Mistake>);

impl ast::Visitor for PcreHabits {
    type Output = Vec<Mistake>;
    type Err = Infallible;

    fn finish(self) -> Result<Vec<Mistake>, Infallible> {
        Ok(self.0)
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Infallible> {
        use AssertionKind::{WordBoundaryEndAngle, WordBoundaryStartAngle};
        match node {
            Ast::Assertion(assertion) if matches!(assertion.kind, WordBoundaryStartAngle | WordBoundaryEndAngle) => {
                self.0.push(Mistake::AngleEscape);
            }
            Ast::Repetition(repeat)
                if repeat.op.kind == ast::RepetitionKind::OneOrMore && matches!(*repeat.ast, Ast::Repetition(_)) =>
            {
                self.0.push(Mistake::Possessive);
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        self.0.extend(matches!(item, ClassSetItem::Bracketed(_)).then_some(Mistake::ClassOperator));
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ClassSetBinaryOp) -> Result<(), Infallible> {
        self.0.push(Mistake::ClassOperator);
        Ok(())
    }
}
