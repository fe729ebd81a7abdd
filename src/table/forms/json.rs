//! Addresses in JSON of any shape.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::translation::{Translated, Translation, bare, is_length, line_starts, lines};
use crate::table::prefixes::syntax::{parse, parse_word};
use crate::text::quote;

/// Its tree takes many times as much.
const MOST_BYTES: usize = 64 << 20;
/// Parts of the keys whose addresses may mean the opposite of the others.
const OPPOSITES: [&str; 4] = ["allow", "whitelist", "except", "exclude"];

/// Every string that is an address or a prefix, in one document or in one a line.
pub fn read(text: &[u8]) -> Translated {
    let Some((first, line)) =
        lines(text).next().filter(|(_, line)| line.starts_with(['{', '[']) && parse(line).is_err())
    else {
        return Ok(None);
    };
    if !text.trim_ascii_start().starts_with(&line.as_bytes()[..1]) {
        return Ok(None);
    } else if text.len() > MOST_BYTES {
        return Err((first, format!("JSON may have up to {} MiB; make a plain list of it with jq", MOST_BYTES >> 20)));
    }
    let documents: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(text).into_iter().collect();
    let documents =
        documents.map_err(|why| (why.line().max(1) as u32, format!("this is not JSON: {why}; download it again")))?;
    let mut found = Vec::new();
    documents.iter().try_for_each(|document| gather(document, &mut found)).map_err(|why| (first, why))?;
    if found.is_empty() {
        return Err((first, "this JSON has no address or prefix; check where it is downloaded from".into()));
    }
    // The strings come in the file's order, so each lies after the one before.
    let starts = line_starts(text);
    let (mut out, mut at) = (Translation::default(), 0);
    for entry in found {
        let start = entry.split(['/', '-']).next().unwrap_or(&entry).as_bytes();
        at = memchr::memmem::find(&text[at..], start).map_or(text.len(), |ahead| at + ahead + start.len());
        out.add(starts.partition_point(|start| *start < at) as u32, &entry);
    }
    Ok(Some(out))
}

/// Also one with a bad length or a remark, so that the list has its say.
fn entry(text: &str) -> Option<&str> {
    let start = text.trim().split(['/', ' ']).next()?;
    let is_prose = text.trim().contains(' ') && parse(text).is_err();
    (parse_word(start).is_ok() && !is_prose).then_some(text.trim())
}

fn gather(value: &Value, found: &mut Vec<String>) -> Result<(), String> {
    match value {
        Value::Array(all) => all.iter().try_for_each(|value| gather(value, found)),
        Value::Object(all) if all.keys().any(|key| entry(key).is_some()) => {
            found.extend(all.keys().filter_map(|key| entry(key)).map(String::from));
            Ok(())
        }
        Value::Object(all) => gather_members(all, found),
        _ => {
            found.extend(value.as_str().and_then(entry).map(String::from));
            Ok(())
        }
    }
}

fn gather_members(all: &Map<String, Value>, found: &mut Vec<String>) -> Result<(), String> {
    let both = |one: &String, other: &String| {
        Err(format!("the keys {} and {} could both be the list; pick one with jq", quote(one), quote(other)))
    };
    let length = all.iter().find(|(key, _)| is_length(key)).map(|(_, length)| length);
    let is_opposite = |key: &String| OPPOSITES.iter().any(|word| bare(key).contains(word));
    // The last key that gave entries: a lone one of each family, and any of each meaning.
    let (mut families, mut meanings) = (HashMap::new(), HashMap::new());
    for (key, value) in all.iter().filter(|(key, _)| !is_length(key)) {
        let before = found.len();
        gather(value, found)?;
        match (&mut found[before..], value) {
            ([], _) => continue,
            ([only], Value::String(_)) => {
                if let Some(other) = families.insert(only.contains('.'), key) {
                    return both(other, key);
                } else if let Some(length) = length.filter(|length| !only.contains('/') && !length.is_null()) {
                    *only += &format!("/{}", length.to_string().trim_matches('"'));
                }
            }
            // As `nft -j` writes one.
            ([first, last], Value::Array(_)) if key == "range" => {
                *first += &format!("-{last}");
                found.pop();
            }
            _ => {}
        }
        meanings.insert(is_opposite(key), key);
    }
    meanings.get(&false).zip(meanings.get(&true)).map_or(Ok(()), |(one, other)| both(one, other))
}
