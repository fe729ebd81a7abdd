//! A lane's stand-in for the daemon's host.

use std::io;
use std::sync::{Arc, Mutex};

use super::protocol::{Ask, Note, Reply};
use crate::batch::{Batch, Findings, Memory};
use crate::device::boundary::{Answered, Host, Questions};
use crate::error::{Error, Result};
use crate::kernel::Question;
use crate::process::{Channel, Passed, lock};

/// A lane has one batch at a time, so only one twin asks for the memory.
#[derive(Clone)]
pub struct Asker {
    channel: Arc<Channel>,
    memory: Arc<Mutex<Option<[Memory; 2]>>>,
}

impl Asker {
    pub fn new(channel: &Arc<Channel>, [questions, answers]: [Passed; 2]) -> io::Result<Self> {
        let memory = Mutex::new(Some([Memory::map(questions)?, Memory::map(answers)?]));
        Ok(Self { channel: Arc::clone(channel), memory: Arc::new(memory) })
    }
}

impl Host for Asker {
    fn twin(&self) -> Box<dyn Host> {
        Box::new(self.clone())
    }

    fn lend_memory(&mut self) -> Option<[Memory; 2]> {
        lock(&self.memory).take()
    }

    fn begin_batch(&mut self) {}

    fn end_batch(&mut self, _: &mut Findings) {}

    fn answer(
        &mut self,
        &question: &Question,
        is_first_round: bool,
        _: &Batch,
        questions: &mut dyn Questions,
        _: &mut [u8],
    ) -> Result<Answered> {
        let ask = Ask { question, is_first_round, at_hand: questions.at_hand() };
        let converse = || -> io::Result<_> {
            self.channel.tell(&Note::Ask(ask))?;
            loop {
                match self.channel.hear()? {
                    Reply::Fetch(len) => self.channel.tell(&questions.first(len).map(drop))?,
                    Reply::Answered(answered) => return Ok(answered),
                }
            }
        };
        converse().map_err(|error| Error::failed(format!("cannot reach the daemon: {error}")))?
    }
}
