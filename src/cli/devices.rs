//! `pktsieve devices`

use indicatif::HumanBytes;
use serde_json::json;

use super::terminal;
use crate::device::{DeviceInfo, hidden_gpu_advice, list_devices};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let devices = list_devices()?;
    hidden_gpu_advice(&devices).inspect(|advice| log::warn!("{advice}"));
    if options.json {
        let describe = |device: &DeviceInfo| {
            json!({
                "index": device.index,
                "name": device.name,
                "kind": device.kind.to_string(),
                "platform": device.platform,
                "driver": device.driver,
                "compute_units": device.compute_units,
                "memory_bytes": device.memory,
            })
        };
        return terminal::print_json(&json!({ "devices": devices.iter().map(describe).collect::<Vec<_>>() }));
    }
    let row = |device: &DeviceInfo| {
        let texts = [&device.kind.to_string(), &device.name, &device.platform, &device.driver].map(String::clone);
        let sizes = [device.compute_units.to_string(), HumanBytes(device.memory).to_string()];
        [&[device.index.to_string()][..], &texts, &sizes].concat()
    };
    let headings = ["index", "kind", "name", "platform", "driver", "units", "memory"];
    terminal::to_stdout(&terminal::table(&headings, 5, devices.iter().map(row)))
}
