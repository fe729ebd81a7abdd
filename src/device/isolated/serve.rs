//! The judge: it does what the daemon orders, on real devices, and ends with the daemon.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_bytes::ByteBuf;

use super::asking::Asker;
use super::hatch::Hatch;
use super::judge::cannot_start;
use super::protocol::{Access, Loading, Note, Order, Submit, TheirLane, Wanted};
use crate::batch::{Anchor, Batch, Memory, Pool};
use crate::config::Transfer;
use crate::device::boundary::{Device, Load, LoadedChain, Trace, Tuning};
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
    let Loading { plan, programs, capacity, batches, tuning, pipeline, is_traced, access, lanes, window, .. } = loading;
    let info = device.info();
    // A stray write then ends this process, and spoils no packet.
    let only_reads = info.shares_memory && tuning.transfer == Transfer::Auto && !plan.writes_packets;
    let map = |(id, memory)| Batch::map(id, capacity, memory, only_reads);
    let batches: Vec<Batch> =
        batches.into_iter().enumerate().map(map).collect::<io::Result<_>>().map_err(cannot_start)?;
    let pool = Pool::around(&batches, capacity);
    let batches = batches.into_iter().map(|batch| Mutex::new(Some(batch))).collect();
    let served = Arc::new(Served { batches, areas: Mutex::default(), is_traced });
    let (tuning, mut first) = (Tuning { batches_in_flight: 1, ..tuning }, None);
    for TheirLane { channel, hatch, desk } in lanes {
        let (channel, hatch) = (Arc::new(Channel::from(channel)), Hatch::map(hatch).map_err(cannot_start)?);
        let host = desk.map(|desk| Asker::new(&channel, desk)).transpose().map_err(cannot_start)?;
        let traced = Arc::clone(&channel);
        let trace: Trace = Arc::new(move |filter| _ = traced.tell(&Note::Launching(filter)));
        let (host, trace) = (host.map(|host| Box::new(host) as _), is_traced.then_some(trace));
        let (plan, programs, pool) = (&plan, &programs, &pool);
        let chain = device.load(Load { plan, programs, pool, tuning, pipeline, host, trace, is_lane: true })?;
        first.get_or_insert_with(|| Arc::clone(&chain));
        let served = Arc::clone(&served);
        spawn("lane", move || served.judge(&*chain, &channel, &hatch))?;
    }
    let (chain, window) = (first.ok_or_else(Error::internal)?, Memory::map(window).map_err(cannot_start)?);
    spawn("access", move || served.give_access(&*chain, &access.into(), window))
}

/// What a chain's lanes share.
struct Served {
    /// By id, those that the daemon has.
    batches: Vec<Mutex<Option<Batch>>>,
    areas: Mutex<Vec<Anchor>>,
    is_traced: bool,
}

impl Served {
    fn judge(&self, chain: &dyn LoadedChain, channel: &Channel, hatch: &Hatch) -> io::Result<()> {
        let mut home = None;
        while let Some(Submit { batch: id, filling, area, cpu }) = hatch.await_batch() {
            if home.replace(cpu) != Some(cpu) {
                let _ = move_to(&[cpu]);
            }
            let mut batch = lock(&self.batches[id]).take().ok_or(io::ErrorKind::InvalidData)?;
            batch.assume(filling);
            batch.origin.frames = lock(&self.areas).get(area).cloned();
            let (batch, judged) = chain.submit(batch).wait();
            let done = judged.map(|()| (ByteBuf::from(bytemuck::cast_slice(&batch.events)), batch.device_seconds));
            *lock(&self.batches[id]) = Some(batch);
            match done {
                // Notes about the filters must be read before the batch counts as done.
                Ok((events, seconds)) if events.is_empty() && !self.is_traced && hatch.give_back(seconds) => {}
                done => channel.tell(&Note::Done(done))?,
            }
        }
        Ok(())
    }

    fn give_access(&self, chain: &dyn LoadedChain, channel: &Channel, mut window: Memory) -> io::Result<()> {
        loop {
            channel.tell(&match channel.hear()? {
                Access::Wait => chain.wait_for_kernels(),
                Access::Read(buffer, part) => chain.read(buffer, part.start, &mut window.bytes_mut()[..part.len()]),
                Access::Write(buffer, part) => chain.write(buffer, part.start, &window.bytes()[..part.len()]),
                Access::Clear(buffer, part) => chain.clear(buffer, part),
                Access::AddArea(area) => {
                    Memory::map_to_read(area).map(|area| lock(&self.areas).push(area)).map_err(cannot_start)
                }
            })?;
        }
    }
}
