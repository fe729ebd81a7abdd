//! A chain's kernels with their arguments set, launched over one batch after another.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::api::{Buffer, Event, Kernel, Queue};
use super::timing::Span;
use crate::batch::{Batch, OutputLabel, Tally};
use crate::device::boundary::{Answered, Load, Trace};
use crate::error::{Error, Result};
use crate::kernel::{Argument, BatchSize, BufferId, Elements, Launch, Question};
use crate::process::lock;

/// Has the host answer a question, in its first round or a later one.
pub type Ask<'a> = &'a mut dyn FnMut(&Question, bool) -> Result<Answered>;

pub type Buffers = HashMap<BufferId, Arc<Buffer>>;

/// Held by the lane that is at the launches which take turns. It has the end of the last of those.
pub type Turn = Mutex<Option<Event>>;

pub fn find(buffers: &Buffers, id: BufferId) -> Result<&Arc<Buffer>> {
    buffers.get(&id).ok_or_else(|| Error::failed("a buffer is not on the device; please report this bug"))
}

/// A batch as the kernels see it.
#[derive(Clone, Copy)]
pub struct BatchOnDevice<'a> {
    pub bytes: &'a Buffer,
    pub descriptors: &'a Buffer,
    pub report: &'a Buffer,
    pub events: &'a Buffer,
    /// Where its outputs wait for the host, if the chain has any.
    pub outputs: Option<&'a Buffer>,
    /// These three mean nothing to a chain that asks the host nothing.
    pub questions: &'a Buffer,
    pub answers: &'a Buffer,
    pub answered: usize,
    pub packets: usize,
    pub bytes_used: usize,
    pub port: u8,
    /// See [`Tally::pulse`].
    pub pulse: Option<&'a AtomicU32>,
}

impl<'a> BatchOnDevice<'a> {
    /// One with no packets, for which any buffer stands in for all.
    pub fn empty(any: &'a Buffer) -> Self {
        let (bytes, descriptors, report, events, questions, answers) = (any, any, any, any, any, any);
        let (answered, packets, bytes_used, port, pulse) = Default::default();
        Self {
            bytes,
            descriptors,
            report,
            events,
            outputs: None,
            questions,
            answers,
            answered,
            packets,
            bytes_used,
            port,
            pulse,
        }
    }

    pub fn of(batch: &Batch, [bytes, descriptors, report]: &'a [Buffer; 3], events: &'a Buffer) -> Self {
        let (packets, bytes_used, port) = (batch.len(), batch.bytes_used(), batch.origin.port);
        Self { bytes, descriptors, report, packets, bytes_used, port, ..Self::empty(events) }
    }
}

/// The closures give what an argument of their kind stands for.
pub fn set_argument<'a>(
    kernel: &mut Kernel,
    index: u32,
    argument: &Argument,
    buffer: impl FnOnce(&Argument) -> Result<&'a Buffer>,
    number: impl FnOnce(&Argument) -> usize,
) -> Result<()> {
    use Argument::*;
    match argument {
        Bytes | Descriptors | Report | Events | Questions | Answers | Buffer(_) => {
            kernel.set_buffer(index, buffer(argument)?)
        }
        PacketCount | Port | Lanes | Answered => kernel.set_scalar(index, &(number(argument) as u32).to_le_bytes()),
        First(filter) => kernel.set_scalar(index, &(*filter as u32).to_le_bytes()),
        Scalar(bytes) => kernel.set_scalar(index, bytes),
        Local(bytes) => kernel.set_local(index, *bytes),
    }
}

pub struct Kernels {
    /// Each with the sides of its groups.
    launches: Vec<(Launch, Kernel, Vec<usize>)>,
    buffers: Buffers,
    transients: Vec<(Elements, bool)>,
    outputs: Vec<Elements>,
    output_labels: Arc<[OutputLabel]>,
    compute_units: usize,
    trace: Option<Trace>,
    /// Whether the arguments that never change have been set, as the first launch does.
    is_set_up: bool,
    /// The end of the previous batch's last launch. State and scratch rely on batches not overlapping.
    previous: Option<Event>,
    /// A lane's, with the launches that need it.
    turn: Option<(Arc<Turn>, Range<usize>)>,
}

impl Kernels {
    pub fn new(
        launches: Vec<(Launch, Kernel)>,
        Load { plan, trace, .. }: &Load,
        buffers: Buffers,
        compute_units: usize,
        turn: Option<Arc<Turn>>,
    ) -> Self {
        let takes_turns = |(launch, _): &(Launch, Kernel)| launch.takes_turns;
        let ordered = launches.iter().position(takes_turns).zip(launches.iter().rposition(takes_turns));
        let with_group = |(launch, kernel): (Launch, Kernel)| {
            let group = launch.group_within(kernel.largest_group);
            (launch, kernel, group)
        };
        Self {
            launches: launches.into_iter().map(with_group).collect(),
            buffers,
            transients: plan.transients.clone(),
            outputs: plan.outputs.clone(),
            output_labels: Arc::clone(&plan.output_labels),
            compute_units,
            trace: trace.clone(),
            is_set_up: false,
            previous: None,
            turn: turn.zip(ordered.map(|(first, last)| first..last + 1)),
        }
    }

    pub fn first_question(&self) -> Option<(usize, Question)> {
        self.launches.iter().enumerate().find_map(|(index, (launch, ..))| Some((index, launch.question?)))
    }

    pub fn questions(&self) -> usize {
        self.launches.iter().filter(|(launch, ..)| launch.question.is_some()).count()
    }

