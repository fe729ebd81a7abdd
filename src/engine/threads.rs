//! The threads that drive the three stages: see [`Way`]. Every channel between them keeps order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, bounded};

use super::delivery::Run;
use super::feed::{SourceFeed, Way};
use super::offload::Ledger;
use super::output::Output;
use super::stages::Stages;
use super::submitted::Submitted;
use crate::error::{Error, Result};
use crate::port::{Loss, Source, Stop};
use crate::process::{lock, start_thread};

/// The threads that a run waits for.
struct Threads {
    run: Arc<Run>,
    running: Vec<JoinHandle<()>>,
}

pub(super) fn run(
    stages: &Arc<Stages>,
    ledger: Option<Arc<Ledger>>,
    sources: Vec<Box<dyn Source>>,
    output: &Output,
    stop: &Stop,
) -> Result<()> {
    let run = Arc::new(Run {
        stages: Arc::clone(stages),
        pool: lock(&stages.pool).clone(),
        stop: stop.clone(),
        ledger,
        lenders: sources.iter().map(|source| source.lender().map(Mutex::new)).collect(),
        failure: OnceLock::new(),
        broken: OnceLock::new(),
        at_device: AtomicUsize::new(0),
    });
    let mut threads = Threads { run, running: Vec::new() };
    let way = if stages.sizing.in_thread { Way::Here } else { threads.start_stages(output.clone()) };
    for (index, mut source) in sources.into_iter().enumerate() {
        let (output, way) = (output.clone(), way.clone());
        threads.start("capture", move |run| source.run(&mut SourceFeed::new(run, index, output, way), &run.stop));
    }
    drop(way);
    threads.running.into_iter().for_each(|thread| _ = thread.join());
    threads.run.failure.get().cloned().map_or(Ok(()), Err)
}

impl Threads {
    /// Starts the threads after the capture threads.
    fn start_stages(&mut self, output: Output) -> Way {
        let (submitted, to_deliver) = bounded(self.run.stages.sizing.batches_in_flight);
        self.start("output", move |run| {
            deliver_all(run, &to_deliver, output);
            Ok(())
        });
        let (full, to_judge) = bounded(self.run.pool.placements().len());
        self.start("processor", move |run| {
            // The output's thread ends early only after a breakdown.
            let _ = to_judge.iter().try_for_each(|batch| submitted.send(run.stages.submit(batch)).map_err(drop));
            Ok(())
        });
        Way::Processor(full)
    }

    fn start(&mut self, name: &str, work: impl FnOnce(&Run) -> Result<()> + Send + 'static) {
        let run = Arc::clone(&self.run);
        let work = move || match catch_unwind(AssertUnwindSafe(|| work(&run))) {
            Ok(outcome) => outcome.unwrap_or_else(|error| run.fail(error)),
            // Its batches are gone, so the other threads must not wait for them.
            Err(_) => run.break_down(Loss::DeviceFailed, Error::internal()),
        };
        match start_thread(name, work) {
            Ok(thread) => self.running.push(thread),
            Err(error) => self.run.break_down(Loss::DeviceFailed, error),
        }
    }
}

fn deliver_all(run: &Run, submitted: &Receiver<Submitted>, mut output: Output) {
    for mut returned in submitted.iter().map(|batch| run.wait(batch)) {
        let is_last = run.at_device.fetch_sub(1, Ordering::Relaxed) == 1;
        run.deliver(&mut returned, &mut output, is_last, None);
        run.stages.mark_delivered();
        run.pool.put(returned.batch);
    }
}
