//! Everything that a run has counted, by name. Its JSON form is what `--json` prints.

use std::cmp::Reverse;
use std::time::Duration;

use indexmap::IndexMap;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::buffers::Buffers;
use super::counters::{Counters, FilterCounters, PortCounters};
use super::lists::ListSummary;
use super::measures::Measures;
use super::plan::Plan;
use super::unread::UnreadSummary;
use crate::batch::RuleOrigin;
use crate::filter::records::{self, Record, Talker};
use crate::filter::{Chain, Role, Slot};
use crate::flow::Staged;
use crate::port::Losses;
use crate::process::cpu_seconds;
use crate::signatures::{Cause, RuleCost, RuleSet};

const MOST_TALKERS: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub total: PortSummary,
    pub dry_run: bool,
    pub would_drop: u64,
    #[serde(default)]
    pub unread: UnreadSummary,
    pub seconds: f64,
    pub startup_seconds: f64,
    /// Of the whole process, its start included.
    pub cpu_seconds: f64,
    pub device: String,
    pub devices: Vec<DeviceSummary>,
    pub ports: IndexMap<String, PortSummary>,
    pub filters: IndexMap<String, FilterSummary>,
    #[serde(flatten)]
    pub daemon: Option<DaemonSummary>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PortSummary {
    pub received: u64,
    pub forwarded: u64,
    pub unjudged: u64,
    #[serde(default)]
    pub offloaded: u64,
    pub dropped: u64,
    pub lost: u64,
    pub bytes: u64,
    pub lost_by_cause: IndexMap<String, u64>,
    pub sent: u64,
    pub copies: u64,
    pub copies_lost: u64,
    pub copies_lost_by_cause: IndexMap<String, u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceSummary {
    pub name: String,
    pub judged: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FilterSummary {
    #[serde(flatten)]
    pub counts: FilterCounters,
    /// Those that were hit, busiest first.
    pub rules: Vec<RuleHits>,
    pub state: IndexMap<String, State>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signatures: Option<SignatureSummary>,
}

/// What has become of a filter's rules.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SignatureSummary {
    pub loaded: usize,
    pub disabled: usize,
    /// By cause.
    pub skipped: IndexMap<String, usize>,
    /// The dearest first.
    pub profile: Vec<RuleCost>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RuleHits {
    pub rule: usize,
    pub line: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    pub hits: u64,
    /// These two are a signature's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A state buffer of a type that the host understands.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum State {
    Statistic(u64),
    Talkers(Vec<Talker>),
}

/// What only `run` has.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DaemonSummary {
    /// "judging" or "rebuilding".
    pub state: String,
    /// Why the last rebuild failed, until one succeeds.
    pub problem: Option<String>,
    pub device_failures: u64,
    pub reloads: u64,
    pub failed_reloads: u64,
    pub last_reload_failed: bool,
    #[serde(default)]
    pub eve: EveSummary,
    #[serde(default)]
    pub lists: Vec<ListSummary>,
    #[serde(flatten)]
    pub measures: Measures,
}

/// What has become of the records for `[log] eve`.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct EveSummary {
    pub written: u64,
    pub lost: u64,
    pub lost_by_cause: IndexMap<String, u64>,
}

impl SignatureSummary {
    /// With no profile.
    pub fn of(set: &RuleSet) -> Self {
        let count = |cause| set.skipped.iter().filter(|ours| ours.skip.cause == cause).count();
        let skipped = Cause::iter().map(|cause| (cause.to_string(), count(cause))).collect();
        Self { loaded: set.rules.len(), disabled: set.disabled.len(), skipped, profile: Vec::new() }
    }
}

