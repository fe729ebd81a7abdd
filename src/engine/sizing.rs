//! How large batches are and how many threads fill them, for the devices and a purpose.

use super::plan::{Plan, Ports, Purpose};
use crate::batch::Capacity;
use crate::device::{DeviceInfo, DeviceKind, Tuning};
use crate::filter::{Chain, FlowUse};
use crate::port::file::{MAX_RECORD, batches_held};
use crate::port::live::MAX_FRAME;

/// A capture record of a minimal Ethernet frame is larger, so descriptors seldom run out first.
const BYTES_PER_DESCRIPTOR: usize = 48;
/// From so many pipelines on, they overlap each other's work, and what counts is how long each takes to start.
const CROWD: usize = 3;
/// Descriptors and all that is sized by them take more memory to pin than the packets do.
const BYTES_PER_DESCRIPTOR_IN_CROWD: usize = 128;
/// With more pipelines, large batches would only take memory. A GPU's driver takes as long for a small batch.
const MOST_WITH_LARGE_BATCHES_ON_CPU: usize = 4;
const CROWDED_BATCH_SIZE: usize = 4 << 20;
/// Less input than this does not pay for another reader and its batches.
const BYTES_PER_READER: u64 = 32 << 20;
/// More would add little to what a GPU's link takes, and use cores that following flows needs.
const MOST_READERS: usize = 8;
/// A CPU needs the other cores for its kernels.
const MOST_READERS_FOR_CPU: usize = 6;

const LIVE_BATCH_SIZE: usize = 1 << 20;
/// A round trip to the host, and a regex kernel's slowest packet, take as long for few packets as for many.
const LONG_BATCH_SIZE: usize = 16 << 20;
/// Enough for a GPU to overlap its uploads, kernels and downloads.
const GPU_BATCHES_IN_FLIGHT: usize = 4;
/// While one batch's dearest flow holds up its shard, the later ones keep the other cores busy.
const STAGE_BATCHES_IN_FLIGHT: usize = 8;

// Any one packet must fit an empty batch.
const _: () = assert!(MAX_FRAME <= MAX_RECORD);

#[derive(Debug, Clone)]
pub struct Sizing {
    pub batch_size: usize,
    pub capacity: Capacity,
    /// By device.
    pub tunings: Vec<Tuning>,
    /// On all devices together.
    pub batches_in_flight: usize,
    /// In the pool.
    pub batches: usize,
    /// How many of those the caller may hold on to.
    pub batches_kept: usize,
    /// Threads that read a large capture.
    pub readers: usize,
    /// Whether each capture thread drives all three stages.
    pub in_thread: bool,
    pub is_live: bool,
}

impl Sizing {
    /// With no devices it suits any, for live ports that open first.
    pub fn new(devices: &[&DeviceInfo], plan: &Plan, purpose: Purpose, ports: &Ports) -> Self {
        let (settings, is_live) = (&plan.config.processor, purpose.has_live_packets());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let batch_size = settings.batch_size.unwrap_or_else(|| match purpose {
            _ if is_live => LIVE_BATCH_SIZE,
            _ if ports.pipelines > MOST_WITH_LARGE_BATCHES_ON_CPU && devices.iter().all(is_cpu) => CROWDED_BATCH_SIZE,
            _ => replay_batch_size(devices, &plan.chain, cores).max(LIVE_BATCH_SIZE),
        });
        let least_packets = if is_live || purpose == Purpose::Check { 1024 } else { 1 };
        let is_in_crowd = ports.pipelines >= CROWD;
        let per_descriptor = if is_in_crowd { BYTES_PER_DESCRIPTOR_IN_CROWD } else { BYTES_PER_DESCRIPTOR };
        let packets = (batch_size / per_descriptor).max(least_packets);
        let bytes_per_reader = BYTES_PER_READER.min(16 * batch_size as u64);
        let most_readers = if devices.iter().all(is_cpu) { MOST_READERS_FOR_CPU } else { MOST_READERS };
        let readers =
            ports.file_bytes.unwrap_or(0).div_ceil(bytes_per_reader).clamp(1, cores.min(most_readers) as u64) as usize;
        // The third is with the host while the others have the cores.
        let on_cpu = if cores > 8 && plan.chain.asks_host() { 3 } else { 2 };
        let has_stage = plan.chain.links.iter().any(|link| link.definition.stage.is_some());
        let on_gpu = if has_stage && cores > 8 && !is_live { STAGE_BATCHES_IN_FLIGHT } else { GPU_BATCHES_IN_FLIGHT };
        let lanes = (purpose == Purpose::Live).then(|| ports.capture_threads.clamp(1, cores.max(2)));
        let given = lanes.or(settings.batches_in_flight).or(is_in_crowd.then_some(2));
        let in_flight = |is_cpu| given.unwrap_or(if is_cpu { on_cpu } else { on_gpu });
        let tuning = |device: &&DeviceInfo| Tuning {
            batches_in_flight: in_flight(device.kind == DeviceKind::Cpu),
            work_group: settings.work_group.unwrap_or(if device.kind == DeviceKind::Cpu { 1 } else { 128 }),
            transfer: settings.transfer,
            pack_headers: is_live,
            wait: settings.wait,
            is_timed: plan.is_timed,
            deadline: settings.deadline,
        };
        let tunings: Vec<Tuning> = devices.iter().map(tuning).collect();
        let batches_in_flight = match devices {
            [] => in_flight(false) * settings.devices.len().max(1),
            _ => tunings.iter().map(|tuning| tuning.batches_in_flight).sum(),
        };
        // One more is being delivered, and one more lets a source carry on meanwhile.
        let held = if lanes.is_some() { 2 } else { batches_in_flight + 2 };
        let batches_kept = ports.held_bytes.div_ceil(batch_size);
        Self {
            batch_size,
            batches_kept,
            capacity: ports.capacity.unwrap_or(Capacity { bytes: batch_size + MAX_RECORD, packets }),
            tunings,
            batches_in_flight,
            batches: ports.capture_threads.max(batches_held(readers)) + held + batches_kept,
            readers,
            is_live,
            in_thread: lanes.is_some() || (!devices.is_empty() && devices.iter().all(|device| device.in_thread)),
        }
    }
}

fn is_cpu(device: &&DeviceInfo) -> bool {
    device.kind == DeviceKind::Cpu
}

fn replay_batch_size(devices: &[&DeviceInfo], chain: &Chain, cores: usize) -> usize {
    let has_lines = chain.links.iter().any(|link| link.definition.order_key.is_some());
    let has_scans = chain.links.iter().any(|link| !link.definition.scans.is_empty());
    let has_serial_work = has_lines
        || chain.first_with(FlowUse::has_flows).is_some()
        || chain.links.iter().any(|link| {
            link.definition.scans.len() > 1 || link.definition.opening.is_some() || link.definition.stage.is_some()
        });
    if has_serial_work && devices.iter().any(|device| device.kind == DeviceKind::Gpu) {
        LONG_BATCH_SIZE
    } else if (has_serial_work || has_scans) && !chain.has_streams() && cores > 8 && devices.iter().all(is_cpu) {
        // Each launch has to wake every core, and to wait for the last. Streams gain more from the caches.
        2 * LONG_BATCH_SIZE
    } else if devices.iter().all(is_cpu) {
        // Enough to share among the cores, and small enough to be still in cache when it is judged.
        (cores << 20).min(8 << 20)
    } else {
        // Smaller ones cannot hide the cost of a launch.
        8 << 20
    }
}
