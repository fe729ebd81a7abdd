//! What `top` shows: the change between two of the daemon's summaries.

use std::collections::HashMap;
use std::time::Duration;

use console::style;

use super::layout::{Row, Table, alarm};
use crate::engine::Histogram;
use crate::engine::summary::{DaemonSummary, FilterSummary, PortSummary, RuleHits, Summary};
use crate::text::{per_second, printable};

/// Stands for a rate that is not known yet.
const UNKNOWN: &str = "-";

pub struct View<'a> {
    now: &'a Summary,
    before: Option<&'a Summary>,
}

impl<'a> View<'a> {
    pub fn new(now: &'a Summary, before: Option<&'a Summary>) -> Self {
        // A daemon's start-up time tells it from the one before.
        let is_same_run =
            |before: &&Summary| before.startup_seconds == now.startup_seconds && before.seconds < now.seconds;
        Self { now, before: before.filter(is_same_run) }
    }

    /// `None` without an earlier count, or if a reload has set the count back.
    fn rate(&self, now: u64, before: Option<u64>) -> Option<f64> {
        Some(now.checked_sub(before?)? as f64 / (self.now.seconds - self.before?.seconds))
    }

    fn total_rate(&self, count: fn(&PortSummary) -> u64) -> Option<f64> {
        self.rate(count(&self.now.total), self.before.map(|before| count(&before.total)))
    }

    /// The growth of a sum of seconds, as a share of the time that passed.
    fn load(&self, seconds: impl Fn(&Summary) -> Option<f64>) -> String {
        let share =
            |before: &Summary| Some((seconds(self.now)? - seconds(before)?) / (self.now.seconds - before.seconds));
        percent(self.before.and_then(share))
    }

    /// The values that a histogram has gained.
    fn recent(&self, pick: fn(&DaemonSummary) -> &Histogram) -> Option<Histogram> {
        let (now, before) = (pick(self.now.daemon.as_ref()?), pick(self.before?.daemon.as_ref()?));
        let counts = now.counts.iter().zip(&before.counts).map(|(now, before)| now.saturating_sub(*before)).collect();
        Some(Histogram { bounds: now.bounds.clone(), counts, sum: now.sum - before.sum })
    }

    pub fn headlines(&self) -> Vec<String> {
        let Summary { device, daemon, dry_run, seconds, .. } = self.now;
        let state = daemon.as_ref().map_or("running", |daemon| &daemon.state);
        let uptime = humantime::format_duration(Duration::from_secs(*seconds as u64));
        let state = alarm(printable(state), state != "judging");
        let mut lines = vec![format!("{} {state}, up {uptime}, on {}", style("pktsieve").bold(), printable(device))];

        let shown = |rate: Option<f64>, unit| rate.map_or(UNKNOWN.into(), |rate| per_second(rate, unit));
        let packets = |count| shown(self.total_rate(count), "pps");
        let grows = |count| self.total_rate(count).is_some_and(|rate| rate > 0.0);
        lines.push(format!(
            "received {} ({})   dropped {}   {}",
            packets(|total| total.received),
            shown(self.total_rate(|total| total.bytes).map(|bytes| bytes * 8.0), "b/s"),
            packets(|total| total.dropped),
            alarm(format!("lost {}", packets(|total| total.lost)), grows(|total| total.lost)),
        ));
        lines.push(self.timing());

        let mut notices = Vec::new();
        if grows(|total| total.unjudged) {
            notices.push(format!("{} pass unjudged", packets(|total| total.unjudged)));
        }
        if let Some(daemon) = daemon {
            notices.extend(daemon.last_reload_failed.then(|| "the last reload failed".into()));
            notices.extend((daemon.eve.lost > 0).then(|| format!("alerts not logged: {}", daemon.eve.lost)));
            notices
                .extend((daemon.device_failures > 0).then(|| format!("device failures: {}", daemon.device_failures)));
        }
        notices.extend(dry_run.then(|| "dry run: nothing is dropped".into()));
        lines.extend((!notices.is_empty()).then(|| alarm(notices.join("; "), true)));
        lines
    }

    fn timing(&self) -> String {
        let latency = self.recent(|daemon| &daemon.measures.latency_seconds);
        let within = |share| {
            let latency = latency.as_ref()?;
            let (bound, last) = (latency.quantile(share)?, *latency.bounds.last()?);
            let time = Duration::try_from_secs_f64(bound.min(last)).ok()?;
            Some(format!("{}{time:?}", if bound > last { '>' } else { '≤' }))
        };
        let [median, tail] = [0.5, 0.99].map(|share| within(share).unwrap_or(UNKNOWN.into()));
        let fill = self.recent(|daemon| &daemon.measures.batch_fill);
        // The daemon times its device only while it serves metrics.
        let is_timed = self.now.daemon.as_ref().is_some_and(|daemon| daemon.measures.device_seconds.kernel > 0.0);
        format!(
            "latency p50 {median}  p99 {tail}   batch fill {}   kernels {}   cpu {}",
            percent(fill.map(|fill| fill.sum / fill.counts.iter().sum::<u64>() as f64)),
            self.load(|summary| Some(summary.daemon.as_ref().filter(|_| is_timed)?.measures.device_seconds.kernel)),
            self.load(|summary| Some(summary.cpu_seconds)),
        )
    }

