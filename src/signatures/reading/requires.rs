//! Reads `requires`, by which a rule says what engine it is for.

use super::skip::{Cause, Parsed};
use super::text::{name_and_value, words};
use crate::text::quote;

/// The Suricata whose behaviour is followed.
const VERSION: [u32; 3] = [8, 0, 9];
const FEATURES: [&str; 2] = ["ja3", "ja4"];

pub fn requires(value: &str, is_keyword: impl Fn(&str) -> bool) -> Parsed {
    words(value).try_for_each(|demand| {
        let (kind, name) =
            demand.strip_prefix("version").map_or_else(|| name_and_value(demand), |rest| ("version".into(), rest));
        let is_met = match kind.as_str() {
            "version" => name.split('|').map(fits_version).collect::<Parsed<Vec<_>>>()?.contains(&true),
            "keyword" => is_keyword(name),
            "feature" => FEATURES.contains(&name),
            _ => false,
        };
        is_met.then_some(()).ok_or_else(|| Cause::Keyword.because(format!("{} is not met", quote(demand))))
    })
}

/// Bounds such as `>= 7.0.3 < 8`, of which all must hold.
fn fits_version(bounds: &str) -> Parsed<bool> {
    let (mut rest, mut fits) = (bounds.trim(), true);
    while !rest.is_empty() {
        let (operator, after) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (digits, after) = after.split_at(after.find([' ', '<', '>']).unwrap_or(after.len()));
        let mut wanted = [0; 3];
        for (part, text) in wanted.iter_mut().zip(digits.split('.')) {
            *part = text.parse().map_err(|_| "write a version such as 7.0.3")?;
        }
        fits &= match operator.trim() {
            ">=" => VERSION >= wanted,
            ">" => VERSION > wanted,
            "<=" => VERSION <= wanted,
            "<" => VERSION < wanted,
            _ => return Err("write >=, >, <= or < before a version".into()),
        };
        rest = after.trim_start();
    }
    Ok(fits)
}
