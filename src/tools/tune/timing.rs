//! Measurements, and the rule that tells a real gain from noise.

use std::collections::BTreeMap;
use std::time::Duration;

/// A challenger must win all but one of these. Between equals, that happens less than once in 50 contests.
const ROUNDS: usize = 9;
const MOST_LOSSES: usize = 1;
/// What a round must be won by.
const MARGIN: f64 = 1.03;
/// Latencies are rounded up to a power of this, in nanoseconds.
const LATENCY_STEP: f64 = 1.02;
const PERCENTILE: u64 = 99;

/// How many packets had each latency.
#[derive(Debug, Default, Clone)]
pub struct Latencies(BTreeMap<i32, u64>);

impl Latencies {
    pub fn add(&mut self, latency: Duration, packets: u64) {
        *self.0.entry((latency.as_nanos() as f64).max(1.0).log(LATENCY_STEP).ceil() as i32).or_default() += packets;
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(step, packets)| *self.0.entry(*step).or_default() += packets);
    }

    /// What 99% of the packets stay within.
    pub fn high(&self) -> Duration {
        let mut spare = self.0.values().sum::<u64>() * (100 - PERCENTILE) / 100;
        let found =
            self.0.iter().rev().find(|(_, packets)| spare.checked_sub(**packets).map(|left| spare = left).is_none());
        found.map_or(Duration::ZERO, |(step, _)| Duration::from_nanos(LATENCY_STEP.powi(*step) as u64))
    }

    pub fn exceed(&self, bound: Option<Duration>) -> bool {
        bound.is_some_and(|bound| self.high() > bound)
    }
}

/// One or more runs, added up.
#[derive(Debug, Default, Clone)]
pub struct Sample {
    pub elapsed: Duration,
    pub packets: u64,
    /// On the wire.
    pub bytes: u64,
    pub latencies: Latencies,
}

impl Sample {
    pub fn merge(&mut self, other: &Self) {
        self.elapsed += other.elapsed;
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.latencies.merge(&other.latencies);
    }

    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64().max(1e-9)
    }
}

/// Rounds between the holder of the best place and a challenger, each with a sample of both.
#[derive(Default)]
pub struct Contest {
    /// The latency bound, if the holder misses it. Latency then decides instead of speed.
    missed_bound: Option<Duration>,
    /// The challenger's speed over the holder's.
    ratios: Vec<f64>,
    losses: usize,
}

impl Contest {
    pub fn new(missed_bound: Option<Duration>) -> Self {
        Self { missed_bound, ..Self::default() }
    }

    pub fn rounds(&self) -> usize {
        self.ratios.len()
    }

    /// Takes in a round. Once the contest is decided, says whether the challenger has won.
    pub fn add(&mut self, holder: &Sample, challenger: &Sample) -> Option<bool> {
        let ratio = challenger.per_second(challenger.packets) / holder.per_second(holder.packets);
        let latency = challenger.latencies.high();
        let is_won = match self.missed_bound {
            Some(bound) => latency <= bound || latency.mul_f64(MARGIN) < holder.latencies.high(),
            None => ratio > MARGIN,
        };
        self.ratios.push(ratio);
        self.losses += usize::from(!is_won);
        let is_lost = self.losses > MOST_LOSSES;
        (is_lost || self.rounds() == ROUNDS).then_some(!is_lost)
    }

    pub fn median_ratio(&self) -> f64 {
        let mut ratios = self.ratios.clone();
        ratios.sort_by(f64::total_cmp);
        ratios.get(ratios.len() / 2).copied().unwrap_or(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1000 contests, where each sample is off by up to 20%.
    fn wins(speedup: f64) -> usize {
        let mut rng = fastrand::Rng::with_seed(6);
        let mut sample = |speed: f64| Sample {
            elapsed: Duration::from_secs_f64((0.8 + 0.4 * rng.f64()) / speed),
            packets: 1000,
            ..Sample::default()
        };
        let mut is_won = || {
            let mut contest = Contest::new(None);
            (0..).find_map(|_| contest.add(&sample(1.0), &sample(speedup))).unwrap()
        };
        (0..1000).filter(|_| is_won()).count()
    }

    #[test]
    fn noise_seldom_wins_and_a_real_gain_does() {
        assert!(wins(1.0) < 20);
        assert!(wins(1.4) > 950);
    }

    #[test]
    fn the_latency_leaves_out_one_packet_in_a_hundred() {
        for (slow_packets, expected) in [(10, 1.0), (11, 50.0)] {
            let mut latencies = Latencies::default();
            latencies.add(Duration::from_millis(1), 1000 - slow_packets);
            latencies.add(Duration::from_millis(50), slow_packets);
            let ratio = latencies.high().as_secs_f64() * 1e3 / expected;
            assert!((1.0..=LATENCY_STEP).contains(&ratio), "{ratio}");
        }
    }
}
