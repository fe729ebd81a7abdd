//! `pktsieve run`

use std::path::PathBuf;

use super::device_option::DeviceOption;
use super::report::Report;
use crate::daemon::{self, ConfigFile};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Options {
    /// The config: ports and filters
    #[arg(short, long)]
    config: PathBuf,
    #[command(flatten)]
    device: DeviceOption,
    /// Print the closing summary as one JSON object on stdout
    #[arg(long)]
    json: bool,
    /// Take over from the daemon at the other end of standard input
    #[arg(long = daemon::SUCCEEDS, hide = true)]
    is_successor: bool,
}

pub fn run(Options { config, device, json, is_successor }: Options) -> Result<()> {
    daemon::run(ConfigFile { path: config, devices: device.device }, is_successor, move |summary| {
        Report(summary).show(json)
    })
}
