//! The caller's code as a pipeline's source and sink.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crossbeam_channel::unbounded;

use super::error::{Error, Result};
use super::packet::{Packet, Packets, Verdict};
use crate::batch::{Batch, Pool};
use crate::engine::{NO_PORT, Pipeline};
use crate::port::Stop;

/// Where [`Processor::run`](super::Processor::run) gets its packets. It runs on a thread of its own.
pub trait Source: Send {
    /// Pushes the next packets, and returns whether more may follow. They are judged as soon as it returns, so a live
    /// source waits for the first packet only. It should return now and then even with none, so that a failed run can end.
    fn fill(&mut self, packets: &mut Packets<'_>) -> io::Result<bool>;
}

/// Where [`Processor::run`](super::Processor::run) delivers. It runs on the calling thread.
pub trait Sink {
    /// Takes every packet, in order, with the bytes that filters have rewritten.
    fn accept(&mut self, packet: Packet<'_>, verdict: Verdict) -> io::Result<()>;

    /// Called after each batch.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gets each judged batch.
pub(super) type Deliver<'a> = &'a mut dyn FnMut(&Batch) -> Result<()>;

/// Has the caller fill batches, until that ends or fails.
struct Filling<'a, F> {
    pool: &'a Pool,
    fill: F,
    sent: u64,
    has_more: Result<bool>,
}

impl<F: FnMut(&mut Packets) -> io::Result<bool>> Filling<'_, F> {
    fn next(&mut self) -> Option<Batch> {
        while matches!(self.has_more, Ok(true)) {
            let mut batch = self.pool.take(Duration::MAX)?;
            (batch.origin.port, batch.origin.packets_before) = (NO_PORT, self.sent);
            let mut packets = Packets { batch: &mut batch, refused: None };
            self.has_more = guarded(|| (self.fill)(&mut packets).map_err(Error::callers));
            if let Some(len) = packets.refused.filter(|_| batch.is_empty() && self.has_more.is_ok()) {
                self.has_more =
                    Err(Error::invalid(format!("packet {} is {len} bytes long; raise batch_size", self.sent)));
            }
            self.sent += batch.len() as u64;
            if self.has_more.is_ok() && !batch.is_empty() {
                return Some(batch);
            }
            self.pool.put(batch);
        }
        None
    }
}

/// Runs the caller's code. Its panic travels as an error, so that every batch is back in the pool before it unwinds.
fn guarded<T>(callers: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(callers)).unwrap_or_else(|panic| Err(Error::panicked(panic)))
}

/// Does it all on this thread, for packets that are at hand.
pub(super) fn judge(
    pipeline: &Pipeline,
    fill: impl FnMut(&mut Packets) -> io::Result<bool>,
    deliver: Deliver,
) -> Result<()> {
    let mut filling = Filling { pool: &pipeline.pool(), fill, sent: 0, has_more: Ok(true) };
    pipeline
        .judge(|_| filling.next(), |batch| guarded(|| deliver(batch.map_err(Error::ours)?)))
        .and(filling.has_more.map(drop))
}

/// Fills on another thread, so that a source which waits holds up no verdict.
pub(super) fn run(pipeline: &Pipeline, source: &mut dyn Source, deliver: Deliver) -> Result<()> {
    let (pool, stop, (full, to_judge)) = (&pipeline.pool(), &Stop::default(), unbounded());
    let capture = move || {
        let fill = |packets: &mut Packets| Ok(!stop.is_requested() && source.fill(packets)?);
        let mut filling = Filling { pool, fill, sent: 0, has_more: Ok(true) };
        std::iter::from_fn(|| filling.next()).for_each(|batch| _ = full.send(batch));
        filling.has_more.map(drop)
    };
    std::thread::scope(|scope| {
        let capture = std::thread::Builder::new().name("capture".into()).spawn_scoped(scope, capture);
        let capture = capture
            .map_err(|error| Error::ours(crate::error::Error::failed(format!("cannot start a thread: {error}"))))?;
        let next = |may_wait| if may_wait { to_judge.recv().ok() } else { to_judge.try_recv().ok() };
        let judged = pipeline.judge(next, |batch| guarded(|| deliver(batch.map_err(Error::ours)?)));
        stop.request();
        to_judge.iter().for_each(|batch| pool.put(batch));
        judged.and(capture.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
