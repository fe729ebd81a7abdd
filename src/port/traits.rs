//! What a pipeline asks of its sources and sinks, and offers them.

use super::loss::{LateLoss, Losses};
use crate::batch::Batch;
use crate::error::Result;
use crate::process::Stop;

/// The pipeline, as a source sees it. Only live sources need more than `take` and `send`.
pub trait Feed {
    /// An empty batch, waiting for one if need be. `None` once the pipeline has failed.
    fn take(&mut self) -> Option<Batch>;

    /// Passes a batch on to be judged. An empty one goes back to the pool.
    fn send(&mut self, batch: Batch);

    /// Whether a batch sent now would be judged at once.
    fn device_is_free(&self) -> bool {
        true
    }

    /// Whether the last batch had a flow that can go to the kernel once its port's queue is empty.
    fn awaits_lull(&self) -> bool {
        false
    }

    /// Judges no packets, so that the code which would is still in this CPU's cache when some come.
    fn rehearse(&mut self) {}

    /// Counts packets that reached a port and will reach no batch.
    fn count_lost(&mut self, _port: u8, _losses: Losses) {}

    /// Counts packets that reached a port and that the kernel let pass unjudged.
    fn count_passed(&mut self, _port: u8, _packets: u64) {}
}

/// Fills batches, on a capture thread of its own.
pub trait Source: Send {
    /// What must see each of its batches again. Asked once, before it runs.
    fn lender(&self) -> Option<Box<dyn Lender>> {
        None
    }

    /// Feeds packets in order until there are no more or `stop` is requested, which it notices
    /// within a quarter of a second. Every batch taken is sent, on failure too.
    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()>;
}

/// The part of a source that waits for its packets to come back: to reuse their frames, or to give their verdicts.
pub trait Lender: Send {
    /// Sees every batch that the source sent, in order, after the sinks. Unless `is_delivered`, its packets
    /// are lost and have no outcomes. Returns the losses among those that their outcomes forward.
    fn take_back(&mut self, batch: &Batch, is_delivered: bool) -> Losses;

    /// Whether the source is known to have no packets but those of batches that it has sent.
    fn is_drained(&self, _port: u8) -> bool {
        false
    }
}

/// Takes packets out of judged batches.
pub trait Sink: Send {
    /// Sends the packets with these rising indices, and says how many were lost. An error ends
    /// the pipeline, so a live sink counts what goes wrong and never returns one.
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses>;

    /// The same for copies, which a sink with late losses must tell apart.
    fn send_copies(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        self.send(batch, picks)
    }

    /// What it has lost, since the last call, of the packets that it took earlier.
    fn late_losses(&mut self) -> Vec<LateLoss> {
        Vec::new()
    }

    /// A sink to the same place, so that another thread need not wait for this one. Only the original is finished.
    fn twin(&self) -> Option<Box<dyn Sink>> {
        None
    }

    /// Gives the ingress ports their names, by index, which may be another from now on.
    fn name_ports(&mut self, _names: &[String]) {}

    /// Called when no batch is waiting: passes on whatever is buffered.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called once, after the last batch.
    fn finish(&mut self) -> Result<()> {
        self.flush()
    }
}
