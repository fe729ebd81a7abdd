//! What is measured of one case. Its JSON form is what `--json` prints.

use indicatif::{DecimalBytes, HumanCount};
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::error::Error;
use crate::text::per_second;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::VariantArray)]
pub enum Measure {
    /// Bits and packets a second, CPU time and peak memory
    Rate,
    /// The time in each stage
    Stages,
    /// From capture to verdict, under light load
    Latency,
    /// Until the first packet could be judged, with a warm kernel cache
    Startup,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub device: String,
    pub rate: Option<Rate>,
    /// The same capture with no filter, in the same process.
    pub no_filter: Option<Rate>,
    pub stages: Option<Stages>,
    pub latency: Option<Latency>,
    pub startup_seconds: Option<f64>,
}

/// Which packets a run dropped.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub received: u64,
    pub dropped: u64,
    /// The sum of a hash of each dropped packet's number, from 0. It is 32 bits, which any JSON reader keeps.
    pub digest: u32,
}

impl Selection {
    pub fn add_batch(&mut self, batch: &Batch, dropped: &[u32]) {
        dropped.iter().for_each(|&index| self.add_dropped(self.received + u64::from(index)));
        self.received += batch.len() as u64;
    }

    pub fn add_dropped(&mut self, number: u64) {
        let mixed = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.dropped += 1;
        self.digest = self.digest.wrapping_add((mixed ^ mixed >> 32) as u32);
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rate {
    #[serde(flatten)]
    pub selection: Selection,
    pub bytes: u64,
    /// Of the median run, as are the rates and the CPU time.
    pub seconds: f64,
    pub bits_per_second: f64,
    pub packets_per_second: f64,
    pub cpu_seconds: f64,
    /// Of every run, shortest first.
    pub run_seconds: Vec<f64>,
    pub peak_memory_bytes: Option<u64>,
}

/// Stages overlap, so their times do not add up to the run's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stages {
    pub seconds: f64,
    pub read_seconds: f64,
    pub queue_seconds: f64,
    pub transfer_seconds: f64,
    pub kernel_seconds: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Latency {
    #[serde(flatten)]
    pub selection: Selection,
    pub packets_per_second: f64,
    pub p50_seconds: f64,
    pub p90_seconds: f64,
    pub p99_seconds: f64,
    pub p999_seconds: f64,
    pub max_seconds: f64,
}

impl Figures {
    /// The headings and cells for one measure, if it was taken.
    pub fn cells(&self, measure: Measure) -> Option<Vec<(&'static str, String)>> {
        let millis = |(heading, seconds): (&'static str, f64)| (heading, format!("{:.1} ms", seconds * 1e3));
        let micros = |(heading, seconds): (&'static str, f64)| (heading, format!("{:.0} µs", seconds * 1e6));
        match measure {
            Measure::Rate => self.rate.as_ref().zip(self.no_filter.as_ref()).map(|(rate, no_filter)| {
                vec![
                    ("bits", per_second(rate.bits_per_second, "b/s")),
                    ("no filter", per_second(no_filter.bits_per_second, "b/s")),
                    ("share", format!("{:.3}", no_filter.seconds / rate.seconds)),
                    ("packets", per_second(rate.packets_per_second, "pps")),
                    ("dropped", HumanCount(rate.selection.dropped).to_string()),
                    ("CPU time", format!("{:.2} s", rate.cpu_seconds)),
                    ("cores busy", format!("{:.1}", rate.cpu_seconds / rate.seconds)),
                    ("peak memory", rate.peak_memory_bytes.map_or("-".into(), |bytes| DecimalBytes(bytes).to_string())),
                ]
            }),
            Measure::Stages => self.stages.as_ref().map(|stages| {
                let times = [
                    ("whole run", stages.seconds),
                    ("reading alone", stages.read_seconds),
                    ("queued", stages.queue_seconds),
                    ("transfers", stages.transfer_seconds),
                    ("kernels", stages.kernel_seconds),
                ];
                times.map(millis).into()
            }),
            Measure::Latency => self.latency.as_ref().map(|latency| {
                let times = [
                    ("latency p50", latency.p50_seconds),
                    ("p90", latency.p90_seconds),
                    ("p99", latency.p99_seconds),
                    ("p99.9", latency.p999_seconds),
                    ("longest", latency.max_seconds),
                ];
                times.map(micros).into()
            }),
            Measure::Startup => self.startup_seconds.map(|seconds| vec![millis(("start-up", seconds))]),
        }
    }
}

pub fn no_packets() -> Error {
    Error::invalid("the captures hold no packets; name one that does")
}
