//! What can be varied, the values to try, and where each stands in a config.

use std::collections::BTreeMap;

use toml::Value;

use crate::config::{Argument, Config, Filter, Transfer};
use crate::device::{DeviceInfo, DeviceKind, Tuning};
use crate::engine::Sizing;
use crate::error::{Place, Result};
use crate::filter::{Chain, Link, Role, Scalar};
use crate::text::{quote, suggest};

const PROCESSOR_KEYS: [(&str, Kind); 4] = [
    ("batch_size", Kind::BatchSize),
    ("batches_in_flight", Kind::BatchesInFlight),
    ("work_group", Kind::WorkGroup),
    ("transfer", Kind::Transfer),
];
const TRANSFERS: [(&str, Transfer); 3] =
    [("auto", Transfer::Auto), ("copy", Transfer::Pinned), ("unpinned", Transfer::Unpinned)];
const BATCH_KIB: [i64; 10] = [4, 16, 64, 256, 512, 1024, 2048, 4096, 8192, 16384];
/// Smaller batches are tried only for the sake of latency.
const LEAST_FAST_BATCH: i64 = 64 << 10;

/// By knob, the values that differ from the starting ones.
pub type Setting = BTreeMap<usize, i64>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    BatchSize,
    BatchesInFlight,
    WorkGroup,
    /// Its values are indices in [`TRANSFERS`].
    Transfer,
    /// With its filter's index.
    Argument(usize),
    Define(usize),
}

#[derive(Debug, Clone)]
pub struct Knob {
    /// A `[processor]` key, or FILTER.NAME.
    pub name: String,
    key: String,
    kind: Kind,
    /// `None` where it is no plain number, or differs among the devices.
    pub start: Option<i64>,
    pub values: Vec<i64>,
}

impl Knob {
    /// As a config has it.
    pub fn value(&self, number: i64) -> Value {
        match self.kind {
            Kind::BatchSize if number % (1 << 20) == 0 => format!("{}MiB", number >> 20).into(),
            Kind::BatchSize if number % (1 << 10) == 0 => format!("{}KiB", number >> 10).into(),
            Kind::Transfer => TRANSFERS[number as usize].0.into(),
            _ => number.into(),
        }
    }

    pub fn path(&self) -> Vec<String> {
        let (filter, table) = match self.kind {
            Kind::Argument(filter) => (filter, "args"),
            Kind::Define(filter) => (filter, "defines"),
            _ => return vec!["processor".into(), self.key.clone()],
        };
        vec!["filters".into(), filter.to_string(), table.into(), self.key.clone()]
    }

    pub fn apply(&self, number: i64, config: &mut Config) -> Result<()> {
        match self.kind {
            Kind::BatchSize => config.processor.batch_size = Some(number as usize),
            Kind::BatchesInFlight => config.processor.batches_in_flight = Some(number as usize),
            Kind::WorkGroup => config.processor.work_group = Some(number as usize),
            Kind::Transfer => config.processor.transfer = TRANSFERS[number as usize].1,
            Kind::Argument(filter) => set_number(&mut config.filters[filter], &self.key, number),
            Kind::Define(filter) => {
                let Filter { build, place, .. } = &mut config.filters[filter];
                build.define(&self.key, &number.into()).map_err(|why| place.invalid(why))?;
            }
        }
        Ok(())
    }

    fn answers_to(&self, name: &str) -> bool {
        [&self.name, &self.key].iter().any(|ours| ours.eq_ignore_ascii_case(name.trim()))
    }
}

/// What decides the `[processor]` values that are worth trying.
pub struct Setup<'a> {
    pub devices: &'a [DeviceInfo],
    /// At the start.
    pub sizing: &'a Sizing,
    /// A timed run would not fill two larger ones.
    pub largest_batch: u64,
    /// With a latency bound, the starting latency as a multiple of it.
    pub lateness: Option<f64>,
}

impl Setup<'_> {
    fn knob(&self, key: &str, kind: Kind) -> Knob {
        let devices = || self.devices.iter();
        let common = |of: fn(&Tuning) -> usize| {
            let mut all = self.sizing.tunings.iter().map(of);
            all.next().filter(|&first| all.all(|other| other == first)).map(|first| first as i64)
        };
        let (start, values) = match kind {
            Kind::BatchSize => {
                let least = if self.lateness.is_some() { 0 } else { LEAST_FAST_BATCH };
                let sizes = BATCH_KIB.iter().map(|kib| kib << 10);
                let sizes = sizes.filter(|&size| size >= least && size as u64 <= self.largest_batch);
                (Some(self.sizing.batch_size as i64), sizes.collect())
            }
            Kind::BatchesInFlight => (common(|tuning| tuning.batches_in_flight), vec![1, 2, 4, 8]),
            Kind::WorkGroup => {
                let is_cpu = devices().all(|device| device.kind == DeviceKind::Cpu);
                let values = if is_cpu { vec![1, 16, 128] } else { vec![32, 64, 128, 256, 512] };
                (common(|tuning| tuning.work_group), values)
            }
            _ => {
                // Elsewhere "copy" is what "auto" does.
                let values = if devices().any(|device| device.shares_memory) { vec![0, 1, 2] } else { vec![0, 2] };
                let index = |tuning: &Tuning| TRANSFERS.iter().take_while(|(_, ours)| *ours != tuning.transfer).count();
                (common(index), values)
            }
        };
        Knob { name: key.to_owned(), key: key.to_owned(), kind, start, values }
    }
}

