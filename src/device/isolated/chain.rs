//! A stand-in for a chain in the judge. Whoever waits for a batch also kills a judge that has hung.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use super::desks::Desks;
use super::hatch::Hatch;
use super::judge::{Judge, PATIENCE};
use super::protocol::{Access, Note, Submit, TheirLane};
use crate::batch::{Batch, DeviceSeconds, Event, Memory, Placement};
use crate::config::Wait;
use crate::device::boundary::{Job, LoadedChain, MOST_CORES_IN_THREAD, SLOWEST_BATCH, Trace, Tuning};
use crate::error::{Error, Result};
use crate::kernel::BufferId;
use crate::process::{Channel, Passed, lock};

/// Looks are counted, and not time, so that a daemon that was suspended does not blame the device.
const LOOKS_PER_DEADLINE: u32 = 8;
/// A thread that stays runnable gets its CPU straight back from the lane's, where waking it would move it to an idle one.
const BRIEF_POLL: Duration = Duration::from_micros(100);
/// About a GPU's round trip.
const LONG_POLL: Duration = Duration::from_micros(500);
const ACCESSED_AT_ONCE: usize = 1 << 20;

struct Lane {
    channel: Channel,
    hatch: Option<Hatch>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.hatch.iter().for_each(Hatch::close);
    }
}

/// With the CPU that its thread is on.
type PlacedLane = (usize, Arc<Lane>);

pub struct Chain {
    shared: Arc<Shared>,
    access: Mutex<(Channel, Memory)>,
    /// The next batch's number, and the lanes. The one that was used last comes first.
    turn: Mutex<(u64, Vec<PlacedLane>)>,
    in_thread: bool,
}

struct Shared {
    judge: Arc<Judge>,
    desks: Option<Arc<Desks>>,
    trace: Option<Trace>,
    deadline: Duration,
    poll: Duration,
}

impl Chain {
    /// With the judge's ends: the channel for access and its window, and the lanes.
    pub fn new(
        judge: &Arc<Judge>,
        desks: Option<Arc<Desks>>,
        Tuning { deadline, wait, .. }: Tuning,
        in_thread: bool,
        trace: Option<Trace>,
    ) -> io::Result<(Self, [Passed; 2], Vec<TheirLane>)> {
        let ((access, their_access), window) = (Channel::pair(PATIENCE)?, Memory::shared(ACCESSED_AT_ONCE)?);
        let their_access = [their_access, window.anchor().pass()?];
        let lane = |_| {
            let (channel, their_channel) = Channel::pair(deadline / LOOKS_PER_DEADLINE)?;
            let (hatch, their_hatch) = in_thread.then(Hatch::new).transpose()?.unzip();
            Ok(((usize::MAX, Arc::new(Lane { channel, hatch })), (their_channel, their_hatch)))
        };
        let (lanes, theirs) =
            (0..if in_thread { MOST_CORES_IN_THREAD } else { 1 }).map(lane).collect::<io::Result<_>>()?;
        let poll = match wait {
            _ if in_thread => BRIEF_POLL,
            Wait::Driver => LONG_POLL,
            Wait::Sleep => Duration::ZERO,
        };
        let shared = Arc::new(Shared { judge: Arc::clone(judge), desks, trace, deadline, poll });
        Ok((
            Self { shared, access: Mutex::new((access, window)), turn: Mutex::new((0, lanes)), in_thread },
            their_access,
            theirs,
        ))
    }

    fn access(&self, channel: &Channel, access: Access) -> Result<()> {
        channel.tell(&access).and_then(|()| channel.hear()).map_err(|error| self.shared.judge.lose(&error))?
    }
}

impl LoadedChain for Chain {
    fn submit(&self, mut batch: Batch) -> Box<dyn Job> {
        let (next, lanes) = &mut *lock(&self.turn);
        let cpu = nix::sched::sched_getcpu().unwrap_or(0);
        let at = lanes.iter().position(|(theirs, _)| *theirs == cpu).unwrap_or(lanes.len() - 1);
        lanes[..=at].rotate_right(1);
        lanes[0].0 = cpu;
        batch.reset_tally();
        let (submit, placement) = (Submit { batch: batch.id(), filling: batch.filling(), cpu }, batch.placement());
        let (number, lane) = (std::mem::replace(next, *next + 1), Arc::clone(&lanes[0].1));
        let batch = match &self.shared.desks {
            Some(desks) => {
                desks.admit(number, batch);
                None
            }
            None => Some(batch),
        };
        // Waiting tells what has become of the judge.
        lane.hatch.as_ref().map_or_else(|| _ = lane.channel.tell(&submit), |hatch| hatch.submit(&submit));
        let job = Box::new(Away { shared: Arc::clone(&self.shared), lane, number, placement, batch });
        if self.in_thread { Box::new(job.wait()) } else { job }
    }

