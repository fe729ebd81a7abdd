//! Reads `content` and its modifiers, `pcre`, `isdataat` and base64.

use super::draft::{Draft, Subject, Syntax, small_number};
use super::skip::{Cause, Parsed};
use super::text::{name_and_value, negation, unquoted, words};
use crate::signatures::model::{Field, TO_CLIENT};
use crate::signatures::rule::{Amount, Content, Regex, Step, Test, Transform, hex_pair};
use crate::text::quote;

/// What `base64_decode` takes where a rule does not say.
const MOST_ENCODED: usize = 65_535;

/// Whether it is negated, its bytes, and what follows the closing quote.
fn quoted(value: &str) -> Parsed<(bool, Vec<u8>, &str)> {
    let (is_negated, value) = negation(value);
    let inner = value.strip_prefix('"').ok_or("put the pattern in double quotes")?;
    let (mut bytes, mut rest, mut is_hex) = (Vec::new(), inner.as_bytes(), false);
    loop {
        let (byte, used) = match (rest, is_hex) {
            ([] | [b'"', ..], true) => return Err("a | is not closed".into()),
            ([], false) => return Err("the closing quote is missing; write a semicolon in a pattern as |3b|".into()),
            ([b'"', after @ ..], false) => return Ok((is_negated, bytes, &inner[inner.len() - after.len()..])),
            ([b'|', ..], _) => {
                is_hex = !is_hex;
                (None, 1)
            }
            ([b' ' | b'\t' | b',', ..], true) => (None, 1),
            ([high, after @ ..], true) => {
                let gap = after.iter().take_while(|byte| **byte == b' ').count();
                let pair = after.get(gap).and_then(|low| hex_pair(&[*high, *low]));
                (Some(pair.ok_or("between bars, write pairs of hex digits")?), 2 + gap)
            }
            ([b'\\', escaped @ (b'"' | b';' | b':' | b'\\' | b'|'), ..], _) => (Some(*escaped), 2),
            ([b'\\', ..], _) => return Err("a backslash escapes only \" ; : | and itself; write it as |5c|".into()),
            ([byte, ..], _) => (Some(*byte), 1),
        };
        bytes.extend(byte);
        rest = &rest[used..];
    }
}

fn plain_content(bytes: Vec<u8>) -> Content {
    Content {
        bytes: bytes.into(),
        nocase: false,
        skip: Amount::Fixed(0),
        span: None,
        is_at_end: false,
        is_fast_pattern: false,
    }
}

/// Snort 3 has the modifiers behind it, after commas.
pub fn content(draft: &mut Draft, value: &str) -> Parsed {
    let (is_negated, bytes, modifiers) = quoted(value)?;
    if bytes.is_empty() {
        return Err("the pattern is empty".into());
    }
    draft.add_to(draft.current, Test::Content(plain_content(bytes)), false, is_negated);
    words(modifiers).map(name_and_value).try_for_each(|(name, value)| match name.as_str() {
        "nocase" => nocase(draft, value),
        "offset" | "distance" => skip(draft, value, name == "distance"),
        "depth" | "within" => span(draft, value, name == "within"),
        "fast_pattern" | "fast_pattern_offset" | "fast_pattern_length" => fast_pattern(draft, value),
        _ => Err(format!("{} follows the pattern; write a quote within it as |22|", quote(name)).into()),
    })
}

pub fn uricontent(draft: &mut Draft, value: &str) -> Parsed {
    content(draft, value).and_then(|()| move_content(draft, Field::Uri))
}

/// An old modifier, such as `http_uri`, which Snort 3 has made a sticky buffer.
pub fn modifier(draft: &mut Draft, field: Field, value: &str) -> Parsed {
    if !value.is_empty() {
        return Err(Cause::Keyword.because("its arguments have no counterpart"));
    } else if draft.syntax == Syntax::Snort3 {
        draft.select(field);
        return Ok(());
    } else if !matches!(draft.lists[draft.current].subject, Subject::Payload | Subject::Field(Field::FileData)) {
        // Snort 2 lets one follow file_data.
        return Err("a modifier cannot follow a sticky buffer; put pkt_data before its content".into());
    }
    move_content(draft, field)
}

