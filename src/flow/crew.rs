//! Shares a batch's shards out among threads.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::crowd;
use super::turns::{Turn, each_of};
use crate::kernel::records::{MOST_SHARDS, route};
use crate::process::lock;

pub struct Crew {
    shards: usize,
    threads: usize,
    /// Fewer packets than this do not pay for waking another thread.
    packets_per_thread: usize,
    /// They start with the first large batch.
    helpers: OnceLock<Option<ThreadPool>>,
    /// How many are being dealt out.
    batches: AtomicUsize,
}

impl Crew {
    pub fn new(shards: usize, packets_per_thread: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = shards.min(cores.div_ceil(crowd::pipelines().unwrap_or(1)));
        Self { shards, threads, packets_per_thread, helpers: OnceLock::new(), batches: AtomicUsize::new(0) }
    }

    /// Calls `work` with each shard's number. The largest come first, unless they would have to wait. As the work may
    /// wait for turns, each batch under way needs a crew of its own.
    pub fn share_out(&self, routes: &[u8], turn: &Turn, work: impl Fn(usize) + Sync) {
        let (mut waiting, sizes): (Vec<usize>, _) = ((0..self.shards).collect(), sampled_sizes(routes));
        waiting.sort_unstable_by_key(|&number| sizes[number]);
        let waiting = Mutex::new(waiting);
        let next = || {
            let mut waiting = lock(&waiting);
            let at = waiting.iter().rposition(|&number| turn.has_come(number)).or(waiting.len().checked_sub(1))?;
            Some(waiting.remove(at))
        };
        let take_all = || std::iter::from_fn(next).for_each(&work);
        let wanted = (routes.len() / self.packets_per_thread).min(self.threads).saturating_sub(1);
        // The other cores have lanes of their own.
        match (wanted > 0 && turn.is_ordered()).then(|| self.helpers(self.threads - 1)).flatten() {
            Some(helpers) => helpers.in_place_scope(|scope| {
                (0..wanted).for_each(|_| scope.spawn(|_| take_all()));
                take_all();
            }),
            None => take_all(),
        }
    }

    /// Calls `work` with each shard's number when its turn has come, and ends that. No helper ever waits, so all batches
    /// can share one crew.
    pub fn deal_out(&self, routes: &[u8], turn: &Turn, work: impl Fn(usize) + Sync) {
        let (mut left, sizes) = ((1 << self.shards) - 1, sampled_sizes(routes));
        let rounds = std::iter::from_fn(|| {
            let come = (left != 0).then(|| turn.wait_for_any(left))?;
            let mut numbers: Vec<usize> = each_of(come).collect();
            numbers.sort_unstable_by_key(|&number| Reverse(sizes[number]));
            left &= !come;
            Some(numbers)
        });
        let take = &|number| {
            work(number);
            turn.end(number);
        };
        // The other cores are of no help while they have lanes' batches.
        let has_cores = self.batches.fetch_add(1, Ordering::Relaxed) == 0 || turn.is_ordered();
        let is_worth = has_cores && (routes.len() / self.packets_per_thread).min(self.threads) > 1;
        match is_worth.then(|| self.helpers(self.threads)).flatten() {
            Some(helpers) => {
                helpers.in_place_scope(|scope| rounds.flatten().for_each(|number| scope.spawn(move |_| take(number))))
            }
            None => rounds.flatten().for_each(take),
        }
        self.batches.fetch_sub(1, Ordering::Relaxed);
    }

    /// Calls `work` with each shard's number, outside any batch.
    pub fn for_each(&self, work: impl Fn(usize) + Sync) {
        let (numbers, work) = (0..self.shards, &work);
        match self.helpers.get().and_then(Option::as_ref) {
            Some(helpers) => {
                helpers.in_place_scope(|scope| numbers.for_each(|number| scope.spawn(move |_| work(number))))
            }
            None => numbers.for_each(work),
        }
    }

    fn helpers(&self, count: usize) -> Option<&ThreadPool> {
        let start = || ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "flows".into()).build();
        let warn = |error: &_| log::warn!("cannot start the flows' threads: {error}; one core will follow flows");
        self.helpers.get_or_init(|| start().inspect_err(warn).ok()).as_ref()
    }
}

fn sampled_sizes(routes: &[u8]) -> [u32; MOST_SHARDS] {
    let mut sizes = [0; MOST_SHARDS];
    let samples = routes.iter().step_by(29).filter(|ours| **ours != route::NOWHERE);
    samples.for_each(|ours| sizes[usize::from(*ours) % MOST_SHARDS] += 1);
    sizes
}

/// Lists a shard's packets. Every shard reads all routes, so it takes eight at a time.
pub fn select(routes: &[u8], shard: u8, indices: &mut Vec<u32>) {
    const EACH: u64 = u64::MAX / 0xff;
    indices.clear();
    let (blocks, rest) = routes.as_chunks::<64>();
    for (start, block) in (0..).step_by(64).zip(blocks) {
        let mut ours = 0u64;
        for word in block.as_chunks::<8>().0.iter().rev() {
            let shards = u64::from_le_bytes(*word) & (EACH * u64::from(0x7f & !route::SEEN));
            let differences = shards ^ (EACH * u64::from(shard));
            let are_equal = !(differences + EACH * 0x7f) >> 7 & EACH;
            ours = ours << 8 | are_equal.wrapping_mul(0x0102_0408_1020_4080) >> 56;
        }
        indices.extend((0..ours.count_ones()).map(|_| {
            let index = start + ours.trailing_zeros();
            ours &= ours - 1;
            index
        }));
    }
    let numbered = ((routes.len() - rest.len()) as u32..).zip(rest);
    indices.extend(numbered.filter(|(_, ours)| *ours & !route::SEEN == shard).map(|(index, _)| index));
}
