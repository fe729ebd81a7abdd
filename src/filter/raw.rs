//! A stage that is a whole kernel: where it stands in its file, and how many work-items it asks for.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::lexer::{Kind, Token, split_list};
use super::number::{as_integer, without_suffix};
use super::parameter::Parameter;
use super::types::{Role, Scalar};
use super::value::{Bound, BoundValue};
use crate::config::parse_value;
use crate::text::quote;

/// The same on every device, so that a range is rounded up in the same way.
const USUAL_GROUP: u64 = 64;

#[derive(Debug, Clone)]
pub struct RawKernel {
    /// In the source's text, with its attributes and its body.
    pub whole: Range<usize>,
    /// Its name and its parameters.
    pub head: Range<usize>,
    /// Where its statements start. `None` for a prototype.
    pub body: Option<usize>,
    /// What it calls its first parameter.
    pub batch: String,
    /// By dimension.
    pub range: Vec<Amount>,
    pub group: Vec<Amount>,
}

impl RawKernel {
    /// Reads what follows the word `kernel`, if that is a function of a batch. Also returns its name and parameters.
    pub(super) fn read<'t, 'a>(
        start: usize,
        mut rest: &'t [Token<'a>],
    ) -> Option<(Self, &'a str, Vec<&'t [Token<'a>]>)> {
        while let [word, after @ ..] = rest {
            rest = match word.text {
                "void" => after,
                "__attribute__" => &after[1 + split_list(after.get(1..)?)?.1..],
                _ => break,
            };
        }
        let [name, Token { text: "(", .. }, list @ ..] = rest else { return None };
        let (parameters, used) = split_list(list)?;
        let words: Vec<&str> =
            parameters[0].iter().filter(|word| word.kind != Kind::Doc).map(|word| word.text).collect();
        let (["const", "packet_batch", "*", batch] | ["packet_batch", "const", "*", batch]) = words[..] else {
            return None;
        };
        let after = &list[used..];
        let after = &after[after.iter().position(|token| ["{", ";"].contains(&token.text))?..];
        let mut depth = 0;
        let last = after.iter().find(|token| {
            depth += i32::from(token.text == "{") - i32::from(token.text == "}");
            depth == 0
        });
        let kernel = Self {
            whole: start..last.or(after.last())?.end(),
            head: name.offset..list[used - 1].end(),
            body: (after[0].text == "{").then(|| after[0].end()),
            batch: batch.to_owned(),
            range: vec![Amount::of(Term::Packets)],
            group: vec![Amount::of(Term::Number(USUAL_GROUP))],
        };
        Some((kernel, name.text, parameters))
    }

    pub fn is_sized_by(&self, parameter: usize) -> bool {
        self.range.iter().chain(&self.group).any(|amount| amount.has(Term::Argument(parameter)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Term {
    Number(u64),
    Packets,
    Bytes,
    /// The integer parameter with this index.
    Argument(usize),
}

/// Such as `PACKETS * 64` or `BYTES / chunk`. Each term multiplies, or if flagged divides and rounds up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Amount(Vec<(bool, Term)>);

impl Amount {
    fn of(term: Term) -> Self {
        Self(vec![(false, term)])
    }

    pub(super) fn parse(text: &str, parameters: &[Parameter], constants: &HashMap<&str, &str>) -> Result<Self, String> {
        let term = |word: &str| {
            let number = as_integer(&parse_value(without_suffix(constants.get(word).unwrap_or(&word))));
            let argument = parameters.iter().position(|ours| ours.name == word && ours.role.is_integer());
            match (word, argument, number.and_then(|number| u64::try_from(number).ok())) {
                ("PACKETS", ..) => Ok(Term::Packets),
                ("BYTES", ..) => Ok(Term::Bytes),
                (_, Some(index), _) => Ok(Term::Argument(index)),
                (.., Some(number @ 1..)) => Ok(Term::Number(number)),
                _ => Err(format!(
                    "{} is no size; join PACKETS, BYTES, numbers above 0 and integer arguments with * and /",
                    quote(word)
                )),
            }
        };
        let divides = std::iter::once(false).chain(text.matches(['*', '/']).map(|sign| sign == "/"));
        let terms = divides.zip(text.split(['*', '/'])).map(|(divides, word)| match (divides, term(word.trim())?) {
            (true, Term::Packets | Term::Bytes) => Err("divide only by a number or an argument".to_owned()),
            pair => Ok(pair),
        });
        terms.collect::<Result<_, _>>().map(Self)
    }

    fn has(&self, wanted: Term) -> bool {
        self.0.iter().any(|(_, term)| *term == wanted)
    }

    pub(super) fn varies(&self) -> bool {
        self.has(Term::Packets) || self.has(Term::Bytes)
    }

    /// The same with the arguments' values in place.
    pub fn bound(&self, parameters: &[Parameter], values: &[BoundValue]) -> Result<Self, String> {
        let bind = |&(divides, term): &(bool, Term)| {
            let Term::Argument(index) = term else { return Ok((divides, term)) };
            let number = match (&parameters[index].role, &*values[index]) {
                (Role::Scalar(Scalar::Number(numeric)), Bound::Scalar(bytes)) => numeric.decode(bytes).next(),
                _ => None,
            };
            match number.and_then(|number| number.as_u64()) {
                Some(number @ 1..) => Ok((divides, Term::Number(number))),
                _ => Err(format!("{} sizes its work; make it at least 1", parameters[index].name)),
            }
        };
        self.0.iter().map(bind).collect::<Result<_, _>>().map(Self)
    }

    /// The value for a batch, once [`Self::bound`].
    pub fn value(&self, packets: usize, bytes: usize) -> usize {
        self.0.iter().fold(1, |so_far: usize, &(divides, term)| {
            let number = match term {
                Term::Number(number) => number as usize,
                Term::Packets => packets,
                Term::Bytes => bytes,
                Term::Argument(_) => 1,
            };
            if divides { so_far.div_ceil(number) } else { so_far.saturating_mul(number) }
        })
    }
}
