//! What a case expects of a buffer after its last packet.

use serde_json::Value as Json;
use toml::Value;

use super::keys::{Read, hex_bytes};
use crate::filter::records::{Record, Talker};
use crate::filter::{Element, Numeric};
use crate::text::quote;

/// Devices may round floating point differently in the last few bits.
const TOLERANCE: f64 = 1e-5;
const MISSES_SHOWN: usize = 8;

pub enum Contents {
    /// By index.
    Elements(Numeric, Vec<(usize, Json)>),
    Sum(Numeric, i64),
    /// Its first bytes.
    Bytes(Vec<u8>),
    /// Every address and its count, sorted.
    Talkers(Vec<String>),
}

impl Contents {
    pub fn read(value: &Value, element: &Element) -> Read<Self> {
        let as_stored = |numeric: Numeric, index: usize, value| {
            let mut bytes = Vec::new();
            numeric.encode(value, &mut bytes).map_err(|why| format!("element {index}: {why}"))?;
            Ok((index, numeric.decode(&bytes).next().unwrap_or_default()))
        };
        let contents = match (value, element.numeric) {
            (Value::Table(form), _) if form.len() == 1 && form.contains_key("hex") => {
                Self::Bytes(hex_bytes(&form["hex"])?)
            }
            (Value::Table(counts), _) if element.record == Some(Record::Talker) => {
                Self::Talkers(sorted(counts.iter().map(|(address, count)| format!("{address} = {count}"))))
            }
            (Value::Integer(sum), Some(numeric)) if numeric.is_integer() => Self::Sum(numeric, *sum),
            (Value::Array(first), Some(numeric)) => {
                let elements = first.iter().enumerate().map(|(index, value)| as_stored(numeric, index, value));
                Self::Elements(numeric, elements.collect::<Read<_>>()?)
            }
            (Value::Table(some), Some(numeric)) => {
                let elements = some.iter().map(|(index, value)| {
                    as_stored(numeric, index.parse().map_err(|_| format!("{} is no index", quote(index)))?, value)
                });
                Self::Elements(numeric, elements.collect::<Read<_>>()?)
            }
            (_, Some(_)) => return Err("give a list of its first elements, or { INDEX = VALUE }".into()),
            (_, None) => return Err(format!("it holds {}; give its bytes as {{ hex = \"...\" }}", element.spelling)),
        };
        match &contents {
            Self::Elements(_, elements) if elements.is_empty() => Err("give at least one element".into()),
            Self::Bytes(bytes) if bytes.is_empty() => Err("give at least one byte".into()),
            _ => Ok(contents),
        }
    }

    /// A sentence for each difference. Each follows the buffer's name.
    pub fn misses(&self, buffer: &[u8]) -> Vec<String> {
        let unless_equal =
            |wanted: String, got: String| (wanted != got).then(|| format!(": expected {wanted}, got {got}"));
        match self {
            Self::Elements(numeric, elements) => {
                let (size, mut misses) = (numeric.size(), Vec::new());
                for (index, wanted) in elements {
                    match buffer.chunks_exact(size).nth(*index).and_then(|bytes| numeric.decode(bytes).next()) {
                        Some(got) if is_close(wanted, &got) => {}
                        Some(got) => misses.push(format!("[{index}]: expected {wanted}, got {got}")),
                        None => misses.push(format!("[{index}]: the buffer has {} elements", buffer.len() / size)),
                    }
                }
                misses.truncate(MISSES_SHOWN);
                misses
            }
            Self::Sum(numeric, wanted) => {
                let sum: i128 = numeric.decode(buffer).filter_map(|element| element.as_number()?.as_i128()).sum();
                unless_equal(format!("a sum of {wanted}"), format!("a sum of {sum}")).into_iter().collect()
            }
            Self::Bytes(wanted) => {
                let got = &buffer[..buffer.len().min(wanted.len())];
                unless_equal(hex::encode(wanted), hex::encode(got)).into_iter().collect()
            }
            Self::Talkers(wanted) => {
                let got =
                    sorted(Talker::ranked(buffer).iter().map(|ours| format!("{} = {}", ours.address, ours.count)));
                let show = |talkers: &[String]| format!("{{ {} }}", talkers.join(", "));
                unless_equal(show(wanted), show(&got)).into_iter().collect()
            }
        }
    }
}

fn sorted(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut texts: Vec<String> = texts.collect();
    texts.sort();
    texts
}

fn is_close(wanted: &Json, got: &Json) -> bool {
    match (wanted, got, wanted.as_f64().zip(got.as_f64())) {
        (Json::Array(wanted), Json::Array(got), _) => wanted.iter().zip(got).all(|(wanted, got)| is_close(wanted, got)),
        (.., Some((ours, theirs))) if wanted.is_f64() => (ours - theirs).abs() <= TOLERANCE * ours.abs(),
        _ => wanted == got,
    }
}
