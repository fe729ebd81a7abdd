//! The judge: it does what the daemon orders, on real devices, and ends with the daemon.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use crossbeam_channel::unbounded;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_bytes::ByteBuf;

use super::asking::{Asker, CurrentLane};
use super::hatch::Hatch;
use super::judge::cannot_start;
use super::protocol::{Access, Loading, Note, Order, Submit, Wanted};
use crate::batch::{Batch, DeviceSeconds, Memory, Pool};
use crate::config::Transfer;
use crate::device::boundary::{Device, Job, Load, LoadedChain, Trace};
use crate::device::opencl::open;
use crate::error::{Error, Result};
use crate::kernel::Buffer;
use crate::port::live::move_to;
use crate::process::{Channel, exit_at_once, lock, start_thread};

/// Serves the channel that is standard input.
pub fn serve() -> Result<()> {
    let orders = Channel::from_parent().map_err(|_| Error::invalid("only the daemon runs this command"))?;
    let (orders, mut devices) = (Arc::new(orders), Vec::<Arc<dyn Device>>::new());
    let watched = Arc::clone(&orders);
    // Every other thread may be stuck in a driver by then.
    spawn("watch", move || {
        while poll(&mut [PollFd::new(watched.as_fd(), PollFlags::empty())], PollTimeout::NONE).is_err() {}
        exit_at_once(0)
    })?;
    let obey = move || -> io::Result<()> {
        loop {
            match orders.hear()? {
                Order::Open { selectors, small_batches } => {
                    let opened = open(&selectors, small_batches).map(|opened| devices = opened);
                    orders.tell(&opened.map(|()| devices.iter().map(|ours| ours.info()).collect::<Vec<_>>()))
                }
                Order::Warm { device, programs, is_busy } => orders.tell(&devices[device].warm(&programs, is_busy)),
                Order::Compile { device, program } => orders.tell(&devices[device].compile(&program)),
                Order::Probe { device, program } => orders.tell(&devices[device].probe(&program)),
                Order::Load(mut loading) => {
                    read_contents(&orders, &mut loading)?;
                    orders.tell(&load(&*devices[loading.device], *loading))
                }
            }?;
        }
    };
    let _ = start_thread("work", obey)?.join();
    Ok(())
}

/// A panic ends the process, so that the daemon need not wait for its deadline.
fn spawn(name: &str, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> Result<()> {
    start_thread(name, || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())).map(drop)
}

fn read_contents(mut orders: &Channel, loading: &mut Loading) -> io::Result<()> {
    for Wanted { id, size, parts, home } in loading.buffers.drain(..) {
        let mut contents = Vec::new();
        for part in parts {
            let mut bytes = vec![0; part.len()];
            orders.read_exact(&mut bytes)?;
            contents.push((part.start, bytes.into()));
        }
        let home = home.map(Memory::map).transpose()?.map(|memory| memory.anchor());
        home.iter().for_each(|home| home.populate());
        loading.plan.buffers.push(Buffer { id, size, contents, home });
    }
    Ok(())
}

