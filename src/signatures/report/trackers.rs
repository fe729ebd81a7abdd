//! The counts of thresholds, and the bits that are kept by address.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::signatures::follow::Hit;
use crate::signatures::model::{Count, Counts};
use crate::signatures::rule::{Action, BitUse, HostBit, Pace, Rule, Threshold, Track};

const MOST_TRACKED: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Tracker {
    count: u64,
    /// When its count starts again, or its bit goes.
    until: u64,
    /// For a backoff the count of its next alert, and for a rate filter the end of its action.
    next: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trackers {
    all: IndexMap<u64, Tracker>,
    hasher: Secret,
    hand: usize,
}

/// Keeps senders from choosing addresses that share a tracker. Unlike a `RandomState`, it can be saved.
#[derive(Serialize, Deserialize)]
struct Secret(u64);

impl Default for Secret {
    fn default() -> Self {
        Self(RandomState::new().hash_one(()))
    }
}

impl Secret {
    fn hash_one(&self, value: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.0, value).hash(&mut hasher);
        hasher.finish()
    }
}

/// What a rule's thresholds make of a match, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowed {
    Alert,
    /// Its action holds, with no alert.
    Silent,
    Nothing,
}

impl Trackers {
    fn key(&self, name: impl Hash, track: Track, hit: &Hit) -> u64 {
        let [source, destination] = hit.ends.addresses;
        match track {
            Track::Source => self.hasher.hash_one((name, source)),
            Track::Destination => self.hasher.hash_one((name, destination)),
            Track::Both => self.hasher.hash_one((name, source.min(destination), source.max(destination))),
            Track::Rule => self.hasher.hash_one(name),
            Track::Flow => self.hasher.hash_one((name, hit.flow_ends(), hit.started)),
        }
    }

    fn tracker(&mut self, key: u64, now: u64, counts: &mut Counts) -> &mut Tracker {
        if !self.all.contains_key(&key) && !self.all.is_empty() {
            self.hand = (self.hand + 1) % self.all.len();
            let is_over = self.all[self.hand].until.max(self.all[self.hand].next) < now;
            if is_over || self.all.len() >= MOST_TRACKED {
                counts.add_if(!is_over, Count::TrackerEvictions);
                self.all.swap_remove_index(self.hand);
            }
        }
        self.all.entry(key).or_default()
    }

    /// Tests the rule's `xbits`, and changes them if those hold.
    pub fn use_bits(&mut self, rule: &Rule, hit: &Hit, counts: &mut Counts) -> bool {
        let is_set = |all: &Self, key: u64| all.all.get(&key).is_some_and(|bit| bit.until > hit.time);
        let fails = |bit: &HostBit| matches!(bit.usage, BitUse::Test(wanted) if wanted != is_set(self, self.key(bit.name, bit.track, hit)));
        if rule.host_bits.iter().any(fails) {
            return false;
        }
        for bit in &rule.host_bits {
            if let BitUse::Change(change, lasts) = bit.usage {
                let key = self.key(bit.name, bit.track, hit);
                let until = if change.applied(is_set(self, key)) { hit.time.saturating_add(lasts) } else { 0 };
                self.tracker(key, hit.time, counts).until = until;
            }
        }
        true
    }

    /// Counts a match. A rate filter may change its `action`.
    pub fn pace(&mut self, rule: &Rule, hit: &Hit, action: &mut Action, counts: &mut Counts) -> Allowed {
        let mut allowed = Allowed::Alert;
        for (number, threshold) in rule.thresholds.iter().enumerate() {
            if allowed == Allowed::Alert {
                allowed =
                    self.pace_one(self.key((rule.id, number), threshold.track, hit), threshold, hit, action, counts);
            }
        }
        allowed
    }

    fn pace_one(
        &mut self,
        key: u64,
        threshold: &Threshold,
        hit: &Hit,
        action: &mut Action,
        counts: &mut Counts,
    ) -> Allowed {
        let either = |alerts: bool, otherwise: Allowed| if alerts { Allowed::Alert } else { otherwise };
        if let Pace::Suppress(addresses) = &threshold.kind {
            let ends = match threshold.track {
                Track::Source => &hit.ends.addresses[..1],
                Track::Destination => &hit.ends.addresses[1..],
                _ => &hit.ends.addresses[..],
            };
            return either(
                addresses.as_ref().is_some_and(|ours| !ends.iter().any(|end| ours.contains(*end))),
                Allowed::Silent,
            );
        }
        let (tracker, limit) = (self.tracker(key, hit.time, counts), u64::from(threshold.count));
        if hit.time > tracker.until || tracker.until == 0 {
            (tracker.count, tracker.until) = (0, hit.time.saturating_add(threshold.nanoseconds));
        }
        tracker.count += 1;
        match threshold.kind {
            Pace::Limit => either(tracker.count <= limit.max(1), Allowed::Silent),
            Pace::Every => either(tracker.count.is_multiple_of(limit.max(1)), Allowed::Nothing),
            Pace::Both => {
                either(tracker.count == limit, if tracker.count > limit { Allowed::Silent } else { Allowed::Nothing })
            }
            Pace::Beyond => either(tracker.count > limit, Allowed::Nothing),
            Pace::Backoff(factor) => {
                let alerts = tracker.count == tracker.next.max(limit);
                tracker.next = if alerts { tracker.count.saturating_mul(factor.into()) } else { tracker.next };
                either(alerts, Allowed::Silent)
            }
            Pace::Rate(other, lasts) => {
                if tracker.count > limit && hit.time >= tracker.next {
                    tracker.next = hit.time.saturating_add(lasts);
                }
                *action = if hit.time < tracker.next { other } else { *action };
                Allowed::Alert
            }
            Pace::Suppress(_) => Allowed::Alert,
        }
    }
}
