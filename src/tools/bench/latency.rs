//! Latency under light load: paced bursts through the pipeline that `run` uses, with no sockets at its ends.

use std::path::PathBuf;

use std::time::{Duration, Instant, UNIX_EPOCH};

use super::figures::{Latency, Selection, no_packets};
use crate::batch::Descriptor;
use crate::engine::{Engine, Plan, Ports, Purpose, Tap};
use crate::error::{Error, Result};
use crate::port::file::Inputs;
use crate::port::memory::{Packets, add_packet};
use crate::port::{Feed, Stop};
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
    let pipeline = engine.start(plan, Purpose::Live, ports)?;

    let (count, clock, mut output) = (packets.len(), Clock::start(), pipeline.output());
    let waits = output.gather(Tap::Batches, move |waits: &mut Vec<u64>, batch, _| {
        let now = clock.now();
        waits.extend(batch.descriptors().iter().map(|packet| now.saturating_sub(packet.timestamp)));
    });
    lock(&waits).reserve(count);
    let selection = output.gather(Tap::Dropped, Selection::add_batch);
    let source = move |feed: &mut dyn Feed, stop: &Stop| send_bursts(&packets, clock, port, max_delay, feed, stop);
    pipeline.run(vec![Box::new(source)], output, stop).1?;

    let (mut waits, selection) = (lock(&waits), *lock(&selection));
    if waits.len() != count || pipeline.health().check().is_err() {
        return Err(Error::failed("the device did not judge every packet, so there is no latency to report"));
    }
    waits.sort_unstable();
    let within = |share: f64| waits[(count as f64 * share).ceil() as usize - 1] as f64 / 1e9;
    Ok(Latency {
        selection,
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
fn send_bursts(all: &Packets, clock: Clock, port: u8, delay: Duration, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
    let gap = BURST_GAP.as_nanos() as u64;
    let first_due = clock.now() + gap;
    let stamped = all.iter().enumerate().map(|(index, (packet, bytes))| {
        (Descriptor { timestamp: first_due + (index / BURST) as u64 * gap, ..packet }, bytes)
    });
    let mut rest = stamped.peekable();
    while let Some(&(next, _)) = rest.peek().filter(|_| !stop.is_requested()) {
        while clock.now() < next.timestamp {
            std::thread::yield_now();
        }
        let Some(mut batch) = feed.take() else { break };
        batch.origin.port = port;
        let started = Instant::now();
        // As for a live port, the batch leaves once the device is free, or at max_delay.
        loop {
            let now = clock.now();
            while rest.next_if(|packet| packet.0.timestamp <= now && add_packet(&mut batch, packet)).is_some() {}
            if feed.device_is_free() || started.elapsed() >= delay {
                break;
            }
            std::thread::yield_now();
        }
        feed.send(batch);
    }
    Ok(())
}
