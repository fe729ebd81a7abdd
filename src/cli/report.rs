//! The summary of a run, for people and as JSON.

use std::time::Duration;

use indexmap::IndexMap;
use indicatif::{DecimalBytes, HumanCount};

use super::terminal::{self, table};
use crate::engine::summary::{DaemonSummary, EveSummary, RuleHits, SignatureSummary, State, Summary};
use crate::engine::{Answers, FilterCounters};
use crate::error::Result;
use crate::signatures::RuleCost;
use crate::text::{per_second, printable};

const BUSIEST_RULES: usize = 5;
const TALKERS: usize = 10;
/// In characters. One long message would widen a whole table.
const LONGEST_MESSAGE: usize = 80;

pub struct Report(pub Summary);

impl Report {
    /// JSON goes to stdout. Text goes to stderr, as packets may be on stdout.
    pub fn show(&self, as_json: bool) -> Result<()> {
        if as_json {
            return terminal::print_json(&serde_json::json!(self.0));
        }
        terminal::to_stderr(&self.text());
        Ok(())
    }

    pub fn text(&self) -> String {
        let Summary { ports, filters, .. } = &self.0;
        let mut text = self.totals();
        if ports.values().any(|port| port.received + port.sent + port.copies > 0) {
            let rows = ports.iter().map(|(name, port)| {
                row(name, &[port.received, port.forwarded, port.dropped, port.lost, port.sent, port.copies])
            });
            text += "\n";
            text += &table(&["port", "received", "forwarded", "dropped", "lost", "sent", "copies"], 1, rows);
        }
        if !filters.is_empty() {
            let rows = filters.iter().map(|(name, filter)| {
                let counts = filter.counts;
                row(name, &[counts.seen, counts.matched, counts.dropped, counts.would_drop])
            });
            text += "\n";
            text += &table(&["filter", "seen", "matched", "dropped", "would drop"], 1, rows);
        }
        let busiest = filters.iter().flat_map(|(name, filter)| {
            let rules = filter.rules.iter().take(BUSIEST_RULES);
            rules.map(move |rule| row(&format!("{name}, {}", rule_name(rule)), &[rule.hits]))
        });
        if filters.values().any(|filter| !filter.rules.is_empty()) {
            text += "\n";
            text += &table(&["busiest rules", "hits"], 1, busiest);
        }
        text + &self.signatures() + &self.state()
    }

    fn signatures(&self) -> String {
        let mut text = String::new();
        for (name, filter) in &self.0.filters {
            let Some(rules) = &filter.signatures else { continue };
            text += &format!("\n{}: {}\n", printable(name), rule_counts(rules));
            if !rules.profile.is_empty() {
                let cost = |rule: &RuleCost| {
                    let counts = row(&signature_name(rule.sid, &rule.message), &[rule.tries, rule.matches]);
                    [counts, vec![format!("{:.3}", rule.seconds * 1e3)]].concat()
                };
                text += &table(&["dearest rules", "tries", "matches", "ms"], 1, rules.profile.iter().map(cost));
            }
        }
        text
    }

    fn totals(&self) -> String {
        let (total, seconds) = (&self.0.total, self.0.seconds.max(1e-9));
        let mut text = format!(
            "received   {} packets, {}, in {seconds:.3} s ({}, {})\nforwarded  {}\ndropped    {}\n",
            HumanCount(total.received),
            DecimalBytes(total.bytes),
            per_second(total.received as f64 / seconds, "pps"),
            per_second(total.bytes as f64 * 8.0 / seconds, "b/s"),
            HumanCount(total.forwarded),
            HumanCount(total.dropped),
        );
        if total.offloaded > 0 {
            text += &format!("offloaded  {} (forwarded or dropped by the kernel)\n", HumanCount(total.offloaded));
        }
        if total.unjudged > 0 {
            text += &format!("unjudged   {} (forwarded by on_failure)\n", HumanCount(total.unjudged));
        }
        if self.0.dry_run {
            text += &format!("would drop {} (dry run)\n", HumanCount(self.0.would_drop));
        }
        text += &format!("lost       {}\n", with_causes(total.lost, &total.lost_by_cause));
        let unread = &self.0.unread;
        if unread.inner > 0 {
            text += &format!("unopened   {} (tunnels and aggregates)\n", HumanCount(unread.inner));
        }
        if unread.no_ip > 0 {
            text += &format!(
                "no IP      {}\n",
                with_causes(unread.no_ip, &unread.no_ip_by_kind.clone().into_iter().collect())
            );
        }
        if unread.cut > 0 {
            text += &format!("cut short  {} (by the capture)\n", HumanCount(unread.cut));
        }
        if total.copies + total.copies_lost > 0 {
            let lost = with_causes(total.copies_lost, &total.copies_lost_by_cause);
            text += &format!("copies     {}, and lost {lost}\n", HumanCount(total.copies));
        }
        for (name, FilterCounters { answers, .. }) in self.0.filters.iter().map(|(name, filter)| (name, filter.counts))
        {
            let [(_, sent), unsent @ ..] = answers.by_fate();
            let unsent = unsent.into_iter().map(|(cause, count)| (cause.to_owned(), count)).collect();
            if answers != Answers::default() {
                let unsent = with_causes(answers.limited + answers.withheld + answers.failed, &unsent);
                text += &format!("answered   {} by {}, and not {unsent}\n", HumanCount(sent), printable(name));
            }
        }
        text += &format!("cpu time   {:.3} s, the start included\n", self.0.cpu_seconds);
        text + &self.0.daemon.as_ref().map(daemon_lines).unwrap_or_default()
    }

