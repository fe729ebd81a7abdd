//! The threads that drive the three stages.
//!
//! Capture threads send full batches to the processor's thread, which submits each and passes it to the output's
//! thread. Both channels keep order. Where kernels run in the calling thread anyway, each capture thread
//! drives all three stages, which saves two wake-ups a batch.
//!
//! A thread that is stuck in the device is written off. A bypass thread then delivers everything, in order,
//! and a capture thread that is stuck is followed by a standby on the same sockets.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded, never, select, unbounded};

use super::delivery::Run;
use super::feed::{Channels, SourceFeed};
use super::output::Output;
use super::stages::Stages;
use super::submitted::{Returned, Submitted};
use super::watchdog::{PendingBatch, Watchdog};
use crate::batch::Batch;
use crate::error::{Error, Result};
use crate::port::{Loss, Losses, Source, Stop};
use crate::process::start_thread;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Processor,
    Output,
    Bypass,
    /// With its source's index.
    Capture(usize),
    Standby(usize),
}

/// The threads that a run waits for.
struct Threads<'a> {
    run: Arc<Run>,
    output: &'a Output,
    running: HashMap<Role, JoinHandle<()>>,
    ended: Sender<Role>,
    /// By source.
    standbys: Vec<Option<Box<dyn Source>>>,
    bypass: (Sender<Option<Batch>>, Receiver<Option<Batch>>),
}

pub(super) fn run(stages: &Arc<Stages>, sources: Vec<Box<dyn Source>>, output: &Output, stop: &Stop) -> Result<()> {
    let run = Arc::new(Run {
        stages: Arc::clone(stages),
        stop: stop.clone(),
        lenders: sources.iter().map(|source| source.lender().map(Mutex::new)).collect(),
        failure: OnceLock::new(),
        broken: OnceLock::new(),
        at_device: AtomicUsize::new(0),
    });
    let (ended, endings) = unbounded();
    let standbys = sources.iter().map(|source| source.standby()).collect();
    let bypass = bounded(stages.pool.placements().len() + 1);
    let mut threads = Threads { run, output, running: HashMap::new(), ended, standbys, bypass };
    let channels =
        Channels { full: (!stages.sizing.in_thread).then(|| threads.start_stages()), bypass: threads.bypass.0.clone() };
    for (index, source) in sources.into_iter().enumerate() {
        threads.start_source(Role::Capture(index), index, source, channels.clone());
    }
    drop(channels);

    let hangs = stages.watchdog.as_ref().map_or_else(never, |watchdog| watchdog.stranded.1.clone());
    while !threads.running.is_empty() {
        select! {
            recv(endings) -> role => role.iter().filter_map(|role| threads.running.remove(role)).for_each(|ours| _ = ours.join()),
            recv(hangs) -> stranded => stranded.into_iter().for_each(|stranded| threads.rescue(stranded)),
        }
        if threads.running.keys().eq([&Role::Bypass]) {
            let _ = threads.bypass.0.try_send(None);
        }
    }
    threads.run.failure.get().cloned().map_or(Ok(()), Err)
}

impl Threads<'_> {
    /// Starts the processor's thread and the output's, and returns the way in.
    fn start_stages(&mut self) -> Sender<Batch> {
        let (full, to_judge) = bounded(self.run.stages.pool.placements().len());
        let (submitted, to_deliver) = bounded(self.run.stages.sizing.batches_in_flight);
        let output = self.output.clone();
        self.start(Role::Processor, move |run| {
            // The output's thread ends early only after a breakdown or a hang.
            let _ = to_judge.iter().try_for_each(|batch| submitted.send(run.stages.submit(batch)).map_err(drop));
            Ok(())
        });
        self.start(Role::Output, move |run| {
            deliver_all(run, &to_deliver, output);
            Ok(())
        });
        full
    }

    fn start_source(&mut self, role: Role, index: usize, mut source: Box<dyn Source>, channels: Channels) {
        let output = self.output.clone();
        self.start(role, move |run| source.run(&mut SourceFeed::new(run, index, output, channels), &run.stop));
    }

    fn start(&mut self, role: Role, work: impl FnOnce(&Run) -> Result<()> + Send + 'static) {
        let name = match role {
            Role::Processor => "processor",
            Role::Output | Role::Bypass => "output",
            Role::Capture(_) | Role::Standby(_) => "capture",
        };
        let (run, ended) = (Arc::clone(&self.run), self.ended.clone());
        let work = move || {
            match catch_unwind(AssertUnwindSafe(|| work(&run))) {
                Ok(outcome) => outcome.unwrap_or_else(|error| run.fail(error)),
                // Its batches are gone, so the other threads must not wait for them.
                Err(_) => run.break_down(Loss::DeviceFailed, Error::internal()),
            }
            let _ = ended.send(role);
        };
        match start_thread(name, work) {
            Ok(thread) => _ = self.running.insert(role, thread),
            Err(error) => self.run.break_down(Loss::DeviceFailed, error),
        }
    }

    fn rescue(&mut self, stranded: VecDeque<PendingBatch>) {
        let (bypass, to_bypass) = self.bypass.clone();
        self.running.retain(|role, _| matches!(role, Role::Capture(_)));
        self.run.at_device.store(0, Ordering::Relaxed);
        let mut written_off = Vec::new();
        for &PendingBatch { source, .. } in stranded.iter().filter(|_| self.run.stages.sizing.in_thread) {
            if self.running.remove(&Role::Capture(source)).is_some() {
                written_off.extend(self.standbys[source].take().map(|standby| (source, standby)));
            }
        }
        for (source, standby) in written_off {
            self.start_source(Role::Standby(source), source, standby, Channels { full: None, bypass: bypass.clone() });
        }
        let mut output = self.output.clone();
        self.start(Role::Bypass, move |run| {
            let later = to_bypass.into_iter().map_while(|batch| batch);
            for batch in stranded.into_iter().filter_map(|pending| revive(run, pending)).chain(later) {
                let mut returned = Returned { batch, is_judged: false, failure: None };
                run.deliver(&mut returned, &mut output, true);
                run.stages.pool.put(returned.batch);
            }
            Ok(())
        });
    }
}

fn revive(run: &Run, PendingBatch { id, len, port, source, framing }: PendingBatch) -> Option<Batch> {
    let Ok(mut batch) = run.stages.pool.replace_stranded(id, len) else {
        run.count_lost(port, Losses::of(Loss::DeviceFailed, len as u64), 0);
        return None;
    };
    (batch.origin.port, batch.origin.source, batch.origin.framing) = (port, source, framing);
    Some(batch)
}

fn deliver_all(run: &Run, submitted: &Receiver<Submitted>, mut output: Output) {
    for mut returned in submitted.iter().map_while(|batch| run.wait(batch)) {
        let _ours = run.stages.watchdog.as_ref().map(Watchdog::host_work);
        let is_last = run.at_device.fetch_sub(1, Ordering::Relaxed) == 1;
        run.deliver(&mut returned, &mut output, is_last);
        run.stages.mark_delivered();
        run.stages.pool.put(returned.batch);
    }
}
