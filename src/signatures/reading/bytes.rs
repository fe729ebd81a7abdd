//! Reads `byte_test`, `byte_jump`, `byte_extract` and `byte_math`.

use super::draft::{Draft, number};
use super::skip::{Cause, Parsed};
use super::text::{name_and_value, negation, words};
use crate::signatures::rule::{Amount, Origin, Reading, Test, Use};
use crate::text::quote;

/// The arguments that follow those with a fixed place.
struct Flags {
    reading: Reading,
    is_relative: bool,
    multiplier: u64,
    align: u64,
    from: Origin,
    post_offset: Amount,
}

impl Flags {
    fn read(draft: &Draft, len: &str, offset: &str, words: &[&str]) -> Parsed<Self> {
        let (len, offset) = (draft.amount(len)?, draft.amount(offset)?);
        let reading = Reading { len, offset, radix: None, is_little_endian: false, mask: None };
        let mut flags = Self {
            reading,
            is_relative: false,
            multiplier: 1,
            align: 1,
            from: Origin::Here,
            post_offset: Amount::Fixed(0),
        };
        let (mut is_string, mut radix) = (false, None);
        for (name, value) in words.iter().copied().map(name_and_value) {
            let value_word = value.to_ascii_lowercase();
            is_string |= name == "string";
            let names_value = name == "endian" || (name == "string" && !value.is_empty());
            match if names_value { value_word.as_str() } else { name.as_str() } {
                "relative" => flags.is_relative = true,
                "big" | "string" => {}
                "little" => flags.reading.is_little_endian = true,
                "hex" => radix = Some(16),
                "dec" => radix = Some(10),
                "oct" => radix = Some(8),
                "bitmask" => flags.reading.mask = Some(number(value)?),
                "multiplier" => flags.multiplier = number(value)?,
                "align" => flags.align = if value.is_empty() { 4 } else { number(value)?.max(1) },
                "from_beginning" => flags.from = Origin::Start,
                "from_end" => flags.from = Origin::End,
                "post_offset" => flags.post_offset = draft.amount(value)?,
                "dce" => return Err(Cause::Keyword.because("DCE's byte order is not supported")),
                other => return Err(format!("{} is unknown", quote(other)).into()),
            }
        }
        flags.reading.radix = radix.or(is_string.then_some(0));
        let most = if flags.reading.radix.is_some() { 23 } else { 8 };
        match len.fixed() {
            Some(len) if !(0..=most).contains(&len) => Err(format!("it reads up to {most} bytes").into()),
            _ => Ok(flags),
        }
    }

    fn add(self, draft: &mut Draft, purpose: Use, is_negated: bool) -> Parsed {
        draft.add(Test::Bytes(Box::new((self.reading, purpose))), self.is_relative, is_negated);
        Ok(())
    }
}

pub fn test(draft: &mut Draft, value: &str) -> Parsed {
    let [len, operator, value, offset, rest @ ..] = &words(value).collect::<Vec<_>>()[..] else {
        return Err("write the number of bytes, an operator, a value and an offset".into());
    };
    let (is_negated, operator) = negation(operator);
    let passes: fn(u64, u64) -> bool = match operator {
        "" | "=" => |ours, theirs| ours == theirs,
        "<" => |ours, theirs| ours < theirs,
        ">" => |ours, theirs| ours > theirs,
        "<=" => |ours, theirs| ours <= theirs,
        ">=" => |ours, theirs| ours >= theirs,
        "&" => |ours, theirs| ours & theirs != 0,
        "^" => |ours, theirs| ours ^ theirs != 0,
        _ => return Err(format!("the operator {} is unknown", quote(operator)).into()),
    };
    // As in C, a leading zero makes it octal.
    let octal = value.strip_prefix('0').and_then(|digits| i64::from_str_radix(digits, 8).ok());
    let value = octal.map_or_else(|| draft.amount(value), |value| Ok(Amount::Fixed(value)))?;
    Flags::read(draft, len, offset, rest)?.add(draft, Use::Test { passes, value }, is_negated)
}

pub fn jump(draft: &mut Draft, value: &str) -> Parsed {
    let [len, offset, rest @ ..] = &words(value).collect::<Vec<_>>()[..] else {
        return Err("write the number of bytes and an offset".into());
    };
    let flags @ Flags { multiplier, align, from, post_offset, .. } = Flags::read(draft, len, offset, rest)?;
    flags.add(draft, Use::Jump { multiplier, align, from, post_offset }, false)
}

pub fn extract(draft: &mut Draft, value: &str) -> Parsed {
    let [len, offset, name, rest @ ..] = &words(value).collect::<Vec<_>>()[..] else {
        return Err("write the number of bytes, an offset and a name".into());
    };
    let mut flags @ Flags { multiplier, align, .. } = Flags::read(draft, len, offset, rest)?;
    flags.reading.radix = flags.reading.radix.map(|radix| if radix == 0 { 10 } else { radix });
    let variable = draft.define(name)?;
    flags.add(draft, Use::Extract { multiplier, align, variable }, false)
}

pub fn math(draft: &mut Draft, value: &str) -> Parsed {
    let mut rest: Vec<&str> = words(value).collect();
    let [len, offset, operator, value, name] = ["bytes", "offset", "oper", "rvalue", "result"].map(|key| {
        let at = rest.iter().position(|word| name_and_value(word).0 == key).ok_or(format!("it lacks {key}"));
        at.map(|at| name_and_value(rest.remove(at)).1)
    });
    let operate: fn(u64, u64) -> Option<u64> = match operator? {
        "+" => |ours, theirs| Some(ours.wrapping_add(theirs)),
        "-" => |ours, theirs| Some(ours.wrapping_sub(theirs)),
        "*" => |ours, theirs| Some(ours.wrapping_mul(theirs)),
        "/" => u64::checked_div,
        "<<" => |ours, theirs| Some(ours.unbounded_shl(theirs.min(64) as u32)),
        ">>" => |ours, theirs| Some(ours.unbounded_shr(theirs.min(64) as u32)),
        other => return Err(format!("the operator {} is unknown", quote(other)).into()),
    };
    let (flags, value) = (Flags::read(draft, len?, offset?, &rest)?, draft.amount(value?)?);
    let variable = draft.define(name?)?;
    flags.add(draft, Use::Math { operate, value, variable }, false)
}
