//! What one batch has on the device while it is in flight, and the job that ends with its report.

use std::sync::Arc;

use bytemuck::Zeroable;
use crossbeam_channel::{Receiver, Sender};

use super::api::{Buffer, Queue};
use super::mailbox::Mailbox;
use super::parcel::Parcel;
use super::timing::{Commands, wait_for};
use crate::batch::{Batch, Event, OutputLabel};
use crate::device::boundary::{Job, Tuning};
use crate::device::report::impossible;
use crate::error::Result;

/// A batch's bytes, descriptors and report, as the kernels address them.
pub struct Views(pub [Buffer; 3]);

pub struct Slot {
    pub queue: Queue,
    /// `None` where the device works on the batch in place.
    pub copy: Option<Views>,
    /// Beside that, for a lane.
    pub parcel: Option<Parcel>,
    pub events: Buffer,
    pub most_events: usize,
    /// `None` where the chain has no outputs.
    pub outputs: Option<(Buffer, Arc<[OutputLabel]>)>,
    pub packed_headers: Option<Batch>,
    pub mailbox: Option<Mailbox>,
}

/// Gives a slot back, once the device is done with it.
pub struct SlotLease {
    pub slot: Option<Slot>,
    pub returns: Sender<Slot>,
}

impl Drop for SlotLease {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            let _ = slot.queue.finish();
            let _ = self.returns.send(slot);
        }
    }
}

pub struct InFlight {
    // Dropped first: that waits for the device, so the batch's memory outlives every transfer.
    pub lease: SlotLease,
    pub started: Result<Commands>,
    pub batch: Batch,
    pub tuning: Tuning,
}

impl Job for InFlight {
    fn wait(self: Box<Self>) -> (Batch, Result<()>) {
        let Self { mut batch, lease, started, tuning } = *self;
        let judged = started.and_then(|commands| {
            let Some(slot) = &lease.slot else { return Ok(()) };
            wait_for(commands.last(), tuning.wait)?;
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

/// A batch whose last launches another thread is still to queue.
impl Job for Receiver<InFlight> {
    fn wait(self: Box<Self>) -> (Batch, Result<()>) {
        Box::new(self.recv().expect("that thread hands every batch on, even after a panic")).wait()
    }
}
