//! `pktsieve test`

use std::path::PathBuf;

use super::device_option::DeviceOption;
use super::terminal::to_stdout;
use crate::error::Result;
use crate::tools::test::{self, Pass};

#[derive(clap::Args)]
pub struct Options {
    /// Test files, or folders of NAME.test.toml files. NAME and NAME.cl stand for NAME.test.toml
    #[arg(value_name = "FILE", default_value = ".")]
    files: Vec<PathBuf>,
    /// Run only the cases with this in their name
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// First run the packets, and cut-short versions of them, under Oclgrind, to find bad accesses and races
    #[arg(long)]
    sanitize: bool,
    #[command(flatten)]
    device: DeviceOption,
    /// The part of --sanitize that runs inside Oclgrind
    #[arg(long, hide = true)]
    simulate: Option<Pass>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut files = test::load(&options.files, options.case.as_deref())?;
    if let Some(pass) = options.simulate {
        return files.iter().try_for_each(|file| test::simulate(file, pass, to_stdout));
    }
    files.iter_mut().for_each(|file| file.config = options.device.apply(std::mem::take(&mut file.config)));
    test::run(&files, options.sanitize, options.case.as_deref(), to_stdout)
}
