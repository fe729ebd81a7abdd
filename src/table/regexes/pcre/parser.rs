//! PCRE's groups, repeats and assertions.

use super::super::bytes::ByteSet;
use super::super::context::Side::{Edge, LineFeed, Word};
use super::super::context::{AT_END, AT_START, all_where};
use super::super::tree::MAX_NESTING;
use super::cursor::Cursor;
use super::escapes::{self, VERTICAL, set_of};
use super::lowering::Part;

const MAX_COUNT: u32 = 65_535;
const PUNCTUATION: &str = r"write \ before punctuation that stands for itself";

#[derive(Clone, Copy)]
pub struct Flags {
    pub caseless: bool,
    pub multiline: bool,
    pub dot_all: bool,
    pub extended: bool,
    pub dollar_end_only: bool,
}

pub struct Parser<'a> {
    cursor: Cursor<'a>,
    flags: Flags,
    /// Between `\Q` and `\E`.
    is_quoted: bool,
    depth: u32,
    groups: u32,
}

impl<'a> Parser<'a> {
    pub fn read(pattern: &'a [u8], flags: Flags) -> Result<Part, String> {
        let mut parser = Self { cursor: Cursor { rest: pattern }, flags, is_quoted: false, depth: 0, groups: 0 };
        let regex = parser.choice()?;
        if parser.cursor.rest.is_empty() { Ok(regex) } else { parser.cursor.refuse("unopened group", PUNCTUATION) }
    }

    fn choice(&mut self) -> Result<Part, String> {
        let mut alternatives = vec![self.sequence()?];
        while self.cursor.eat("|") {
            alternatives.push(self.sequence()?);
        }
        Ok(if alternatives.len() == 1 { alternatives.remove(0) } else { Part::Choice(alternatives) })
    }

