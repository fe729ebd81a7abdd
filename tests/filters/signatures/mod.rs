//! Suricata's rules. With `PKTSIEVE_TEST_SURICATA` set to its command line, it must agree with the tables too.

mod actions;
mod chains;
mod corpus;
mod eve;
mod guarantee;
mod headers;
mod http;
mod limits;
mod loading;
mod messages;
mod noise;
mod payloads;
mod protocols;
mod scene;
mod state;
mod streams;

#[allow(dead_code, reason = "the tests of flows use the rest")]
#[path = "../../flows/receiver.rs"]
mod receiver;
#[allow(dead_code, reason = "likewise")]
#[path = "../../flows/wire.rs"]
mod wire;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::support::*;

/// What a replay has come to.
struct Outcome {
    report: Value,
    alerts: Vec<Value>,
}

impl Outcome {
    /// `config` has no `[processor]` table.
    #[track_caller]
    fn of(sandbox: &Sandbox, backend: Backend, config: &str, capture: &Path) -> Self {
        let report = sandbox.judge(backend, config, capture, &["--eve", "ours.json", "-w", "out.pcap"]).report;
        let alerts = alerts_in(&sandbox.read("ours.json"));
        std::fs::remove_file(sandbox.path("ours.json")).unwrap();
        Self { report, alerts }
    }

    fn sids(&self) -> Vec<u64> {
        self.alerts.iter().map(sid).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn count(&self, name: &str) -> u64 {
        wire::statistic(&self.report, "signatures", name)
    }

    /// How many rules are loaded, disabled and skipped.
    fn rules(&self) -> &Value {
        &self.report["filters"]["signatures"]["signatures"]
    }

    fn skipped(&self) -> u64 {
        self.rules()["skipped"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum()
    }
}

fn alerts_in(eve: &[u8]) -> Vec<Value> {
    let records = serde_json::Deserializer::from_slice(eve).into_iter::<Value>().map(Result::unwrap);
    records.filter(|record| record["event_type"] == "alert").collect()
}

fn sid(alert: &Value) -> u64 {
    alert["alert"]["signature_id"].as_u64().unwrap()
}

/// `more` is lines of TOML: further arguments, and then perhaps other tables.
fn config(rules: &str, more: &str) -> String {
    format!("[[filters]]\nuse = 'signatures'\n[filters.args]\nrules = '{rules}'\n{more}\n")
}

/// Gives them sids from 1. One with no parenthesis at its end is an alert's protocol and options.
fn numbered<'a>(rules: impl IntoIterator<Item = &'a str>) -> String {
    let whole = |(rule, sid): (&str, u32)| match rule.strip_suffix(')') {
        Some(open) => format!("{open} sid:{sid};)\n"),
        None => {
            let (protocol, options) = rule.split_once(' ').unwrap_or((rule, ""));
            format!("alert {protocol} any any -> any any ({options} sid:{sid};)\n")
        }
    };
    rules.into_iter().zip(1..).map(whole).collect()
}