/// The chain lasts for as long as the threads that this starts.
fn load(device: &dyn Device, loading: Loading) -> Result<()> {
    let Loading {
        plan, programs, capacity, batches, tuning, pipeline, is_traced, access, lanes, window, desks, ..
    } = loading;
    let info = device.info();
    // A stray write then ends this process, and spoils no packet.
    let only_reads = info.shares_memory && tuning.transfer == Transfer::Auto && !plan.writes_packets;
    let map = |(id, memory)| Batch::map(id, capacity, memory, only_reads);
    let batches: Vec<Batch> =
        batches.into_iter().enumerate().map(map).collect::<io::Result<_>>().map_err(cannot_start)?;
    let pool = Pool::around(&batches, capacity);
    let lanes: Vec<(Arc<Channel>, _)> = lanes.into_iter().map(|(lane, hatch)| (Arc::new(lane.into()), hatch)).collect();
    let current: CurrentLane = Arc::new(Mutex::new(Arc::clone(&lanes[0].0)));
    let host =
        (!desks.is_empty()).then(|| Asker::new(desks, Arc::clone(&current))).transpose().map_err(cannot_start)?;
    let traced = Arc::clone(&current);
    let trace: Trace = Arc::new(move |filter| _ = lock(&traced).tell(&Note::Launching(filter)));
    let (host, trace) = (host.map(|host| Box::new(host) as _), is_traced.then_some(trace));
    let chain = device.load(Load { plan: &plan, programs: &programs, pool: &pool, tuning, pipeline, host, trace })?;

    let served =
        Arc::new(Served { chain, batches: Mutex::new(batches.into_iter().map(Some).collect()), current, is_traced });
    for (lane, hatch) in lanes {
        let served = Arc::clone(&served);
        match hatch.map(Hatch::map).transpose().map_err(cannot_start)? {
            Some(hatch) => spawn("lane", move || served.judge_here(&lane, &hatch))?,
            None => served.judge_elsewhere(lane)?,
        }
    }
    let window = Memory::map(window).map_err(cannot_start)?;
    spawn("access", move || served.give_access(&access.into(), window))
}

struct Served {
    chain: Arc<dyn LoadedChain>,
    /// By id, those that the daemon has.
    batches: Mutex<Vec<Option<Batch>>>,
    current: CurrentLane,
    is_traced: bool,
}

impl Served {
    /// For a device that runs launches in the calling thread.
    fn judge_here(&self, lane: &Arc<Channel>, hatch: &Hatch) -> io::Result<()> {
        let mut home = None;
        while let Some(submit) = hatch.await_batch() {
            if home.replace(submit.cpu) != Some(submit.cpu) {
                let _ = move_to(submit.cpu);
            }
            *lock(&self.current) = Arc::clone(lane);
            match self.finish(self.start(submit)?) {
                // Notes about the filters must be read before the batch counts as done.
                Ok((events, seconds)) if events.is_empty() && !self.is_traced && hatch.give_back(seconds) => {}
                done => lane.tell(&Note::Done(done))?,
            }
        }
        Ok(())
    }

    fn judge_elsewhere(self: Arc<Self>, lane: Arc<Channel>) -> Result<()> {
        let ((waiter, jobs), served, replies) = (unbounded(), Arc::clone(&self), Arc::clone(&lane));
        spawn("waiter", move || jobs.into_iter().try_for_each(|job| replies.tell(&Note::Done(served.finish(job)))))?;
        spawn("lane", move || {
            loop {
                let _ = waiter.send(self.start(lane.hear()?)?);
            }
        })
    }

    fn start(&self, Submit { batch, filling, .. }: Submit) -> io::Result<Box<dyn Job>> {
        let mut batch = lock(&self.batches)[batch].take().ok_or(io::ErrorKind::InvalidData)?;
        batch.assume(filling);
        Ok(self.chain.submit(batch))
    }

    fn finish(&self, job: Box<dyn Job>) -> Result<(ByteBuf, DeviceSeconds)> {
        let (batch, judged) = job.wait();
        let done = judged.map(|()| (ByteBuf::from(bytemuck::cast_slice(&batch.events)), batch.device_seconds));
        let id = batch.id();
        lock(&self.batches)[id] = Some(batch);
        done
    }

    fn give_access(&self, channel: &Channel, mut window: Memory) -> io::Result<()> {
        loop {
            channel.tell(&match channel.hear()? {
                Access::Wait => self.chain.wait_for_kernels(),
                Access::Read(buffer, part) => {
                    self.chain.read(buffer, part.start, &mut window.bytes_mut()[..part.len()])
                }
                Access::Write(buffer, part) => self.chain.write(buffer, part.start, &window.bytes()[..part.len()]),
                Access::Clear(buffer, part) => self.chain.clear(buffer, part),
            })?;
        }
    }
}
