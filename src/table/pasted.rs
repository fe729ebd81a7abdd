//! Points to the filter `signatures` where a list of patterns or regexes has one of Suricata's or Snort's rules.

use super::image::Table;
use super::list::{Line, List, is_signature};
use crate::error::Result;

fn is_rule(line: &Line) -> bool {
    // The first test spares a long list the others.
    line.text.trim_ascii_end().ends_with(b")")
        && is_signature(line.text)
        && memchr::memmem::find(line.text, b"sid:").is_some()
}

/// Someone may be searching for the text of rules, so a list that compiles is only warned of.
pub fn point_out_rules(list: &List, entry: &str, compiled: Result<Table>) -> Result<Table> {
    let Some(Line { number, .. }) = list.lines().find(is_rule) else { return compiled };
    let advice = format!(
        "this looks like a Suricata or Snort rule, but the whole line is taken as one {entry}; \
         to run it, give it to the filter `signatures` as its argument `rules`"
    );
    compiled.inspect(|_| log::warn!("{}: {advice}", list.place(number))).map_err(|refusal| {
        let details = std::iter::once(refusal.to_string()).chain(refusal.details().iter().cloned());
        list.refuse_line(number, &advice).with_details(details.collect())
    })
}
