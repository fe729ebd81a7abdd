//! Sizes live batches by what their packets have cost, so that slow judging is not taken for a hang. The time is passed in.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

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
    allowance: AtomicUsize,
}

impl Pace {
    pub fn new(deadline: Duration) -> Self {
        Self { aim: LEAST_AIM.max(deadline / PARTS), allowance: AtomicUsize::new(FIRST_ALLOWANCE) }
    }

    /// The most packets for the next batch.
    pub fn allowance(&self) -> usize {
        self.allowance.load(Ordering::Relaxed)
    }

    /// After a fault, which dear packets may have caused.
    pub fn start_again(&self) {
        self.allowance.fetch_min(FIRST_ALLOWANCE, Ordering::Relaxed);
    }

    /// It falls at once, and grows only as batches that use it prove quick.
    pub fn note(&self, packets: usize, submitted: Instant, done: Instant) {
        let took = done.saturating_duration_since(submitted);
        let affordable = (packets as f64 * self.aim.div_duration_f64(took)) as usize;
        let most = if took >= TELLING && packets > 0 { affordable.max(1) } else { usize::MAX };
        let next = |now: usize| Some(now.max(2 * packets).min(most)).filter(|next| *next != now);
        let _ = self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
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
