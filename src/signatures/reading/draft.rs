//! A rule whose options are being read.

use super::skip::{Cause, Parsed};
use crate::signatures::model::{Field, Side};
use crate::signatures::rule::{
    Amount, Condition, Content, MOST_VARIABLES, PacketBytes, Rule, Scope, Step, Test, Transform,
};
use crate::text::quote;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Suricata,
    Snort2,
    Snort3,
}

#[derive(Clone, Copy)]
pub enum Subject {
    Payload,
    Header(PacketBytes),
    Field(Field),
    /// What `base64_decode` gives.
    Decoded,
}

/// The steps so far over one buffer.
pub struct List {
    pub subject: Subject,
    pub side: Option<Side>,
    pub transforms: Vec<Transform>,
    pub steps: Vec<Step>,
    /// `absent`, and whether with `or_else`.
    pub absent: Option<bool>,
    pub option: u16,
}

pub struct Draft {
    pub rule: Rule,
    pub syntax: Syntax,
    pub backtrack_limit: u32,
    /// The number of the option that is being read.
    pub option: u16,
    /// The payload's is the first.
    pub lists: Vec<List>,
    /// The one that a sticky buffer has chosen.
    pub current: usize,
    /// Those of the latest content, and of the latest step that moved a cursor.
    pub last_content: Option<usize>,
    pub last_move: usize,
    /// If the header or `flow` says.
    pub scope: Option<Scope>,
    pub minds_stream_size: bool,
    variables: Vec<String>,
}

impl Draft {
    pub fn new(rule: Rule, scope: Option<Scope>, syntax: Syntax, backtrack_limit: u32) -> Self {
        let (option, lists, current, last_content, last_move, minds_stream_size, variables) = Default::default();
        let mut draft = Self {
            rule,
            syntax,
            backtrack_limit,
            option,
            lists,
            current,
            last_content,
            last_move,
            scope,
            minds_stream_size,
            variables,
        };
        draft.open(Subject::Payload);
        draft
    }

    pub fn open(&mut self, subject: Subject) -> usize {
        let (side, transforms, steps, absent) = Default::default();
        self.lists.push(List { subject, side, transforms, steps, absent, option: self.option });
        self.lists.len() - 1
    }

    /// Goes on with the field's list, if it has one.
    pub fn list_of(&mut self, field: Field) -> usize {
        let is_ours = |list: &List| {
            matches!(list.subject, Subject::Field(theirs) if theirs == field)
                && list.transforms.is_empty()
                && list.side.is_none()
        };
        self.lists.iter().rposition(is_ours).unwrap_or_else(|| self.open(Subject::Field(field)))
    }

    /// A sticky buffer. Each mention of a repeated field may be about another of its values.
    pub fn select(&mut self, field: Field) {
        let is_new = (field.is_repeated() && field != Field::FileData) || self.syntax == Syntax::Snort3;
        self.current = if is_new { self.open(Subject::Field(field)) } else { self.list_of(field) };
    }

    pub fn transform(&mut self, transform: Transform) -> Parsed {
        let List { subject: subject @ Subject::Field(_), side, .. } = self.lists[self.current] else {
            return Err(Cause::Keyword.because("a transform needs a protocol's sticky buffer before it"));
        };
        if !self.lists[self.current].steps.is_empty() {
            self.current = self.open(subject);
            self.lists[self.current].side = side;
        }
        self.lists[self.current].transforms.push(transform);
        Ok(())
    }

    /// Without a sticky buffer, a relative step follows the match before it, wherever a modifier has put that.
    pub fn add(&mut self, test: Test, is_relative: bool, is_negated: bool) {
        let follows = is_relative && self.current == 0 && self.syntax != Syntax::Snort3;
        self.add_to(if follows { self.last_move } else { self.current }, test, is_relative, is_negated);
    }

    pub fn add_to(&mut self, list: usize, test: Test, is_relative: bool, is_negated: bool) {
        let step = Step { test, is_relative, is_negated, retries: false, option: self.option };
        self.last_content = step.content().map(|_| list).or(self.last_content);
        self.last_move = if step.moves_cursor() || step.content().is_some() { list } else { self.last_move };
        self.lists[list].steps.push(step);
    }

    /// For a keyword that tests a field by itself.
    pub fn inspect(&mut self, field: Field, test: Test, is_negated: bool) {
        let (list, option) = (self.open(Subject::Field(field)), self.option);
        self.lists[list].steps.push(Step { test, is_relative: false, is_negated, retries: false, option });
    }

    /// The latest content, and whether it is relative.
    pub fn content(&mut self) -> Parsed<(&mut Content, &mut bool)> {
        let steps = self.last_content.map(|list| &mut self.lists[list].steps);
        let found = steps.into_iter().flatten().rev().find_map(|step| match &mut step.test {
            Test::Content(content) => Some((content, &mut step.is_relative)),
            _ => None,
        });
        Ok(found.ok_or("it needs a content before it")?)
    }

    pub fn require(&mut self, condition: Condition) -> Parsed {
        self.rule.conditions.push((condition, self.option));
        Ok(())
    }

    pub fn define(&mut self, name: &str) -> Parsed<u8> {
        if self.variables.len() == MOST_VARIABLES {
            return Err(format!("a rule can have {MOST_VARIABLES} variables").into());
        }
        self.variables.push(name.to_owned());
        Ok(self.variables.len() as u8 - 1)
    }

    /// A number, or a variable's name.
    pub fn amount(&self, text: &str) -> Parsed<Amount> {
        let variable =
            self.variables.iter().rposition(|name| name == text).map(|number| Amount::Variable(number as u8));
        let fixed = || match text.strip_prefix('-') {
            Some(digits) => number(digits).ok().and_then(|value| 0i64.checked_sub_unsigned(value)),
            None => number(text).ok().map(|value| value as i64),
        };
        let amount = variable.or_else(|| fixed().map(Amount::Fixed));
        Ok(amount.ok_or_else(|| format!("{} is neither a number nor a variable", quote(text)))?)
    }
}

/// Decimal, or hex after `0x`.
pub fn number(text: &str) -> Parsed<u64> {
    let text = text.trim().trim_matches('"');
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    Ok(parsed.map_err(|_| format!("{} is no number", quote(text)))?)
}

pub fn small_number<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    Ok(number(text)?.try_into().map_err(|_| format!("{} is too large", quote(text)))?)
}
