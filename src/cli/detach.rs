//! `pktsieve detach`

use std::path::PathBuf;

use super::terminal;
use crate::config::Config;
use crate::engine::ports::relays_of;
use crate::error::Result;
use crate::port::live::relay::Relay;
use crate::text::printable;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Options {
    /// The config whose interfaces are to be cleared
    #[arg(short, long)]
    config: Option<PathBuf>,
    /// Clear every interface
    #[arg(long)]
    all: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let relays = options.config.as_ref().map_or_else(Relay::all, |path| relays_of(&Config::load(path)?))?;
    if relays.is_empty() {
        return terminal::to_stdout("while_down has left nothing there\n");
    }
    // All go, even if stdout is closed or one refuses.
    let detach = |relay: &Relay| {
        relay.remove()?;
        let (name, packets) = (printable(&relay.name), relay.packets);
        terminal::to_stdout(&format!("{name}: detached, after {packets} packets that no pktsieve has counted\n"))
    };
    relays.iter().map(detach).fold(Ok(()), Result::and)
}
