//! Runs a rule's steps over a buffer.

use super::steps::{Amount, Content, MOST_VARIABLES, Origin, Reading, Step, Test, Use};
use super::transforms::base64_prefix;

/// How often one rule's contents and regexes are tried again further on.
const MOST_RETRIES: u32 = 3000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Yes,
    No,
    /// Nor from any later place.
    Never,
}

/// For one try of one rule.
#[derive(Default)]
pub struct Search {
    variables: [u64; MOST_VARIABLES],
    retries: u32,
    /// The option of the furthest step that has been tried in the last buffer.
    pub reached: u16,
    /// Whether it gave up on something.
    pub is_capped: bool,
}

impl Search {
    pub fn passes(&mut self, steps: &[Step], text: &[u8]) -> bool {
        self.reached = 0;
        self.run(steps, text, 0) == Found::Yes
    }

    fn value(&self, amount: Amount) -> i64 {
        match amount {
            Amount::Fixed(value) => value,
            Amount::Variable(number) => self.variables[usize::from(number)] as i64,
        }
    }

    /// An offset, which may lie outside the text.
    fn place(&self, base: usize, amount: Amount) -> i64 {
        let value = self.value(amount);
        (base as i64).saturating_add(if value < 0 && amount.fixed().is_none() { i64::MAX } else { value })
    }

    fn run(&mut self, steps: &[Step], text: &[u8], mut cursor: usize) -> Found {
        // Whether a later start could only have left the cursor later.
        let mut is_steady = true;
        for (index, step) in steps.iter().enumerate() {
            self.reached = self.reached.max(step.option);
            let base = if step.is_relative { cursor } else { 0 };
            let passes = match &step.test {
                Test::Content(_) | Test::Regex(..) if step.is_negated => match self.find(step, text, base, 0) {
                    Ok(found) => found.is_none(),
                    Err(()) => false,
                },
                Test::Content(_) | Test::Regex(..) => {
                    let Ok(Some(found)) = self.find(step, text, base, 0) else {
                        return if is_hopeless(step, is_steady) { Found::Never } else { Found::No };
                    };
                    is_steady &= step.content().is_some_and(|content| content.skip.fixed().is_some());
                    if step.retries {
                        let found = self.retry(step, &steps[index + 1..], text, base, found);
                        return if found == Found::Never && !is_steady { Found::No } else { found };
                    }
                    cursor = found.1;
                    true
                }
                Test::IsDataAt(amount) => {
                    (self.place(base, *amount) < (text.len() + usize::from(step.is_relative)) as i64) != step.is_negated
                }
                Test::Size(size) => size.holds((text.len() - base) as u64),
                Test::Number(number) => text.try_into().is_ok_and(|bytes| number.holds(u64::from_be_bytes(bytes))),
                Test::Bytes(bytes) => {
                    is_steady &= !step.moves_cursor();
                    self.use_bytes(step, &bytes.0, &bytes.1, text, &mut cursor).is_some()
                }
                Test::Base64 { offset, len, steps } => {
                    let encoded = text.get(base + offset..).unwrap_or_default();
                    let decoded = base64_prefix(&encoded[..encoded.len().min(*len)]);
                    !decoded.is_empty() && self.run(steps, &decoded, 0) == Found::Yes
                }
            };
            if !passes {
                return Found::No;
            }
        }
        Found::Yes
    }

    /// Tries the `rest` after each of a step's matches.
    fn retry(&mut self, step: &Step, rest: &[Step], text: &[u8], base: usize, mut found: (usize, usize)) -> Found {
        loop {
            match self.run(rest, text, found.1) {
                Found::No => {}
                // A regex's later match may end sooner.
                Found::Never if step.content().is_none() => {}
                settled => return settled,
            }
            self.retries += 1;
            if self.retries > MOST_RETRIES {
                self.is_capped = true;
                return Found::Never;
            }
            match self.find(step, text, base, found.0 + 1) {
                Ok(Some(next)) => found = next,
                _ => return Found::No,
            }
        }
    }

    /// The start and end of a content's or regex's first match from `least` on.
    fn find(&mut self, step: &Step, text: &[u8], base: usize, least: usize) -> Result<Option<(usize, usize)>, ()> {
        match &step.test {
            Test::Content(content) => {
                let start = self.place(base, content.skip);
                let end = content.span.map_or(i64::MAX, |span| start.saturating_add(self.place(0, span)));
                let [start, end] = [start, end].map(|place| place.clamp(0, text.len() as i64) as usize);
                let (len, start) = (content.bytes.len(), start.max(least));
                let start = if content.is_at_end { start.max(text.len().saturating_sub(len)) } else { start };
                let at = text.get(start..end).and_then(|window| locate(content, window));
                Ok(at.map(|at| (start + at, start + at + len)))
            }
            Test::Regex(regex, _) if least <= text.len() => {
                let found = regex.find(&text[base..], least.saturating_sub(base));
                self.is_capped |= found.is_err();
                Ok(found?.map(|(start, end)| (base + start.min(end), base + end)))
            }
            _ => Ok(None),
        }
    }

