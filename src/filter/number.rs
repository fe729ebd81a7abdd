//! OpenCL's number types, and TOML values as their bytes.

use toml::Value;

use crate::text::quote;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    Signed,
    Unsigned,
    Float,
}

/// A number type, or a vector of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Numeric {
    base: &'static str,
    class: Class,
    width: usize,
    lanes: usize,
}

const BASES: [(&str, Class, usize); 10] = [
    ("char", Class::Signed, 1),
    ("uchar", Class::Unsigned, 1),
    ("short", Class::Signed, 2),
    ("ushort", Class::Unsigned, 2),
    ("int", Class::Signed, 4),
    ("uint", Class::Unsigned, 4),
    ("long", Class::Signed, 8),
    ("ulong", Class::Unsigned, 8),
    ("float", Class::Float, 4),
    ("double", Class::Float, 8),
];

impl Numeric {
    pub const ULONG: Self = Self { base: "ulong", class: Class::Unsigned, width: 8, lanes: 1 };

    /// From a C spelling such as `uint`, `unsigned short int` or `float4`.
    pub fn named(spelling: &str) -> Option<Self> {
        let sized = spelling.strip_suffix("_t").and_then(|name| name.split_once("int"));
        if let Some((sign @ ("" | "u"), bits)) = sized {
            let class = if sign == "u" { Class::Unsigned } else { Class::Signed };
            let (base, class, width) =
                BASES.into_iter().find(|ours| ours.1 == class && (8 * ours.2).to_string() == bits)?;
            return Some(Self { base, class, width, lanes: 1 });
        }
        let words: Vec<&str> = spelling.split(' ').collect();
        let core: Vec<&str> =
            words.iter().copied().filter(|word| !["unsigned", "signed", "int"].contains(word)).collect();
        let name = match (words.contains(&"unsigned"), core.as_slice()) {
            (false, []) => "int".to_owned(),
            (true, []) => "uint".to_owned(),
            (false, [core]) => (*core).to_owned(),
            (true, [core]) => format!("u{core}"),
            _ => return None,
        };
        let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let lanes = match &name[base.len()..] {
            "" => 1,
            digits => digits.parse().ok().filter(|lanes| [2, 3, 4, 8, 16].contains(lanes))?,
        };
        let (base, class, width) = BASES.into_iter().find(|(name, ..)| *name == base)?;
        Some(Self { base, class, width, lanes })
    }

    pub fn c_name(&self) -> String {
        if self.lanes == 1 { self.base.to_owned() } else { format!("{}{}", self.base, self.lanes) }
    }

    /// As `sizeof` gives it: a vector of three takes the room of four.
    pub fn size(&self) -> usize {
        self.width * self.lanes.next_power_of_two()
    }

    pub fn is_integer(&self) -> bool {
        self.class != Class::Float && self.lanes == 1
    }

    /// Appends the bytes of a number, or of a list for a vector.
    pub fn encode(&self, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        let end = out.len() + self.size();
        match value {
            single if self.lanes == 1 => self.encode_lane(single, out)?,
            Value::Array(lanes) if lanes.len() == self.lanes => {
                lanes.iter().try_for_each(|lane| self.encode_lane(lane, out))?;
            }
            _ => return Err(format!("a {} takes a list of {} numbers", self.c_name(), self.lanes)),
        }
        out.resize(end, 0);
        Ok(())
    }

    /// A buffer's elements as JSON: a list for a vector, and text for a float that JSON cannot hold.
    pub fn decode(self, buffer: &[u8]) -> impl Iterator<Item = serde_json::Value> {
        buffer.chunks_exact(self.size()).map(move |element| match self.lanes {
            1 => self.decode_lane(element),
            lanes => element.chunks_exact(self.width).take(lanes).map(|lane| self.decode_lane(lane)).collect(),
        })
    }

    fn decode_lane(&self, bytes: &[u8]) -> serde_json::Value {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * self.width;
        let float = match (self.class, self.width) {
            (Class::Unsigned, _) => return bits.into(),
            (Class::Signed, _) => return ((bits << unused) as i64 >> unused).into(),
            (Class::Float, 8) => f64::from_bits(bits),
            // By way of its shortest decimal, or 0.1 would become 0.10000000149.
            (Class::Float, _) => f32::from_bits(bits as u32).to_string().parse().unwrap_or(f64::NAN),
        };
        if float.is_finite() { float.into() } else { float.to_string().into() }
    }

    fn encode_lane(&self, value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        if self.class == Class::Float {
            let number =
                as_float(value).ok_or_else(|| format!("{} is not a number; give one such as 0.5", show(value)))?;
            if self.width == 8 {
                out.extend(number.to_le_bytes());
            } else if (number as f32).is_finite() || !number.is_finite() {
                out.extend((number as f32).to_le_bytes());
            } else {
                return Err(format!("{number:e} does not fit a float; use at most {:e}", f32::MAX));
            }
            return Ok(());
        }
        let bits = 8 * self.width;
        let (least, most): (i128, i128) = if self.class == Class::Signed {
            (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)
        } else {
            (0, (1 << bits) - 1)
        };
        let number = as_integer(value).filter(|number| (least..=most).contains(number)).ok_or_else(|| {
            format!("{} does not fit the type {}; give a whole number from {least} to {most}", show(value), self.base)
        })?;
        out.extend(&number.to_le_bytes()[..self.width]);
        Ok(())
    }
}

/// TOML's integers end at 2^63, so text is accepted too.
pub fn as_integer(value: &Value) -> Option<i128> {
    match value {
        Value::Integer(number) => Some((*number).into()),
        Value::String(text) => match text.trim().to_lowercase().strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16).ok(),
            None => text.trim().parse().ok(),
        },
        _ => None,
    }
}

pub fn as_float(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => Some(*number),
        Value::String(text) if as_integer(value).is_none() => text.trim().parse().ok(),
        _ => as_integer(value).map(|number| number as f64),
    }
}

pub fn as_bool(value: &Value) -> Option<bool> {
    match value {
        Value::Boolean(flag) => Some(*flag),
        Value::Integer(number @ 0..=1) => Some(*number == 1),
        Value::String(text) => text.to_lowercase().parse().ok(),
        _ => None,
    }
}

/// A C number as TOML spells it: `0.5f` and `10u` lose their letters.
pub fn without_suffix(value: &str) -> &str {
    let letters: &[char] = if value.contains('.') { &['f', 'F'] } else { &['u', 'U', 'l', 'L'] };
    if value.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()) {
        value.trim_end_matches(letters)
    } else {
        value
    }
}

/// A value, short enough for a message.
pub fn show(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(_) => "a list".to_owned(),
        Value::Table(_) => "a table".to_owned(),
        other => other.to_string(),
    }
}
