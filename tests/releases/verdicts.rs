//! Stored configs, lists, filters, test files and captures.

use sha2::{Digest, Sha256};

use crate::release::{Facts, Release};
use crate::support::*;

/// Of the packets in out.pcap, with their times and lengths.
fn digest(release: &Release) -> String {
    let packets = decode_pcap(&release.sandbox.read("out.pcap"));
    hex::encode(&Sha256::digest(encode_pcap(1, &packets))[..8])
}

#[test]
fn every_config_gives_the_verdicts_that_it_gave() {
    for release in Release::all() {
        let mut facts = Facts::new();
        for config in release.files("config", ".toml") {
            let text = String::from_utf8(release.sandbox.read(&config)).unwrap();
            let first_port = found(r"(?m)^\[ports\.(\w+)\]", &text).remove(0);
            let line = format!("replay captures/traffic.pcap -c {config} --as-port {first_port} -w out.pcap --json");
            let summary = release.simulate(&line).json();
            let counts = ["received", "forwarded", "dropped", "lost", "would_drop", "copies"];
            facts.extend(counts.map(|key| format!("{config}: {key} {}", summary[key])));
            facts.insert(format!("{config}: output {}", digest(&release)));
            for (name, filter) in summary["filters"].as_object().unwrap() {
                let counts = ["seen", "matched", "dropped", "would_drop"];
                facts.extend(counts.map(|key| format!("{config}: {name} {key} {}", filter[key])));
                let hits =
                    |rule: &serde_json::Value| format!("{config}: {name} line {} hits {}", rule["line"], rule["hits"]);
                facts.extend(filter["rules"].as_array().into_iter().flatten().map(hits));
                let state = filter["state"].as_object().into_iter().flatten();
                facts.extend(state.map(|(key, _)| format!("{config}: {name} reports {key}")));
            }
        }
        release.assert_kept("verdicts", &facts);
    }
}

fn passed_cases(ran: &Ran) -> Facts {
    found("(?m)^ok +(.*)", &ran.text()).into_iter().collect()
}

/// Their kernels are those of tests/cases, and so are in the cache.
#[test]
fn every_test_file_passes() {
    for release in Release::all() {
        release.assert_kept("cases", &passed_cases(&release.run("test cases")));
    }
}

#[test]
fn a_users_copy_of_each_bundled_filter_passes_its_cases() {
    for release in Release::all() {
        for filter in release.files("filters", ".cl") {
            let name = filter.trim_start_matches("filters/").trim_end_matches(".cl");
            let cases = String::from_utf8(release.sandbox.read(&format!("cases/{name}.test.toml"))).unwrap();
            let with_copy = cases.replace(&format!("use = \"{name}\""), &format!("use = \"{name}.cl\""));
            assert_ne!(with_copy, cases);
            release.sandbox.write(&format!("filters/{name}.test.toml"), with_copy);
        }
        release.assert_kept("copied_filters", &passed_cases(&release.simulate("test filters")));
    }
}

#[test]
fn every_capture_opens_whole() {
    for release in Release::all() {
        let stored = decode_pcap(&release.sandbox.read("captures/traffic.pcap"));
        for capture in release.files("captures", "") {
            release.run(&format!("replay {capture} -w out.pcap"));
            assert!(decode_pcap(&release.sandbox.read("out.pcap")) == stored, "{}: {capture}", release.name);
        }
    }
}
