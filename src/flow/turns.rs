//! Lets batches be worked on side by side, each shard taking them in order. So a batch with one large shard holds up only
//! that shard.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use crate::kernel::records::MOST_SHARDS;
use crate::process::lock;

/// A shard has two steps: its own number, and this much more.
pub const SECOND: usize = MOST_SHARDS;
/// The step before the shards'.
pub const FRAGMENTS: usize = 2 * MOST_SHARDS;
const STEPS: usize = FRAGMENTS + 1;

/// A bit for each step.
#[derive(Default)]
struct Steps {
    done: u128,
    awaited: u128,
    /// Those of which any one will do.
    watched: u128,
}

/// How far a batch has got.
struct Progress {
    steps: Mutex<Steps>,
    /// By step, so that a thread is woken only for its own.
    changed: [Condvar; STEPS],
    watched_changed: Condvar,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            steps: Mutex::default(),
            changed: std::array::from_fn(|_| Condvar::new()),
            watched_changed: Condvar::new(),
        }
    }
}

/// Hands out turns.
#[derive(Default, Clone)]
pub struct Turns {
    latest: Arc<Mutex<Option<Arc<Progress>>>>,
    shards: Arc<Shards>,
}

struct Shards([Mutex<()>; MOST_SHARDS]);

impl Default for Shards {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

/// One batch's. Dropping it ends all its steps.
pub struct Turn {
    previous: Option<Arc<Progress>>,
    /// `None` for a batch that has no place among others.
    own: Option<Arc<Progress>>,
    shards: Arc<Shards>,
}

impl Turns {
    pub fn next(&self) -> Turn {
        let own = Some(Arc::default());
        Turn {
            previous: std::mem::replace(&mut lock(&self.latest), own.clone()),
            own,
            shards: Arc::clone(&self.shards),
        }
    }

    /// For a lane's batch, which waits for no other's progress.
    pub fn any(&self) -> Turn {
        Turn { previous: None, own: None, shards: Arc::clone(&self.shards) }
    }
}

impl Turn {
    pub fn is_ordered(&self) -> bool {
        self.own.is_some()
    }

    /// Keeps batches that have no order from coming between a shard's two steps.
    pub fn hold(&self, shard: usize) -> Option<MutexGuard<'_, ()>> {
        (!self.is_ordered()).then(|| lock(&self.shards.0[shard]))
    }

    pub fn has_come(&self, step: usize) -> bool {
        self.previous.as_ref().is_none_or(|previous| lock(&previous.steps).done & 1 << step != 0)
    }

    pub fn wait(&self, step: usize) {
        if let Some(previous) = &self.previous {
            let mut steps = lock(&previous.steps);
            steps.awaited |= 1 << step & !steps.done;
            drop(previous.changed[step].wait_while(steps, |steps| steps.done & 1 << step == 0));
        }
    }

    /// Waits until the turn has come for any of these steps, and returns those for which it has.
    pub fn wait_for_any(&self, wanted: u128) -> u128 {
        let Some(previous) = &self.previous else { return wanted };
        let mut steps = lock(&previous.steps);
        steps.watched = wanted & !steps.done;
        let waited = previous.watched_changed.wait_while(steps, |steps| steps.done & wanted == 0);
        waited.map_or(wanted, |steps| steps.done & wanted)
    }

    pub fn end(&self, step: usize) {
        self.end_all(1 << step);
    }

    fn end_all(&self, ended: u128) {
        let Some(own) = &self.own else { return };
        let mut steps = lock(&own.steps);
        steps.done |= ended;
        each_of(steps.awaited & ended).for_each(|step| own.changed[step].notify_all());
        if steps.watched & ended != 0 {
            own.watched_changed.notify_all();
        }
    }
}

pub fn each_of(mut steps: u128) -> impl Iterator<Item = usize> {
    (0..steps.count_ones()).map(move |_| {
        let step = steps.trailing_zeros();
        steps &= steps - 1;
        step as usize
    })
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut left = (1 << STEPS) - 1;
        while left != 0 {
            let come = self.wait_for_any(left);
            self.end_all(come);
            left &= !come;
        }
    }
}
