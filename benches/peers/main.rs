//! `pktsieve bench` beside its peers, over the same files in the page cache and on the same cores.

#[path = "../../src/cli/bench/chart.rs"]
mod chart;
mod peers;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::Parser;
use serde_json::{Value, json};

use chart::Bar;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Measures pktsieve's standard workloads, and Hyperscan, rte_acl and tcpdump on the same files.
#[derive(Parser)]
struct Options {
    /// The pktsieve binary
    #[arg(long, default_value = env!("CARGO_BIN_EXE_pktsieve"))]
    pktsieve: PathBuf,
    /// The folder that has the programs hyperscan and rte_acl; tcpdump is found by PATH
    #[arg(long, default_value = "target/peers")]
    peers: PathBuf,
    /// As for `pktsieve bench`
    #[arg(long, default_value = "mix,download")]
    workload: String,
    /// As for `pktsieve bench`; this much is 20M small packets
    #[arg(long, default_value = "1280MB")]
    bytes: String,
    /// As for `pktsieve bench`
    #[arg(long, default_value = "3")]
    runs: usize,
    /// As for `pktsieve bench`
    #[arg(long, default_value = "2s")]
    budget: String,
    /// Peers to leave out, with commas
    #[arg(long, value_delimiter = ',', value_parser = ["hyperscan", "rte_acl", "tcpdump"])]
    skip: Vec<String>,
    /// Where peers.json and peers.svg go; both are rewritten after each workload
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// What `cargo bench` adds
    #[arg(long, hide = true)]
    bench: bool,
    /// More flags for `pktsieve bench`, such as --device
    #[arg(last = true)]
    more: Vec<String>,
}

/// How fast one program did one workload.
#[derive(Default)]
struct Timing {
    workload: String,
    data: String,
    program: String,
    is_peer: bool,
    /// For a peer: whether it selects what pktsieve does on every device.
    agrees: Option<bool>,
    seconds: f64,
    cpu_seconds: Option<f64>,
    no_filter_seconds: Option<f64>,
    packets: f64,
    bytes: f64,
}

#[derive(Default)]
struct Report {
    cases: Vec<Value>,
    rows: Vec<Value>,
    bars: Vec<Bar>,
}

fn main() -> ExitCode {
    run(&Options::parse())
        .inspect_err(|error| eprintln!("peers: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(options: &Options) -> Result<()> {
    let listed =
        json_of(Command::new(&options.pktsieve).args(["bench", "--list", "--json", "--workload", &options.workload]))?;
    let (folder, mut report, mut failed) = (tempfile::tempdir()?, Report::default(), Vec::new());
    std::fs::create_dir_all(&options.out)?;
    println!("{:<26}      Gb/s      Mpps no filter     share     cores   to peer  program", "workload");
    for name in listed["workloads"].as_array().into_iter().flatten().filter_map(|workload| workload["name"].as_str()) {
        if let Err(error) = compare(options, name, folder.path(), &mut report) {
            eprintln!("peers: {name}: {error}");
            failed.push(name);
        }
        let all = json!({ "rates": report.rows, "cases": report.cases, "failed": failed });
        std::fs::write(options.out.join("peers.json"), format!("{all:#}\n"))?;
        std::fs::write(options.out.join("peers.svg"), chart::draw("From the page cache to the verdict", &report.bars))?;
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("these failed: {}", failed.join(", ")).into()) }
}

fn compare(options: &Options, name: &str, folder: &Path, report: &mut Report) -> Result<()> {
    let mut bench = Command::new(&options.pktsieve);
    bench.args(["bench", "--json", "--workload", name, "--bytes", &options.bytes, "--runs", &options.runs.to_string()]);
    bench.args(["--budget", &options.budget]);
    let ours = json_of(bench.arg("--folder").arg(folder).args(options.more.iter().filter(|flag| *flag != "--bench")))?;
    let cases = ours["cases"].as_array().ok_or("pktsieve reports no cases")?;
    report.cases.extend(cases.iter().cloned());
    let Some(first) = cases.first().filter(|case| case["rate"].is_object()) else { return Ok(()) };
    // Workloads that share a capture are neighbours, so the others are done with.
    for path in std::fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
        if path.extension().is_some_and(|ending| ending == "pcap") && first["capture"].as_str() != path.to_str() {
            std::fs::remove_file(path)?;
        }
    }
    let timings = cases.iter().map(|case| Timing {
        cpu_seconds: case["rate"]["cpu_seconds"].as_f64(),
        no_filter_seconds: case["no_filter"]["seconds"].as_f64(),
        ..Timing::of(case, ours_on(case), number(&case["rate"]["seconds"]))
    });
    let mut timings: Vec<Timing> = timings.collect();
    let outcome = peers::measure(options, cases, folder).map(|theirs| timings.extend(theirs));
    timings.chunk_by(|first, second| first.workload == second.workload).for_each(|group| report.add(group));
    if timings.iter().any(|timing| timing.agrees == Some(false)) {
        return Err("the peer selects other packets".into());
    }
    outcome
}

