//! The table of trials, the tuned config, and both as JSON.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::cli::terminal;
use crate::error::{Error, Result};
use crate::text::{per_second, printable};
use crate::tools::tune::{ConfigText, Findings, START, Status, Trial};

/// Fails, after showing all, if no setting meets the latency bound.
pub fn show(findings: &Findings, mut text: ConfigText, elapsed: Duration, as_json: bool) -> Result<()> {
    let best = &findings.trials[findings.best];
    findings.changes(best).try_for_each(|(knob, value)| text.set(&knob.path(), &value))?;
    terminal::to_stderr(&[table(findings), reasons(findings), conclusion(findings)].concat());
    if as_json {
        terminal::print_json(&json!({
            "config": text.0.to_string(),
            "changes": changes(findings, best),
            "speedup": findings.speedup,
            "complete": findings.is_complete,
            "checked_packets": findings.checked_packets,
            "seconds": elapsed.as_secs_f64(),
            "device": findings.device,
            "warnings": warnings(findings),
            "trials": (0..findings.trials.len()).map(|index| trial_json(findings, index)).collect::<Vec<_>>(),
        }))?;
    } else {
        terminal::to_stdout(&text.0.to_string())?;
    }
    match findings.max_latency.filter(|_| findings.is_late(best)) {
        None => Ok(()),
        Some(bound) => Err(Error::failed(format!(
            "no setting that was tried has a latency within {bound:?}; the one printed has {:.1?}; raise --max-latency",
            best.total.latencies.high()
        ))),
    }
}

fn warnings(findings: &Findings) -> Vec<String> {
    let unfinished = "the search ended before everything was tried, so this is the best so far".to_owned();
    findings.warnings.iter().cloned().chain((!findings.is_complete).then_some(unfinished)).collect()
}

fn result(findings: &Findings, index: usize) -> &'static str {
    let trial = &findings.trials[index];
    match trial.status {
        Status::Unfinished => "unfinished",
        Status::Rejected(_) => "rejected",
        Status::Skipped(_) => "skipped",
        _ if index == findings.best => "best",
        _ if findings.is_late(trial) => "late",
        Status::Led => "replaced",
        Status::Measured => "no_gain",
    }
}

fn reason(trial: &Trial) -> Option<String> {
    match &trial.status {
        Status::Rejected(difference) => Some(difference.words.clone()),
        Status::Skipped(error) => {
            let first_error = error.details().iter().find(|line| line.contains("error")).or(error.details().first());
            Some(first_error.map_or_else(|| error.to_string(), |line| format!("{error} {line}")))
        }
        _ => None,
    }
}

fn table(findings: &Findings) -> String {
    let rows = findings.trials.iter().enumerate().map(|(index, trial)| {
        let total = &trial.total;
        let figures = [
            per_second(total.per_second(total.packets), "pps"),
            per_second(total.per_second(total.bytes) * 8.0, "b/s"),
            format!("{:.1?}", total.latencies.high()),
            trial.samples.to_string(),
            trial.ratio.map(percent).unwrap_or_default(),
        ];
        let figures = figures.map(|figure| if trial.is_sound() { figure } else { String::new() });
        [findings.name(trial), result(findings, index).replace('_', " ")].into_iter().chain(figures).collect()
    });
    terminal::table(&["setting", "result", "packets", "bits", "99% within", "samples", "gain"], 2, rows) + "\n"
}

fn reasons(findings: &Findings) -> String {
    let line = |(index, trial)| {
        let (result, name) = (result(findings, index), findings.name(trial));
        Some(printable(&format!("{result} {name}: {}", reason(trial)?)) + "\n")
    };
    findings.trials.iter().enumerate().filter_map(line).collect()
}

fn conclusion(findings: &Findings) -> String {
    let best = printable(&findings.name(&findings.trials[findings.best]));
    let gain = match findings.speedup {
        _ if findings.best == START => "nothing else was clearly better".to_owned(),
        Some(ratio) => format!("{} in speed against the starting settings", percent(ratio)),
        None => "not confirmed against the starting settings".to_owned(),
    };
    let warnings: String = warnings(findings).iter().map(|warning| format!("warning: {warning}\n")).collect();
    format!("{warnings}best: {best} ({gain})\n")
}

fn percent(ratio: f64) -> String {
    format!("{:+.0}%", (ratio - 1.0) * 100.0)
}

fn changes(findings: &Findings, trial: &Trial) -> Map<String, Value> {
    findings.changes(trial).map(|(knob, value)| (knob.name.clone(), json!(value))).collect()
}

fn trial_json(findings: &Findings, index: usize) -> Value {
    let trial = &findings.trials[index];
    let total = Some(&trial.total).filter(|_| trial.is_sound());
    let packet = if let Status::Rejected(difference) = &trial.status { difference.packet.as_ref() } else { None };
    json!({
        "changes": changes(findings, trial),
        "result": result(findings, index),
        "reason": reason(trial),
        "capture": packet.map(|(capture, _)| capture.to_string_lossy()),
        "packet": packet.map(|(_, number)| number),
        "packets_per_second": total.map(|total| total.per_second(total.packets)),
        "bits_per_second": total.map(|total| total.per_second(total.bytes) * 8.0),
        "latency_seconds": total.map(|total| total.latencies.high().as_secs_f64()),
        "samples": trial.samples,
    })
}
