//! `hash_set`: hashes in hex, and fingerprints such as JA4's. Its table is a `domain_set` of names with one label.

use super::domains::{self, Entries};
use super::image::Table;
use super::list::{Line, List, Options};
use super::prefixes::syntax::check_single_lines;
use super::subject::Subject;
use crate::error::Result;
use crate::text::quote;

/// SHA-512 in hex.
const LONGEST: usize = 128;
/// Half of MD5 in hex. Anything shorter is more likely a column's heading.
const SHORTEST: usize = 16;

/// A line's first field, so that a feed's other columns do no harm.
fn entry(line: &Line) -> std::result::Result<Option<String>, String> {
    if domains::syntax::is_comment(line.text) {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(line.text);
    let first = text.trim_start_matches(['\u{feff}', ' ', '\t']).split([',', ';', ' ', '\t', '#']).next();
    let hash = first.unwrap_or_default().trim_matches(['"', '\'']).to_ascii_lowercase();
    let is_fingerprint =
        hash.contains(['_', '*']) && hash.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_*".contains(&byte));
    let has_length = (SHORTEST..=LONGEST).contains(&hash.len()) || (hash.contains('*') && hash.len() <= LONGEST);
    if has_length && (is_fingerprint || hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        return Ok(Some(hash));
    }
    Err(format!("{} is not a hash; start each line with one in hex, or with a JA4, and a heading with #", quote(hash)))
}

pub fn compile(list: &List, _: &Options) -> Result<Table> {
    check_single_lines(list)?;
    list.check_size(domains::MAX_DOMAINS, |line| !domains::syntax::is_comment(line.text))?;
    let mut entries = Entries::default();
    list.read_each(|line| {
        entry(&line)?.inspect(|hash| entries.add(hash, line.number));
        Ok(())
    })?;
    domains::lay_out(list, entries, false)
}

pub fn plain_entries(line: &Line) -> Vec<String> {
    entry(line).into_iter().flatten().collect()
}

pub fn count_entries(line: Line, _: &Options) -> std::result::Result<usize, String> {
    entry(&line).map(|entry| entry.iter().count())
}

pub fn covers(line: &Line, subject: &Subject, _: &Options) -> bool {
    let (Ok(Some(hash)), Subject::Name(name)) = (entry(line), subject) else { return false };
    !name.contains('.') && domains::label_matches(&hash, name)
}
