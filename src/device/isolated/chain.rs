//! A stand-in for a chain in the judge.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::judge::{Judge, PATIENCE, cannot_start};
use super::lane::Lane;
use super::protocol::{Access, Submit, TheirLane};
use crate::batch::{Anchor, Batch, Memory};
use crate::device::boundary::{Job, Load, LoadedChain};
use crate::error::Result;
use crate::kernel::BufferId;
use crate::process::{Channel, Passed, lock};

const ACCESSED_AT_ONCE: usize = 1 << 20;

pub struct Chain {
    judge: Arc<Judge>,
    access: Mutex<(Channel, Memory)>,
    idle: Mutex<Idle>,
    lane_returned: Condvar,
    /// The areas of frames that the judge has been given.
    areas: Mutex<Vec<Anchor>>,
}

struct Idle {
    /// The longest idle comes first.
    lanes: Vec<Lane>,
    /// Threads that wait for one.
    wanted: usize,
}

impl Chain {
    /// With the judge's ends: the channel for access and its window, and the lanes.
    pub fn new(judge: &Arc<Judge>, load: &Load) -> io::Result<(Self, [Passed; 2], Vec<TheirLane>)> {
        let ((access, their_access), window) = (Channel::pair(PATIENCE)?, Memory::shared(ACCESSED_AT_ONCE)?);
        let their_access = [their_access, window.anchor().pass()?];
        let lane = |_| Lane::new(judge, load);
        let (lanes, theirs) = (0..load.tuning.batches_in_flight).map(lane).collect::<io::Result<_>>()?;
        let (judge, access, idle) =
            (Arc::clone(judge), Mutex::new((access, window)), Mutex::new(Idle { lanes, wanted: 0 }));
        let chain = Self { judge, access, idle, lane_returned: Condvar::new(), areas: Mutex::default() };
        Ok((chain, their_access, theirs))
    }

    fn access(&self, channel: &Channel, access: Access) -> Result<()> {
        channel.tell(&access).and_then(|()| channel.hear()).map_err(|error| self.judge.lose(&error))?
    }

    /// The number that the judge knows it by.
    fn introduce(&self, frames: &Anchor) -> Result<usize> {
        let mut areas = lock(&self.areas);
        if let Some(number) = areas.iter().position(|known| known.address() == frames.address()) {
            return Ok(number);
        }
        self.access(&lock(&self.access).0, Access::AddArea(frames.pass().map_err(cannot_start)?))?;
        areas.push(frames.clone());
        Ok(areas.len() - 1)
    }

    /// With the CPU that we are on.
    fn take_lane(&self) -> (Lane, usize) {
        let mut idle = lock(&self.idle);
        idle.wanted += 1;
        idle =
            self.lane_returned.wait_while(idle, |idle| idle.lanes.is_empty()).unwrap_or_else(PoisonError::into_inner);
        idle.wanted -= 1;
        let cpu = nix::sched::sched_getcpu().unwrap_or(0);
        let nearest = idle.lanes.iter().rposition(|lane| lane.cpu == cpu).unwrap_or(0);
        (idle.lanes.remove(nearest), cpu)
    }

    fn judge(&self, batch: &mut Batch) -> Result<()> {
        let area = batch.origin.frames.as_ref().map_or(Ok(usize::MAX), |frames| self.introduce(frames))?;
        let (mut lane, cpu) = self.take_lane();
        let judged = lane.judge(batch, &Submit { batch: batch.id(), filling: batch.filling(), area, cpu });
        let mut idle = lock(&self.idle);
        idle.lanes.push(lane);
        if idle.wanted > 0 {
            self.lane_returned.notify_one();
        }
        judged
    }
}

impl LoadedChain for Chain {
    fn submit(&self, mut batch: Batch) -> Box<dyn Job> {
        batch.reset_tally();
        let judged = self.judge(&mut batch);
        Box::new((batch, judged))
    }

    fn has_lanes(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        self.judge.check()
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

/// One that has ended already.
impl Job for (Batch, Result<()>) {
    fn wait(self: Box<Self>) -> (Batch, Result<()>) {
        *self
    }
}
