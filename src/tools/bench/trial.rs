//! Measures one chain on one device, in this process.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::figures::{Figures, Measure, Rate, Selection, Stages, no_packets};
use super::latency;

use crate::batch::DeviceSeconds;
use crate::config::{Config, Fallback, Selector};
use crate::engine::{Engine, Output, Pipeline, Plan, Purpose, Tap};
use crate::error::{Error, Result};
use crate::port::Stop;
use crate::port::file::{CaptureSource, Inputs};
use crate::process::{cpu_seconds, lock, status_field};

/// A standard workload's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Files {
    pub config: PathBuf,
    pub capture: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    /// Without them, the command line names the chain and the captures.
    pub files: Option<Files>,
    /// If so, each run starts the chain anew.
    pub may_have_state: bool,
    pub device: String,
    pub measures: Vec<Measure>,
}

/// How often a rate is timed.
#[derive(Clone, Copy)]
pub struct Runs {
    pub most: u32,
    /// No further run starts once the timed ones have taken this long.
    pub budget: Duration,
}

impl Trial {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    pub fn run(&self, mut config: Config, captures: &[PathBuf], port: u8, runs: Runs, stop: &Stop) -> Result<Figures> {
        let started = Instant::now();
        config.processor.devices = self.device.split(',').map(Selector::from).collect();
        let mut rig = Replayer { plan: Plan::new(config)?, captures, port, engine: Engine::default(), stop };
        let devices = rig.engine.devices(&rig.plan, Purpose::Replay)?;
        let names: Vec<&str> = devices.iter().map(|device| device.info().name.as_str()).collect();

        let wants = |measure| self.measures.contains(&measure);
        let mut figures = Figures { device: names.join(" + "), ..Figures::default() };
        if wants(Measure::Rate) || wants(Measure::Startup) {
            let pipeline = rig.pipeline(false)?;
            figures.startup_seconds = wants(Measure::Startup).then(|| started.elapsed().as_secs_f64());
            figures.rate = wants(Measure::Rate).then(|| rig.rate(pipeline, runs, self.may_have_state)).transpose()?;
        }
        figures.stages = wants(Measure::Stages).then(|| rig.stages()).transpose()?;
        figures.latency = wants(Measure::Latency)
            .then(|| latency::measure(&mut rig.engine, rig.plan.clone(), captures, port, stop))
            .transpose()?;
        figures.no_filter = figures.rate.clone();
        if wants(Measure::Rate) && !rig.plan.config.filters.is_empty() {
            rig.plan = Plan::new(Config { filters: Vec::new(), default: Fallback::Forward, ..rig.plan.config })?;
            let pipeline = rig.pipeline(false)?;
            figures.no_filter = Some(Rate { peak_memory_bytes: None, ..rig.rate(pipeline, runs, false)? });
        }
        Ok(figures)
    }
}

/// All that a replay needs.
struct Replayer<'a> {
    plan: Plan,
    captures: &'a [PathBuf],
    port: u8,
    engine: Engine,
    stop: &'a Stop,
}

impl Replayer<'_> {
    fn source(&self, pipeline: &Pipeline) -> Result<CaptureSource> {
        Ok(CaptureSource::new(Inputs::open(self.captures, false)?, self.port, pipeline.sizing().readers))
    }

    fn pipeline(&mut self, is_timed: bool) -> Result<Pipeline> {
        let ports = (&Inputs::open(self.captures, false)?).into();
        self.engine.start(Plan { is_timed, ..self.plan.clone() }, Purpose::Replay, ports)
    }

    fn replay(&self, pipeline: &Pipeline, output: Output) -> Result<f64> {
        let (elapsed, outcome) = pipeline.run(vec![Box::new(self.source(pipeline)?)], output, self.stop);
        outcome.map(|()| elapsed.as_secs_f64())
    }

    /// A first run, which is not timed, fills the page cache and notes which packets are dropped.
    fn rate(&mut self, mut pipeline: Pipeline, runs: Runs, may_have_state: bool) -> Result<Rate> {
        let mut output = pipeline.output();
        let selection = output.gather(Tap::Dropped, Selection::add_batch);
        self.replay(&pipeline, output)?;
        let (selection, bytes) = (*lock(&selection), pipeline.counters().total().bytes);
        if selection.received == 0 {
            return Err(no_packets());
        }
        let mut peak_memory_bytes = peak_memory();
        let mut times: Vec<(f64, f64)> = Vec::new();
        for _ in 0..runs.most {
            if may_have_state {
                drop(pipeline);
                pipeline = self.pipeline(false)?;
            }
            let (dropped_before, cpu_before) = (pipeline.counters().total().dropped, cpu_seconds());
            times.push((self.replay(&pipeline, pipeline.output())?, cpu_seconds() - cpu_before));
            let (first, dropped) = (selection.dropped, pipeline.counters().total().dropped - dropped_before);
            if dropped != first {
                let message = format!("one run dropped {first} packets, and another {dropped}");
                if !may_have_state {
                    return Err(Error::failed(message + "; please report this"));
                }
                log::warn!("{message}");
            }
            if times.iter().map(|(seconds, _)| seconds).sum::<f64>() >= runs.budget.as_secs_f64() {
                break;
            }
        }
        if !may_have_state {
            peak_memory_bytes = peak_memory();
        }
        times.sort_by(|first, second| first.0.total_cmp(&second.0));
        let (seconds, cpu_seconds) = times[times.len() / 2];
        Ok(Rate {
            selection,
            bytes,
            seconds,
            bits_per_second: bytes as f64 * 8.0 / seconds,
            packets_per_second: selection.received as f64 / seconds,
            cpu_seconds,
            run_seconds: times.iter().map(|(seconds, _)| *seconds).collect(),
            peak_memory_bytes,
        })
    }

    /// Asking the device for its times costs speed, so this is a run of its own.
    fn stages(&mut self) -> Result<Stages> {
        let pipeline = self.pipeline(true)?;
        let mut output = pipeline.output();
        let times = output.gather(Tap::Batches, |sum: &mut DeviceSeconds, batch, _| *sum += batch.device_seconds);
        let seconds = self.replay(&pipeline, output)?;
        let (source, started) = (self.source(&pipeline)?, Instant::now());
        source.visit(pipeline.pool(), self.stop, |_| true)?;
        let (read_seconds, DeviceSeconds { queue, transfer, kernel }) =
            (started.elapsed().as_secs_f64(), *lock(&times));
        Ok(Stages { seconds, read_seconds, queue_seconds: queue, transfer_seconds: transfer, kernel_seconds: kernel })
    }
}

/// getrusage would count the parent's peak too.
fn peak_memory() -> Option<u64> {
    Some(status_field("VmHWM")?.parse::<u64>().ok()? << 10)
}
