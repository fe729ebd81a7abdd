//! Tells what each filter did with a packet, and which line of its list made it do so.

use std::cell::OnceCell;

use serde::Serialize;

use super::inspector::{Judged, Step};
use crate::batch::Outcome;
use crate::config::Fallback;
use crate::engine::Plan;
use crate::filter::{Bound, Link, Slot};
use crate::signatures::RuleSet;
use crate::table::{Line, List};
use crate::text::{printable, quote};

#[derive(Serialize)]
pub struct Story {
    pub filters: Vec<Part>,
    pub verdict: String,
    /// The filter whose verdict it is. Without one, it is the default.
    pub decided_by: Option<String>,
    pub copies: Vec<String>,
    pub printf: Vec<String>,
}

/// One filter's part.
#[derive(Serialize)]
pub struct Part {
    pub name: String,
    /// "match", "next", "skipped" or "not reached".
    pub result: &'static str,
    pub would_drop: bool,
    pub rule: Option<u32>,
    pub line: Option<u32>,
    /// The rule as it is written.
    pub text: Option<String>,
    #[serde(skip)]
    place: Option<String>,
    /// Only for a filter that runs them.
    #[serde(flatten)]
    signatures: Option<Signatures>,
}

/// What a filter's signatures made of the packet.
#[derive(Serialize)]
struct Signatures {
    /// These two are those of the part's rule.
    sid: Option<u32>,
    file: Option<String>,
    alerts: Vec<Alert>,
    explanations: Vec<String>,
    #[serde(skip)]
    explained: Option<u32>,
}

#[derive(Serialize)]
struct Alert {
    sid: u32,
    message: String,
    file: String,
    line: u32,
}

impl Signatures {
    fn of(set: &RuleSet, step: &Step) -> Self {
        let alert = |&sid: &u32| {
            let about = &set.rules.iter().find(|rule| rule.id.sid == sid)?.about;
            Some(Alert {
                sid,
                message: about.message.clone(),
                file: about.file.display().to_string(),
                line: about.line,
            })
        };
        let rule = step.rule.and_then(|rule| set.rules.get(rule as usize));
        Self {
            sid: rule.map(|rule| rule.id.sid),
            file: rule.map(|rule| rule.about.file.display().to_string()),
            alerts: step.alerts.iter().filter_map(alert).collect(),
            explanations: step.explanations.clone(),
            explained: set.settings.explained,
        }
    }
}

pub struct Teller<'a> {
    plan: &'a Plan,
    /// By filter: its list's lines, once a rule has matched.
    lines: Vec<OnceCell<Vec<Line<'a>>>>,
}

impl<'a> Teller<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, lines: plan.chain.links.iter().map(|_| OnceCell::new()).collect() }
    }

    fn list(&self, filter: usize) -> Option<&'a List> {
        let slot = Slot { filter, parameter: self.plan.chain.links[filter].definition.rules? };
        if let Bound::Table(table) = &**self.plan.bindings.as_ref()?.at(slot) { Some(&table.list) } else { None }
    }

    pub fn tell(&self, judged: &Judged) -> Story {
        let decider = self.decider(judged);
        let part = |(index, step)| self.part(index, step, decider.is_some_and(|decider| decider < index));
        Story {
            filters: judged.steps.iter().enumerate().map(part).collect(),
            verdict: judged.verdict(&self.plan.config.ports),
            decided_by: decider.map(|index| self.plan.chain.links[index].name.clone()),
            copies: judged.copies(&self.plan.config.ports),
            printf: judged.printed.lines().map(str::to_owned).collect(),
        }
    }

    /// Only the last filter to see a packet can have decided, and only by matching.
    fn decider(&self, judged: &Judged) -> Option<usize> {
        let index = judged.steps.iter().rposition(|step| step.tally.seen + step.tally.matched > 0)?;
        let (tally, settings) = (judged.steps[index].tally, &self.plan.chain.links[index].settings);
        let drops_by_default = self.plan.config.default == Fallback::Drop && !self.plan.config.dry_run;
        let decided = if tally.would_drop > 0 {
            !settings.dry_run
        } else {
            tally.dropped > 0
                || settings.action.decision.is_some()
                || judged.outcome.fate != if drops_by_default { Outcome::DROP } else { Outcome::FORWARD }
                || !self.plan.chain.links[index + 1..].iter().all(has_conditions)
        };
        (tally.matched > 0 && decided).then_some(index)
    }

    fn part(&self, index: usize, step: &Step, is_decided: bool) -> Part {
        let (link, line) = (&self.plan.chain.links[index], step.line);
        let written = line.zip(self.list(index)).and_then(|(line, list)| {
            let lines = self.lines[index].get_or_init(|| list.lines().collect());
            let text = lines[lines.binary_search_by_key(&line, |ours| ours.number).ok()?].text;
            Some((list.place(line).to_string(), String::from_utf8_lossy(text).into_owned()))
        });
        let set = self.plan.signatures(index);
        let signature = set.zip(step.rule).and_then(|(set, rule)| Some(&set.rules.get(rule as usize)?.about));
        let signature =
            signature.map(|about| (format!("{}:{}", about.file.display(), about.line), about.text.to_string()));
        let (place, text) = written.or(signature).unzip();
        let line = line.map(|line| self.list(index).and_then(|list| list.locate(line)).map_or(line, |(_, own)| own));
        let result = match (step.tally.matched, step.tally.seen) {
            (1.., _) => "match",
            (_, 1..) => "next",
            _ if is_decided || !has_conditions(link) => "not reached",
            _ => "skipped",
        };
        let would_drop = step.tally.would_drop > 0;
        let signatures = set.map(|set| Signatures::of(set, step));
        Part { name: link.name.clone(), result, would_drop, rule: step.rule, line, text, place, signatures }
    }
}

