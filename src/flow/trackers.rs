//! Hands each of a device's questions to the table that it is about.

use std::sync::Arc;

use rayon_core::ThreadPoolBuilder;

use super::tables::Tables;
use super::tracker::Tracker;
use crate::batch::Batch;
use crate::device::{Answered, Host, Questions};
use crate::error::{Error, Result};
use crate::kernel::{FlowPlan, Question};

pub struct Trackers(Vec<Tracker>);

impl Trackers {
    pub fn new(plans: &[FlowPlan], tables: &Tables) -> Result<Self> {
        let helpers = plans.iter().map(|plan| plan.shards - 1).max().filter(|helpers| *helpers > 0);
        let pool = |threads| ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "flows".into()).build();
        let helpers = helpers.map(pool).transpose();
        let helpers = helpers.map_err(|error| Error::failed(format!("cannot start the flows' threads: {error}")))?;
        let helpers = helpers.map(Arc::new);
        Ok(Self(plans.iter().map(|plan| Tracker::new(plan.clone(), tables.parts(plan), helpers.clone())).collect()))
    }
}

impl Host for Trackers {
    fn answer(
        &mut self,
        question: &Question,
        is_first: bool,
        batch: &Batch,
        questions: &mut dyn Questions,
        buffer: &mut [u8],
    ) -> Result<Answered> {
        let tracker = self.0.iter_mut().find(|tracker| tracker.serves(question)).ok_or_else(Error::internal)?;
        tracker.answer(question, is_first, batch, questions, buffer)
    }
}
