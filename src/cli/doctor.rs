//! `pktsieve doctor`

use std::path::PathBuf;

use super::terminal;
use crate::error::{Error, Result};
use crate::tools::doctor::{Finding, Status, examine};

#[derive(clap::Args)]
pub struct Options {
    /// Also check this config's filters and interfaces, and the privileges that its ports need
    #[arg(short, long)]
    config: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut all = Vec::new();
    // Text is shown as it comes, since compiling takes seconds.
    examine(options.config.as_deref(), |findings| {
        let text: String = findings.iter().filter(|_| !options.json).map(Finding::to_string).collect();
        all.extend(findings);
        terminal::to_stdout(&text)
    })?;
    if options.json {
        terminal::print_json(&serde_json::json!({ "checks": all }))?;
    }
    match all.iter().filter(|finding| finding.status == Status::Problem).count() {
        0 => Ok(()),
        1 => Err(Error::failed("found 1 problem")),
        problems => Err(Error::failed(format!("found {problems} problems"))),
    }
}
