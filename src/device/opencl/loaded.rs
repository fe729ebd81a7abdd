//! Moves batches to one device and their verdicts back, several at a time.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::api::{Buffer, Context, Event, Pin, Queue};
use super::headers;
use super::kernels::{BatchOnDevice, Buffers, Kernels, find};
use super::mailbox::{Asked, Mailbox};
use super::parcel::Parcel;
use super::slot::{InFlight, Slot, SlotLease, Views};
use super::timing::{Commands, Span};
use crate::batch::{self, Anchor, Batch, Descriptor, Outcome, OutputLabel, Placement, Tally};
use crate::device::boundary::{Answered, Job, Load, LoadedChain, Tuning};
use crate::error::{Error, Result};
use crate::kernel::{BufferId, Question};
use crate::process::{lock, start_thread};

/// So many batches keep the host's cores busy, though each has shards that take longer than the rest.
const MOST_ANSWERED_AT_ONCE: usize = 3;

pub struct Loaded {
    /// The launches up to the first question, where they need not wait for the answers about the batch before.
    ahead: Option<(Mutex<Kernels>, Question)>,
    rest: Arc<Rest>,
    /// To the threads that have the host answer and queue the rest, so that the next batch is on its way meanwhile.
    answering: Option<Sender<Box<dyn FnOnce() + Send>>>,
    /// It closes once the latest batch has all its launches queued.
    latest: Mutex<Receiver<()>>,
    free_slots: (Sender<Slot>, Receiver<Slot>),
    /// For the host's own reads and writes.
    queue: Queue,
    buffers: Buffers,
    /// Of the pool's batches, and of those for packed headers.
    _pins: Option<(Arc<[Pin]>, Vec<Pin>)>,
}

/// What takes a batch from there to its report.
struct Rest {
    kernels: Mutex<Kernels>,
    writes_packets: bool,
    /// By batch, where the device works on batches in place.
    in_place: Vec<Views>,
    /// The areas of frames that batches have pointed into so far, by address.
    areas: Mutex<Vec<(usize, Arc<Buffer>)>>,
    context: Arc<Context>,
    tuning: Tuning,
}

/// A batch's commands before the rest.
struct Begun {
    upload: Option<Span>,
    ahead: Option<Ahead>,
}

struct Ahead {
    launched: Span,
    question: Question,
    /// The download of the questions, if they need one.
    fetching: Option<Event>,
}

/// A batch's place among those whose launches are still to be queued. Each channel only closes.
struct Place {
    previous: Receiver<()>,
    _own: Sender<()>,
}

impl Place {
    fn wait(&self) {
        let _ = self.previous.recv();
    }
}

fn first(part: &Range<usize>, len: usize) -> Range<usize> {
    part.start..part.start + len
}

fn ask_nothing(_: &Question, _: bool) -> Result<Answered> {
    Err(Error::failed("a question has no host; please report this bug"))
}

impl Loaded {
    /// `in_thread` says that the thread which submits a batch is to do all that is done for it.
    pub fn new(
        context: &Arc<Context>,
        load: Load,
        [in_place, in_thread]: [bool; 2],
        queue: Queue,
        mut kernels: Kernels,
        buffers: Buffers,
        pins: Option<Arc<[Pin]>>,
    ) -> Result<Self> {
        let Load { plan, pool, tuning, host, is_lane, .. } = load;
        let views = |placement: &Placement| -> Result<Views> {
            let view = |part: &Range<usize>| match in_place {
                true => context.wrap(&placement.memory, part.clone()),
                false => context.zeroed(&queue, part.len()),
            };
            Ok(Views([view(&placement.bytes)?, view(&placement.descriptors)?, view(&placement.report)?]))
        };
        let (labels, capacity) = (&plan.output_labels, pool.capacity());
        let outputs = || Ok((context.buffer(OutputLabel::total(labels, capacity.packets))?, Arc::clone(labels)));
        let (free_slots, mut to_pin) = (bounded(tuning.batches_in_flight), Vec::new());
        for _ in 0..tuning.batches_in_flight {
            let packed_headers = (tuning.pack_headers && !in_place).then(|| Batch::new(0, capacity)).transpose()?;
            to_pin.extend(packed_headers.as_ref().map(Batch::placement));
            let _ = free_slots.0.send(Slot {
                queue: context.queue_with(tuning.is_timed)?,
                copy: pool.placements().first().filter(|_| !in_place).map(views).transpose()?,
                parcel: (is_lane && !in_place).then(|| Parcel::new(context, &queue, pins.is_some())).transpose()?,
                events: context.buffer(plan.most_events * size_of::<batch::Event>())?,
                most_events: plan.most_events,
                outputs: (!labels.is_empty()).then(outputs).transpose()?,
                packed_headers,
                mailbox: host
                    .as_ref()
                    .map(|host| Mailbox::new(context, &queue, plan.mailbox, host.twin(), in_place))
                    .transpose()?,
            });
        }
        let in_place = pool.placements().iter().filter(|_| in_place).map(views).collect::<Result<_>>()?;
        let _pins = pins.map(|pins| (pins, pin(context, &to_pin)));

        // Drivers finish compiling at the first launch, which must not be a packet's.
        kernels.launch(&queue, BatchOnDevice::empty(&context.zeroed(&queue, size_of::<Tally>())?), &mut ask_nothing)?;
        kernels.wait()?;

        let question = kernels.first_question().filter(|_| !in_thread);
        let ahead = question
            .filter(|_| plan.runs_ahead)
            .map(|(at, question)| (Mutex::new(kernels.split_off_first(at)), question));
        let (answering, tasks) = unbounded::<Box<dyn FnOnce() + Send>>();
        // A stage's batches share their threads, so more of them cost nothing.
        let most = if plan.has_stage { usize::MAX } else { MOST_ANSWERED_AT_ONCE };
        let at_once = if ahead.is_some() && kernels.questions() == 1 { most } else { 1 };
        for _ in (0..at_once.min(tuning.batches_in_flight)).filter(|_| question.is_some()) {
            let tasks = tasks.clone();
            start_thread("answers", || tasks.into_iter().for_each(|task| task()))?;
        }
        let (kernels, areas, context) = (Mutex::new(kernels), Mutex::default(), Arc::clone(context));
        let rest = Arc::new(Rest { kernels, writes_packets: plan.writes_packets, in_place, areas, context, tuning });
        let (answering, latest) = (question.map(|_| answering), Mutex::new(bounded(0).1));
        Ok(Self { ahead, rest, answering, latest, free_slots, queue, buffers, _pins })
    }

