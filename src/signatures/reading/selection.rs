//! The rules that `disable` or `drop` names.

use std::ops::RangeInclusive;
use std::path::Path;

use super::files::plain_name;
use crate::text::quote;

enum Selector {
    All,
    Sids(RangeInclusive<u32>),
    Class(String),
    File(String),
}

/// Each as it was written, and with whether it has named a rule.
#[derive(Default)]
pub struct Selection(Vec<(Selector, String, bool)>);

impl Selection {
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let word = text.trim().to_ascii_lowercase();
        let selector = match word.split_once(':').map_or(("", &*word), |(kind, name)| (kind.trim(), name.trim())) {
            ("", "all") => Some(Selector::All),
            ("classtype", name) => Some(Selector::Class(name.to_owned())),
            ("file" | "group", name) => Some(Selector::File(plain_name(Path::new(name)))),
            ("" | "sid" | "1", sids) => {
                let (first, last) = sids.split_once('-').unwrap_or((sids, sids));
                first
                    .trim()
                    .parse()
                    .ok()
                    .zip(last.trim().parse().ok())
                    .map(|(first, last)| Selector::Sids(first..=last))
            }
            _ => None,
        };
        let remedy = "write a sid, a range such as \"100-199\", \"classtype:NAME\", \"file:NAME.rules\" or \"all\"; for several, a list such as [1, 2]";
        self.0.push((
            selector.ok_or_else(|| format!("{} names no rules; {remedy}", quote(text)))?,
            text.to_owned(),
            false,
        ));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `file` is a [`plain_name`].
    pub(super) fn has(&mut self, sid: Option<u32>, class: &str, file: &str) -> bool {
        let mut has = false;
        for (selector, _, is_used) in &mut self.0 {
            let fits = match selector {
                Selector::All => true,
                Selector::Sids(sids) => sid.is_some_and(|sid| sids.contains(&sid)),
                Selector::Class(name) => name.eq_ignore_ascii_case(class),
                Selector::File(name) => name == file || file.strip_suffix(".rules") == Some(name),
            };
            (*is_used, has) = (*is_used || fits, has || fits);
        }
        has
    }

    pub(super) fn unused(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(.., is_used)| !is_used).map(|(_, text, _)| text.as_str())
    }
}
