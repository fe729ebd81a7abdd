//! Answers a lane's questions with the daemon's host, so that flows outlast a judge.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::protocol::{Ask, Reply};
use crate::batch::{Batch, Memory};
use crate::device::boundary::{Host, Questions};
use crate::device::report::impossible;
use crate::error::{Error, Result};
use crate::process::{Channel, Passed};

pub struct Desk {
    pub host: Box<dyn Host>,
    questions: Memory,
    answers: Memory,
}

impl Desk {
    /// With its memory, for the judge.
    pub fn new(host: Box<dyn Host>, sizes: [usize; 2]) -> io::Result<(Self, [Passed; 2])> {
        let (questions, answers) = (Memory::shared(sizes[0])?, Memory::shared(sizes[1])?);
        let theirs = [questions.anchor().pass()?, answers.anchor().pass()?];
        Ok((Self { host, questions, answers }, theirs))
    }

    pub fn attend(&mut self, ask: Ask, batch: &Batch, channel: &Channel) -> io::Result<()> {
        let Ask { question, is_first_round, at_hand } = ask;
        let mut questions = Fetcher { channel, bytes: self.questions.bytes(), at_hand };
        let answer = || self.host.answer(&question, is_first_round, batch, &mut questions, self.answers.bytes_mut());
        let answered = catch_unwind(AssertUnwindSafe(answer)).unwrap_or_else(|_| Err(Error::internal()));
        channel.tell(&Reply::Answered(answered))
    }
}

struct Fetcher<'a> {
    channel: &'a Channel,
    bytes: &'a [u8],
    at_hand: usize,
}

impl Questions for Fetcher<'_> {
    fn at_hand(&self) -> usize {
        self.at_hand
    }

    fn first(&mut self, len: usize) -> Result<&[u8]> {
        if len > self.at_hand {
            let fetched = self.channel.tell(&Reply::Fetch(len)).and_then(|()| self.channel.hear::<Result<()>>());
            fetched.map_err(|error| Error::failed(format!("cannot fetch the device's questions: {error}")))??;
            self.at_hand = len;
        }
        self.bytes.get(..len).ok_or_else(|| impossible("question"))
    }
}
