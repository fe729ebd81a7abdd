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
use super::saved::{pack, side_by_side, unpack};
use crate::error::{Error, Result};
use crate::process::lock;

/// How many rules a profile lists.
const DEAREST: usize = 20;

/// A batch is first shown to each shard, side by side, and then decided. Each of those takes batches in order.
pub struct Memory {
    shards: Vec<Mutex<Shard>>,
    arbiter: Mutex<Arbiter>,
    totals: Mutex<(Counts, HashMap<Id, Cost>)>,
}

#[expect(clippy::large_enum_variant, reason = "nearly all are shards")]
enum Restored {
    Rest(Arbiter),
    Shard(Shard),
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

    pub fn forget(&self, shard: usize, key: u64) {
        lock(&self.shards[shard]).forget(key);
    }

    /// Counts stay.
    pub fn clear(&self) {
        self.shards.iter().for_each(|shard| *lock(shard) = Shard::default());
        *lock(&self.arbiter) = Arbiter::default();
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

    /// For another process: a part for what spans flows, and then one for each shard.
    ///
    /// Called between batches. It changes nothing, as the old process goes on if the new one fails.
    pub fn save(&self) -> Vec<Vec<u8>> {
        let count = self.shards.len() + 1;
        side_by_side(count, |place| match place.checked_sub(1) {
            None => pack(place, count, &*lock(&self.arbiter)),
            Some(shard) => pack(place, count, &*lock(&self.shards[shard])),
        })
    }

    /// Into a fresh one with the same number of shards. After an error it is still fresh. Counts stay behind.
    pub fn restore(&self, parts: &[Vec<u8>], set: &RuleSet) -> Result<()> {
        let count = self.shards.len() + 1;
        if parts.len() != count {
            return Err(Error::failed(format!("the saved flows have {} parts, not {count}", parts.len())));
        }
        let restored = side_by_side(count, |place| {
            if place == 0 {
                return unpack(place, count, &parts[place]).map(Restored::Rest);
            }
            let mut shard: Shard = unpack(place, count, &parts[place])?;
            shard.settle_in(set);
            Ok(Restored::Shard(shard))
        });
        for (place, part) in restored.into_iter().collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            match part {
                Restored::Shard(shard) => *lock(&self.shards[place - 1]) = shard,
                Restored::Rest(mut arbiter) => {
                    arbiter.alerts.clear();
                    *lock(&self.arbiter) = arbiter;
                }
            }
        }
        Ok(())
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
