//! Lets batches be worked on side by side, each shard taking them in order. So a batch with one large shard holds up only
//! that shard.

use std::sync::{Arc, Condvar, Mutex};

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
pub struct Turns(Arc<Mutex<Option<Arc<Progress>>>>);

/// One batch's. Dropping it ends all its steps.
#[derive(Default)]
pub struct Turn {
    previous: Option<Arc<Progress>>,
    own: Arc<Progress>,
}

impl Turns {
    pub fn next(&self) -> Turn {
        let own = Arc::default();
        Turn { previous: lock(&self.0).replace(Arc::clone(&own)), own }
    }
}

impl Turn {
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
        let mut steps = lock(&self.own.steps);
        steps.done |= ended;
        each_of(steps.awaited & ended).for_each(|step| self.own.changed[step].notify_all());
        if steps.watched & ended != 0 {
            self.own.watched_changed.notify_all();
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
