//! Gives each case a process of its own, so that its memory and its start owe nothing to the cases before it.

use std::io;

use std::process::{Output, Stdio};

use super::figures::{Figures, Measure};
use super::trial::Trial;
use crate::error::{Error, Result};
use crate::process::{Stop, output_unless, own_command};

pub fn measure(trial: &Trial, runs: u32, stop: &Stop) -> Result<Figures> {
    // This one also warms the kernel cache for those that time the start.
    let mut figures = run(trial, stop, true)?;
    if trial.measures.contains(&Measure::Startup) {
        let start = Trial { measures: vec![Measure::Startup], ..trial.clone() };
        let starts = (0..runs).filter_map(|_| run(&start, stop, false).map(|ran| ran.startup_seconds).transpose());
        let mut starts: Vec<f64> = starts.collect::<Result<_>>()?;
        starts.sort_by(f64::total_cmp);
        figures.startup_seconds = starts.get(starts.len() / 2).copied();
    }
    Ok(figures)
}

fn run(trial: &Trial, stop: &Stop, warns: bool) -> Result<Figures> {
    let output = await_output(trial, stop, warns)
        .map_err(|error| Error::failed(format!("cannot run the process that measures: {error}")))?;
    match output.status.code() {
        Some(0) => serde_json::from_slice(&output.stdout)
            .map_err(|error| Error::failed(format!("cannot read the figures: {error}"))),
        Some(2) => Err(Error::invalid("it was refused, for the reason above")),
        _ => Err(Error::failed(format!("the process that measures ended with {}", output.status))),
    }
}

fn await_output(trial: &Trial, stop: &Stop, warns: bool) -> io::Result<Output> {
    let level = std::env::var_os("PKTSIEVE_LOG").unwrap_or(if warns { "warn" } else { "error" }.into());
    let mut command = own_command();
    command.args(["bench", "--trial", &serde_json::to_string(trial)?]).args(std::env::args_os().skip(2));
    let child = command.env("PKTSIEVE_LOG", level).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    output_unless(child, || stop.is_requested())?.ok_or_else(|| io::Error::other("it was stopped"))
}