    fn check(&self) -> Result<()> {
        self.shared.judge.check()
    }

    fn wait_for_kernels(&self) -> Result<()> {
        self.access(&lock(&self.access).0, Access::Wait)
    }

    fn read(&self, buffer: BufferId, offset: usize, bytes: &mut [u8]) -> Result<()> {
        for (start, part) in (offset..).step_by(ACCESSED_AT_ONCE).zip(bytes.chunks_mut(ACCESSED_AT_ONCE)) {
            let (channel, window) = &*lock(&self.access);
            self.access(channel, Access::Read(buffer, start..start + part.len()))?;
            part.copy_from_slice(&window.bytes()[..part.len()]);
        }
        Ok(())
    }

    fn write(&self, buffer: BufferId, offset: usize, bytes: &[u8]) -> Result<()> {
        (offset..).step_by(ACCESSED_AT_ONCE).zip(bytes.chunks(ACCESSED_AT_ONCE)).try_for_each(|(start, part)| {
            let (channel, window) = &mut *lock(&self.access);
            window.bytes_mut()[..part.len()].copy_from_slice(part);
            self.access(channel, Access::Write(buffer, start..start + part.len()))
        })
    }

    fn clear(&self, buffer: BufferId, bytes: Range<usize>) -> Result<()> {
        self.access(&lock(&self.access).0, Access::Clear(buffer, bytes))
    }
}

/// A batch that the judge has. A chain's must be waited for in order.
struct Away {
    shared: Arc<Shared>,
    lane: Arc<Lane>,
    number: u64,
    placement: Placement,
    /// Unless the desks have it.
    batch: Option<Batch>,
}

impl Away {
    fn await_note(&self) -> io::Result<Note> {
        let (Shared { judge, desks, deadline, poll, .. }, started) = (&*self.shared, Instant::now());
        let is_silent =
            |heard: &io::Result<Note>| heard.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        let Lane { channel, hatch } = &*self.lane;
        let collect = || hatch.as_ref()?.collect().map(|seconds| Ok(Note::Done(Ok((ByteBuf::new(), seconds)))));
        while started.elapsed() < *poll {
            let yielded = || {
                std::thread::yield_now();
                collect()
            };
            let heard = collect().or_else(yielded).unwrap_or_else(|| channel.hear_at_once());
            if !is_silent(&heard) {
                return heard;
            }
        }
        hatch.iter().for_each(Hatch::fall_asleep);
        if let Some(done) = collect() {
            return done;
        }
        // A batch that is only slow has a pulse, or waits for our own answers.
        let progress = || (self.placement.pulse(), desks.as_ref().map_or(Some(0), |desks| desks.progress()));
        let (mut latest, mut still) = (progress(), 0);
        for _ in 0..SLOWEST_BATCH * LOOKS_PER_DEADLINE {
            let heard = channel.hear();
            if !is_silent(&heard) {
                return heard;
            }
            let earlier = std::mem::replace(&mut latest, progress());
            still = if earlier == latest && latest.1.is_some() { still + 1 } else { 0 };
            if still == LOOKS_PER_DEADLINE {
                break;
            }
        }
        judge.kill(Error::failed(format!(
            "the device has not judged a batch within the deadline of {deadline:?}: a filter may loop for ever"
        )));
        Err(io::ErrorKind::WouldBlock.into())
    }

    fn await_end(&self) -> io::Result<Result<(ByteBuf, DeviceSeconds)>> {
        loop {
            match (self.await_note()?, &self.shared.desks) {
                (Note::Done(end), _) => return Ok(end),
                (Note::Launching(filter), _) => self.shared.trace.iter().for_each(|trace| trace(filter)),
                (note, Some(desks)) => desks.attend(note, &self.lane.channel)?,
                (_, None) => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}

impl Job for Away {
    fn wait(self: Box<Self>) -> (Batch, Result<()>) {
        let end = self.await_end().unwrap_or_else(|error| Err(self.shared.judge.lose(&error)));
        let batch = self.batch.or_else(|| self.shared.desks.as_ref()?.dismiss(self.number));
        let mut batch = batch.expect("the desks keep a batch until its job ends");
        let judged = end.map(|(events, seconds)| {
            batch.events.extend(events.chunks_exact(size_of::<Event>()).map(bytemuck::pod_read_unaligned::<Event>));
            batch.device_seconds = seconds;
        });
        (batch, judged)
    }
}

/// One that has ended already.
impl Job for (Batch, Result<()>) {
    fn wait(self: Box<Self>) -> (Batch, Result<()>) {
        *self
    }
}
