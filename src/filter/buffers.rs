//! The contents of input and state buffers: inline, or from a file.

use std::path::Path;

use toml::Value;

use super::number::Numeric;
use super::value::Bound;
use crate::error::{Place, Result};
use crate::table::List;
use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 30;

/// The buffer that a parameter asks for.
pub struct Wanted {
    pub numeric: Option<Numeric>,
    pub element_size: usize,
    /// Its declared length.
    pub least: u64,
    pub is_state: bool,
}

impl Wanted {
    pub fn bind(&self, value: &Value, folder: &Path, place: &Place) -> Result<Bound> {
        let element_size = self.element_size.max(1);
        let (initial, elements) = match value {
            Value::Integer(length @ 0..) if self.is_state => (Vec::new(), *length as u64),
            _ => {
                let initial = self.contents(value, folder, place)?;
                if initial.len() % element_size != 0 {
                    let len = initial.len();
                    return Err(place.invalid(format!("{len} bytes are not whole elements; each takes {element_size}")));
                }
                let elements = (initial.len() / element_size) as u64;
                (initial, elements)
            }
        };
        if elements < self.least {
            let least = self.least;
            return Err(place.invalid(format!("{elements} elements are too few; the filter needs at least {least}")));
        }
        Ok(Bound::Buffer { initial, elements, element_size })
    }

    fn contents(&self, value: &Value, folder: &Path, place: &Place) -> Result<Vec<u8>> {
        let form = value.as_table().filter(|table| table.len() == 1).and_then(|table| table.iter().next());
        let form = form.and_then(|(key, value)| Some((key.as_str(), value.as_str()?)));
        match (value, form, self.numeric) {
            (Value::Array(numbers), _, Some(numeric)) => {
                let mut bytes = Vec::new();
                for (number, entry) in numbers.iter().zip(1..) {
                    numeric.encode(number, &mut bytes).map_err(|why| place.invalid(format!("entry {entry}: {why}")))?;
                }
                Ok(bytes)
            }
            // Text read as raw words would be silently wrong, and raw words read as text fail loudly.
            (Value::String(path), _, Some(numeric)) if numeric.size() > 1 && !is_raw(path) => {
                read_numbers(numeric, &folder.join(path), place)
            }
            (_, Some(("numbers", path)), Some(numeric)) => read_numbers(numeric, &folder.join(path), place),
            (Value::String(path), ..) => read_raw(&folder.join(path), place),
            (_, Some(("raw", path)), _) => read_raw(&folder.join(path), place),
            (_, Some(("text", text)), _) => Ok(text.as_bytes().to_vec()),
            (_, Some(("hex", digits)), _) => hex::decode(digits.replace([' ', ':', '\n'], ""))
                .map_err(|_| place.invalid("write two hex digits for each byte")),
            _ => Err(place.invalid("give a list of numbers, a file's name, { text = \"...\" } or { hex = \"...\" }")),
        }
    }
}

fn is_raw(path: &str) -> bool {
    [".bin", ".raw", ".dat"].iter().any(|ending| path.to_lowercase().ends_with(ending))
}

fn read_raw(path: &Path, place: &Place) -> Result<Vec<u8>> {
    text::read_binary(path, MAX_FILE_BYTES).map_err(|error| {
        place.invalid(format!("cannot read {}: {error}; name a file, or write {{ text = \"...\" }}", path.display()))
    })
}

/// Numbers between spaces, commas and line ends. `#` starts a comment.
fn read_numbers(numeric: Numeric, path: &Path, place: &Place) -> Result<Vec<u8>> {
    let list = List::read(path, place)?;
    let mut bytes = Vec::new();
    for line in list.lines() {
        let text = String::from_utf8_lossy(line.text);
        let words = text.split('#').next().unwrap_or_default().split([' ', '\t', ',']);
        for word in words.filter(|word| !word.is_empty()) {
            numeric.encode(&Value::String(word.to_owned()), &mut bytes).map_err(|why| {
                list.refuse_line(line.number, format!("{why} (for a file of raw bytes, write {{ raw = \"FILE\" }})"))
            })?;
        }
    }
    Ok(bytes)
}
