//! Where one batch's questions to the host lie, and the host's answers.

use std::sync::Arc;

use super::api::{Buffer, Context, Event, Pin, Queue};
use super::timing::wait_for;
use crate::batch::{Batch, Memory};
use crate::config::Wait;
use crate::device::boundary::{Answered, Host, Questions};
use crate::error::{Error, Result};
use crate::kernel::Question;

/// Our own memory, and the buffer that stands for it on the device.
struct Mirror {
    buffer: Arc<Buffer>,
    _pin: Option<Pin>,
    memory: Memory,
}

impl Mirror {
    fn new(context: &Context, queue: &Queue, size: usize, lent: Option<Memory>, in_place: bool) -> Result<Self> {
        let memory = lent
            .map_or_else(|| Memory::new(size), Ok)
            .map_err(|error| Error::failed(format!("cannot allocate {size} bytes: {error}; lower batch_size")))?;
        let buffer = if in_place { context.wrap(&memory.anchor(), 0..size)? } else { context.zeroed(queue, size)? };
        // Without a pin, transfers are only slower.
        Ok(Self {
            buffer: Arc::new(buffer),
            _pin: (!in_place).then(|| context.pin(&memory.anchor()).ok()).flatten(),
            memory,
        })
    }
}

pub struct Mailbox {
    pub host: Box<dyn Host>,
    questions: Mirror,
    answers: Mirror,
    in_place: bool,
}

impl Mailbox {
    pub fn new(
        context: &Context,
        queue: &Queue,
        sizes: [usize; 2],
        mut host: Box<dyn Host>,
        in_place: bool,
    ) -> Result<Self> {
        let (questions, answers) = host.lend_memory().map(<(_, _)>::from).unzip();
        let mirror = |size, lent| Mirror::new(context, queue, size, lent, in_place);
        Ok(Self { host, questions: mirror(sizes[0], questions)?, answers: mirror(sizes[1], answers)?, in_place })
    }

    pub fn buffers(&self) -> [Arc<Buffer>; 2] {
        [&self.questions, &self.answers].map(|mirror| Arc::clone(&mirror.buffer))
    }

    /// Queues the download of so many bytes of questions, where they need one.
    pub fn start_fetching(&self, queue: &Queue, len: usize) -> Result<Option<Event>> {
        let Mirror { buffer, memory, .. } = &self.questions;
        (!self.in_place).then(|| queue.start_download(buffer, &memory.anchor(), 0..len.max(1))).transpose()
    }

    /// Waits for the kernels so far, has the host answer, and queues the upload. `fetching` is the result of
    /// [`Self::start_fetching`] for the question's usual bytes, in its first round.
    pub fn exchange(&mut self, queue: &Queue, asked: Asked, fetching: Option<Event>) -> Result<Answered> {
        let Asked { question, is_first_round, batch, wait } = asked;
        queue.flush()?;
        fetching.map_or(Ok(()), |event| wait_for(&event, wait))?;
        // After this, nothing on the device uses the answers' memory.
        queue.finish()?;
        let at_hand = if self.in_place { usize::MAX } else { question.usual_bytes(batch.len()) };
        let mut questions = Fetcher { queue, mirror: &self.questions, at_hand };
        let Mirror { buffer, memory, .. } = &mut self.answers;
        let answered = self.host.answer(question, is_first_round, batch, &mut questions, memory.bytes_mut())?;
        if !self.in_place && answered.bytes > 0 {
            queue.start_upload(&memory.anchor(), 0..answered.bytes, buffer)?;
        }
        Ok(answered)
    }
}

pub struct Asked<'a> {
    pub question: &'a Question,
    pub is_first_round: bool,
    pub batch: &'a Batch,
    pub wait: Wait,
}

struct Fetcher<'a> {
    queue: &'a Queue,
    mirror: &'a Mirror,
    at_hand: usize,
}

impl Questions for Fetcher<'_> {
    fn at_hand(&self) -> usize {
        self.at_hand
    }

    fn first(&mut self, len: usize) -> Result<&[u8]> {
        if len > self.at_hand {
            self.queue.start_download(&self.mirror.buffer, &self.mirror.memory.anchor(), 0..len)?.wait()?;
            self.at_hand = len;
        }
        Ok(&self.mirror.memory.bytes()[..len])
    }
}
