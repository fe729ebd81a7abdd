//! Real rules and traffic, against Suricata's alerts.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use serde_json::Value;

use super::scene::Scene;
use super::{Outcome, alerts_in, config, sid};
use crate::support::*;

/// Its capture is damaged after the first packet, which fails the replay once that has alerted.
const DAMAGED_CASE: &str = "bug-6875-01";

/// A sid, a protocol and two ends, whose ports may be 0.
type Alerts = BTreeSet<(u64, String, BTreeSet<SocketAddr>)>;

fn expected(path: &Path) -> Alerts {
    let end = |text: &str| text.parse().unwrap_or_else(|_| (text.parse::<IpAddr>().unwrap(), 0).into());
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('\t').collect();
        (cells[0].parse().unwrap(), cells[1].to_uppercase(), [end(cells[2]), end(cells[3])].into())
    };
    std::fs::read_to_string(path).unwrap().lines().skip(1).map(row).collect()
}

fn found(alerts: &[Value]) -> Alerts {
    let row = |alert: &Value| {
        let ends = [["src_ip", "src_port"], ["dest_ip", "dest_port"]].map(|[address, port]| {
            SocketAddr::new(alert[address].as_str().unwrap().parse().unwrap(), alert[port].as_u64().unwrap_or(0) as u16)
        });
        (sid(alert), alert["proto"].as_str().unwrap().to_uppercase(), ends.into())
    };
    alerts.iter().map(row).collect()
}

#[test]
fn agrees_on_the_cases_from_suricatas_suite() {
    let Some(folder) = corpus("signatures") else { return };
    let cases: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert!(cases.len() > 100);
    let differs = |case: &&std::path::PathBuf| {
        let sandbox = Sandbox::new();
        let capture = ["input.pcap", "input.pcapng"].map(|name| case.join(name)).into_iter().find(|it| it.exists());
        sandbox.write("c.toml", config(case.join("test.rules").to_str().unwrap(), ""));
        let ran = Ran::of(sandbox.command(&["replay", "-c", "c.toml", "--eve", "eve.json"]).arg(capture.unwrap()));
        let found = found(&alerts_in(&sandbox.read("eve.json")));
        match case.ends_with(DAMAGED_CASE) {
            true => ran.status != 1 || found.len() != 1,
            false => ran.status != 0 || found != expected(&case.join("expected.tsv")),
        }
    };
    assert_eq!(cases.iter().filter(differs).collect::<Vec<_>>(), [] as [&Path; 0]);
}

#[test]
fn agrees_on_et_open_over_the_mix() {
    let Some(folder) = corpus(".") else { return };
    let config = config(folder.join("rules/et-open.rules.zst").to_str().unwrap(), "vars = { EXTERNAL_NET = 'any' }");
    let outcome = Outcome::of(&Sandbox::new(), Backend::Native, &config, &folder.join("traffic/mix.pcap.zst"));
    let (found, expected) = (found(&outcome.alerts), expected(&folder.join("traffic/mix-et-open-alerts.tsv")));
    let differences: Vec<_> = found.symmetric_difference(&expected).collect();
    assert!(differences.len() <= 2, "{differences:?}");
}

#[test]
fn loads_99_in_100_of_each_published_set() {
    let Some(folder) = corpus("rules") else { return };
    for name in ["et-open", "snort2-community", "snort3-community"] {
        let config = config(folder.join(format!("{name}.rules.zst")).to_str().unwrap(), "");
        let outcome = Scene::default().replay(&Sandbox::new(), Backend::Native, &config);
        assert!(
            outcome.rules()["loaded"].as_u64().unwrap() > 99 * outcome.skipped().max(1),
            "{name}: {}",
            outcome.rules()
        );
    }
}
