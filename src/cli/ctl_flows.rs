//! `pktsieve ctl flows`

use std::net::IpAddr;
use std::path::Path;

use super::terminal;
use crate::daemon::client::ask;
use crate::daemon::protocol::Request;
use crate::engine::events::ListedFlow;
use crate::error::Result;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    /// Only those from or to this address
    #[arg(value_name = "ADDRESS")]
    host: Option<IpAddr>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Have the chain judge a flow afresh, from its next packet on
    Forget { id: u64 },
}

pub fn run(socket: &Path, Options { host, json, command }: Options) -> Result<()> {
    if let Some(Command::Forget { id }) = command {
        return terminal::to_stdout(&(ask::<String>(socket, &Request::Forget { id })? + "\n"));
    }
    let flows: Vec<ListedFlow> = ask(socket, &Request::Flows { host })?;
    if json {
        return terminal::print_json(&serde_json::json!(flows));
    }
    let row = |ListedFlow { id, proto, src, dst, packets, finding, .. }| {
        let verdict = if finding.action == "none" { finding.verdict } else { finding.action };
        let ends = [id.to_string(), proto, src.to_string(), dst.to_string()];
        [ends, [verdict, finding.filter, finding.entry.unwrap_or_default(), packets.to_string()]].concat()
    };
    let headings = ["id", "proto", "from", "to", "verdict", "filter", "entry", "packets"];
    terminal::to_stdout(&terminal::table(&headings, 7, flows.into_iter().map(row)))
}
