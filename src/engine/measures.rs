//! How long live packets take, how full their batches are, and where the device's time goes.

use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, DeviceSeconds};

const LATENCY_BOUNDS: [f64; 15] =
    [1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 1e-2, 2.5e-2, 5e-2, 0.1, 0.25, 1.0];
const FILL_BOUNDS: [f64; 8] = [0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9];
/// A batch's packets wait in the order of their arrival, so one can stand for its neighbours.
const LATENCY_SAMPLES: usize = 16;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Histogram {
    /// The most that a value in each bucket can be.
    pub bounds: Vec<f64>,
    /// For each bucket by itself, and then for the values past the last bound.
    pub counts: Vec<u64>,
    pub sum: f64,
}

impl Histogram {
    fn new(bounds: &[f64]) -> Self {
        Self { bounds: bounds.to_vec(), counts: vec![0; bounds.len() + 1], sum: 0.0 }
    }

    fn add(&mut self, value: f64, times: usize) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)] += times as u64;
        self.sum += value * times as f64;
    }

    /// The least bound that this share of the values stays within; infinite past the last. `None` if it is empty.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let wanted = (self.counts.iter().sum::<u64>() as f64 * share).ceil().max(1.0) as u64;
        let bucket = self.running_counts().position(|count| count >= wanted)?;
        Some(self.bounds.get(bucket).copied().unwrap_or(f64::INFINITY))
    }

    /// For each bucket, its count and those before it.
    pub fn running_counts(&self) -> impl Iterator<Item = u64> {
        self.counts.iter().scan(0, |sum, count| {
            *sum += count;
            Some(*sum)
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measures {
    /// For each packet, from its arrival until its verdict has been acted on.
    pub latency_seconds: Histogram,
    /// For each batch, the share that it uses of its bytes or of its packets, whichever is greater.
    pub batch_fill: Histogram,
    pub device_seconds: DeviceSeconds,
}

impl Default for Measures {
    fn default() -> Self {
        let (latency_seconds, batch_fill) = (Histogram::new(&LATENCY_BOUNDS), Histogram::new(&FILL_BOUNDS));
        Self { latency_seconds, batch_fill, device_seconds: DeviceSeconds::default() }
    }
}

impl Measures {
    /// Takes in a batch that has just been delivered.
    pub fn add(&mut self, batch: &Batch) {
        let (now, capacity) = (UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64, batch.capacity());
        for neighbours in batch.descriptors().chunks(batch.len().div_ceil(LATENCY_SAMPLES).max(1)) {
            let waited = now.saturating_sub(neighbours[neighbours.len() / 2].timestamp);
            self.latency_seconds.add(waited as f64 / 1e9, neighbours.len());
        }
        let by_bytes = batch.bytes_used() as f64 / capacity.bytes as f64;
        self.batch_fill.add(by_bytes.max(batch.len() as f64 / capacity.packets as f64), 1);
        self.device_seconds += batch.device_seconds;
    }
}
