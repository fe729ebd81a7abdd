//! Hands each of a device's questions to the table that it is about.

use super::stage::Stage;
use super::tables::Tables;
use super::tracker::{Asked, Tracker};
use super::turns::{Turn, Turns};
use crate::batch::{Batch, Findings};
use crate::device::{Answered, Host, Questions};
use crate::error::{Error, Result};
use crate::kernel::{FlowPlan, Question};

/// For one batch at a time. Its twins share its tables.
pub struct Trackers {
    trackers: Vec<Tracker>,
    stages: Vec<Stage>,
    turns: Turns,
    turn: Turn,
}

impl Trackers {
    pub fn new(plans: &[FlowPlan], tables: &Tables) -> Self {
        let of_kind = |is_stage: bool| plans.iter().filter(move |plan| plan.stage.is_some() == is_stage);
        let trackers = of_kind(false).map(|plan| Tracker::new(plan.clone(), tables.stores(plan))).collect();
        let stages = of_kind(true).map(|plan| Stage::new(plan.clone(), tables.stores(plan))).collect();
        let turns = Turns::default();
        Self { trackers, stages, turn: turns.any(), turns }
    }
}

impl Host for Trackers {
    fn twin(&self) -> Box<dyn Host> {
        let trackers = self.trackers.iter().map(Tracker::twin).collect();
        let stages = self.stages.iter().map(Stage::twin).collect();
        Box::new(Self { trackers, stages, turns: self.turns.clone(), turn: self.turns.any() })
    }

    fn begin_batch(&mut self) {
        self.turn = self.turns.next();
    }

    fn end_batch(&mut self, findings: &mut Findings) {
        self.stages.iter_mut().for_each(|stage| findings.append(&mut stage.findings));
        self.trackers.iter_mut().for_each(|tracker| tracker.take_lasting(&mut findings.lasting));
        self.turn = self.turns.any();
    }

    fn answer(
        &mut self,
        question: &Question,
        is_first: bool,
        batch: &Batch,
        questions: &mut dyn Questions,
        buffer: &mut [u8],
    ) -> Result<Answered> {
        let asked = Asked { question, is_first, batch, turn: &self.turn };
        if let Some(stage) = self.stages.iter_mut().find(|stage| stage.serves(question.filter)) {
            return stage.answer(asked, questions, buffer);
        }
        let tracker = self.trackers.iter_mut().find(|tracker| tracker.serves(question)).ok_or_else(Error::internal)?;
        tracker.answer(asked, questions, buffer)
    }
}
