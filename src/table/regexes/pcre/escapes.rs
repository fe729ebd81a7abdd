//! PCRE's escapes and bracketed classes: all that stands for one byte.

use std::ops::RangeInclusive;

use super::super::bytes::ByteSet;
use super::cursor::Cursor;

const DIGIT: &[RangeInclusive<u8>] = &[b'0'..=b'9'];
const SPACE: &[RangeInclusive<u8>] = &[b'\t'..=b'\r', b' '..=b' '];
const WORD: &[RangeInclusive<u8>] = &[b'0'..=b'9', b'A'..=b'Z', b'_'..=b'_', b'a'..=b'z'];
pub const VERTICAL: &[RangeInclusive<u8>] = &[b'\n'..=b'\r', 0x85..=0x85];
const HORIZONTAL: &[RangeInclusive<u8>] = &[b'\t'..=b'\t', b' '..=b' ', 0xa0..=0xa0];
const NAMED: [(&str, &[RangeInclusive<u8>]); 14] = [
    ("alnum", &[b'0'..=b'9', b'A'..=b'Z', b'a'..=b'z']),
    ("alpha", &[b'A'..=b'Z', b'a'..=b'z']),
    ("ascii", &[0..=0x7f]),
    ("blank", &[b'\t'..=b'\t', b' '..=b' ']),
    ("cntrl", &[0..=0x1f, 0x7f..=0x7f]),
    ("digit", DIGIT),
    ("graph", &[b'!'..=b'~']),
    ("lower", &[b'a'..=b'z']),
    ("print", &[b' '..=b'~']),
    ("punct", &[b'!'..=b'/', b':'..=b'@', b'['..=b'`', b'{'..=b'~']),
    ("space", SPACE),
    ("upper", &[b'A'..=b'Z']),
    ("word", WORD),
    ("xdigit", &[b'0'..=b'9', b'A'..=b'F', b'a'..=b'f']),
];
const WRITE_OUT: &str = r"write each alternative out, or \xNN for a byte";

pub enum Member {
    Byte(u8),
    Set(ByteSet),
}

impl Member {
    pub fn set(self) -> ByteSet {
        match self {
            Self::Byte(byte) => ByteSet::only(byte),
            Self::Set(set) => set,
        }
    }
}

pub fn set_of(ranges: &[RangeInclusive<u8>], is_negated: bool) -> ByteSet {
    let set = ByteSet::of(ranges.iter().cloned());
    if is_negated { !set } else { set }
}

/// Reads from a backslash. `groups` counts those that have opened so far, and is `None` in a class.
pub fn escape(cursor: &mut Cursor, groups: Option<u32>) -> Result<Member, String> {
    let start = *cursor;
    cursor.take();
    let mut digits = *cursor;
    let Some(letter) = cursor.take() else { return start.refuse("the regex ends in a backslash", r"write \\") };
    let set = |ranges| Ok(Member::Set(set_of(ranges, letter.is_ascii_uppercase())));
    let value = match letter {
        b'd' | b'D' => return set(DIGIT),
        b's' | b'S' => return set(SPACE),
        b'w' | b'W' => return set(WORD),
        b'h' | b'H' => return set(HORIZONTAL),
        b'v' | b'V' => return set(VERTICAL),
        b'a' => Some(7),
        b'b' => Some(8),
        b't' => Some(9),
        b'n' => Some(10),
        b'f' => Some(12),
        b'r' => Some(13),
        b'e' => Some(27),
        b'x' | b'o' if digits.rest.get(1) == Some(&b'{') => {
            digits.rest = &digits.rest[2..];
            let value = digits.number(if letter == b'x' { 16 } else { 8 }, usize::MAX).filter(|_| digits.eat("}"));
            *cursor = digits;
            value
        }
        b'x' => cursor.number(16, 2).or(Some(0)),
        b'c' => {
            cursor.take().filter(|byte| (b' '..=b'~').contains(byte)).map(|it| (it.to_ascii_uppercase() ^ 64).into())
        }
        b'0'..=b'9' => {
            let number = { digits }.number(10, usize::MAX).unwrap_or_default();
            if letter != b'0' && groups.is_some_and(|groups| number < 10 || letter > b'7' || number <= groups) {
                return start.refuse("backreferences are not supported", WRITE_OUT);
            }
            digits.number(8, 3).inspect(|_| *cursor = digits).or(Some(letter.into()))
        }
        b'g' | b'k' => return start.refuse("backreferences are not supported", WRITE_OUT),
        b'p' | b'P' | b'X' => return start.refuse("Unicode classes are not supported", r"write their bytes as \xNN"),
        // PCRE before version 10, for which many rules were written, takes these for the letters.
        b'F' | b'I' | b'J' | b'M' | b'O' | b'T' | b'Y' | b'i' | b'j' | b'm' | b'q' | b'y' => Some(letter.into()),
        _ => (!letter.is_ascii_alphabetic()).then_some(letter.into()),
    };
    match value.and_then(|value| u8::try_from(value).ok()) {
        Some(byte) => Ok(Member::Byte(byte)),
        None => start.refuse("this escape stands for no byte", r"write \\ for a backslash, or \xNN for any byte"),
    }
}