/// Those that `only` names, or all if it names none. The filters' own come first, as they tend to matter most.
pub fn list(chain: &Chain, setup: &Setup, only: &[String]) -> Vec<Knob> {
    let all = declared(chain).chain(PROCESSOR_KEYS.map(|(key, kind)| setup.knob(key, kind)));
    let mut knobs: Vec<Knob> =
        all.filter(|knob| only.is_empty() || only.iter().any(|name| knob.answers_to(name))).collect();
    order(&mut knobs, setup.lateness.unwrap_or(0.0));
    knobs
}

/// The likeliest first, in case the time runs out: values near the start or, if that is late, a batch that is smaller
/// by as much.
fn order(knobs: &mut [Knob], lateness: f64) {
    let must_shrink = |knob: &Knob| knob.kind == Kind::BatchSize && lateness > 1.0;
    knobs.sort_by_key(|knob| !must_shrink(knob));
    for knob in knobs {
        let start = knob.start.unwrap_or(0);
        let aim = if must_shrink(knob) { (start as f64 / lateness) as i64 } else { start };
        knob.values.sort_by_key(|&value| value.max(aim).saturating_mul(16) / value.min(aim).max(1));
    }
}

pub fn check_names(chain: &Chain, only: &[String]) -> Result<()> {
    let keys = || PROCESSOR_KEYS.iter().map(|(key, _)| (*key).to_owned());
    let is_known = |name: &str| {
        keys().any(|key| key.eq_ignore_ascii_case(name.trim())) || declared(chain).any(|knob| knob.answers_to(name))
    };
    let Some(stray) = only.iter().find(|name| !is_known(name)) else { return Ok(()) };
    let remedy = suggest(stray, keys().chain(declared(chain).map(|knob| knob.name)));
    Err(Place::flag("--only").invalid(format!("{} cannot be tuned; {remedy}", quote(stray))))
}

fn declared(chain: &Chain) -> impl Iterator<Item = Knob> {
    chain.links.iter().enumerate().flat_map(|(filter, link)| {
        link.definition.tunables.iter().map(move |tunable| {
            let (kind, start) = match tunable.parameter {
                Some(index) => {
                    let (value, _) = link.given(&link.definition.parameters[index]);
                    (Kind::Argument(filter), value.and_then(Value::as_integer))
                }
                None => (Kind::Define(filter), macro_value(link, &tunable.name)),
            };
            let (name, key) = (format!("{}.{}", link.name, tunable.name), tunable.name.clone());
            Knob { name, key, kind, start, values: tunable.values.clone() }
        })
    })
}

/// The first definition counts, and a config's stand ahead of the file's own.
fn macro_value(link: &Link, name: &str) -> Option<i64> {
    let value = link.definition.source.text.lines().find_map(|line| {
        let mut words = line.trim_start().strip_prefix('#')?.split_whitespace();
        (words.next()? == "define" && words.next()? == name).then(|| words.next())
    });
    value??.trim_end_matches(['u', 'U', 'l', 'L']).parse().ok()
}

/// Gives each secret that would be drawn anew at every load one value for all runs.
pub fn fix_secrets(config: &mut Config, chain: &Chain) {
    for (filter, link) in config.filters.iter_mut().zip(&chain.links) {
        for parameter in link.definition.arguments() {
            if matches!(parameter.role, Role::Scalar(Scalar::Secret)) && link.given(parameter).0.is_none() {
                set_number(filter, &parameter.name, fastrand::i64(0..));
            }
        }
    }
}

fn set_number(filter: &mut Filter, name: &str, number: i64) {
    filter.set_argument(Argument { name: name.to_owned(), value: number.into(), place: filter.place.clone() });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_start_tries_a_batch_that_is_small_enough_first() {
        let knob =
            |kind| Knob { name: String::new(), key: String::new(), kind, start: Some(800), values: vec![10, 100, 900] };
        for (lateness, first) in [(0.5, (Kind::Define(0), 900)), (8.0, (Kind::BatchSize, 100))] {
            let mut knobs = [Kind::Define(0), Kind::BatchSize].map(knob);
            order(&mut knobs, lateness);
            assert_eq!((knobs[0].kind, knobs[0].values[0]), first);
        }
    }
}