    /// Takes away the first so many launches, to run in an order of their own. They must use no transient buffer.
    pub fn split_off_first(&mut self, count: usize) -> Self {
        let (launches, buffers) = (self.launches.drain(..count).collect(), self.buffers.clone());
        let (transients, outputs, output_labels) = Default::default();
        Self { launches, buffers, transients, outputs, output_labels, trace: None, previous: None, turn: None, ..*self }
    }

    /// Queues every launch for a batch, behind those of the batch before.
    pub fn launch(&mut self, queue: &Queue, mut batch: BatchOnDevice, ask: Ask) -> Result<Span> {
        self.clear_transients(queue, batch.packets)?;
        let (mut first, mut start, turn, mut held) = (None, 0, self.turn.clone(), None);
        while let Some((launch, ..)) = self.launches.get(start) {
            let repeated = self.launches[start + 1..].iter().take_while(|(launch, ..)| launch.is_in_rounds).count();
            let (question, together) = (launch.question.filter(|_| batch.packets > 0), start..start + 1 + repeated);
            if let Some((turn, _)) =
                turn.as_ref().filter(|(_, ordered)| together.contains(&ordered.start) && batch.packets > 0)
            {
                // This lane's own queue keeps its order.
                self.previous = held.insert(take_turn(turn, batch.pulse)).clone().or(self.previous.take());
            }
            for round in 0.. {
                let answers = question.map(|question| ask(&question, round == 0)).transpose()?;
                batch.answered = answers.map_or(batch.answered, |answers| answers.count);
                // Most batches have no fragment, and then a chain that asks only about those has no answers to take.
                if answers.is_none_or(|answers| answers.count > 0) {
                    self.launch_some(queue, &batch, together.clone(), &mut first)?;
                }
                if answers.is_none_or(|answers| answers.is_last) {
                    break;
                }
            }
            start = together.end;
            if let Some(mut held) = held.take_if(|_| turn.as_ref().is_some_and(|(_, ordered)| start >= ordered.end)) {
                queue.flush()?;
                held.clone_from(&self.previous);
            }
        }
        self.is_set_up = true;
        batch.outputs.iter().try_for_each(|aside| self.set_outputs_aside(queue, batch.packets, aside))?;
        let (first, last) = first.zip(self.previous.clone()).ok_or_else(|| Error::failed("the chain has no kernel"))?;
        Ok(Span(first, last))
    }

    fn launch_some(
        &mut self,
        queue: &Queue,
        batch: &BatchOnDevice,
        some: Range<usize>,
        first: &mut Option<Event>,
    ) -> Result<()> {
        let size = BatchSize { packets: batch.packets, bytes: batch.bytes_used, compute_units: self.compute_units };
        let buffer = |argument: &Argument| match argument {
            Argument::Buffer(id) => find(&self.buffers, *id).map(Arc::as_ref),
            Argument::Bytes => Ok(batch.bytes),
            Argument::Descriptors => Ok(batch.descriptors),
            Argument::Report => Ok(batch.report),
            Argument::Questions => Ok(batch.questions),
            Argument::Answers => Ok(batch.answers),
            _ => Ok(batch.events),
        };
        let number = |argument: &Argument| match argument {
            Argument::PacketCount => batch.packets,
            Argument::Port => batch.port.into(),
            Argument::Lanes => size.lanes(),
            _ => batch.answered,
        };
        for (launch, kernel, group) in &mut self.launches[some] {
            for (index, argument) in
                (0..).zip(&launch.arguments).filter(|(_, ours)| !(self.is_set_up && ours.is_lasting()))
            {
                set_argument(kernel, index, argument, buffer, number)?;
            }
            let after = self.previous.take();
            if let Some(trace) = self.trace.as_ref().filter(|_| batch.packets > 0) {
                after.iter().try_for_each(Event::wait)?;
                trace(launch.filter);
            }
            self.previous = Some(queue.launch(kernel, launch.items(size, group), group, after.as_ref())?);
            *first = first.take().or_else(|| self.previous.clone());
        }
        Ok(())
    }

    fn clear_transients(&mut self, queue: &Queue, packets: usize) -> Result<()> {
        for (elements, is_per_packet) in &self.transients {
            let bytes = elements.bytes(0..if *is_per_packet { packets } else { elements.count });
            // With no packets this is a warm-up, and another chain may be using the buffer.
            if packets > 0 && !bytes.is_empty() {
                let buffer = find(&self.buffers, elements.buffer)?;
                self.previous = Some(queue.start_clear(buffer, bytes.start, bytes.len(), self.previous.as_ref())?);
            }
        }
        Ok(())
    }

    /// So that the next batch need not wait for them to reach the host.
    fn set_outputs_aside(&mut self, queue: &Queue, packets: usize, aside: &Buffer) -> Result<()> {
        for (elements, (_, part)) in self.outputs.iter().zip(OutputLabel::lay_out(&self.output_labels, packets)) {
            if !part.is_empty() {
                let buffer = find(&self.buffers, elements.buffer)?;
                self.previous = Some(queue.start_copy(buffer, elements.bytes(0..0).start, aside, part)?);
            }
        }
        Ok(())
    }

    /// Waits for every launch so far.
    pub fn wait(&self) -> Result<()> {
        self.previous.as_ref().map_or(Ok(()), Event::wait)
    }
}

fn take_turn<'a>(turn: &'a Turn, pulse: Option<&AtomicU32>) -> MutexGuard<'a, Option<Event>> {
    turn.try_lock().unwrap_or_else(|_| {
        pulse.inspect(|pulse| pulse.store(Tally::AWAITS_TURN, Ordering::Relaxed));
        let held = lock(turn);
        pulse.inspect(|pulse| pulse.store(0, Ordering::Relaxed));
        held
    })
}
