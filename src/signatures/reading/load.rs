//! Reads all of a filter's rules.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;

use super::draft::{Syntax, small_number};
use super::files::{Files, Kind, Source, Text, plain_name};
use super::header::Sets;
use super::parse::{Origin, parse};
use super::selection::Selection;
use super::skip::{Cause, Skip, Skipped};
use super::text::{entries, options_of};
use super::threshold_file;
use crate::error::{Place, Result};
use crate::signatures::rule::{Action, Id, Rule};
use crate::text::quote;

const MOST_RULES: usize = 1_000_000;

pub struct Request {
    pub place: Place,
    pub sources: Vec<Source>,
    pub variables: Vec<(String, String)>,
    pub disable: Selection,
    pub drop: Selection,
    /// `None` goes by what each file looks like.
    pub syntax: Option<Syntax>,
    pub backtrack_limit: u32,
}

#[derive(Default)]
pub struct Loaded {
    pub rules: Vec<Rule>,
    pub skipped: Vec<Skipped>,
    /// The sids of those that `disable` names.
    pub disabled: Vec<Option<u32>>,
    /// Has been fed all that the rules were read from.
    pub sources: DefaultHasher,
    places: HashMap<Id, usize>,
}

pub fn load(mut request: Request) -> Result<Loaded> {
    let place = request.place.clone();
    let mut sets = Sets::new(&request.variables).map_err(|why| place.invalid(format!("vars: {why}")))?;
    let files = Files::read(&request.sources).map_err(|why| place.invalid(why))?;
    let of = |kind| files.texts.iter().filter(move |text| text.kind == kind);
    let mut loaded = Loaded::default();
    (&request.variables, request.syntax.map(|syntax| syntax as u8), request.backtrack_limit).hash(&mut loaded.sources);
    files.texts.iter().for_each(|text| text.bytes.hash(&mut loaded.sources));
    for text in of(Kind::Rules) {
        loaded.add_file(text, &mut request, &mut sets)?;
    }
    let classes: HashMap<_, _> = of(Kind::Classes)
        .flat_map(|text| entries(&text.bytes, |_, _| false))
        .filter_map(|(_, line)| class(&line))
        .collect();
    for about in loaded.rules.iter_mut().map(|rule| &mut rule.about) {
        let (category, priority) =
            classes.get(&about.class).map_or((&about.class, None), |(text, rank)| (text, Some(*rank)));
        (about.category, about.priority) = (category.clone(), about.priority.or(priority));
    }
    for text in of(Kind::Thresholds) {
        for (number, line) in entries(&text.bytes, |_, _| false) {
            threshold_file::apply(&String::from_utf8_lossy(&line), &mut loaded.rules, &loaded.places, &mut sets)
                .map_err(|skip| Place::line(&text.path, number as usize).invalid(skip.why))?;
        }
    }
    for (name, selection) in [("disable", &request.disable), ("drop", &request.drop)] {
        let unused: Vec<&str> = selection.unused().collect();
        if let Some(first) = unused.first() {
            log::warn!("{place}: {} entries of {name} name no rule, such as {}", unused.len(), quote(first));
        }
    }
    for (name, _) in request.variables.iter().filter(|(name, _)| sets.is_stranger(name)) {
        log::warn!("{place}: no rule uses the variable {}; check its spelling", quote(name));
    }
    Ok(loaded)
}

/// A line of `classification.config`: the name, then the description and the priority.
fn class(line: &[u8]) -> Option<(String, (String, u8))> {
    let line = String::from_utf8_lossy(line);
    let (name, rest) = line.split_once(':')?.1.split_once(',')?;
    let (description, priority) = rest.rsplit_once(',')?;
    Some((name.trim().to_ascii_lowercase(), (description.trim().to_owned(), priority.trim().parse().ok()?)))
}

/// Snort 3 lets a rule span lines with no backslash.
fn is_open(rule: &[u8], next: &[u8]) -> bool {
    let starts_rule = |text: &[u8]| {
        let word = text.split(u8::is_ascii_whitespace).next().unwrap_or_default();
        str::from_utf8(word).is_ok_and(|word| word.parse::<Action>().is_ok())
    };
    !rule.ends_with(b")") && !rule.ends_with(b");") && starts_rule(rule) && !starts_rule(next)
}

fn is_snort_3(rule: &str) -> bool {
    options_of(rule).any(|(name, value)| match name {
        "content" => {
            !value.ends_with('"') && value.rsplit('"').next().is_some_and(|rest| rest.trim_start().starts_with(','))
        }
        _ => ["service", "bufferlen", "raw_data"].contains(&name),
    })
}

impl Loaded {
    fn add_file(&mut self, text: &Text, request: &mut Request, sets: &mut Sets) -> Result<()> {
        let (entries, name) = (entries(&text.bytes, is_open), plain_name(&text.path));
        if self.rules.len() + self.skipped.len() + entries.len() > MOST_RULES {
            return Err(request
                .place
                .invalid(format!("there are more than {MOST_RULES} rules; split them among several filters")));
        }
        // Many of Snort 3's rules look like Snort 2's and mean something else, so their neighbours decide.
        let marks: Vec<bool> = entries.iter().map(|(_, rule)| str::from_utf8(rule).is_ok_and(is_snort_3)).collect();
        let is_all_snort_3 = 2 * marks.iter().filter(|mark| **mark).count() > marks.len();
        for ((line, bytes), is_marked) in entries.iter().zip(marks) {
            let rule = String::from_utf8_lossy(bytes);
            let value = |wanted: &str| {
                options_of(&rule).find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
            };
            let sid = || value("sid").and_then(|sid| small_number(sid).ok());
            if !request.disable.is_empty() && request.disable.has(sid(), value("classtype").unwrap_or_default(), &name)
            {
                self.disabled.push(sid());
                continue;
            }
            let syntax =
                request.syntax.unwrap_or(if is_marked || is_all_snort_3 { Syntax::Snort3 } else { Syntax::Suricata });
            let origin = Origin { file: &text.path, line: *line, syntax, backtrack_limit: request.backtrack_limit };
            let parsed =
                str::from_utf8(bytes).map_err(|_| Skip::from("the rule is not UTF-8; write other bytes in hex"));
            match parsed.and_then(|rule| parse(rule, &origin, sets)) {
                Ok(mut rule) => {
                    // A rule that only sets a bit for another matches innocent traffic.
                    let is_named = request.drop.has(Some(rule.id.sid), &rule.about.class, &name);
                    if is_named && rule.action == Action::Alert && !rule.is_silent {
                        rule.action = Action::Drop;
                    }
                    self.add(rule);
                }
                Err(skip) => self.skipped.push(Skipped { file: Arc::clone(&text.path), line: *line, sid: sid(), skip }),
            }
        }
        Ok(())
    }

    /// Of two with one sid, the higher revision stays, or else the first.
    fn add(&mut self, mut rule: Rule) {
        let kept = match self.places.entry(rule.id) {
            Entry::Vacant(place) => {
                place.insert(self.rules.len());
                return self.rules.push(rule);
            }
            Entry::Occupied(place) => &mut self.rules[*place.get()],
        };
        if rule.about.rev > kept.about.rev {
            std::mem::swap(kept, &mut rule);
        }
        let skip = Cause::Duplicate.because(format!(
            "the rule at {}:{} has this sid too",
            kept.about.file.display(),
            kept.about.line
        ));
        self.skipped.push(Skipped { file: rule.about.file, line: rule.about.line, sid: Some(rule.id.sid), skip });
    }
}
