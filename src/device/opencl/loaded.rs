//! Moves batches to one device and their verdicts back, several at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Zeroable;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::api::{Buffer, Context, Pin, Queue};
use super::headers;
use super::kernels::{BatchOnDevice, Buffers, Kernels, find};
use super::timing::{Commands, Span};
use crate::batch::{Batch, Descriptor, Event, Outcome, OutputLabel, Placement, Tally};
use crate::config::Wait;
use crate::device::boundary::{Job, Load, LoadedChain, Tuning};
use crate::device::report::impossible;
use crate::error::{Error, Result};
use crate::kernel::BufferId;
use crate::process::lock;

/// How long a thread that waits by sleeping leaves the device alone.
const NAP: Duration = Duration::from_micros(20);

/// A batch's bytes, descriptors and report, as the kernels address them.
struct Views([Buffer; 3]);

/// What one batch in flight needs on the device.
struct Slot {
    queue: Queue,
    /// `None` where the device works on the batch in place.
    copy: Option<Views>,
    events: Buffer,
    most_events: usize,
    /// `None` where the chain has no outputs.
    outputs: Option<(Buffer, Arc<[OutputLabel]>)>,
    packed_headers: Option<Batch>,
}

pub struct Loaded {
    kernels: Mutex<Kernels>,
    writes_packets: bool,
    /// By batch, where the device works on batches in place.
    in_place: Vec<Views>,
    free_slots: (Sender<Slot>, Receiver<Slot>),
    tuning: Tuning,
    /// For the host's own reads and writes.
    queue: Queue,
    buffers: Buffers,
    /// Of the pool's batches, and of those for packed headers.
    _pins: Option<(Arc<[Pin]>, Vec<Pin>)>,
}

impl Loaded {
    pub fn new(
        context: &Context,
        load: &Load,
        in_place: bool,
        queue: Queue,
        mut kernels: Kernels,
        buffers: Buffers,
        pins: Option<Arc<[Pin]>>,
    ) -> Result<Self> {
        let Load { plan, pool, tuning, .. } = *load;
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
                events: context.buffer(plan.most_events * size_of::<Event>())?,
                most_events: plan.most_events,
                outputs: (!labels.is_empty()).then(outputs).transpose()?,
                packed_headers,
            });
        }
        let in_place = pool.placements().iter().filter(|_| in_place).map(views).collect::<Result<_>>()?;
        let _pins = pins.map(|pins| (pins, pin(context, &to_pin)));

        // Drivers finish compiling at the first launch, which must not be a packet's.
        let none = &context.zeroed(&queue, size_of::<Tally>())?;
        let (bytes, descriptors, report, events) = (none, none, none, none);
        kernels.launch(
            &queue,
            &BatchOnDevice { bytes, descriptors, report, events, outputs: None, packets: 0, bytes_used: 0, port: 0 },
        )?;
        kernels.wait()?;
        let (kernels, writes_packets) = (Mutex::new(kernels), plan.writes_packets);
        Ok(Self { kernels, writes_packets, in_place, free_slots, tuning, queue, buffers, _pins })
    }

    fn start(&self, batch: &Batch, slot: &mut Slot) -> Result<Commands> {
        let (queue, placement) = (&slot.queue, batch.placement());
        let first = |part: &Range<usize>, len: usize| part.start..part.start + len;
        let (mut upload, mut download) = (None, None);
        if let Some(Views([bytes, descriptors, report])) = &slot.copy {
            let (from, used) = match &mut slot.packed_headers {
                Some(packed) => (packed.placement(), headers::pack(batch, packed)),
                None => (placement.clone(), batch.bytes_used()),
            };
            let start = queue.start_upload(&from.memory, first(&from.bytes, used.max(1)), bytes)?;
            let described = first(&from.descriptors, batch.len().max(1) * size_of::<Descriptor>());
            queue.start_upload(&from.memory, described, descriptors)?;
            let end = queue.start_upload(&placement.memory, first(&placement.report, size_of::<Tally>()), report)?;
            upload = Some(Span(start, end));
        }
        let Views([bytes, descriptors, report]) = slot.copy.as_ref().unwrap_or_else(|| &self.in_place[batch.id()]);
        let (events, outputs) = (&slot.events, slot.outputs.as_ref().map(|(aside, _)| aside));
        let (packets, bytes_used, port) = (batch.len(), batch.bytes_used(), batch.origin.port);
        let on_device = BatchOnDevice { bytes, descriptors, report, events, outputs, packets, bytes_used, port };
        let kernels = lock(&self.kernels).launch(queue, &on_device)?;
        if slot.copy.is_some() {
            let rewritten = first(&placement.bytes, bytes_used.max(1));
            let start = self.writes_packets.then(|| queue.start_download(bytes, &placement.memory, rewritten));
            let report_len = size_of::<Tally>() + packets * size_of::<Outcome>();
            let end = queue.start_download(report, &placement.memory, first(&placement.report, report_len))?;
            download = Some(Span(start.transpose()?.unwrap_or_else(|| end.clone()), end));
        }
        queue.flush()?;
        Ok(Commands { upload, kernels, download })
    }
}

impl LoadedChain for Loaded {
    fn submit(&self, mut batch: Batch) -> Box<dyn Job> {
        batch.reset_tally();
        let mut slot = self.free_slots.1.recv().ok();
        let closed = || Err(Error::failed("the device has closed"));
        let started = slot.as_mut().map_or_else(closed, |slot| self.start(&batch, slot));
        let slot = SlotLease { slot, returns: self.free_slots.0.clone() };
        Box::new(InFlight { slot, started, batch, tuning: self.tuning })
    }

    fn wait_for_kernels(&self) -> Result<()> {
        lock(&self.kernels).wait()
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

/// Gives a slot back, once the device is done with it.
struct SlotLease {
    slot: Option<Slot>,
    returns: Sender<Slot>,
}

impl Drop for SlotLease {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            let _ = slot.queue.finish();
            let _ = self.returns.send(slot);
        }
    }
}

struct InFlight {
    // Dropped first: that waits for the device, so the batch's memory outlives every transfer.
    slot: SlotLease,
    started: Result<Commands>,
    batch: Batch,
    tuning: Tuning,
}

impl Job for InFlight {
    fn wait(self: Box<Self>) -> (Batch, Result<()>) {
        let Self { mut batch, slot: lease, started, tuning } = *self;
        let judged = started.and_then(|commands| {
            let Some(slot) = &lease.slot else { return Ok(()) };
            while tuning.wait == Wait::Sleep && commands.last().is_pending() {
                std::thread::sleep(NAP);
            }
            commands.last().wait()?;
            batch.device_seconds = tuning.is_timed.then(|| commands.times()).flatten().unwrap_or_default();
            let events = Some(batch.tally().events as usize).filter(|events| *events <= slot.most_events);
            batch.events.resize(events.ok_or_else(|| impossible("number of events"))?, Event::zeroed());
            slot.queue.read(&slot.events, 0, bytemuck::cast_slice_mut(&mut batch.events))?;
            slot.outputs.iter().try_for_each(|(aside, labels)| slot.queue.read(aside, 0, batch.make_outputs(labels)))
        });
        drop(lease);
        (batch, judged)
    }
}
