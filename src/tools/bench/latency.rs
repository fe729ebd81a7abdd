//! Latency under light load: paced bursts through the pipeline that `run` uses, with no sockets at its ends.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::figures::Latency;
use super::watcher::{Watcher, no_packets};
use crate::batch::{Batch, Descriptor};
use crate::engine::{Engine, Plan, Ports, Purpose, Tap};
use crate::error::{Error, Result};
use crate::port::file::Inputs;
use crate::port::memory::{Packets, add_packet};
use crate::port::{Feed, Losses, Sink, Source, Stop};
use crate::process::lock;
use crate::tools::captures::read_packets;

/// Two seconds' worth.
pub const MOST_PACKETS: usize = 64_000;
const MOST_BYTES: usize = 256 << 20;
const BURST: usize = 8;
const BURST_GAP: Duration = Duration::from_micros(250);

pub fn measure(engine: &mut Engine, plan: Plan, captures: &[PathBuf], port: u8, stop: &Stop) -> Result<Latency> {
    let (inputs, max_delay) = (Inputs::open(captures, false)?, plan.config.processor.max_delay);
    let ports = Ports { link_types: inputs.link_types(), ..Ports::default() };
    let packets = first_packets(inputs)?;
    let pipeline = engine.start(plan, Purpose::Live { waits_for_device: true }, ports)?;

    let (count, clock) = (packets.len(), Clock::start());
    let (waits, watcher) = (Arc::new(Mutex::new(Vec::with_capacity(count))), Watcher::default());
    let mut output = pipeline.output();
    output.tap(Tap::Batches, Box::new(Stopwatch { clock, waits: Arc::clone(&waits) }));
    output.tap(Tap::Dropped, Box::new(watcher.clone()));
    let source = Bursts { packets, clock, port, max_delay };
    pipeline.run(vec![Box::new(source)], output, stop).1?;

    let mut waits = lock(&waits);
    if waits.len() != count || pipeline.health().check().is_err() {
        return Err(Error::failed("the device did not judge every packet, so there is no latency to report"));
    }
    waits.sort_unstable();
    let within = |share: f64| waits[(count as f64 * share).ceil() as usize - 1] as f64 / 1e9;
    Ok(Latency {
        selection: watcher.selection(),
        packets_per_second: BURST as f64 / BURST_GAP.as_secs_f64(),
        p50_seconds: within(0.5),
        p90_seconds: within(0.9),
        p99_seconds: within(0.99),
        p999_seconds: within(0.999),
        max_seconds: within(1.0),
    })
}

fn first_packets(inputs: Inputs) -> Result<Packets> {
    let (mut packets, mut size) = (Packets::default(), 0);
    read_packets(inputs, MOST_PACKETS as u64, |_, packet, bytes| {
        size += bytes.len();
        if size <= MOST_BYTES {
            packets.push(packet, bytes);
        }
        Ok(())
    })?;
    if packets.is_empty() { Err(no_packets()) } else { Ok(packets) }
}

/// Nanoseconds since 1970, as live packets have, but never set back.
#[derive(Clone, Copy)]
struct Clock {
    started: Instant,
    since_1970: Duration,
}

impl Clock {
    fn start() -> Self {
        Self { started: Instant::now(), since_1970: UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    fn now(self) -> u64 {
        (self.since_1970 + self.started.elapsed()).as_nanos() as u64
    }
}

/// Stamps each packet with the time at which it is due, so that a stall counts against every packet that it holds up.
struct Bursts {
    packets: Packets,
    clock: Clock,
    port: u8,
    max_delay: Duration,
}

impl Source for Bursts {
    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        let (clock, gap) = (self.clock, BURST_GAP.as_nanos() as u64);
        let first_due = clock.now() + gap;
        let stamped = self.packets.iter().enumerate().map(|(index, (packet, bytes))| {
            (Descriptor { timestamp: first_due + (index / BURST) as u64 * gap, ..packet }, bytes)
        });
        let mut rest = stamped.peekable();
        while let Some(&(next, _)) = rest.peek().filter(|_| !stop.is_requested()) {
            while clock.now() < next.timestamp {
                std::thread::yield_now();
            }
            let Some(mut batch) = feed.take() else { break };
            batch.origin.port = self.port;
            let started = Instant::now();
            // As for a live port, the batch leaves once the device is free, or at max_delay.
            loop {
                let now = clock.now();
                while rest.next_if(|packet| packet.0.timestamp <= now && add_packet(&mut batch, packet)).is_some() {}
                if feed.device_is_free() || started.elapsed() >= self.max_delay {
                    break;
                }
                std::thread::yield_now();
            }
            feed.send(batch);
        }
        Ok(())
    }
}

/// Notes how many nanoseconds each packet took.
struct Stopwatch {
    clock: Clock,
    waits: Arc<Mutex<Vec<u64>>>,
}

impl Sink for Stopwatch {
    fn send(&mut self, batch: &Batch, _: &[u32]) -> Result<Losses> {
        let now = self.clock.now();
        lock(&self.waits).extend(batch.descriptors().iter().map(|packet| now.saturating_sub(packet.timestamp)));
        Ok(Losses::default())
    }
}
