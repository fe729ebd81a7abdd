//! Warns of valid lines that may not mean what their writer did, most often because they were written for PCRE.

use std::collections::BTreeMap;
use std::convert::Infallible;

use regex_syntax::ast::{self, AssertionKind, Ast, ClassSetBinaryOp, ClassSetItem};

use super::nfa::Nfa;
use super::pcre::Delimited;
use super::syntax::escape_stray_bytes;
use crate::table::List;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mistake {
    MatchesAll,
    Delimited,
    RuleFlags,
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
                 set syntax = \"pcre\", write /abc/i as (?i)abc, or start with \\/ to match a slash"
            }
            Self::RuleFlags => {
                "flags that name a buffer or a place in a rule, such as R and U, are ignored, so this regex is \
                 searched for in the whole payload; remove them, and any ^ or $ that relied on them"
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
    pub fn inspect(&mut self, number: u32, line: &[u8], nfa: &Nfa, is_pcre: bool) {
        let mut found = Vec::new();
        if is_pcre {
            found.extend(Delimited::of(line).filter(Delimited::has_rule_flags).map(|_| Mistake::RuleFlags));
        } else {
            let tree = ast::parse::Parser::new().parse(&escape_stray_bytes(line));
            found.extend(tree.ok().and_then(|tree| ast::visit(&tree, PcreHabits::default()).ok()).unwrap_or_default());
            found.extend(Delimited::of(line).map(|_| Mistake::Delimited));
        }
        found.extend(nfa.matches_any_text().then_some(Mistake::MatchesAll));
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