    fn state(&self) -> String {
        let (mut text, mut statistics) = (String::new(), Vec::new());
        for (filter, summary) in &self.0.filters {
            for (name, state) in &summary.state {
                let name = format!("{filter}.{name}");
                match state {
                    // It has many, most of them for what is rare.
                    State::Statistic(0) if summary.signatures.is_some() => {}
                    State::Statistic(sum) => statistics.push(row(&name, &[*sum])),
                    State::Talkers(talkers) if talkers.is_empty() => {}
                    State::Talkers(talkers) => {
                        let rows = talkers.iter().take(TALKERS).map(|talker| row(&talker.address, &[talker.count]));
                        text += &format!("\n{}", table(&[&name, "count"], 1, rows));
                    }
                }
            }
        }
        if !statistics.is_empty() {
            text += &format!("\n{}", table(&["statistic", "count"], 1, statistics));
        }
        text
    }
}

/// How many rules run, and why the others do not.
pub fn rule_counts(SignatureSummary { loaded, disabled, skipped, .. }: &SignatureSummary) -> String {
    let causes: IndexMap<String, u64> = skipped.iter().map(|(cause, count)| (cause.clone(), *count as u64)).collect();
    let (mut text, skipped) = (format!("rules loaded {}", HumanCount(*loaded as u64)), causes.values().sum());
    if *disabled > 0 {
        text += &format!(", disabled {}", HumanCount(*disabled as u64));
    }
    if skipped > 0 {
        text += &format!(", skipped {}", with_causes(skipped, &causes));
    }
    text
}

fn rule_name(rule: &RuleHits) -> String {
    let message = rule.message.as_deref().unwrap_or_default();
    let name = rule.file.as_deref().and_then(|file| file.rsplit('/').next());
    let place = name.map_or("line ".to_owned(), |name| printable(name) + ":");
    let entry = printable(rule.entry.as_deref().unwrap_or_default());
    let entry = || format!("{place}{} {}", rule.line, console::truncate_str(&entry, LONGEST_MESSAGE, "..."));
    rule.sid.map_or_else(entry, |sid| signature_name(sid, message))
}

fn signature_name(sid: u32, message: &str) -> String {
    format!("sid {sid} {}", console::truncate_str(&printable(message), LONGEST_MESSAGE, "..."))
}

fn daemon_lines(daemon: &DaemonSummary) -> String {
    let latency = |share| match daemon.measures.latency_seconds.quantile(share)? {
        f64::INFINITY => Some("over 1s".to_owned()),
        bound => Some(format!("within {:?}", Duration::try_from_secs_f64(bound).ok()?)),
    };
    let latency = latency(0.5).zip(latency(0.99)).map(|(half, most)| format!("latency    50% {half}, 99% {most}\n"));
    let EveSummary { written, lost, lost_by_cause } = &daemon.eve;
    let eve = (written + lost > 0).then(|| {
        format!("eve log    {} records, and lost {}\n", HumanCount(*written), with_causes(*lost, lost_by_cause))
    });
    format!(
        "{}{}device     {} (failures: {})\nreloads    {} (failed: {})\n",
        eve.unwrap_or_default(),
        latency.unwrap_or_default(),
        printable(&daemon.problem.iter().fold(daemon.state.clone(), |state, problem| format!("{state}: {problem}"))),
        daemon.device_failures,
        daemon.reloads,
        daemon.failed_reloads,
    )
}

fn row(name: &str, counts: &[u64]) -> Vec<String> {
    std::iter::once(name.to_owned()).chain(counts.iter().map(|&count| HumanCount(count).to_string())).collect()
}

fn with_causes(total: u64, causes: &IndexMap<String, u64>) -> String {
    let causes = causes.iter().filter(|(_, count)| **count > 0).map(|(cause, count)| format!("{cause} {count}"));
    if total == 0 { "0".to_owned() } else { format!("{total} ({})", causes.collect::<Vec<_>>().join(", ")) }
}
