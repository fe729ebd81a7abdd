//! Lets batches be worked on side by side, each shard taking them in order. So a batch with one large shard holds up only
//! that shard.

use std::sync::{Arc, Condvar, Mutex};

use crate::kernel::records::MOST_SHARDS;
use crate::process::lock;

/// A shard has two steps: its own number, and this much more.
pub const SECOND: usize = MOST_SHARDS;
/// The step before the shards'.
pub const FRAGMENTS: usize = 2 * MOST_SHARDS;

/// A bit for each step.
#[derive(Default)]
struct Steps {
    done: u64,
    awaited: u64,
}

/// How far a batch has got.
struct Progress {
    steps: Mutex<Steps>,
    /// By step, so that a thread is woken only for its own.
    changed: [Condvar; FRAGMENTS + 1],
}

impl Default for Progress {
    fn default() -> Self {
        Self { steps: Mutex::default(), changed: std::array::from_fn(|_| Condvar::new()) }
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

    pub fn end(&self, step: usize) {
        let mut steps = lock(&self.own.steps);
        steps.done |= 1 << step;
        if steps.awaited & 1 << step != 0 {
            self.own.changed[step].notify_all();
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        for step in 0..=FRAGMENTS {
            self.wait(step);
            self.end(step);
        }
    }
}