    fn use_bytes(
        &mut self,
        step: &Step,
        reading: &Reading,
        purpose: &Use,
        text: &[u8],
        cursor: &mut usize,
    ) -> Option<()> {
        let start = usize::try_from(self.place(if step.is_relative { *cursor } else { 0 }, reading.offset)).ok()?;
        let bytes = match (usize::try_from(self.value(reading.len)).ok()?, purpose) {
            // A test of no digits takes as many as there are.
            (0, Use::Test { .. }) if reading.radix.is_some() => text.get(start..).filter(|rest| !rest.is_empty())?,
            (len, _) => text.get(start..)?.get(..len)?,
        };
        let (number, used) = match reading.radix {
            _ if bytes.is_empty() => (0, 0),
            Some(radix) => read_digits(bytes, radix)?,
            None if bytes.len() > 8 => return None,
            None if reading.is_little_endian => (bytes.iter().rfold(0, shift_in), bytes.len()),
            None => (bytes.iter().fold(0, shift_in), bytes.len()),
        };
        let masked = |number: u64| reading.mask.map_or(number, |mask| (number & mask) >> (mask.trailing_zeros() % 64));
        let scaled =
            |multiplier: u64, align: u64| masked(number).wrapping_mul(multiplier).checked_next_multiple_of(align);
        match *purpose {
            Use::Test { passes, value } => {
                return (passes(masked(number), self.value(value) as u64) != step.is_negated).then_some(());
            }
            Use::Jump { multiplier, align, from, post_offset } => {
                let origin = match from {
                    Origin::Here => start + used,
                    Origin::Start => 0,
                    Origin::End => text.len(),
                };
                let jump = i64::try_from(scaled(multiplier, align)?).ok()?;
                let target = self.place(origin, post_offset).checked_add(jump)?.max(0) as usize;
                return (target <= text.len()).then(|| *cursor = target);
            }
            Use::Extract { multiplier, align, variable } => {
                self.variables[usize::from(variable)] = scaled(multiplier, align)?;
            }
            Use::Math { operate, value, variable } => {
                self.variables[usize::from(variable)] = masked(operate(number, self.value(value) as u64)?);
            }
        }
        *cursor = start + used;
        Some(())
    }
}

/// Whether a step that has found nothing would find nothing after any later match of the steps before it.
fn is_hopeless(step: &Step, is_steady: bool) -> bool {
    match step.content() {
        Some(Content { skip: Amount::Fixed(_), span: None, .. }) => is_steady || !step.is_relative,
        Some(Content { skip: Amount::Fixed(_), span: Some(Amount::Fixed(_)), .. }) | None => !step.is_relative,
        _ => false,
    }
}

fn shift_in(value: u64, byte: &u8) -> u64 {
    value << 8 | u64::from(*byte)
}

fn locate(content: &Content, window: &[u8]) -> Option<usize> {
    let bytes = &content.bytes;
    let last_start = window.len().checked_sub(bytes.len())?;
    let is_at = |at: &usize| match content.nocase {
        true => window[*at..at + bytes.len()].eq_ignore_ascii_case(bytes),
        false => window[*at..at + bytes.len()] == **bytes,
    };
    if last_start < 4 {
        return (0..=last_start).find(is_at);
    } else if !content.nocase && window.len() > 512 {
        return memchr::memmem::find(window, bytes);
    }
    let rare_at = bytes.iter().position(|byte| !b" etaoinsrlc/.\"\0".contains(byte)).unwrap_or(0);
    let (rare, starts) = (bytes[rare_at], &window[rare_at..=rare_at + last_start]);
    memchr::memchr2_iter(rare, if content.nocase { rare.to_ascii_uppercase() } else { rare }, starts).find(is_at)
}

/// As C's `strtoull`: the number, and how many bytes it takes.
fn read_digits(bytes: &[u8], radix: u32) -> Option<(u64, usize)> {
    let signed = bytes.trim_ascii_start();
    let unsigned = signed.strip_prefix(b"-").or(signed.strip_prefix(b"+")).unwrap_or(signed);
    let (radix, digits) = match (radix, unsigned) {
        (0 | 16, [b'0', b'x' | b'X', digits @ ..]) if digits.first().is_some_and(u8::is_ascii_hexdigit) => (16, digits),
        (0, [b'0', ..]) => (8, unsigned),
        (0, _) => (10, unsigned),
        _ => (radix, unsigned),
    };
    let count = digits.iter().take_while(|digit| char::from(**digit).is_digit(radix)).count();
    let number = u64::from_str_radix(str::from_utf8(&digits[..count]).ok()?, radix).ok()?;
    Some((if signed.starts_with(b"-") { number.wrapping_neg() } else { number }, bytes.len() - digits.len() + count))
}