    fn begin(&self, batch: &Batch, slot: &mut Slot) -> Result<Begun> {
        let (queue, placement) = (&slot.queue, batch.placement());
        slot.mailbox.iter_mut().for_each(|mailbox| mailbox.host.begin_batch());
        let mut begun = Begun { upload: None, ahead: None };
        if let Some(parcel) = slot.parcel.as_mut().filter(|_| Parcel::fits(batch)) {
            let upload = parcel.start_upload(queue, batch)?;
            begun.upload = Some(Span(upload.clone(), upload));
        } else if let Some(Views([bytes, descriptors, report])) = &slot.copy {
            let (from, used) = match &mut slot.packed_headers {
                Some(packed) => (packed.placement(), headers::pack(batch, packed)),
                None => (placement.clone(), batch.bytes_used()),
            };
            let start = queue.start_upload(&from.memory, first(&from.bytes, used.max(1)), bytes)?;
            let described = first(&from.descriptors, batch.len().max(1) * size_of::<Descriptor>());
            queue.start_upload(&from.memory, described, descriptors)?;
            let end = queue.start_upload(&placement.memory, first(&placement.report, size_of::<Tally>()), report)?;
            begun.upload = Some(Span(start, end));
        }
        if let Some(((kernels, question), mailbox)) = self.ahead.as_ref().zip(slot.mailbox.as_ref()) {
            let (views, [questions, answers]) = (self.rest.views(batch, &slot.copy, &None), &mailbox.buffers());
            let on_device = BatchOnDevice { questions, answers, ..BatchOnDevice::of(batch, views, &slot.events) };
            let launched = lock(kernels).launch(queue, on_device, &mut ask_nothing)?;
            let fetching = mailbox.start_fetching(queue, question.usual_bytes(batch.len()))?;
            begun.ahead = Some(Ahead { launched, question: *question, fetching });
        }
        self.answering.iter().try_for_each(|_| queue.flush()).map(|()| begun)
    }
}