    fn sequence(&mut self) -> Result<Part, String> {
        let mut parts = Vec::new();
        self.skip_filler()?;
        while self.cursor.rest.first().is_some_and(|byte| self.is_quoted || !b"|)".contains(byte)) {
            let atom = self.atom()?;
            self.skip_filler()?;
            if let Some(atom) = atom {
                parts.push(self.repeated(atom)?);
                self.skip_filler()?;
            }
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Part::Sequence(parts) })
    }

    /// Comments, the ends of quotations, and spaces where they mean nothing.
    fn skip_filler(&mut self) -> Result<(), String> {
        loop {
            let start = self.cursor;
            if self.cursor.eat(r"\E") {
                self.is_quoted = false;
            } else if self.is_quoted {
                return Ok(());
            } else if self.cursor.eat(r"\Q") {
                self.is_quoted = true;
            } else if self.cursor.eat("(?#") {
                self.cursor.take_while(usize::MAX, |byte| byte != b')');
                if !self.cursor.eat(")") {
                    return start.refuse("unclosed comment", "add a )");
                }
            } else if self.flags.extended && self.cursor.eat("#") {
                self.cursor.take_while(usize::MAX, |byte| byte != b'\n');
            } else if !self.flags.extended
                || self.cursor.take_while(1, |byte| matches!(byte, b'\t'..=b'\r' | b' ' | 0x85)).is_empty()
            {
                return Ok(());
            }
        }
    }

    fn repeated(&mut self, atom: Part) -> Result<Part, String> {
        let start = self.cursor;
        let Some((min, max)) = (!self.is_quoted).then(|| counts(&mut self.cursor)).flatten() else { return Ok(atom) };
        if min.max(max.unwrap_or(0)) > MAX_COUNT || max.is_some_and(|max| max < min) {
            return start.refuse("invalid repeat count", "write {least,most}, with neither above 65535");
        }
        self.skip_filler()?;
        // A lazy repeat finds a match just when a greedy one does.
        let is_possessive = !self.is_quoted && !self.cursor.eat("?") && self.cursor.eat("+");
        Ok(Part::Repeat { body: atom.into(), min: min as usize, max: max.map(|max| max as usize), is_possessive })
    }

    /// `None` for a change of flags.
    fn atom(&mut self) -> Result<Option<Part>, String> {
        let (start, Flags { caseless, multiline, dot_all, dollar_end_only, .. }) = (self.cursor, self.flags);
        let byte = |set: ByteSet| Part::Byte(if caseless { set.caseless() } else { set });
        if !self.is_quoted && counts(&mut { start }).is_some() {
            return start.refuse("there is nothing to repeat", PUNCTUATION);
        }
        let Some(first) = self.cursor.take() else { return Ok(None) };
        Ok(Some(match first {
            _ if self.is_quoted => byte(ByteSet::only(first)),
            b'(' => return self.group(start),
            b'.' => Part::Byte(if dot_all { ByteSet::ALL } else { !ByteSet::only(b'\n') }),
            // No line starts after the last line end.
            b'^' if multiline => {
                Part::Assertion(all_where(|before, after| before == Edge || before == LineFeed && after != Edge))
            }
            b'^' => Part::Assertion(AT_START),
            b'$' if multiline => Part::Assertion(all_where(|_, after| matches!(after, Edge | LineFeed))),
            b'$' if dollar_end_only => Part::Assertion(AT_END),
            b'$' => Part::Dollar,
            b'[' => {
                self.cursor = start;
                Part::Byte(escapes::class(&mut self.cursor, caseless)?)
            }
            b'\\' => match self.cursor.take().and_then(special_escape) {
                Some(part) => part,
                None => {
                    self.cursor = start;
                    byte(escapes::escape(&mut self.cursor, Some(self.groups))?.set())
                }
            },
            _ => byte(ByteSet::only(first)),
        }))
    }

    /// Reads on from just after the bracket at `start`.
    fn group(&mut self, start: Cursor) -> Result<Option<Part>, String> {
        let (cursor, outer) = (&mut self.cursor, self.flags);
        if ["?=", "?!", "?<=", "?<!"].iter().any(|opening| cursor.eat(opening)) {
            let remedy = r"match the neighbouring bytes themselves, or use \b, ^ or $";
            return start.refuse("look-around is not supported", remedy);
        } else if cursor.eat("?P=") {
            return start.refuse("backreferences are not supported", "write each alternative out");
        } else if cursor.eat("?>") {
            return start.refuse("atomic groups are not supported", "write (?:, which may match more");
        } else if cursor.eat("?P<") || cursor.eat("?<") || cursor.eat("?'") {
            let name = cursor.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if name.is_empty() || !(cursor.eat(">") || cursor.eat("'")) {
                return start.refuse("invalid group name", "write (?<name>, or (?: for a group with none");
            }
            self.groups += 1;
        } else if !cursor.eat("?") {
            self.groups += 1;
        } else if !cursor.eat("|") {
            self.change_flags();
            if self.cursor.eat(")") {
                return Ok(None);
            } else if !self.cursor.eat(":") {
                let remedy = "write it out with plain groups, and the flags i, m, s and x";
                return start.refuse("this kind of group or flag is not supported", remedy);
            }
        }
        if self.depth == MAX_NESTING {
            let remedy = "flatten the groups, or split the regex into several lines";
            return start.refuse(&format!("groups are nested more than {MAX_NESTING} deep"), remedy);
        }
        self.depth += 1;
        let body = self.choice()?;
        (self.depth, self.flags) = (self.depth - 1, outer);
        if self.cursor.eat(")") { Ok(Some(body)) } else { start.refuse("unclosed group", PUNCTUATION) }
    }

    fn change_flags(&mut self) {
        let flags = &mut self.flags;
        if self.cursor.eat("^") {
            (flags.caseless, flags.multiline, flags.dot_all, flags.extended) = (false, false, false, false);
        }
        let mut is_on = true;
        // A second x would change how classes are read.
        while !self.cursor.rest.starts_with(b"xx")
            && let [letter] = self.cursor.take_while(1, |byte| b"imsxJU-".contains(&byte))
        {
            match letter {
                b'i' => flags.caseless = is_on,
                b'm' => flags.multiline = is_on,
                b's' => flags.dot_all = is_on,
                b'x' => flags.extended = is_on,
                b'-' => is_on = false,
                _ => {}
            }
        }
    }
}

/// Reads a repeat's least and most, if one is next. Any other brace stands for itself.
fn counts(cursor: &mut Cursor) -> Option<(u32, Option<u32>)> {
    let mut ahead = *cursor;
    let counts = match ahead.take()? {
        b'*' => (0, None),
        b'+' => (1, None),
        b'?' => (0, Some(1)),
        b'{' => {
            let min = ahead.number(10, usize::MAX)?;
            let max = if ahead.eat(",") { ahead.number(10, usize::MAX) } else { Some(min) };
            ahead.eat("}").then_some((min, max))?
        }
        _ => return None,
    };
    *cursor = ahead;
    Some(counts)
}

/// The escapes that no class can hold.
fn special_escape(letter: u8) -> Option<Part> {
    let byte = |byte| Part::Byte(ByteSet::only(byte));
    Some(match letter {
        b'A' | b'G' => Part::Assertion(AT_START),
        b'z' => Part::Assertion(AT_END),
        b'Z' => Part::Dollar,
        b'b' => Part::Assertion(all_where(|before, after| (before == Word) != (after == Word))),
        b'B' => Part::Assertion(all_where(|before, after| (before == Word) == (after == Word))),
        b'K' => Part::Sequence(Vec::new()),
        b'C' => Part::Byte(ByteSet::ALL),
        b'N' => Part::Byte(!ByteSet::only(b'\n')),
        b'R' => Part::Choice(vec![
            Part::Sequence(vec![byte(b'\r'), byte(b'\n')]),
            Part::Sequence(vec![byte(b'\r'), Part::Assertion(all_where(|_, after| after != LineFeed))]),
            Part::Byte(set_of(VERTICAL, false) & !ByteSet::only(b'\r')),
        ]),
        _ => return None,
    })
}
