//! Hands each of a device's questions to the table that it is about.

use super::tables::Tables;
use super::tracker::{Asked, Tracker};
use super::turns::{Turn, Turns};
use crate::batch::Batch;
use crate::device::{Answered, Host, Questions};
use crate::error::{Error, Result};
use crate::kernel::{FlowPlan, Question};

/// For one batch at a time. Its twins share its tables.
pub struct Trackers {
    trackers: Vec<Tracker>,
    turns: Turns,
    turn: Turn,
}

impl Trackers {
    pub fn new(plans: &[FlowPlan], tables: &Tables) -> Self {
        let trackers = plans.iter().map(|plan| Tracker::new(plan.clone(), tables.stores(plan)));
        Self { trackers: trackers.collect(), turns: Turns::default(), turn: Turn::default() }
    }
}

impl Host for Trackers {
    fn twin(&self) -> Box<dyn Host> {
        let trackers = self.trackers.iter().map(Tracker::twin).collect();
        Box::new(Self { trackers, turns: self.turns.clone(), turn: Turn::default() })
    }

    fn begin_batch(&mut self) {
        self.turn = self.turns.next();
    }

    fn end_batch(&mut self) {
        self.turn = Turn::default();
    }

    fn answer(
        &mut self,
        question: &Question,
        is_first: bool,
        batch: &Batch,
        questions: &mut dyn Questions,
        buffer: &mut [u8],
    ) -> Result<Answered> {
        let tracker = self.trackers.iter_mut().find(|tracker| tracker.serves(question)).ok_or_else(Error::internal)?;
        tracker.answer(Asked { question, is_first, batch, turn: &self.turn }, questions, buffer)
    }
}
