//! `pktsieve tune`

mod report;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish};

use super::chain_options::ChainOptions;
use super::device_option::DeviceOption;
use super::terminal;
use crate::config::parse_duration;
use crate::error::{Error, Result};
use crate::process::{Interrupt, exit_at_once, lock};
use crate::tools::tune::{self, ConfigText, Course, Request};

const LONGEST: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
pub struct Options {
    /// pcap or pcapng files, plain or compressed; no pipe, as they are read many times
    #[arg(value_name = "CAPTURE", required = true)]
    captures: Vec<PathBuf>,
    #[command(flatten)]
    chain: ChainOptions,
    #[command(flatten)]
    device: DeviceOption,

    /// The longest that the search may take, compiling included
    #[arg(long, value_name = "DURATION", default_value = "2min", value_parser = parse_limit)]
    budget: Duration,
    /// The longest that 99% of packets may take from their batch being read to their verdicts being acted on
    #[arg(long, value_name = "DURATION", value_parser = parse_limit)]
    max_latency: Option<Duration>,
    /// Search only these: batch_size, batches_in_flight, work_group, transfer, or a TUNE parameter as [FILTER.]NAME
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// Print one JSON object on stdout, with the config in it
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options, interrupt: &Interrupt) -> Result<()> {
    let (started, &Options { budget, max_latency, .. }) = (Instant::now(), options);
    tune::refuse_pipes(options.captures.iter().chain(&options.chain.config))?;
    let config = options.chain.load()?;
    let port = options.chain.ingress(&config)?;
    let text = ConfigText::new(options.chain.config.as_deref(), &config, &options.device.device)?;
    let (captures, stop) = (options.captures.clone(), interrupt.stop.clone());
    let course = Course { captures, port, ports: Default::default(), stop };
    let request = Request::new(options.device.apply(config), course, &options.only, started, budget)?;
    interrupt.begin_work();
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let (findings, is_stuck) = tune::search(request, max_latency, move |progress| spinner.set_message(progress))?;
    let mut findings = lock(&findings);
    let outcome = match findings.conclude() {
        true => report::show(&findings, text, started.elapsed(), options.json).and(interrupt.unless_cut_short()),
        false => interrupt.unless_cut_short().and(Err(Error::failed(format!(
            "the budget of {budget:?} ended before the starting settings were measured; give a longer --budget"
        )))),
    };
    if is_stuck {
        exit_at_once(terminal::conclude(outcome));
    }
    outcome
}

fn parse_limit(text: &str) -> std::result::Result<Duration, String> {
    let limit = parse_duration(text)?;
    if limit.is_zero() || limit > LONGEST { Err("use more than 0, and at most 24h".into()) } else { Ok(limit) }
}
