//! The `[flows]` table.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::fallback::{FALLBACKS, Fallback};
use super::syntax::{Document, duration_value, parse_size, size_value};
use crate::error::Result;

/// The longest match that can be followed across packets.
pub const LONGEST_MATCH: u32 = 65_536;

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(30 * 86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Flows {
    pub size: usize,
    pub timeout: Duration,
    pub tcp_timeout: Duration,
    pub memory: u64,
    pub memory_per_flow: u64,
    pub past_cap: Fallback,
    pub drops_midstream: bool,
    /// The longest match of a regex that has no bound of its own.
    pub context: u32,
}

impl Default for Flows {
    fn default() -> Self {
        Self {
            size: 1 << 20,
            timeout: Duration::from_secs(60),
            tcp_timeout: Duration::from_secs(600),
            memory: 256 << 20,
            memory_per_flow: 4 << 20,
            past_cap: Fallback::Drop,
            drops_midstream: false,
            context: 1024,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [flows] table")]
pub struct Keys {
    size: Option<Spanned<i64>>,
    timeout: Option<Spanned<Value>>,
    tcp_timeout: Option<Spanned<Value>>,
    memory: Option<Spanned<Value>>,
    memory_per_flow: Option<Spanned<Value>>,
    past_cap: Option<Spanned<String>>,
    midstream: Option<Spanned<String>>,
    context: Option<Spanned<Value>>,
}

impl Keys {
    pub fn resolve(&self, document: &Document) -> Result<Flows> {
        let timeout = |key, value| {
            document.convert(key, value, |value| {
                Some(duration_value(value)?).filter(|time| TIMEOUTS.contains(time)).ok_or("use 1ms to 30 days".into())
            })
        };
        let size = |key, value, least: &str, most: &str| {
            document.convert(key, value, |value| {
                let allowed = parse_size(least)?..=parse_size(most)?;
                Some(size_value(value)?).filter(|size| allowed.contains(size)).ok_or(format!("use {least} to {most}"))
            })
        };
        let defaults = Flows::default();
        Ok(Flows {
            size: document.number("size", &self.size, 1..=1 << 27)?.unwrap_or(defaults.size),
            timeout: timeout("timeout", &self.timeout)?.unwrap_or(defaults.timeout),
            tcp_timeout: timeout("tcp_timeout", &self.tcp_timeout)?.unwrap_or(defaults.tcp_timeout),
            memory: size("memory", &self.memory, "64KiB", "64GiB")?.unwrap_or(defaults.memory),
            memory_per_flow: size("memory_per_flow", &self.memory_per_flow, "1KiB", "1GiB")?
                .unwrap_or(defaults.memory_per_flow),
            past_cap: document.word("past_cap", &self.past_cap, &FALLBACKS)?.unwrap_or(defaults.past_cap),
            drops_midstream: document
                .word("midstream", &self.midstream, &[("pick_up", false), ("drop", true)])?
                .unwrap_or(defaults.drops_midstream),
            context: size("context", &self.context, "1", &LONGEST_MATCH.to_string())?
                .map_or(defaults.context, |len| len as u32),
        })
    }
}