impl Timing {
    /// For the packets of one of pktsieve's cases.
    fn of(case: &Value, program: String, seconds: f64) -> Self {
        let (packets, bytes) = (number(&case["rate"]["received"]), number(&case["rate"]["bytes"]));
        let (workload, data) = (text(&case["workload"]).into(), text(&case["data"]).into());
        Self { workload, data, program, seconds, packets, bytes, ..Self::default() }
    }
}

impl Report {
    fn add(&mut self, group: &[Timing]) {
        let peer = group.iter().find(|timing| timing.is_peer);
        for timing @ Timing { workload, data, program, seconds, packets, bytes, .. } in group {
            if self.bars.last().is_none_or(|bar| bar.section != *data) {
                println!("Data: {data}");
            }
            let (bits, packets) = (bytes * 8.0 / seconds, packets / seconds);
            let no_filter = timing.no_filter_seconds.map(|seconds| bytes * 8.0 / seconds);
            let (share, cores) = (no_filter.map(|rate| bits / rate), timing.cpu_seconds.map(|cpu| cpu / seconds));
            let ratio = peer.map(|peer| peer.seconds / seconds);
            let cells = [Some(bits / 1e9), Some(packets / 1e6), no_filter.map(|rate| rate / 1e9), share, cores, ratio];
            let cells = cells.map(|cell| format!("{:>10}", cell.map_or("-".into(), shown)));
            println!("{workload:<26}{}  {program}", cells.concat());
            self.rows.push(json!({
                "workload": workload,
                "data": data,
                "program": program,
                "seconds": seconds,
                "bits_per_second": bits,
                "packets_per_second": packets,
                "no_filter_bits_per_second": no_filter,
                "ratio_to_no_filter": share,
                "cores_busy": cores,
                "ratio_to_peer": ratio,
                "selects_the_same": timing.agrees,
            }));
            let series = program.split(';').next().unwrap_or_default().to_owned();
            let mut label = format!("{} Gb/s", shown(bits / 1e9));
            label.extend(share.map(|share| format!(", {} of no filter", shown(share))));
            label.extend(cores.map(|cores| format!(", {cores:.1} cores")));
            label.extend((timing.agrees == Some(false)).then_some(", other packets"));
            self.bars.push(Bar { section: data.clone(), group: workload.clone(), series, value: bits, label });
        }
    }
}

/// Rates span five orders of magnitude.
fn shown(value: f64) -> String {
    let decimals = (1.0 - value.log10().floor()).clamp(1.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

fn ours_on(case: &Value) -> String {
    format!("pktsieve on {}", text(&case["device"]))
}

/// The last line that a program prints: DPDK logs to stdout.
fn json_of(command: &mut Command) -> Result<Value> {
    let program = command.get_program().display().to_string();
    let ran = command.stderr(Stdio::inherit()).output().map_err(|error| format!("cannot run {program}: {error}"))?;
    let printed = String::from_utf8_lossy(&ran.stdout);
    if !ran.status.success() {
        return Err(format!("{program} ended with {}\n{printed}", ran.status).into());
    }
    Ok(serde_json::from_str(printed.lines().last().unwrap_or_default())?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}
