//! `pktsieve bench`: measures a chain on a capture, or standard workloads, on each device.

mod chart;
mod results;

use std::path::PathBuf;
use std::time::Duration;

use super::chain_options::ChainOptions;
use super::terminal;
use crate::config::{Config, Selector, parse_size};
use crate::device::{self, list_devices};
use crate::engine::ports::Claims;
use crate::error::{Error, Result};
use crate::filter::Chain;
use crate::port::file::Inputs;
use crate::process::{Interrupt, with_stdout_diverted};
use crate::tools::bench::{Bench, Corpus, Folder, Measure, Runs, Trial, USUAL, Workload};
use results::Results;

#[derive(clap::Args)]
pub struct Options {
    /// Your own pcap or pcapng files; without any, standard workloads are measured, on the real data in the folder
    /// PKTSIEVE_CORPUS or else on a model of it
    #[arg(value_name = "CAPTURE")]
    captures: Vec<PathBuf>,
    #[command(flatten)]
    chain: ChainOptions,

    /// Standard workloads, with commas: names from --list, parts of them such as stream, or all [default: mix,download]
    #[arg(long = "workload", value_name = "NAME", value_delimiter = ',', conflicts_with = "captures")]
    workloads: Vec<String>,
    /// List the standard workloads, or those that --workload names
    #[arg(long, conflicts_with = "captures")]
    list: bool,
    /// The traffic in each standard workload
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = parse_bytes, conflicts_with = "captures")]
    bytes: u64,
    /// Equal seeds give equal workloads
    #[arg(long, default_value_t = 1, conflicts_with = "captures")]
    seed: u64,
    /// Keep the workloads' captures, lists and configs in this folder
    #[arg(long, value_name = "DIR", conflicts_with = "captures")]
    folder: Option<PathBuf>,
    /// Write those files, and measure nothing
    #[arg(long, requires = "folder", conflicts_with_all = ["json", "chart"])]
    files_only: bool,
    /// What to measure, with commas [default: what suits the workload, and all for your own captures]
    #[arg(long = "measure", value_name = "WHAT", value_delimiter = ',', ignore_case = true)]
    measures: Vec<Measure>,
    /// How often to time each rate and start; the median is reported
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Start no further run of a rate once its runs have taken this long, such as 2s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// A device, as for replay; repeat the flag to compare several [default: each device in turn]
    #[arg(long = "device", value_name = "SELECTOR")]
    devices: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Draw the rates as an SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Make the made-up lists this many times shorter, for a quick check
    #[arg(long, hide = true, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    shrink: u16,
    /// Be the process that measures one case
    #[arg(long, hide = true, value_parser = Trial::parse)]
    trial: Option<Trial>,
}

pub fn run(options: &Options, interrupt: &Interrupt) -> Result<()> {
    if let Some(trial) = &options.trial {
        let (config, captures) = match &trial.files {
            Some(files) => (Config::load(&files.config)?, std::slice::from_ref(&files.capture)),
            None => (options.chain.load()?, options.captures.as_slice()),
        };
        let port = options.chain.ingress(&config)?;
        let runs = Runs { most: options.runs, budget: options.budget.unwrap_or(Duration::MAX) };
        let figures = with_stdout_diverted(|| trial.run(config, captures, port, runs, &interrupt.stop))?;
        return terminal::print_json(&serde_json::json!(figures));
    }
    let corpus = Corpus::from_environment();
    if options.list {
        return results::list(&options.chosen("all")?, corpus.is_some(), options.json);
    }
    options.check()?;
    let devices = match (options.files_only, options.devices.is_empty()) {
        (true, _) => Vec::new(),
        (_, true) => list_devices()?.iter().filter(|it| it.has_atomics).map(|it| it.index.to_string()).collect(),
        _ => options.devices.clone(),
    };
    let mut results = Results::default();
    let report = &mut |case| results.add(case);
    let mut bench = Bench { devices, measures: &options.measures, runs: options.runs, interrupt, report };
    interrupt.begin_work();
    if options.captures.is_empty() {
        let (chosen, kept) = (options.chosen(USUAL)?, options.folder.as_deref());
        bench.measure_workloads(
            &chosen,
            Folder::new(kept, corpus, options.seed, options.bytes, options.shrink.into())?,
        )?;
    } else {
        bench.measure_captures()?;
    }
    results.show(options.json, options.chart.as_deref())
}

impl Options {
    fn chosen(&self, usual: &str) -> Result<Vec<Workload>> {
        let usual: Vec<String> = usual.split(',').map(str::to_owned).collect();
        Workload::choose(if self.workloads.is_empty() { &usual } else { &self.workloads })
    }

    /// Refuses at once what would otherwise fail after minutes.
    fn check(&self) -> Result<()> {
        let config = self.chain.load()?;
        if self.captures.is_empty() && (self.chain.config.is_some() || !config.filters.is_empty() || config.tunnels) {
            return Err(Error::invalid("your own filters need your own capture; name one, or make one with `gen`"));
        }
        self.chain.ingress(&config)?;
        let is_stream =
            |path: &&PathBuf| path.as_os_str() == "-" || (path.exists() && !path.is_file() && !path.is_dir());
        if let Some(stream) = self.captures.iter().find(is_stream) {
            return Err(Error::invalid(format!("{} cannot be read twice; save it to a file first", stream.display())));
        }
        Inputs::open(&self.captures, false)?;
        let inputs = self.captures.iter().chain(&self.chain.config).cloned().chain(Chain::read(&config)?.files());
        let mut claims = Claims::of_inputs(inputs);
        self.chart.iter().try_for_each(|path| claims.add("--chart", path))?;
        if self.chart.as_ref().is_some_and(|path| !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg")))
        {
            return Err(Error::invalid("--chart writes SVG; end the file's name in .svg"));
        }
        let open = |devices: &String| device::open(&devices.split(',').map(Selector::from).collect::<Vec<_>>(), false);
        self.devices.iter().try_for_each(|devices| open(devices).map(drop))
    }
}

fn parse_bytes(text: &str) -> std::result::Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|bytes| (1_000_000..=1 << 40).contains(bytes))
        .ok_or_else(|| "use 1MB to 1TiB".into())
}
