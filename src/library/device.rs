//! Devices, and how a processor uses one.

use std::fmt;

use super::error::{Error, Result};
use super::packet::Verdict;
use crate::config::{self, Fallback, Selector};
use crate::device::{self, DeviceKind};
use crate::engine::Sizing;

/// Every OpenCL device. It is an error if there is none.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(device::list_devices().map_err(Error::ours)?.iter().map(DeviceInfo::of).collect())
}

/// A device, as its driver describes it. Its `Display` form is one line.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its place in [`devices`], which [`Processor::open`](super::Processor::open) takes as text.
    pub index: usize,
    /// The device's name.
    pub name: String,
    /// Whether it is a GPU.
    pub kind: DeviceKind,
    /// The name of its OpenCL platform.
    pub platform: String,
    /// The driver's version.
    pub driver: String,
    /// Cores, or a GPU's multiprocessors.
    pub compute_units: u32,
    /// Its memory, in bytes.
    pub memory: u64,
}

impl DeviceInfo {
    pub(super) fn of(device: &device::DeviceInfo) -> Self {
        let device::DeviceInfo { index, name, kind, platform, driver, compute_units, memory, .. } = device.clone();
        Self { index, name, kind, platform, driver, compute_units, memory }
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, name, platform, driver, compute_units, memory, .. } = self;
        write!(f, "{index}: {name} ({platform} {driver}, {compute_units} compute units, {} MiB)", memory >> 20)
    }
}

/// A processor's settings. Start from a clone of [`Processor::config`](super::Processor::config), which suits the device.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The verdict where no filter decides.
    pub default: Verdict,
    /// Whether filters see the packet inside a tunnel.
    pub tunnels: bool,
    /// Bytes of packets that are judged together: 4 KiB to 256 MiB. A batch has room for one large packet more.
    pub batch_size: usize,
    /// How many batches the device works on at a time: 1 to 32.
    pub batches_in_flight: usize,
    /// Work-items in a group: 1 to 1,024. With 1, each takes a run of packets, as suits a CPU.
    pub work_group: usize,
}

impl Config {
    pub(super) fn usual(sizing: &Sizing) -> Self {
        let device::Tuning { batches_in_flight, work_group, .. } = sizing.tunings[0];
        Self { default: Verdict::Forward, tunnels: false, batch_size: sizing.batch_size, batches_in_flight, work_group }
    }

    pub(super) fn check(&self) -> Result<()> {
        let settings = [
            ("batch_size", self.batch_size, config::BATCH_SIZES),
            ("batches_in_flight", self.batches_in_flight, config::BATCHES_IN_FLIGHT),
            ("work_group", self.work_group, config::WORK_GROUPS),
        ];
        let wrong = settings
            .into_iter()
            .find(|(_, value, range)| !i64::try_from(*value).is_ok_and(|value| range.contains(&value)));
        wrong.map_or(Ok(()), |(name, value, range)| {
            Err(Error::invalid(format!("{name}: {value} is out of range; use {} to {}", range.start(), range.end())))
        })
    }

    /// As a config file for this device would give it.
    pub(super) fn as_file(&self, devices: Vec<Selector>) -> config::Config {
        let processor = config::Processor {
            devices,
            batch_size: Some(self.batch_size),
            batches_in_flight: Some(self.batches_in_flight),
            work_group: Some(self.work_group),
            ..Default::default()
        };
        let default = if self.default == Verdict::Drop { Fallback::Drop } else { Fallback::Forward };
        config::Config { default, tunnels: self.tunnels, processor, ..Default::default() }
    }
}