fn move_content(draft: &mut Draft, field: Field) -> Parsed {
    let steps = &mut draft.lists[draft.current].steps;
    let at = steps.iter().rposition(|step| step.content().is_some()).ok_or("it needs a content before it")?;
    let (step, list) = (steps.remove(at), draft.list_of(field));
    draft.lists[list].steps.push(step);
    (draft.last_content, draft.last_move) = (Some(list), list);
    Ok(())
}

pub fn response_body(draft: &mut Draft, _: &str) -> Parsed {
    draft.current = draft.open(Subject::Field(Field::FileData));
    draft.lists[draft.current].side = Some(TO_CLIENT);
    Ok(())
}

pub fn server_body(draft: &mut Draft, value: &str) -> Parsed {
    draft.rule.sides &= 1 << TO_CLIENT;
    modifier(draft, Field::FileData, value)
}

pub fn nocase(draft: &mut Draft, _: &str) -> Parsed {
    let (content, _) = draft.content()?;
    content.nocase = true;
    content.bytes.make_ascii_lowercase();
    Ok(())
}

pub fn fast_pattern(draft: &mut Draft, _: &str) -> Parsed {
    draft.content().map(|(content, _)| content.is_fast_pattern = true)
}

pub fn endswith(draft: &mut Draft, _: &str) -> Parsed {
    draft.content().map(|(content, _)| content.is_at_end = true)
}

pub fn startswith(draft: &mut Draft, _: &str) -> Parsed {
    let len = draft.content()?.0.bytes.len();
    span(draft, &len.to_string(), false)
}

/// The content that one of `offset`, `depth`, `distance` and `within` is for.
fn placed(draft: &mut Draft, is_relative: bool) -> Parsed<&mut Content> {
    let (content, was_relative) = draft.content()?;
    let is_placed = *was_relative || content.span.is_some() || content.skip != Amount::Fixed(0);
    if is_placed && *was_relative != is_relative {
        return Err("a content takes offset and depth, or distance and within, but no mixture".into());
    }
    *was_relative = is_relative;
    Ok(content)
}

pub fn skip(draft: &mut Draft, value: &str, is_relative: bool) -> Parsed {
    let amount = draft.amount(value)?;
    placed(draft, is_relative).map(|content| content.skip = amount)
}

pub fn span(draft: &mut Draft, value: &str, is_relative: bool) -> Parsed {
    let (amount, content) = (draft.amount(value)?, placed(draft, is_relative)?);
    if amount.fixed().is_some_and(|span| span < content.bytes.len() as i64) {
        return Err("it is less than its content's length".into());
    }
    content.span = Some(amount);
    Ok(())
}

pub fn pcre(draft: &mut Draft, value: &str) -> Parsed {
    let (is_negated, value) = negation(value);
    let delimited = unquoted(value).strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
    let (pattern, letters) = delimited.ok_or("write \"/pattern/flags\"")?;
    // Captures follow a comma. No supported keyword reads them.
    let letters = letters.split(',').next().unwrap_or_default();
    let (mut flags, mut list) = (String::new(), draft.current);
    for letter in letters.trim().chars() {
        let field = match letter {
            'i' | 's' | 'm' | 'x' | 'G' => {
                flags.push(if letter == 'G' { 'U' } else { letter });
                continue;
            }
            'R' | 'A' | 'B' | 'O' => continue,
            'E' if !pattern.contains('$') || letters.contains('m') => continue,
            'U' => Field::Uri,
            'I' => Field::RawUri,
            'P' => Field::RequestBody,
            'Q' => Field::FileData,
            'H' => Field::Header,
            'D' => Field::RawHeader,
            'M' => Field::Method,
            'C' => Field::Cookie,
            'S' => Field::StatCode,
            'Y' => Field::StatMsg,
            'V' => Field::UserAgent,
            'W' => Field::Host,
            'Z' => Field::RawHost,
            _ => return Err(Cause::Regex.because(format!("the flag {} is not supported", quote(letter.to_string())))),
        };
        draft.rule.sides &= if letter == 'Q' { 1 << TO_CLIENT } else { u8::MAX };
        let is_current = matches!(draft.lists[draft.current].subject, Subject::Field(ours) if ours == field);
        list = if is_current { draft.current } else { draft.list_of(field) };
    }
    let regex = Regex::new(pattern, &flags, letters.contains('A'), draft.backtrack_limit);
    let has = |marks: &[&str]| marks.iter().any(|mark| pattern.contains(mark));
    let minds_start = letters.contains('A') || pattern.replace("[^", "").contains('^') || has(&["\\A", "\\G", "(?<!"]);
    let minds = [minds_start, has(&["$", "(?!", "\\b", "\\B", "\\z", "\\Z"])];
    let test = Test::Regex(Box::new(regex.map_err(|why| Cause::Regex.because(why))?), minds);
    draft.add_to(list, test, letters.contains('R'), is_negated);
    Ok(())
}