impl Summary {
    /// `buffers` is `None` where the device cannot be asked.
    pub(super) fn new(
        Plan { config, chain, .. }: &Plan,
        counters: &Counters,
        buffers: Option<&Buffers>,
        most_rules: usize,
        devices: Vec<DeviceSummary>,
        startup: Duration,
        elapsed: Duration,
    ) -> Self {
        let filter = |(index, &counts): (usize, &FilterCounters)| {
            if let Some(stage) = buffers.and_then(|buffers| buffers.stage(index)) {
                return summarise_stage(stage, counts, most_rules);
            }
            let rules = buffers.map(|buffers| busiest_rules(buffers, index, most_rules));
            let state = buffers.map(|buffers| read_state(buffers, chain, index));
            FilterSummary {
                counts,
                rules: rules.unwrap_or_default(),
                state: state.unwrap_or_default(),
                signatures: None,
            }
        };
        let (ports, filters) = (config.ports.iter().map(|port| &port.name), chain.links.iter().map(|link| &link.name));

        Self {
            total: PortSummary::from(&counters.total()),
            dry_run: chain.dry_run,
            would_drop: counters.would_drop,
            unread: counters.unread.summary(),
            seconds: elapsed.as_secs_f64(),
            startup_seconds: startup.as_secs_f64(),
            cpu_seconds: cpu_seconds(),
            device: devices.iter().map(|device| device.name.as_str()).collect::<Vec<_>>().join(" + "),
            ports: ports.cloned().zip(counters.ports.iter().map(PortSummary::from)).collect(),
            filters: filters.cloned().zip(counters.filters.iter().enumerate().map(filter)).collect(),
            devices,
            daemon: None,
        }
    }
}

impl From<&PortCounters> for PortSummary {
    fn from(port: &PortCounters) -> Self {
        let by_cause = |losses: &Losses| losses.by_cause().map(|(cause, count)| (cause.to_string(), count)).collect();
        // A late loss can be taken off a moment before its packet is added.
        let settled = |count: u64| count.cast_signed().max(0).cast_unsigned();
        Self {
            received: port.received,
            forwarded: settled(port.forwarded),
            unjudged: port.unjudged,
            offloaded: port.offloaded,
            dropped: port.dropped,
            lost: port.lost.total(),
            bytes: port.bytes,
            lost_by_cause: by_cause(&port.lost),
            sent: settled(port.sent),
            copies: settled(port.copies),
            copies_lost: port.copies_lost.total(),
            copies_lost_by_cause: by_cause(&port.copies_lost),
        }
    }
}

fn busiest_rules(buffers: &Buffers, filter: usize, most: usize) -> Vec<RuleHits> {
    if most == 0 {
        return Vec::new();
    }
    let hits = buffers.rule_hits(filter).inspect_err(|error| log::warn!("{error}")).unwrap_or_default();
    let named = |(rule, hits)| {
        let RuleOrigin { file, line, entry, .. } = buffers.origin(filter, rule).unwrap_or_default();
        RuleHits { rule, line, file, entry: Some(entry), hits, sid: None, message: None }
    };
    busiest(hits, most).map(named).collect()
}

/// Each with its rule.
fn busiest(hits: Vec<u64>, most: usize) -> impl Iterator<Item = (usize, u64)> {
    let mut rules: Vec<_> = hits.into_iter().enumerate().filter(|(_, hits)| *hits > 0).collect();
    rules.sort_by_key(|(_, hits)| Reverse(*hits));
    rules.into_iter().take(most)
}

fn summarise_stage(Staged { plan, memory, .. }: &Staged, counts: FilterCounters, most_rules: usize) -> FilterSummary {
    let (set, statistics) = (&plan.set, memory.statistics(&plan.set));
    let rules = busiest(statistics.alerts, most_rules).map(|(rule, hits)| {
        let (id, about) = (set.rules[rule].id, &set.rules[rule].about);
        RuleHits {
            rule,
            line: about.line,
            file: None,
            entry: None,
            hits,
            sid: Some(id.sid),
            message: Some(about.message.clone()),
        }
    });
    FilterSummary {
        counts,
        rules: rules.collect(),
        state: statistics.counts.into_iter().map(|(name, count)| (name.to_owned(), State::Statistic(count))).collect(),
        signatures: Some(SignatureSummary { profile: statistics.profile, ..SignatureSummary::of(set) }),
    }
}

fn read_state(buffers: &Buffers, chain: &Chain, filter: usize) -> IndexMap<String, State> {
    let mut state = IndexMap::new();
    for (parameter, ours) in chain.links[filter].definition.parameters.iter().enumerate() {
        let Role::State(element) = &ours.role else { continue };
        let read = || buffers.read(Slot { filter, parameter }).inspect_err(|error| log::warn!("{error}")).ok();
        let heaviest = |buffer: &[u8]| Talker::ranked(buffer).into_iter().take(MOST_TALKERS).collect();
        let found = match element.record {
            Some(Record::Statistic) => read().map(|buffer| State::Statistic(records::statistic(&buffer))),
            Some(Record::Talker) => read().map(|buffer| State::Talkers(heaviest(&buffer))),
            _ => None,
        };
        state.extend(found.map(|found| (ours.name.clone(), found)));
    }
    state
}
