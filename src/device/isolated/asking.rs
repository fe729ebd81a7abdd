//! The judge's stand-in for the daemon's hosts.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::protocol::{Ask, Desk, Note, Reply};
use crate::batch::{Batch, Findings, Memory};
use crate::device::boundary::{Answered, Host, Questions};
use crate::error::{Error, Result};
use crate::kernel::Question;
use crate::process::{Channel, lock};

/// About what a small batch's answers take, with the waking of their thread.
const POLL: Duration = Duration::from_micros(400);

/// The lane that brought the latest batch.
pub type CurrentLane = Arc<Mutex<Arc<Channel>>>;

/// With its index.
type MappedDesk = (usize, [Memory; 2], Option<Channel>);

struct Common {
    /// Those that no twin has yet.
    desks: Mutex<Vec<MappedDesk>>,
    lane: CurrentLane,
    begun: AtomicU64,
}

pub struct Asker {
    common: Arc<Common>,
    desk: usize,
    memory: Option<[Memory; 2]>,
    channel: Option<Arc<Channel>>,
    /// Of its batch.
    number: u64,
}

impl Asker {
    /// It has no desk, and is only there to make a twin for each.
    pub fn new(desks: Vec<Desk>, lane: CurrentLane) -> io::Result<Self> {
        let map = |(index, Desk { memory: [questions, answers], channel })| {
            Ok((index, [Memory::map(questions)?, Memory::map(answers)?], channel.map(Channel::from)))
        };
        let desks = Mutex::new(desks.into_iter().enumerate().map(map).collect::<io::Result<_>>()?);
        let common = Arc::new(Common { desks, lane, begun: AtomicU64::new(0) });
        Ok(Self { common, desk: usize::MAX, memory: None, channel: None, number: 0 })
    }
}

impl Host for Asker {
    fn twin(&self) -> Box<dyn Host> {
        let (desk, memory, channel) = match lock(&self.common.desks).pop() {
            Some((desk, memory, channel)) => (desk, Some(memory), channel.map(Arc::new)),
            None => (usize::MAX, None, None),
        };
        Box::new(Self { common: Arc::clone(&self.common), desk, memory, channel, number: 0 })
    }

    fn lend_memory(&mut self) -> Option<[Memory; 2]> {
        self.memory.take()
    }

    fn begin_batch(&mut self) {
        self.number = self.common.begun.fetch_add(1, Ordering::Relaxed);
    }

    fn end_batch(&mut self, _: &mut Findings) {
        // On a lane, the batch's end says as much.
        let _ = self.channel.as_ref().map(|channel| channel.tell(&Note::Satisfied(self.number)));
    }

    fn answer(
        &mut self,
        &question: &Question,
        is_first_round: bool,
        _: &Batch,
        questions: &mut dyn Questions,
        _: &mut [u8],
    ) -> Result<Answered> {
        let channel = self.channel.clone().unwrap_or_else(|| Arc::clone(&lock(&self.common.lane)));
        let ask = Ask { desk: self.desk, number: self.number, question, is_first_round, at_hand: questions.at_hand() };
        let converse = || -> io::Result<_> {
            channel.tell(&Note::Ask(ask))?;
            loop {
                match channel.hear_soon(if self.channel.is_some() { POLL } else { Duration::ZERO })? {
                    Reply::Fetch(len) => channel.tell(&questions.first(len).map(drop))?,
                    Reply::Answered(answered) => return Ok(answered),
                }
            }
        };
        converse().map_err(|error| Error::failed(format!("cannot reach the daemon: {error}")))?
    }
}