pub fn isdataat(draft: &mut Draft, value: &str) -> Parsed {
    let (is_negated, value) = negation(value);
    let (first, flags) = value.split_once(',').unwrap_or((value, ""));
    let is_relative = words(flags).any(|flag| flag.eq_ignore_ascii_case("relative"));
    let amount = match draft.amount(first.trim())? {
        amount if !is_relative || draft.syntax == Syntax::Suricata => amount,
        // Snort counts from 0 here too.
        Amount::Fixed(at) => Amount::Fixed(at.saturating_add(1)),
        Amount::Variable(_) => {
            return Err(Cause::Keyword.because("Snort's relative form is supported only with a number"));
        }
    };
    let latest = draft.last_content.and_then(|list| draft.lists[list].steps.last_mut());
    match latest {
        // Rule writers mean "does not end with" by this, and Suricata takes it so.
        Some(Step { test: Test::Content(content), is_negated: true, .. })
            if is_relative && is_negated && amount == Amount::Fixed(1) =>
        {
            content.is_at_end = true
        }
        _ => draft.add(Test::IsDataAt(amount), is_relative, is_negated),
    }
    Ok(())
}

pub fn base64_decode(draft: &mut Draft, value: &str) -> Parsed {
    let (mut offset, mut len, mut is_relative) = (0u32, 0u32, false);
    for (name, value) in words(value).map(name_and_value) {
        match name.as_str() {
            "bytes" => len = small_number(value)?,
            "offset" => offset = small_number(value)?,
            "relative" => is_relative = true,
            _ => return Err("write bytes N, offset N or relative".into()),
        }
    }
    let test = Test::Base64 {
        offset: offset as usize,
        len: if len == 0 { MOST_ENCODED } else { len as usize },
        steps: Vec::new(),
    };
    let list = if draft.current == 0 && draft.syntax != Syntax::Snort3 { draft.last_move } else { draft.current };
    draft.add_to(list, test, is_relative, false);
    Ok(())
}

pub fn base64_data(draft: &mut Draft, _: &str) -> Parsed {
    draft.current = draft.open(Subject::Decoded);
    Ok(())
}

pub fn pkt_data(draft: &mut Draft, _: &str) -> Parsed {
    (draft.current, draft.last_move) = (0, 0);
    Ok(())
}

pub fn absent(draft: &mut Draft, value: &str) -> Parsed {
    let list = &mut draft.lists[draft.current];
    if !matches!((list.subject, value), (Subject::Field(_), "" | "or_else")) {
        return Err("put it after a protocol's sticky buffer, alone or with or_else".into());
    }
    list.absent = Some(!value.is_empty());
    Ok(())
}

pub fn xor(draft: &mut Draft, value: &str) -> Parsed {
    let key = hex::decode(unquoted(value)).ok().filter(|key| !key.is_empty()).ok_or("give the key in hex")?;
    draft.transform(Transform::Xor(key.into()))
}

/// An old keyword that takes a pattern itself, such as `tls.subject`.
pub fn field_pattern(draft: &mut Draft, field: Field, value: &str, shape: fn(Content) -> Content) -> Parsed {
    let (is_negated, bytes, _) = quoted(value)?;
    if bytes.is_empty() {
        return Err("the pattern is empty".into());
    }
    let mut content = shape(plain_content(bytes));
    if content.nocase {
        content.bytes.make_ascii_lowercase();
    }
    draft.inspect(field, Test::Content(content), is_negated);
    Ok(())
}