/// Reads from an opening bracket.
pub fn class(cursor: &mut Cursor, caseless: bool) -> Result<ByteSet, String> {
    let start = *cursor;
    if named_class(&mut { start }, caseless)?.is_some() {
        return start.refuse("a named class stands outside a class", "write [[:name:]]");
    }
    cursor.take();
    let is_negated = cursor.eat("^");
    let (mut all, mut is_first, mut is_quoted) = (ByteSet::default(), true, false);
    // The last member, while a range may start with it, and whether a hyphen has followed it.
    let (mut low, mut in_range) = (None, false);
    loop {
        if cursor.eat(r"\E") {
            is_quoted = false;
            continue;
        } else if !is_quoted && cursor.eat(r"\Q") {
            is_quoted = true;
            continue;
        }
        let member = match (cursor.rest.first(), is_quoted) {
            (None, _) => return start.refuse("unclosed character class", r"add a ], or write \[ for the character"),
            (Some(b']'), false) if !is_first => break,
            (Some(b'-'), false) if low.is_some() && !in_range => {
                in_range = cursor.eat("-");
                continue;
            }
            (Some(b'\\'), false) => escape(cursor, None)?,
            (Some(&byte), _) => match if is_quoted { None } else { named_class(cursor, caseless)? } {
                Some(set) => Member::Set(set),
                None => Member::Byte(cursor.take().unwrap_or(byte)),
            },
        };
        (all, low) = match (low.filter(|_| in_range), member) {
            (Some(low), Member::Byte(high)) if low > high => {
                return start
                    .refuse("a range in this class runs backwards", r"swap its ends, or write \- for a hyphen");
            }
            (Some(low), Member::Byte(high)) => (all | ByteSet::of([low..=high]), None),
            (None, Member::Byte(byte)) => (all | ByteSet::only(byte), Some(byte)),
            // Beside a set, a hyphen stands for itself, as in PCRE before version 10.
            (Some(_), Member::Set(set)) => (all | set | ByteSet::only(b'-'), None),
            (None, Member::Set(set)) => (all | set, None),
        };
        (is_first, in_range) = (false, false);
    }
    cursor.take();
    all = if in_range { all | ByteSet::only(b'-') } else { all };
    all = if caseless { all.caseless() } else { all };
    Ok(if is_negated { !all } else { all })
}

/// Reads `[:alpha:]` or the like, if that is next.
fn named_class(cursor: &mut Cursor, caseless: bool) -> Result<Option<ByteSet>, String> {
    let mut ahead = *cursor;
    if !ahead.eat("[:") {
        return Ok(None);
    }
    let is_negated = ahead.eat("^");
    let name = ahead.take_while(16, |byte| byte.is_ascii_alphabetic() || byte == b'<' || byte == b'>');
    if !ahead.eat(":]") {
        return Ok(None);
    }
    let name = if caseless && matches!(name, b"lower" | b"upper") { b"alpha" } else { name };
    let Some((_, ranges)) = NAMED.iter().find(|(known, _)| known.as_bytes() == name) else {
        return cursor.refuse("unknown class name", "use one such as [:alpha:], or list the bytes");
    };
    *cursor = ahead;
    Ok(Some(set_of(ranges, is_negated)))
}
