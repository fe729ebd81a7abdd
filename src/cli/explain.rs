//! `pktsieve explain`

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::chain_options::ChainOptions;
use super::device_option::DeviceOption;
use super::terminal;
use crate::error::Result;
use crate::tools::explain::explain;

#[derive(clap::Args)]
pub struct Options {
    /// A pcap or pcapng file, plain or compressed; - is stdin
    capture: PathBuf,
    /// The packets to show, counted from 1 as in Wireshark: 7, 10-12, or 100- for the rest [default: 1-10]
    #[arg(short, long = "packet", value_name = "NUMBERS", value_delimiter = ',', value_parser = parse_numbers)]
    packets: Vec<RangeInclusive<u64>>,
    /// Say for each packet why the signature with this sid did or did not match
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    sid: Option<u32>,
    #[command(flatten)]
    chain: ChainOptions,
    #[command(flatten)]
    device: DeviceOption,

    /// Print a JSON line for each packet
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let config = options.device.apply(options.chain.load()?);
    let port = options.chain.ingress(&config)?;
    explain(config, &options.capture, port, &options.packets, options.sid, |explanation| match options.json {
        true => terminal::print_json(&serde_json::json!(explanation)),
        false => terminal::to_stdout(&explanation.text()),
    })
}

fn parse_numbers(text: &str) -> std::result::Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.trim().is_empty() { Ok(u64::MAX) } else { last.trim().parse() };
    match (first.trim().parse(), last) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("packets count from 1; write a number, or a rising range such as 10-12".to_owned()),
    }
}