    pub fn tables(&self) -> [Table; 4] {
        [self.ports(), self.losses(), self.filters(), self.rules()]
    }

    fn ports(&self) -> Table {
        let row = |(name, now): (&String, &PortSummary)| {
            let before = self.before.and_then(|before| before.ports.get(name));
            let rate = |count: fn(&PortSummary) -> u64| self.rate(count(now), before.map(count));
            let (bits, lost) = (rate(|port| port.bytes).map(|bytes| bytes * 8.0), rate(|port| port.lost));
            let sent = rate(|port| port.sent + port.copies);
            let rates = [rate(|port| port.received), rate(|port| port.dropped), lost, bits, sent];
            Row { name: name.clone(), numbers: rates.map(short).into(), is_alarming: lost > Some(0.0) }
        };
        let headings = &["port", "in/s", "dropped/s", "lost/s", "bits in/s", "out/s"];
        Table { headings, rows: self.now.ports.iter().map(row).collect() }
    }

    fn losses(&self) -> Table {
        let causes = |summary: &Summary| -> Vec<(String, u64)> {
            let PortSummary { lost_by_cause, copies_lost_by_cause, .. } = &summary.total;
            let copies = copies_lost_by_cause.iter().map(|(cause, &count)| (format!("{cause} (copies)"), count));
            lost_by_cause.clone().into_iter().chain(copies).collect()
        };
        let before: HashMap<String, u64> = self.before.map(causes).into_iter().flatten().collect();
        let met = causes(self.now).into_iter().filter(|(_, count)| *count > 0);
        let counted = met.map(|(cause, count)| (self.rate(count, before.get(&cause).copied()), count, cause));
        Table { headings: &["loss", "lost/s", "total"], rows: busiest_first(counted.collect(), true) }
    }

    fn filters(&self) -> Table {
        let row = |(name, now): (&String, &FilterSummary)| {
            let before = self.before.and_then(|before| before.filters.get(name));
            let rate = |count: fn(&FilterSummary) -> u64| self.rate(count(now), before.map(count));
            let numbers = [
                rate(|filter| filter.counts.seen),
                rate(|filter| filter.counts.matched),
                rate(|filter| filter.counts.dropped),
                rate(|filter| filter.counts.would_drop),
                Some(now.counts.matched as f64),
            ];
            Row { name: name.clone(), numbers: numbers.map(short).into(), is_alarming: false }
        };
        let headings = &["filter", "seen/s", "matched/s", "dropped/s", "dry run/s", "matches"];
        Table { headings, rows: self.now.filters.iter().map(row).collect() }
    }

    fn rules(&self) -> Table {
        let mut counted = Vec::new();
        for (name, now) in &self.now.filters {
            let before = self.before.and_then(|before| before.filters.get(name)).map(|before| &before.rules);
            // A signature's count outlasts a reload that moves it.
            let key = |rule: &RuleHits| rule.sid.map_or(rule.rule, |sid| sid as usize);
            let hits: HashMap<usize, u64> = before.into_iter().flatten().map(|rule| (key(rule), rule.hits)).collect();
            // The daemon cuts long lists short. Only one that has since grown was surely whole.
            let unlisted = before.filter(|rules| rules.len() < now.rules.len()).map(|_| 0);
            counted.extend(now.rules.iter().map(|rule| {
                let rate = self.rate(rule.hits, hits.get(&key(rule)).copied().or(unlisted));
                // The column is too narrow for a filter's name beside a message.
                let signature = rule.sid.zip(rule.message.as_ref()).map(|(sid, message)| format!("{sid} {message}"));
                let list = rule.file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or(name);
                let entry = rule.entry.as_ref().map(|entry| format!("{entry} ({list})"));
                (rate, rule.hits, signature.or(entry).unwrap_or_else(|| format!("{list}:{}", rule.line)))
            }));
        }
        Table { headings: &["rule", "hits/s", "total"], rows: busiest_first(counted, false) }
    }
}

/// From each one's rate, total and name.
fn busiest_first(mut counted: Vec<(Option<f64>, u64, String)>, growth_alarms: bool) -> Vec<Row> {
    counted.sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)).then(b.1.cmp(&a.1)));
    let row = |(rate, total, name)| Row {
        name,
        numbers: vec![short(rate), short(Some(total as f64))],
        is_alarming: growth_alarms && rate > Some(0.0),
    };
    counted.into_iter().map(row).collect()
}

fn short(number: Option<f64>) -> String {
    match number {
        None => UNKNOWN.into(),
        Some(number) if number == 0.0 || (10.0..1000.0).contains(&number) || number < 10.0 && number.fract() == 0.0 => {
            format!("{number:.0}")
        }
        Some(number) => per_second(number, "").replace(' ', ""),
    }
}

fn percent(share: Option<f64>) -> String {
    share.filter(|share| share.is_finite()).map_or(UNKNOWN.into(), |share| format!("{:.0}%", share * 100.0))
}
