//! Everything that a run has counted, by name. Its JSON form is what `--json` prints.

use std::cmp::Reverse;
use std::time::Duration;

use indexmap::IndexMap;

use serde::{Deserialize, Serialize};

use super::buffers::Buffers;
use super::counters::{Counters, FilterCounters, PortCounters};
use super::measures::Measures;
use super::plan::Plan;
use crate::filter::records::{self, Record, Talker};
use crate::filter::{Chain, Role, Slot};
use crate::port::Losses;
use crate::process::cpu_seconds;

const MOST_TALKERS: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub total: PortSummary,
    pub dry_run: bool,
    pub would_drop: u64,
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RuleHits {
    pub rule: usize,
    pub line: u32,
    pub hits: u64,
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
    /// "judging", "rebuilding" or "hung".
    pub state: String,
    /// Why the last rebuild failed, until one succeeds.
    pub problem: Option<String>,
    pub device_failures: u64,
    pub reloads: u64,
    pub failed_reloads: u64,
    pub last_reload_failed: bool,
    #[serde(flatten)]
    pub measures: Measures,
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
            let rules = buffers.map(|buffers| busiest_rules(buffers, index, most_rules));
            let state = buffers.map(|buffers| read_state(buffers, chain, index));
            FilterSummary { counts, rules: rules.unwrap_or_default(), state: state.unwrap_or_default() }
        };
        let (ports, filters) = (config.ports.iter().map(|port| &port.name), chain.links.iter().map(|link| &link.name));

        Self {
            total: PortSummary::from(&counters.total()),
            dry_run: chain.dry_run,
            would_drop: counters.would_drop,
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
    let lines = buffers.rule_lines(filter);
    let rules = hits.into_iter().enumerate().filter(|(_, hits)| *hits > 0);
    let mut rules: Vec<RuleHits> = rules.map(|(rule, hits)| RuleHits { rule, line: lines[rule], hits }).collect();
    rules.sort_by_key(|rule| Reverse(rule.hits));
    rules.truncate(most);
    rules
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