impl Rest {
    fn views<'a>(&'a self, batch: &Batch, copy: &'a Option<Views>, parcel: &'a Option<Parcel>) -> &'a [Buffer; 3] {
        match parcel {
            Some(parcel) if Parcel::fits(batch) => &parcel.parts,
            _ => &copy.as_ref().unwrap_or_else(|| &self.in_place[batch.id()]).0,
        }
    }

    fn area(&self, frames: &Anchor) -> Result<Arc<Buffer>> {
        let (mut areas, address) = (lock(&self.areas), frames.address().addr());
        if let Some((_, known)) = areas.iter().find(|(theirs, _)| *theirs == address) {
            return Ok(Arc::clone(known));
        }
        let area = Arc::new(self.context.wrap(frames, 0..frames.size())?);
        areas.push((address, Arc::clone(&area)));
        Ok(area)
    }

    fn go_on(&self, mut lease: SlotLease, mut batch: Batch, begun: Result<Begun>, place: Place) -> InFlight {
        let queue_rest =
            || lease.slot.as_mut().map_or(Err(Error::internal()), |slot| self.queue_rest(&batch, slot, begun?, &place));
        let started = catch_unwind(AssertUnwindSafe(queue_rest)).unwrap_or_else(|_| Err(Error::internal()));
        lease
            .slot
            .iter_mut()
            .flat_map(|slot| &mut slot.mailbox)
            .for_each(|mailbox| mailbox.host.end_batch(&mut batch.findings));
        place.wait();
        InFlight { lease, started, batch, tuning: self.tuning }
    }

    fn queue_rest(
        &self,
        batch: &Batch,
        slot: &mut Slot,
        Begun { upload, ahead }: Begun,
        place: &Place,
    ) -> Result<Commands> {
        let (queue, placement, is_copied) = (&slot.queue, batch.placement(), slot.copy.is_some());
        let (views, mail) = (self.views(batch, &slot.copy, &slot.parcel), slot.mailbox.as_ref().map(Mailbox::buffers));
        let [questions, answers]: [&Buffer; 2] =
            mail.as_ref().map_or([&slot.events; 2], |[first, second]| [first, second]);
        let outputs = slot.outputs.as_ref().map(|(aside, _)| aside);
        let area = batch.origin.frames.as_ref().map(|frames| self.area(frames)).transpose()?;
        let (bytes, pulse) = (area.as_deref().unwrap_or(&views[0]), Some(placement.pulse()));
        let on_device = BatchOnDevice {
            bytes,
            questions,
            answers,
            outputs,
            pulse,
            ..BatchOnDevice::of(batch, views, &slot.events)
        };
        let fetch_bytes =
            || queue.start_download(&views[0], &placement.memory, first(&placement.bytes, batch.bytes_used().max(1)));

        let mut ask = |question: &Question, is_first_round: bool, fetching: Option<Event>| {
            let Some(mailbox) = slot.mailbox.as_mut() else { return ask_nothing(question, true) };
            (is_first_round && question.needs_bytes && is_copied).then(fetch_bytes).transpose()?;
            let fetching = match fetching {
                None if is_first_round => mailbox.start_fetching(queue, question.usual_bytes(batch.len()))?,
                started => started,
            };
            mailbox.exchange(queue, Asked { question, is_first_round, batch, wait: self.tuning.wait }, fetching)
        };
        let asked_ahead = ahead.as_ref().filter(|_| !batch.is_empty());
        let mut early = asked_ahead.map(|ahead| ask(&ahead.question, true, ahead.fetching.clone())).transpose()?;
        place.wait();
        let Span(start, end) = lock(&self.kernels).launch(queue, on_device, &mut |question, is_first_round| {
            early.take().map_or_else(|| ask(question, is_first_round, None), Ok)
        })?;
        let kernels = Span(ahead.map_or(start, |ahead| ahead.launched.0), end);

        let mut download = None;
        if is_copied {
            let start = self.writes_packets.then(fetch_bytes).transpose()?;
            let report_len = size_of::<Tally>() + batch.len() * size_of::<Outcome>();
            let end = queue.start_download(&views[2], &placement.memory, first(&placement.report, report_len))?;
            download = Some(Span(start.unwrap_or_else(|| end.clone()), end));
        }
        queue.flush()?;
        Ok(Commands { upload, kernels, download })
    }
}

impl LoadedChain for Loaded {
    fn submit(&self, mut batch: Batch) -> Box<dyn Job> {
        batch.reset_tally();
        let mut lease = SlotLease { slot: self.free_slots.1.recv().ok(), returns: self.free_slots.0.clone() };
        let closed = || Err(Error::failed("the device has closed"));
        let begun = lease.slot.as_mut().map_or_else(closed, |slot| self.begin(&batch, slot));
        let (_own, closing) = bounded(0);
        let place = Place { previous: std::mem::replace(&mut *lock(&self.latest), closing), _own };
        let Some(answering) = &self.answering else { return Box::new(self.rest.go_on(lease, batch, begun, place)) };
        let (rest, (hand_on, job)) = (Arc::clone(&self.rest), bounded(1));
        let task = move || {
            let in_flight = rest.go_on(lease, batch, begun, place);
            // Once its last batch is out, a chain is freed by whoever drops it.
            drop(rest);
            let _ = hand_on.send(in_flight);
        };
        let _ = answering.send(Box::new(task));
        Box::new(job)
    }

    fn wait_for_kernels(&self) -> Result<()> {
        let latest = lock(&self.latest).clone();
        let _ = latest.recv();
        lock(&self.rest.kernels).wait()
    }

    fn read(&self, buffer: BufferId, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.queue.read(find(&self.buffers, buffer)?, offset, bytes)
    }

    fn write(&self, buffer: BufferId, offset: usize, bytes: &[u8]) -> Result<()> {
        self.queue.write(find(&self.buffers, buffer)?, offset, bytes)
    }

    fn clear(&self, buffer: BufferId, bytes: Range<usize>) -> Result<()> {
        self.queue.clear(find(&self.buffers, buffer)?, bytes.start, bytes.len())
    }
}

pub fn pin(context: &Context, placements: &[Placement]) -> Vec<Pin> {
    let pins: Result<Vec<Pin>> = placements.iter().map(|placement| context.pin(&placement.memory)).collect();
    pins.inspect_err(|error| log::warn!("{error}; uploads will be slower")).unwrap_or_default()
}
