//! A TOML table whose keys are taken one by one, each knowing its line.

use std::collections::BTreeMap;

use toml::{Spanned, Value};

use crate::config::Document;
use crate::error::{Place, Result};
use crate::text::{quote, suggest};

pub type Table = BTreeMap<Spanned<String>, Value>;
/// A value, or what is wrong with it.
pub type Read<T> = std::result::Result<T, String>;

#[derive(Clone)]
pub struct Keys {
    pub place: Place,
    values: BTreeMap<String, (Value, Place)>,
}

impl Keys {
    pub fn new(document: &Document, table: Table, place: Place) -> Self {
        let entry = |(key, value): (Spanned<String>, _)| (key.get_ref().clone(), (value, document.place(&key)));
        Self { place, values: table.into_iter().map(entry).collect() }
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn place_of(&self, key: &str) -> &Place {
        self.values.get(key).map_or(&self.place, |(_, place)| place)
    }

    pub fn set(&mut self, key: &str, value: Value, place: &Place) {
        self.values.insert(key.to_owned(), (value, place.clone()));
    }

    pub fn remove(&mut self, key: &str) {
        self.values.remove(key);
    }

    pub fn take<T>(&mut self, key: &str, read: impl FnOnce(&Value) -> Read<T>) -> Result<Option<T>> {
        let read = |(value, place): (Value, Place)| read(&value).map_err(|why| place.invalid(format!("{key}: {why}")));
        self.values.remove(key).map(read).transpose()
    }

    pub fn number(&mut self, key: &str, most: u32) -> Result<Option<u32>> {
        self.take(key, |value| number(value, most))
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.take(key, |value| value.as_bool().ok_or("use true or false".into()))?.unwrap_or(false))
    }

    pub fn refuse_unknown(&self, known: &[&str]) -> Result<()> {
        match self.values.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            Some((key, (_, place))) => {
                // By its letters alone, "dport" is nearest to "port", which is something else.
                let meant = match key.as_str() {
                    "sport" => "src_port",
                    "dport" => "dst_port",
                    other => other,
                };
                Err(place.invalid(format!("unknown key {}; {}", quote(key), suggest(meant, known))))
            }
            None => Ok(()),
        }
    }

    /// Refuses a key that nothing has taken, as it would be silently without effect.
    pub fn finish(&self, what_this_is: &str) -> Result<()> {
        match self.values.first_key_value() {
            Some((key, (_, place))) => Err(place.invalid(format!("{key} does not apply to {what_this_is}; remove it"))),
            None => Ok(()),
        }
    }
}

pub fn number(value: &Value, most: u32) -> Read<u32> {
    let number = value.as_integer().and_then(|number| u32::try_from(number).ok());
    number.filter(|&number| number <= most).ok_or_else(|| format!("give a whole number from 0 to {most}"))
}

pub fn text(value: &Value) -> Read<&str> {
    value.as_str().ok_or_else(|| "give text in quotes".to_owned())
}

/// Pairs of hex digits, with any spaces, line ends and colons between them.
pub fn hex_bytes(value: &Value) -> Read<Vec<u8>> {
    let digits = text(value)?.replace(|character: char| character.is_whitespace() || character == ':', "");
    hex::decode(digits).map_err(|_| "write two hex digits for each byte, with no 0x and no offsets".to_owned())
}

/// The position of a name among those of ports, filters or the like.
pub fn position(name: &str, what: &str, known: &[&str]) -> Read<usize> {
    let found = known.iter().position(|known| *known == name.trim());
    found.ok_or_else(|| format!("no {what} is named {}; {}", quote(name), suggest(name, known)))
}
