//! Reads the arguments of a filter that runs signatures, and loads its rules.

use std::sync::Arc;

use toml::Value;

use super::link::Link;
use super::number::{as_bool, as_integer, show};
use super::value::{Bound, BoundSignatures, BoundValue};
use crate::config::{Flows, one_or_many, size_value};
use crate::error::{Place, Result};
use crate::signatures::{Request, RuleSet, Selection, Settings, Source, Syntax, load};
use crate::table::is_signature;
use crate::text::quote;

const LARGEST_BODY: u64 = 1 << 30;
const DEEPEST_STREAM: u64 = 1 << 62;
const SKIPS_NAMED: usize = 20;

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(",")),
        other => other.to_string(),
    }
}

/// The rules in a text, less its comments. A rule may span lines. Empty for a text that is a path.
fn rules_in(text: &str) -> Vec<String> {
    let lines: Vec<&str> =
        text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with('#')).collect();
    let rules = lines
        .split_inclusive(|line| line.trim_end().trim_end_matches(';').ends_with(')'))
        .map(|lines| lines.join("\n"));
    let rules: Vec<String> = rules.collect();
    if rules.iter().any(|rule| is_signature(rule.as_bytes())) { rules } else { Vec::new() }
}

impl Link {
    fn setting(&self, name: &str) -> Result<(&Value, Place)> {
        let given = self.definition.parameters.iter().find(|ours| ours.name == name).map(|ours| self.given(ours));
        let missing =
            || self.settings.place.invalid(format!("a filter with signatures needs the argument {name}; add it"));
        given.and_then(|(value, place)| Some((value?, place))).ok_or_else(missing)
    }

    /// These two pass over a wrong value, which is refused when its own parameter is bound.
    fn flag(&self, name: &str) -> Result<bool> {
        Ok(as_bool(self.setting(name)?.0) == Some(true))
    }

    fn count(&self, name: &str) -> Result<Option<u32>> {
        Ok(as_integer(self.setting(name)?.0).and_then(|number| number.try_into().ok()).filter(|number| *number > 0))
    }

    /// 0 stands for the most.
    fn size(&self, name: &str, most: u64) -> Result<u64> {
        let (value, place) = self.setting(name)?;
        match size_value(value).map_err(|why| place.invalid(why))? {
            0 => Ok(most),
            size if size > most => {
                Err(place.invalid(format!("{} is too large; use at most {most} bytes, or 0", show(value))))
            }
            size => Ok(size),
        }
    }

    fn selection(&self, name: &str) -> Result<Selection> {
        let ((value, place), mut selection) = (self.setting(name)?, Selection::default());
        one_or_many(value)
            .iter()
            .try_for_each(|entry| selection.add(&text(entry)))
            .map_err(|why| place.invalid(why))?;
        Ok(selection)
    }

    fn request(&self, rules: &Value, place: &Place) -> Result<Request> {
        let mut sources = Vec::new();
        for entry in one_or_many(rules) {
            let refusal = || place.invalid("give a file, a folder or a rule in quotes, or a list of those");
            let entry = entry.as_str().ok_or_else(refusal)?;
            let written = rules_in(entry);
            sources.extend(written.is_empty().then(|| Source::Path(self.settings.folder.join(entry))));
            sources.extend(written.into_iter().map(|rule| Source::Text(rule, place.to_string().into())));
        }
        let (variables, variables_place) = self.setting("vars")?;
        let variables = variables
            .as_table()
            .ok_or_else(|| variables_place.invalid("give a table, such as { HOME_NET = \"[192.0.2.0/24]\" }"))?;
        let syntaxes = [("suricata", Syntax::Suricata), ("snort2", Syntax::Snort2), ("snort3", Syntax::Snort3)];
        let syntax = text(self.setting("syntax")?.0);
        Ok(Request {
            place: place.clone(),
            sources,
            variables: variables.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
            disable: self.selection("disable")?,
            drop: self.selection("drop")?,
            syntax: syntaxes
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(syntax.trim()))
                .map(|(_, syntax)| *syntax),
            backtrack_limit: self.count("backtrack_limit")?.unwrap_or(1),
        })
    }

    fn signature_settings(&self, flows: Flows) -> Result<Settings> {
        let [request, response] =
            ["request_body_limit", "response_body_limit"].map(|name| self.size(name, LARGEST_BODY));
        Ok(Settings {
            stream_depth: self.size("stream_depth", DEEPEST_STREAM)?,
            body_limits: [request? as usize, response? as usize],
            inspects_encrypted: self.flag("encrypted")?,
            picks_up: self.flag("midstream")?,
            is_profiled: self.flag("profile")?,
            explained: self.count("explain")?,
            flows,
        })
    }

    /// The flows of the `earlier` rules go on with these.
    pub(super) fn bind_signatures(
        &self,
        rules: &Value,
        place: &Place,
        earlier: Option<&BoundValue>,
    ) -> Result<BoundValue> {
        let settings = self.signature_settings(self.flow_limits)?;
        let set = RuleSet::new(load(self.request(rules, place)?)?, settings);
        if let Some(first) = set.skipped.first() {
            let (count, all) = (set.skipped.len(), set.skipped.len() + set.rules.len());
            if self.flag("strict")? || set.rules.is_empty() {
                let refusal = place.invalid(format!("{count} of {all} rules cannot run; mend or disable them"));
                let named = set.skipped.iter().take(if self.is_checked { count } else { SKIPS_NAMED });
                return Err(refusal.with_details(named.map(ToString::to_string).collect()));
            }
            let advice = match self.is_checked {
                true => "; mend or disable them".to_owned(),
                false => format!(", which `pktsieve check` lists; the first is {first}"),
            };
            log::warn!("{place}: {count} of {all} rules are skipped{advice}");
        } else if set.rules.is_empty() && self.flag("strict")? {
            return Err(place.invalid("there are no rules; add some, or turn strict off"));
        } else if set.rules.is_empty() {
            log::warn!("{place}: there are no rules, so nothing will match");
        }
        if let Some(sid) = set.settings.explained.filter(|_| set.explained.is_none()) {
            let why = match set.skipped.iter().find(|skipped| skipped.sid == Some(sid)) {
                Some(skipped) => format!("it is skipped: {skipped}"),
                None if set.disabled.contains(&Some(sid)) => "it is disabled; take it out of disable".into(),
                None => "no rule has it; it may be commented out".into(),
            };
            return Err(self
                .settings
                .place
                .invalid(format!("cannot explain the sid {}, as {why}", quote(sid.to_string()))));
        }
        let lineage = earlier.and_then(|earlier| Some(earlier.signatures()?.lineage.unwrap_or(earlier.id)));
        Ok(BoundValue::new(Bound::Signatures(BoundSignatures { image: set.image()?, set: Arc::new(set), lineage })))
    }
}
