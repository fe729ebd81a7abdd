//! The daemon's end of one of the judge's threads, which takes turns with a capture thread on that one's CPU.
//!
//! Whoever waits for a batch also kills a judge that has hung.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use super::desk::Desk;
use super::hatch::Hatch;
use super::judge::Judge;
use super::protocol::{Note, Submit, TheirLane};
use crate::batch::{Batch, DeviceSeconds, Event, Tally};
use crate::device::boundary::{Load, SLOWEST_BATCH, Trace};
use crate::error::{Error, Result};
use crate::process::Channel;

/// Looks are counted, and not time, so that a daemon that was suspended does not blame the device.
const LOOKS_PER_DEADLINE: u32 = 8;
/// A thread that stays runnable gets its CPU straight back from the lane's, where waking it would move it to an idle one.
const POLL: Duration = Duration::from_micros(100);

pub struct Lane {
    /// Where the judge's thread is.
    pub cpu: usize,
    judge: Arc<Judge>,
    channel: Channel,
    hatch: Hatch,
    desk: Option<Desk>,
    trace: Option<Trace>,
    deadline: Duration,
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.hatch.close();
    }
}

impl Lane {
    pub fn new(judge: &Arc<Judge>, Load { plan, tuning, host, trace, .. }: &Load) -> io::Result<(Self, TheirLane)> {
        let (channel, their_channel) = Channel::pair(tuning.deadline / LOOKS_PER_DEADLINE)?;
        let (hatch, their_hatch) = Hatch::new()?;
        let (desk, their_desk) = host.as_ref().map(|host| Desk::new(host.twin(), plan.mailbox)).transpose()?.unzip();
        let (judge, trace, deadline) = (Arc::clone(judge), trace.clone(), tuning.deadline);
        let theirs = TheirLane { channel: their_channel, hatch: their_hatch, desk: their_desk };
        Ok((Self { cpu: usize::MAX, judge, channel, hatch, desk, trace, deadline }, theirs))
    }

    pub fn judge(&mut self, batch: &mut Batch, submit: &Submit) -> Result<()> {
        self.cpu = submit.cpu;
        self.hatch.submit(submit);
        let end = self.await_end(batch).unwrap_or_else(|error| Err(self.judge.lose(&error)));
        self.desk.iter_mut().for_each(|desk| desk.host.end_batch(&mut batch.findings));
        end.map(|(events, seconds)| {
            batch.events.extend(events.chunks_exact(size_of::<Event>()).map(bytemuck::pod_read_unaligned::<Event>));
            batch.device_seconds = seconds;
        })
    }

    fn await_end(&mut self, batch: &Batch) -> io::Result<Result<(ByteBuf, DeviceSeconds)>> {
        loop {
            match (self.await_note(batch)?, &mut self.desk) {
                (Note::Done(end), _) => return Ok(end),
                (Note::Launching(filter), _) => self.trace.iter().for_each(|trace| trace(filter)),
                (Note::Ask(ask), Some(desk)) => desk.attend(ask, batch, &self.channel)?,
                (Note::Ask(_), None) => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn await_note(&self, batch: &Batch) -> io::Result<Note> {
        let (Self { judge, channel, hatch, deadline, .. }, started) = (self, Instant::now());
        let is_silent =
            |heard: &io::Result<Note>| heard.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        let collect = || hatch.collect().map(|seconds| Ok(Note::Done(Ok((ByteBuf::new(), seconds)))));
        while started.elapsed() < POLL {
            let yielded = || {
                std::thread::yield_now();
                collect()
            };
            let heard = collect().or_else(yielded).unwrap_or_else(|| channel.hear_at_once());
            if !is_silent(&heard) {
                return heard;
            }
        }
        hatch.fall_asleep();
        if let Some(done) = collect() {
            return done;
        }
        // A batch that is only slow has a pulse. One that waits for a stuck one leaves that to its own thread.
        let placement = batch.placement();
        let (mut latest, mut still) = (placement.pulse().load(Ordering::Relaxed), 0);
        for _ in 0..SLOWEST_BATCH * LOOKS_PER_DEADLINE {
            let heard = channel.hear();
            if !is_silent(&heard) {
                return heard;
            }
            let earlier = std::mem::replace(&mut latest, placement.pulse().load(Ordering::Relaxed));
            still = if earlier == latest && latest != Tally::AWAITS_TURN { still + 1 } else { 0 };
            if still == LOOKS_PER_DEADLINE {
                break;
            }
        }
        judge.kill(Error::failed(format!(
            "the device has not judged a batch within the deadline of {deadline:?}: a filter may loop for ever"
        )));
        Err(io::ErrorKind::WouldBlock.into())
    }
}
