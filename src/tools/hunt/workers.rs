//! Pipelines side by side on the same devices, each of which takes one piece of work after another.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::archive::Archive;
use super::feeder::Feeder;
use crate::engine::{Engine, Pipeline, Plan, Ports, Purpose};
use crate::error::{Error, Result};
use crate::process::Stop;

/// A match this far into its conversation still finds the start in memory. An earlier start is read again.
const WINDOW_BYTES: usize = 64 << 20;
/// For a little work, larger batches would only take memory, and time to pin it.
const SMALL_BATCH_SIZE: usize = 4 << 20;
/// Pipelines start one after another in a GPU's driver, so each must have some of a small job's items.
const ITEMS_PER_WORKER: usize = 4;
/// A pipeline has threads of its own for plain files and for flows.
const CORES_PER_WORKER: usize = 4;

pub struct Workers {
    engine: Engine,
    most: usize,
    ports: Ports,
    pub stop: Stop,
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Workers {
    pub fn new(archive: &Archive, jobs: Option<usize>, stop: &Stop) -> Self {
        let plain = || archive.files.iter().filter(|file| !file.survey.is_compressed);
        let unpacks = 2 * plain().count() < archive.files.len();
        let most = jobs.unwrap_or(if unpacks { cores() } else { cores().div_ceil(CORES_PER_WORKER) });
        let (link_types, file_bytes) = (archive.link_types(), plain().map(|file| file.size).max());
        let ports = Ports { link_types, file_bytes, ..Ports::default() };
        Self { engine: Engine::default(), most, ports, stop: stop.clone() }
    }

    /// Each item finds the chain's state fresh. Packets count as arriving on `port`. Only a scan `has_window`.
    pub fn for_each<T: Sync>(
        &mut self,
        mut plan: Plan,
        port: u8,
        has_window: bool,
        items: &[T],
        work: impl Fn(&Feeder, &T) -> Result<()> + Sync,
    ) -> Result<()> {
        let most = if has_window { self.most } else { self.most.min(items.len().div_ceil(ITEMS_PER_WORKER)) };
        let (count, mut ports) = (most.min(items.len()), self.ports.clone());
        if count == 0 {
            return Ok(());
        }
        ports.held_bytes = if has_window { WINDOW_BYTES } else { 0 };
        ports.file_bytes = ports.file_bytes.filter(|_| has_window && CORES_PER_WORKER * count <= cores());
        ports.pipelines = count;
        crate::flow::expect_pipelines(count);
        if !has_window {
            plan.config.processor.batch_size.get_or_insert(SMALL_BATCH_SIZE);
        }
        let first = self.engine.start(plan, Purpose::Replay, ports.clone())?;
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let fail = |error| {
            _ = failure.set(error);
            self.stop.request();
        };
        let serve = |pipeline: &Pipeline| {
            let ours = std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed)));
            ours.enumerate().try_for_each(|(done, item)| {
                (done > 0).then(|| pipeline.renew()).transpose()?;
                work(&Feeder { pipeline, port, stop: &self.stop }, item)
            })
        };
        std::thread::scope(|scope| {
            for _ in 1..count {
                // The plan has its lists compiled by now.
                let (mut engine, plan, ports) = (self.engine.twin(), Plan::clone(&first.plan()), ports.clone());
                let (fail, serve) = (&fail, &serve);
                let run = move || engine.start(plan, Purpose::Replay, ports).and_then(|it| serve(&it)).map_err(fail);
                let started =
                    std::thread::Builder::new().name("hunt".into()).stack_size(8 << 20).spawn_scoped(scope, run);
                _ = started
                    .map_err(|error| fail(Error::failed(format!("cannot start a thread: {error}; lower --jobs"))));
            }
            _ = serve(&first).map_err(fail);
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
