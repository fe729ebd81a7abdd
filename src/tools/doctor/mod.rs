//! Checks the machine and a config. It only asks, so it changes no setting and opens no port.

mod cache;
mod findings;
mod gpus;
mod interfaces;
mod nat;
mod opencl;
mod privileges;
mod trials;

use std::path::Path;

pub use findings::{Finding, Status};

use crate::config::Config;
use crate::error::Result;

pub fn examine(path: Option<&Path>, mut report: impl FnMut(Vec<Finding>) -> Result<()>) -> Result<()> {
    let config = path.map(Config::load).transpose()?;

    let runtime = opencl::Runtime::start();
    report(runtime.check())?;
    report(gpus::check(Path::new("/"), &runtime.devices))?;
    report(runtime.has_pocl().then(cache::check).into_iter().collect())?;
    for device in &runtime.devices {
        report(vec![runtime.check_atomics(device).unwrap_or_else(|| trials::launch(device))])?;
    }
    if let Some(path) = path.filter(|_| !runtime.devices.is_empty()) {
        report(trials::load(path))?;
    }
    let survey = config.as_ref().map(interfaces::survey).transpose()?.unwrap_or_default();
    report(privileges::check(config.as_ref(), survey.locked_bytes))?;
    report(survey.findings)?;
    report(config.iter().flat_map(nat::check).collect())?;
    report(interfaces::relays(config.as_ref()))
}
