//! Sizes live batches by what their packets have cost, so that slow judging is not taken for a hang. The time is passed in.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::process::lock;

/// A batch is to take one part in so many of the deadline.
const PARTS: u32 = 8;
/// Below this, a launch's own cost could shrink batches to one packet.
const LEAST_AIM: Duration = Duration::from_millis(10);
/// A shorter time says more about the launch than about the packets.
const TELLING: Duration = Duration::from_millis(2);
/// For packets of unknown cost.
const FIRST_ALLOWANCE: usize = 32;

pub struct Pace {
    aim: Duration,
    /// The allowance, and when the latest batch was done.
    state: Mutex<(usize, Option<Instant>)>,
}

impl Pace {
    pub fn new(deadline: Duration) -> Self {
        Self { aim: LEAST_AIM.max(deadline / PARTS), state: Mutex::new((FIRST_ALLOWANCE, None)) }
    }

    /// The most packets for the next batch.
    pub fn allowance(&self) -> usize {
        lock(&self.state).0
    }

    /// After a fault, which dear packets may have caused.
    pub fn start_again(&self) {
        let allowance = &mut lock(&self.state).0;
        *allowance = FIRST_ALLOWANCE.min(*allowance);
    }

    /// It falls at once, and grows only as batches that use it prove quick.
    pub fn note(&self, packets: usize, submitted: Instant, done: Instant) {
        let (allowance, latest) = &mut *lock(&self.state);
        // Waiting behind the batch before is no cost of this one.
        let took =
            done.saturating_duration_since(latest.replace(done).map_or(submitted, |latest| latest.max(submitted)));
        *allowance = (*allowance).max(2 * packets);
        if took >= TELLING && packets > 0 {
            *allowance = ((packets as f64 * self.aim.div_duration_f64(took)) as usize).clamp(1, *allowance);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_follow_the_cost_of_a_packet() {
        let (pace, mut now) = (Pace::new(Duration::from_millis(800)), Instant::now());
        let mut judge = |packets: usize, micros_each: u64| {
            let (submitted, packets) = (now, packets.min(pace.allowance()));
            now += Duration::from_micros(micros_each * packets as u64);
            pace.note(packets, submitted, now);
            pace.allowance()
        };
        assert_eq!([judge(1, 50), judge(1, 10_000), judge(999, 10_000), judge(999, 500_000)], [32, 10, 10, 1]);
        assert_eq!([judge(999, 1), judge(999, 1), judge(1, 1)], [2, 4, 4]);
        assert_eq!((0..12).map(|_| judge(20_000, 1)).last(), Some(4 << 12));
    }
}
