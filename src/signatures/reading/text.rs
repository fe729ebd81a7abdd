//! Cuts a file into rules, and a rule into its header and options.

use std::borrow::Cow;

use super::skip::Parsed;
use crate::table::split_lines;

const LONGEST_RULE: usize = 1 << 20;

/// Each entry, with the number of its first line. One goes on after a backslash and, if `is_open` says so, into the
/// next line.
pub fn entries(text: &[u8], is_open: impl Fn(&[u8], &[u8]) -> bool) -> Vec<(u32, Cow<'_, [u8]>)> {
    let (mut entries, mut goes_on) = (Vec::<(u32, Cow<[u8]>)>::new(), false);
    for (number, whole) in (1..).zip(split_lines(text)) {
        let line = whole.trim_ascii();
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        // The break may lie within a pattern, so the spaces around it count.
        let own = if goes_on { whole.trim_ascii_end() } else { line };
        let (own, has_backslash) = own.strip_suffix(b"\\").map_or((own, false), |own| (own, true));
        match entries.last_mut() {
            Some((_, last)) if goes_on => last.to_mut().extend(own),
            Some((_, last)) if is_open(last, line) => last.to_mut().extend([b" ", own].concat()),
            _ => entries.push((number, own.into())),
        }
        goes_on = has_backslash;
    }
    entries
}

/// The text before the options, and that of the options.
pub fn halves(rule: &str) -> Parsed<(&str, &str)> {
    if rule.len() > LONGEST_RULE {
        return Err("the rule is longer than 1 MiB; split it".into());
    }
    let (header, rest) = rule.split_once('(').ok_or("this is no rule: it has no options in parentheses")?;
    Ok((
        header,
        rest.trim_end().trim_end_matches(';').strip_suffix(')').ok_or("the options lack their closing parenthesis")?,
    ))
}

/// Each option's name and value.
pub fn options(mut rest: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        let is_escaped = |at: usize| rest[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        let end = memchr::memchr_iter(b';', rest.as_bytes()).find(|at| !is_escaped(*at)).unwrap_or(rest.len());
        let option;
        (option, rest) = rest.split_at(end);
        let (name, value) = option.split_once(':').unwrap_or((option, ""));
        (!option.is_empty()).then(|| (name.trim(), value.trim()))
    })
}

/// The same from a whole rule, and none if it is no rule.
pub fn options_of(rule: &str) -> impl Iterator<Item = (&str, &str)> {
    options(halves(rule).unwrap_or_default().1)
}

/// What stands between commas.
pub fn words(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|word| !word.is_empty())
}

/// The first word in lower case, and the rest.
pub fn name_and_value(text: &str) -> (String, &str) {
    let (name, value) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (name.to_ascii_lowercase(), value.trim())
}

/// Whether it starts with `!`, and the rest.
pub fn negation(value: &str) -> (bool, &str) {
    value.strip_prefix('!').map_or((false, value), |rest| (true, rest.trim_start()))
}

pub fn unquoted(value: &str) -> &str {
    value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value)
}
