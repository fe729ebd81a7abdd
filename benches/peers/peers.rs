//! Runs the peer that does a workload's job, and checks that it selects the same packets.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::{Options, Result, Timing, json_of, number, ours_on, text};

const PCAP_HEADER: usize = 24;

/// `cases` are pktsieve's for one workload, by device.
pub fn measure(options: &Options, cases: &[Value], folder: &Path) -> Result<Vec<Timing>> {
    let case = &cases[0];
    let config: Value = toml::from_str(&std::fs::read_to_string(text(&case["config"]))?)?;
    let filters = config["filters"].as_array().into_iter().flatten();
    let filters: Vec<(&str, &str)> = filters
        .filter_map(|filter| Some((text(&filter["use"]), text(filter["args"].as_object()?.values().next()?))))
        .collect();
    let scope = config["filters"][0]["args"]["scope"].as_str().unwrap_or("packet");
    let (peer, note, args) = match filters[..] {
        [(kind @ ("literals" | "regex"), patterns)] => ("hyperscan", "", vec![kind, patterns, scope]),
        [("acl", rules)] => ("rte_acl", "", vec![rules]),
        [("ip_list", addresses), ("acl", rules)] => ("rte_acl", ", without the addresses", vec![rules, addresses]),
        // `mix-expr` selects a quarter of its packets, so that would time the writing.
        [("expr", expression)] if case["workload"] == "expr" => ("tcpdump", "", vec![expression]),
        _ => return Ok(Vec::new()),
    };
    let program = std::path::absolute(options.peers.join(peer))?;
    let is_there =
        if peer == "tcpdump" { Command::new(peer).arg("--version").output().is_ok() } else { program.exists() };
    if !is_there || options.skip.iter().any(|name| name == peer) {
        eprintln!("peers: skipping {peer}{}", if is_there { "" } else { ", which is not installed" });
        return Ok(Vec::new());
    }
    if peer == "tcpdump" {
        return whole_processes(options, cases, args[0], folder);
    }
    let mut command = Command::new(program);
    let theirs =
        json_of(command.current_dir(folder).args([text(&case["capture"]), &options.runs.to_string()]).args(args))?;
    let differs = |case: &&Value| ["received", "dropped", "digest"].iter().any(|key| theirs[key] != case["rate"][key]);
    let other = cases.iter().find(differs).inspect(|case| eprintln!("peers: {theirs}, against {}", case["rate"]));
    let (agrees, cpu_seconds) = (Some(other.is_none()), theirs["cpu_seconds"].as_f64());
    let program = format!("{peer}; {}{note}", text(&theirs["method"]));
    Ok(vec![Timing { is_peer: true, agrees, cpu_seconds, ..Timing::of(case, program, number(&theirs["seconds"])) }])
}

/// Each from its start to its exit, writing the packets that the expression selects.
fn whole_processes(options: &Options, cases: &[Value], expression: &str, folder: &Path) -> Result<Vec<Timing>> {
    let (capture, output) = (text(&cases[0]["capture"]), folder.join("selected"));
    let time = |command: &mut Command, program: String| -> Result<(Timing, Vec<u8>)> {
        let mut times = Vec::new();
        // The first run warms the caches.
        for _ in 0..=options.runs {
            command.stdin(File::open(capture)?).stdout(File::create(&output)?).stderr(Stdio::piped());
            let (started, ran) = (Instant::now(), command.output()?);
            times.push(started.elapsed().as_secs_f64());
            if !ran.status.success() {
                return Err(format!("{program}: {}", String::from_utf8_lossy(&ran.stderr)).into());
            }
        }
        times[1..].sort_by(f64::total_cmp);
        let timing = Timing::of(&cases[0], program, times[1 + options.runs / 2]);
        Ok((Timing { workload: format!("{}, whole process", timing.workload), ..timing }, std::fs::read(&output)?))
    };
    // As root, it would otherwise change to a user that may not exist.
    let as_root = nix::unistd::geteuid().is_root().then_some(["-Z", "root"]).into_iter().flatten();
    let mut tcpdump = Command::new("tcpdump");
    let (peer, theirs) = time(tcpdump.args(as_root).args(["-r", "-", "-w", "-", expression]), "tcpdump".into())?;
    let mut timings = Vec::new();
    for case in cases {
        let mut replay = Command::new(&options.pktsieve);
        replay.args(["replay", capture, "-w", "-", "--expr", expression, "--device", text(&case["selector"])]);
        let (timing, ours) = time(&mut replay, ours_on(case))?;
        if ours.get(PCAP_HEADER..) != theirs.get(PCAP_HEADER..) {
            return Err("tcpdump writes other packets".into());
        }
        timings.push(timing);
    }
    timings.push(Timing { is_peer: true, agrees: Some(true), ..peer });
    Ok(timings)
}
