//! The `[processor]` table.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};

use super::fallback::{FALLBACKS, Fallback};
use super::syntax::{Document, duration_value, one_or_many, size_value};
use crate::error::Result;

pub const BATCH_SIZES: RangeInclusive<i64> = 4096..=256 << 20;
pub const BATCHES_IN_FLIGHT: RangeInclusive<i64> = 1..=32;
pub const WORK_GROUPS: RangeInclusive<i64> = 1..=1024;

/// Which OpenCL device to use.
#[derive(Debug, Default, Clone, PartialEq, Eq, derive_more::Display, Serialize, Deserialize)]
#[display(rename_all = "lowercase")]
pub enum Selector {
    /// A GPU if there is one, else a CPU.
    #[default]
    Auto,
    Gpu,
    Cpu,
    Index(usize),
    /// Part of a name, in lower case.
    Name(String),
}

impl From<&str> for Selector {
    fn from(text: &str) -> Self {
        match text.trim().to_lowercase().as_str() {
            "auto" => Self::Auto,
            "gpu" => Self::Gpu,
            "cpu" => Self::Cpu,
            // "4090" is part of a name.
            other => other.parse().ok().filter(|&index| index < 64).map_or(Self::Name(other.to_owned()), Self::Index),
        }
    }
}

/// How packets reach the device.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transfer {
    /// In place on PoCL's CPU device, else as `Pinned`.
    #[default]
    Auto,
    /// Copied from pinned memory.
    Pinned,
    /// Copied from ordinary memory, for drivers that cannot pin ours.
    Unpinned,
}

/// How a thread waits for a device's verdicts.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    /// In the driver, which may spin.
    #[default]
    Driver,
    /// By asking between short sleeps.
    Sleep,
}

/// How batches are judged. `None` leaves a setting to the device and the job.
#[derive(Debug, Clone)]
pub struct Processor {
    /// None is "auto".
    pub devices: Vec<Selector>,
    /// The longest that a packet waits for its batch to fill.
    pub max_delay: Duration,
    /// How long after its last batch a capture thread keeps looking for packets before it sleeps.
    pub busy_poll: Duration,
    pub on_failure: Fallback,
    /// How long the device may take over a live batch before it counts as hung.
    pub deadline: Duration,
    pub wait: Wait,
    pub batch_size: Option<usize>,
    pub batches_in_flight: Option<usize>,
    /// 1 gives each work-item a run of packets, as suits a CPU.
    pub work_group: Option<usize>,
    pub transfer: Transfer,
}

impl Default for Processor {
    fn default() -> Self {
        Self {
            devices: Vec::new(),
            max_delay: Duration::from_micros(200),
            busy_poll: Duration::ZERO,
            on_failure: Fallback::Drop,
            deadline: Duration::from_secs(2),
            wait: Wait::Driver,
            batch_size: None,
            batches_in_flight: None,
            work_group: None,
            transfer: Transfer::Auto,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [processor] table")]
pub struct Keys {
    device: Option<Spanned<Value>>,
    max_delay: Option<Spanned<Value>>,
    busy_poll: Option<Spanned<Value>>,
    on_failure: Option<Spanned<String>>,
    deadline: Option<Spanned<Value>>,
    restart_after: Option<Spanned<Value>>,
    wait: Option<Spanned<String>>,
    batch_size: Option<Spanned<Value>>,
    batches_in_flight: Option<Spanned<i64>>,
    work_group: Option<Spanned<i64>>,
    transfer: Option<Spanned<String>>,
}

impl Keys {
    pub fn resolve(self, document: &Document) -> Result<Processor> {
        let usual = Processor::default();
        let transfers = [("auto", Transfer::Auto), ("copy", Transfer::Pinned), ("unpinned", Transfer::Unpinned)];
        let max_delay = document.convert("max_delay", &self.max_delay, |value| match duration_value(value)? {
            delay if delay <= Duration::from_secs(1) => Ok(delay),
            _ => Err("use at most \"1s\"".to_owned()),
        })?;
        let batch_size = document.convert("batch_size", &self.batch_size, |value| match size_value(value)? {
            size if BATCH_SIZES.contains(&size.cast_signed()) => Ok(size as usize),
            _ => Err("use \"4KiB\" to \"256MiB\"".to_owned()),
        })?;
        let within_a_day = |least: Duration| {
            move |value: &Value| match duration_value(value)? {
                time if (least..=Duration::from_secs(86_400)).contains(&time) => Ok(time),
                _ => Err(format!("use \"{least:?}\" to \"24h\"")),
            }
        };
        let deadline = document.convert("deadline", &self.deadline, within_a_day(Duration::from_millis(20)))?;
        // Configs may have it, though no fault needs a restart.
        document.convert("restart_after", &self.restart_after, within_a_day(Duration::ZERO))?;
        let waits = [("driver", Wait::Driver), ("sleep", Wait::Sleep)];
        Ok(Processor {
            deadline: deadline.unwrap_or(usual.deadline),
            wait: document.word("wait", &self.wait, &waits)?.unwrap_or_default(),
            devices: document.convert("device", &self.device, selectors)?.unwrap_or_default(),
            max_delay: max_delay.unwrap_or(usual.max_delay),
            busy_poll: document.convert("busy_poll", &self.busy_poll, duration_value)?.unwrap_or(usual.busy_poll),
            on_failure: document.word("on_failure", &self.on_failure, &FALLBACKS)?.unwrap_or(usual.on_failure),
            batch_size,
            batches_in_flight: document.number("batches_in_flight", &self.batches_in_flight, BATCHES_IN_FLIGHT)?,
            work_group: document.number("work_group", &self.work_group, WORK_GROUPS)?,
            transfer: document.word("transfer", &self.transfer, &transfers)?.unwrap_or_default(),
        })
    }
}

fn selectors(value: &Value) -> std::result::Result<Vec<Selector>, String> {
    let selector = |value: &Value| match value {
        Value::String(text) => Some(text.as_str().into()),
        Value::Integer(index @ 0..) => Some(Selector::Index(*index as usize)),
        _ => None,
    };
    let all: Option<Vec<_>> = one_or_many(value).iter().map(selector).collect();
    all.filter(|all| !all.is_empty()).ok_or_else(|| {
        "use \"auto\", \"gpu\", \"cpu\", an index or part of a name from `pktsieve devices`, or a list of these".into()
    })
}
