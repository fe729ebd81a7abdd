//! The config file as text: positions, keywords, durations and sizes.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use toml::{Spanned, Value};

use crate::error::{Place, Result};
use crate::text::{printable, quote, suggest};

/// A config's text, which turns spans into `FILE:LINE`.
pub struct Document<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Document<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        Self { path, text, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.text).map_err(|error| {
            let message = printable(&error.message().trim().replace('\n', "; ")).replace(" field `", " key `");
            self.place_of(error.span().unwrap_or_default()).invalid(message)
        })
    }

    pub fn place<T>(&self, value: &Spanned<T>) -> Place {
        self.place_of(value.span())
    }

    fn place_of(&self, span: Range<usize>) -> Place {
        Place::line(self.path, 1 + self.line_ends.partition_point(|&end| end < span.start))
    }

    /// A key that names a file, and where it stands.
    pub fn path(&self, key: &str, value: &Option<Spanned<String>>) -> Result<Option<(std::path::PathBuf, Place)>> {
        let path = self.convert(key, value, |path| match path.is_empty() {
            true => Err("give a path, or remove the key".into()),
            false => Ok(self.folder().join(path)),
        })?;
        Ok(path.zip(value.as_ref().map(|value| self.place(value))))
    }

    /// The folder that the config's paths are relative to.
    pub fn folder(&self) -> PathBuf {
        self.path.parent().map(Path::to_owned).unwrap_or_default()
    }

    /// The meaning of a keyword, in any letter case.
    pub fn word<T: Copy>(&self, key: &str, value: &Option<Spanned<String>>, words: &[(&str, T)]) -> Result<Option<T>> {
        self.convert(key, value, |given| {
            let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(given.trim()));
            let remedy = || suggest(given, words.iter().map(|(word, _)| word));
            found.map(|&(_, meaning)| meaning).ok_or_else(|| format!("{} is unknown; {}", quote(given), remedy()))
        })
    }

    pub fn number(&self, key: &str, value: &Option<Spanned<i64>>, range: RangeInclusive<i64>) -> Result<Option<usize>> {
        self.convert(key, value, |number| match range.contains(number) {
            true => Ok(*number as usize),
            false => Err(format!("{number} is out of range; use {} to {}", range.start(), range.end())),
        })
    }

    /// Converts a key's value if it is there, and places the complaint if it is wrong.
    pub fn convert<S, T>(
        &self,
        key: &str,
        value: &Option<Spanned<S>>,
        convert: impl FnOnce(&S) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        let placed = |value: &Spanned<S>| {
            convert(value.get_ref()).map_err(|complaint| self.place(value).invalid(format!("{key}: {complaint}")))
        };
        value.as_ref().map(placed).transpose()
    }
}

/// A string, or a list of them.
#[derive(Debug)]
pub struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E>(self, word: &str) -> std::result::Result<Self::Value, E> {
                Ok(vec![word.to_owned()])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> std::result::Result<Self::Value, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

/// A value as typed on the command line: TOML, or else a bare string.
pub fn parse_value(text: &str) -> Value {
    match text.trim().parse() {
        Ok(Value::Datetime(_)) | Err(_) => Value::String(text.to_owned()),
        Ok(value) => value,
    }
}

/// An array's entries, or else the value alone.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn parse_duration(text: &str) -> std::result::Result<Duration, String> {
    // humantime panics on a sum near 2^64 seconds.
    let is_modest = text.len() <= 64 && text.split(|c: char| c.is_alphabetic()).all(|number| number.trim().len() <= 11);
    // Lower case also keeps "5M" from meaning five months.
    let plain = text.trim().to_lowercase().replace(['µ', 'μ'], "u");
    is_modest.then(|| humantime::parse_duration(&plain).ok()).flatten().ok_or_else(|| {
        format!("{} is not a duration; write a number and a unit, such as \"200us\" or \"5s\"", quote(text))
    })
}

/// Bytes, from text such as "4MiB" or "8 GB".
pub fn parse_size(text: &str) -> std::result::Result<u64, String> {
    parse_size::parse_size(text.trim())
        .map_err(|_| format!("{} is not a size; write a number and a unit, such as \"4MiB\"", quote(text)))
}

pub fn duration_value(value: &Value) -> std::result::Result<Duration, String> {
    parse_duration(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// A plain number is bytes.
pub fn size_value(value: &Value) -> std::result::Result<u64, String> {
    parse_size(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}
