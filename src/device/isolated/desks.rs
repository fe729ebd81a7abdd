//! Answers the judge's questions with the daemon's hosts, so that flows outlast a judge.

use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::judge::PATIENCE;
use super::protocol::{Ask, Desk, Note, Reply};
use crate::batch::{Batch, Memory};
use crate::device::boundary::{Host, Questions, Tuning};
use crate::device::report::impossible;
use crate::error::{Error, Result};
use crate::process::{Channel, lock, start_thread};

/// A batch that the judge has, and its host.
type Visit = Arc<Mutex<Option<(Batch, Box<dyn Host>)>>>;

pub struct Desks {
    /// The first is only there to make twins.
    idle_hosts: Mutex<Vec<Box<dyn Host>>>,
    /// By the batch's number.
    visits: Mutex<HashMap<u64, Visit>>,
    /// By desk: the questions and the answers.
    memory: Vec<Mutex<[Memory; 2]>>,
    /// How many answers have been begun, and how many given.
    answers: [AtomicU64; 2],
}

impl Desks {
    /// `None` for a chain that has no host. Unless launches run `in_thread`, each desk gets a thread.
    pub fn new(
        host: Option<Box<dyn Host>>,
        sizes: [usize; 2],
        tuning: &Tuning,
        in_thread: bool,
    ) -> io::Result<(Option<Arc<Self>>, Vec<Desk>)> {
        let Some(host) = host else { return Ok((None, Vec::new())) };
        let (mut memory, mut channels, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..tuning.batches_in_flight {
            let ours = [Memory::shared(sizes[0])?, Memory::shared(sizes[1])?];
            let (our_end, channel) = (!in_thread).then(|| Channel::pair(PATIENCE)).transpose()?.unzip();
            theirs.push(Desk { memory: [ours[0].anchor().pass()?, ours[1].anchor().pass()?], channel });
            memory.push(Mutex::new(ours));
            channels.extend(our_end);
        }
        let (visits, answers) = Default::default();
        let desks = Arc::new(Self { idle_hosts: Mutex::new(vec![host]), visits, memory, answers });
        for channel in channels {
            channel.set_patience(None)?;
            let desks = Arc::clone(&desks);
            // It ends when the judge drops the chain, or dies.
            let attend = move || while channel.hear().and_then(|note| desks.attend(note, &channel)).is_ok() {};
            start_thread("answers", attend).map_err(io::Error::other)?;
        }
        Ok((Some(desks), theirs))
    }

    /// Batches must come in the order of their numbers.
    pub fn admit(&self, number: u64, batch: Batch) {
        let mut idle = lock(&self.idle_hosts);
        let spare = (idle.len() > 1).then(|| idle.pop()).flatten();
        let mut host = spare.unwrap_or_else(|| idle[0].twin());
        host.begin_batch();
        lock(&self.visits).insert(number, Arc::new(Mutex::new(Some((batch, host)))));
    }

    /// Waits for an answer that is being made about it.
    pub fn dismiss(&self, number: u64) -> Option<Batch> {
        let visit = lock(&self.visits).remove(&number)?;
        let (mut batch, mut host) = lock(&visit).take()?;
        host.end_batch(&mut batch.findings);
        lock(&self.idle_hosts).push(host);
        Some(batch)
    }

    /// It changes with each answer, and is `None` during one.
    pub fn progress(&self) -> Option<u64> {
        let [begun, given] = self.answers.each_ref().map(|count| count.load(Ordering::Relaxed));
        (begun == given).then_some(given)
    }

    pub fn attend(&self, note: Note, channel: &Channel) -> io::Result<()> {
        let visit = |number| lock(&self.visits).get(&number).cloned().unwrap_or_default();
        match note {
            Note::Ask(Ask { desk, number, question, is_first_round, at_hand }) => {
                let (visit, memory) = (visit(number), self.memory.get(desk));
                let answer = || {
                    let (mut visit, mut memory) = (lock(&visit), lock(memory.ok_or_else(|| impossible("question"))?));
                    let ((batch, host), [questions, answers]) =
                        (visit.as_mut().ok_or_else(|| impossible("question"))?, &mut *memory);
                    let mut questions = Fetcher { channel, bytes: questions.bytes(), at_hand };
                    host.answer(&question, is_first_round, batch, &mut questions, answers.bytes_mut())
                };
                self.answers[0].fetch_add(1, Ordering::Relaxed);
                let answered = catch_unwind(AssertUnwindSafe(answer)).unwrap_or_else(|_| Err(Error::internal()));
                self.answers[1].fetch_add(1, Ordering::Relaxed);
                channel.tell(&Reply::Answered(answered))
            }
            Note::Satisfied(number) => {
                lock(&visit(number)).iter_mut().for_each(|(batch, host)| host.end_batch(&mut batch.findings));
                Ok(())
            }
            Note::Launching(_) | Note::Done(_) => Err(io::ErrorKind::InvalidData.into()),
        }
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
