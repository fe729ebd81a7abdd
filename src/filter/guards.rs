//! What a feed's file must be like to be taken.

use super::number::{as_float, as_integer, show};
use crate::table::{Kind, List, ListFile, Options};
use crate::text::{quote, suggest};

/// A list that is kept by hand may well lose most of its few entries.
const FEWEST_TO_SHRINK: usize = 100;
const BAD_LINES_NAMED: usize = 3;
const PAGE_STARTS: [&str; 6] = ["<!doctype", "<!--", "<html", "<head", "<body", "<?xml"];

pub struct Guards {
    skips_bad_lines: bool,
    pub min_entries: usize,
    max_shrink: f64,
    max_coverage: f64,
}

/// A file whose lines have been looked at.
pub struct Vetted {
    pub file: ListFile,
    entries: usize,
    /// About the first bad lines.
    pub complaints: Vec<String>,
}

impl Guards {
    pub const KEYS: [&str; 4] = ["bad_lines", "min_entries", "max_shrink", "max_coverage"];

    pub fn new(settings: &toml::Table) -> Result<Self, String> {
        let share = |key: &str| {
            let Some(value) = settings.get(key) else { return Ok(0.5) };
            let share = as_float(value).filter(|share| (0.0..=1.0).contains(share));
            share.ok_or_else(|| format!("{key}: use a share from 0 to 1, not {}", show(value)))
        };
        let min_entries = settings.get("min_entries").map_or(Ok(1), |value| {
            let count = as_integer(value).and_then(|count| count.try_into().ok());
            count.ok_or_else(|| format!("min_entries: use a whole number from 0, not {}", show(value)))
        })?;
        let word = settings.get("bad_lines").map(|value| value.as_str().map_or_else(|| show(value), str::to_lowercase));
        let skips_bad_lines = match word.as_deref().map(str::trim) {
            None | Some("refuse") => false,
            Some("skip") => true,
            Some(word) => {
                return Err(format!("bad_lines: {} is unknown; {}", quote(word), suggest(word, ["refuse", "skip"])));
            }
        };
        Ok(Self {
            skips_bad_lines,
            min_entries,
            max_shrink: share("max_shrink")?,
            max_coverage: share("max_coverage")?,
        })
    }

    /// The error says what is wrong with the file, and how to take it all the same.
    pub fn vet(&self, mut file: ListFile, kind: &Kind, options: &Options) -> Result<Vetted, String> {
        let start = file.text.trim_ascii_start();
        if PAGE_STARTS
            .iter()
            .any(|tag| start.get(..tag.len()).is_some_and(|it| it.eq_ignore_ascii_case(tag.as_bytes())))
        {
            return Err("is a web page, not a list; check where it is downloaded from".into());
        }
        if !start.is_empty() && start.trim_ascii_end().iter().all(|byte| *byte == 0) {
            return Err("has only NUL bytes, as a crash or a full disk leaves; download it again".into());
        }
        file.skipped.clear();
        let (list, mut entries, mut complaints) = (List::from(file.clone()), 0, Vec::new());
        for line in list.lines() {
            match (kind.count_entries)(line, options) {
                Ok(count) => entries += count,
                Err(complaint) => {
                    // Compiling refuses those that stay.
                    file.skipped.extend(self.skips_bad_lines.then_some(line.number));
                    if complaints.len() < BAD_LINES_NAMED {
                        complaints.push(list.refuse_line(line.number, complaint).to_string());
                    }
                }
            }
            if entries > kind.limit {
                return Ok(Vetted { file, entries, complaints });
            }
        }
        if entries < self.min_entries {
            let (least, why) = (self.min_entries, complaints.first().map(|first| format!(" ({first})")));
            let why = why.unwrap_or_default();
            return Err(format!(
                "has {entries} {}{why}; if that is right, lower min_entries from {least}",
                kind.entries
            ));
        }
        match kind.coverage.map(|coverage| coverage(&list)).filter(|share| *share > self.max_coverage) {
            Some(share) => Err(format!(
                "covers {:.0}% of all {}; if that is right, raise max_coverage",
                100.0 * share,
                kind.entries
            )),
            None => Ok(Vetted { file, entries, complaints }),
        }
    }

    pub fn check_shrinking(&self, fresh: Vetted, earlier: Option<&Vetted>) -> Result<Vetted, String> {
        let (now, before) = (fresh.entries, earlier.map_or(0, |earlier| earlier.entries));
        if before >= FEWEST_TO_SHRINK && before.saturating_sub(now) as f64 > self.max_shrink * before as f64 {
            return Err(format!("has shrunk from {before} entries to {now}; if that is right, raise max_shrink"));
        }
        Ok(fresh)
    }
}
