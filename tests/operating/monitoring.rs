//! The alert rules and the dashboard, against a real daemon and Prometheus's own tool.

use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::*;
use crate::{DAEMON, in_repository};

fn shipped(name: &str) -> String {
    std::fs::read_to_string(in_repository("packaging/prometheus").join(name)).unwrap()
}

#[test]
fn every_metric_and_label_that_they_name_is_served() {
    let Some(()) = needs_own_loopback() else { return };
    let sandbox = Sandbox::new();
    let page = LoopbackDaemon::start(&sandbox, DAEMON).metrics();

    let metric = Regex::new(r#"(pktsieve_\w+)(?:\{(\w+="\w+")\})?"#).unwrap();
    let label = Regex::new(r"\$labels\.(\w+)|\{\{(\w+)\}\}").unwrap();
    for text in [shipped("alerts.yml"), shipped("dashboard.json")] {
        assert!(metric.find_iter(&text).count() > 10);
        for named in metric.captures_iter(&text) {
            let selector = named.get(2).map_or("", |selector| selector.as_str());
            let is_it = |line: &str| line.split(['{', ' ']).next() == Some(&named[1]) && line.contains(selector);
            assert!(page.lines().any(is_it), "{} is not in:\n{page}", &named[0]);
        }
        for name in label.captures_iter(&text).map(|named| named.extract::<1>().1[0]) {
            assert!(name == "instance" || page.contains(&format!("{name}=\"")), "{name} is not in:\n{page}");
        }
    }
}

#[test]
fn the_alerts_fire_and_the_dashboard_parses() {
    Ran::of(Command::new("promtool").args(["test", "rules"]).arg(in_repository("tests/operating/alerts.yml")))
        .succeeded();

    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json").replace("$__rate_interval", "5m")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(number, target): (usize, &Value)| json!({ "record": format!("q:{number}"), "expr": target["expr"] });
    let rules: Vec<Value> = targets.enumerate().map(rule).collect();
    let sandbox = Sandbox::new();
    let file = sandbox.write("rules.yml", json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string());
    Ran::of(Command::new("promtool").args(["check", "rules"]).arg(file)).succeeded();
}