fn has_conditions(link: &Link) -> bool {
    link.settings.on.is_some() || link.settings.when.is_some() || link.settings.if_mark.is_some()
}

impl Story {
    /// Rows of a label and a text.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let mut rows: Vec<_> = self.filters.iter().flat_map(Part::rows).collect();
        rows.extend(self.printf.iter().map(|line| ("printf", line.clone())));
        let by = self.decided_by.as_deref().unwrap_or("default");
        let copies =
            if self.copies.is_empty() { String::new() } else { format!("; copied to {}", self.copies.join(", ")) };
        rows.push(("verdict", format!("{}, by {by}{copies}", self.verdict)));
        rows
    }
}

impl Part {
    fn rows(&self) -> Vec<(&'static str, String)> {
        let mut rows = vec![("filter", self.sentence())];
        if let Some(Signatures { alerts, explanations, explained, .. }) = &self.signatures {
            rows.extend(self.text.clone().map(|text| ("rule", text)));
            let alert = |Alert { sid, message, file, line }: &Alert| format!("sid {sid} at {file}:{line}: {message}");
            rows.extend(alerts.iter().map(|ours| ("alert", alert(ours))));
            rows.extend(explanations.iter().map(|text| ("why", format!("sid {}: {text}", explained.unwrap_or(0)))));
        }
        rows
    }

    fn sentence(&self) -> String {
        let sid = self.signatures.as_ref().and_then(|ours| ours.sid);
        let rule = sid.map(|sid| format!(", sid {sid}")).or(self.rule.map(|rule| format!(", rule {rule}")));
        // A signature is too long to quote, and has a row of its own.
        let text = self.text.as_ref().filter(|_| sid.is_none()).map(|text| format!(": {}", quote(text)));
        let written = self.place.as_ref().map(|place| format!(" at {place}{}", text.unwrap_or_default()));
        let note = match self.result {
            "skipped" => " by its on, when or if_mark",
            _ if self.would_drop => " (would drop: a dry run)",
            _ => "",
        };
        format!("{}: {}{}{}{note}", self.name, self.result, rule.unwrap_or_default(), written.unwrap_or_default())
    }
}

/// Indented lines with their labels aligned.
pub fn indented(indent: usize, rows: &[(&str, String)]) -> String {
    rows.iter().map(|(label, text)| format!("{:indent$}{label:<10} {}\n", "", printable(text))).collect()
}

/// The first few runs of bytes in which two frames of one length differ, as "at OFFSET: OLD -> NEW".
pub fn differences(before: &[u8], after: &[u8]) -> String {
    const RUNS_SHOWN: usize = 6;
    const BYTES_SHOWN: usize = 16;
    let offsets: Vec<usize> = (0..before.len().min(after.len())).filter(|&at| before[at] != after[at]).collect();
    let mut runs = offsets.chunk_by(|first, second| first + 1 == *second);
    let show = |run: &[usize]| {
        let (shown, more) =
            (run[0]..run[0] + run.len().min(BYTES_SHOWN), if run.len() > BYTES_SHOWN { "..." } else { "" });
        format!("at {}: {}{more} -> {}{more}", run[0], hex::encode(&before[shown.clone()]), hex::encode(&after[shown]))
    };
    let shown: Vec<String> = runs.by_ref().take(RUNS_SHOWN).map(show).collect();
    shown.join("; ") + if runs.next().is_some() { "; and more" } else { "" }
}
