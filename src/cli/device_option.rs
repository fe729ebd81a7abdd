//! The `--device` flag.

use crate::config::{Config, Selector};

#[derive(clap::Args)]
pub struct DeviceOption {
    /// auto, gpu, cpu, an index or part of a name; or several, with commas. It overrides the config
    #[arg(long, value_name = "SELECTOR", value_delimiter = ',')]
    pub device: Vec<Selector>,
}

impl DeviceOption {
    pub fn apply(&self, mut config: Config) -> Config {
        if !self.device.is_empty() {
            config.processor.devices.clone_from(&self.device);
        }
        config
    }
}
