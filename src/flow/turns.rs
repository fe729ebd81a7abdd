//! Lets batches be worked on side by side, each shard taking them in order. So a batch with one large shard holds up only
//! that shard.

use std::sync::{Arc, Condvar, Mutex};

use crate::kernel::records::MOST_SHARDS;
use crate::process::lock;

/// The step before the shards, whose own numbers come first.
pub const FRAGMENTS: usize = MOST_SHARDS;

/// Whether a batch is through with each step.
#[derive(Default)]
struct Progress([(Mutex<bool>, Condvar); MOST_SHARDS + 1]);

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
        self.previous.as_ref().is_none_or(|previous| *lock(&previous.0[step].0))
    }

    pub fn wait(&self, step: usize) {
        if let Some((is_done, changed)) = self.previous.as_ref().map(|previous| &previous.0[step]) {
            drop(changed.wait_while(lock(is_done), |is_done| !*is_done));
        }
    }

    pub fn end(&self, step: usize) {
        let (is_done, changed) = &self.own.0[step];
        if !std::mem::replace(&mut *lock(is_done), true) {
            changed.notify_all();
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
