//! All that a filter remembers of the traffic. It outlasts a change of rules.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::follow::{Cost, Note, Shard};
use super::index::RuleSet;
use super::model::{Count, Counts, Packet};
use super::report::{Arbiter, Decision};
use super::rule::Id;
use crate::process::lock;

/// How many rules a profile lists.
const DEAREST: usize = 20;

/// A batch is first shown to each shard, side by side, and then decided. Each of those takes batches in order.
pub struct Memory {
    shards: Vec<Mutex<Shard>>,
    arbiter: Mutex<Arbiter>,
    totals: Mutex<(Counts, HashMap<Id, Cost>)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RuleCost {
    pub sid: u32,
    pub message: String,
    pub tries: u64,
    pub matches: u64,
    pub seconds: f64,
}

pub struct Statistics {
    pub counts: Vec<(&'static str, u64)>,
    /// By rule.
    pub alerts: Vec<u64>,
    /// The dearest first.
    pub profile: Vec<RuleCost>,
}

impl Memory {
    pub fn new(shards: usize) -> Self {
        Self {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            arbiter: Mutex::default(),
            totals: Mutex::default(),
        }
    }

    pub fn inspect<'a>(
        &self,
        shard: usize,
        packets: impl Iterator<Item = Packet<'a>>,
        set: &RuleSet,
        is_logged: bool,
    ) -> Vec<Note> {
        self.with_shard(shard, |ours| ours.take(packets, set, self.shards.len(), is_logged))
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    /// Ends a shard's flows, as no more packets will come.
    pub fn finish(&self, shard: usize, set: &RuleSet, is_logged: bool) -> Vec<Note> {
        self.with_shard(shard, |ours| ours.finish(set, is_logged))
    }

    fn with_shard(&self, shard: usize, work: impl FnOnce(&mut Shard)) -> Vec<Note> {
        let (mut shard, mut notes) = (lock(&self.shards[shard]), Vec::new());
        work(&mut shard);
        let (counts, costs) = &mut *lock(&self.totals);
        shard.report(&mut notes, counts, costs);
        notes
    }

    /// The notes must be in the packets' order.
    pub fn decide(&self, notes: Vec<Note>, set: &RuleSet) -> Decision {
        let mut counts = Counts::default();
        let decision = lock(&self.arbiter).decide(notes, set, &mut counts);
        lock(&self.totals).0.take_from(&mut counts);
        decision
    }

    pub fn count(&self, count: Count) {
        lock(&self.totals).0.add(count);
    }

    pub fn statistics(&self, set: &RuleSet) -> Statistics {
        let (alerts, (counts, costs)) = (lock(&self.arbiter).alerts.clone(), lock(&self.totals).clone());
        let mut costs: Vec<_> = set
            .rules
            .iter()
            .filter(|_| !costs.is_empty())
            .filter_map(|rule| Some((rule, costs.get(&rule.id)?)))
            .collect();
        costs.sort_by_key(|(_, cost)| Reverse(cost.nanoseconds));
        let profile = costs.into_iter().take(DEAREST).map(|(rule, &Cost { tries, matches, nanoseconds })| RuleCost {
            sid: rule.id.sid,
            message: rule.about.message.clone(),
            tries,
            matches,
            seconds: nanoseconds as f64 / 1e9,
        });
        let alerts = set.rules.iter().map(|rule| alerts.get(&rule.id).copied().unwrap_or(0)).collect();
        Statistics { counts: counts.by_name().collect(), alerts, profile: profile.collect() }
    }
}
