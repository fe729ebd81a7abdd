//! `pktsieve ctl`

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use serde_json::{Value, json};

use super::report::Report;
use super::terminal;
use crate::config::parse_duration;
use crate::daemon::client::{ask, follow_events};
use crate::daemon::protocol::{
    BufferInfo, Change, Data, Elements, LONGEST_REQUEST, Reason, Reasons, Request, USUAL_SOCKET,
};
use crate::error::{Error, Place, Result};
use crate::filter::records::{Record, Talker};
use crate::filter::{ListChange, Numeric};
use crate::table::{ADDED, List};
use crate::text::{self, printable};

#[derive(clap::Args)]
#[command(after_help = "NAME is FILTER.ARGUMENT, or either half where that is enough.")]
pub struct Options {
    /// The daemon's control socket
    #[arg(long, value_name = "PATH", default_value = USUAL_SOCKET, global = true)]
    socket: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the counters
    Stats {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Load the config again, and wait until it is in use
    Reload,
    /// Hand over to a new process of the installed version, which loads the config while this one judges
    Restart,
    /// Follow the matches of filters with the action "event", as JSON lines
    Events,
    /// Say which entries of the running lists match an address or a name
    Why {
        #[arg(value_name = "ADDRESS|NAME")]
        subject: String,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// List the flows that filters have matched, with their verdicts
    Flows(super::ctl_flows::Options),
    /// Read, write or clear a filter's buffer
    #[command(subcommand)]
    Buffer(BufferCommand),
    /// Give a scalar argument another value
    Set {
        name: String,
        /// TOML, or a bare string
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Change a filter's list while it is in use
    #[command(subcommand)]
    List(ListCommand),
}

#[derive(Subcommand)]
enum BufferCommand {
    /// Show every input and state buffer
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print its elements, one a line
    Read {
        name: String,
        /// The first element
        #[arg(long, default_value_t = 0)]
        offset: usize,
        /// How many elements [default: the rest]
        #[arg(long)]
        length: Option<usize>,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
        /// Print the bytes as they are
        #[arg(long, conflicts_with = "json")]
        raw: bool,
    },
    /// Overwrite some of its elements
    #[command(group = clap::ArgGroup::new("data").required(true))]
    Write {
        name: String,
        /// The first element
        #[arg(long, default_value_t = 0)]
        offset: usize,
        /// Numbers, or lists of them for a vector type
        #[arg(group = "data", value_name = "VALUE", allow_negative_numbers = true)]
        values: Vec<String>,
        /// The bytes, as hex digits
        #[arg(long, group = "data", value_name = "DIGITS")]
        hex: Option<String>,
        /// The bytes, from a file
        #[arg(long, group = "data")]
        file: Option<PathBuf>,
    },
    /// Fill it with zeroes
    Clear { name: String },
}

#[derive(Subcommand)]
enum ListCommand {
    /// Add entries
    Add {
        #[command(flatten)]
        given: Entries,
        /// Take them out again after this long, such as 10m
        #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
        ttl: Option<Duration>,
    },
    /// Take entries out
    Remove(Entries),
    /// Print the changes so far: +ENTRY if it is added, and -ENTRY if it is removed
    Changes {
        name: String,
        /// Print one JSON array, which also says when each expires
        #[arg(long)]
        json: bool,
    },
    /// Undo all changes
    Reset { name: String },
}

fn parse_ttl(text: &str) -> std::result::Result<Duration, String> {
    let (time, limits) = (parse_duration(text)?, Duration::from_secs(1)..=Duration::from_secs(100 * 365 * 86_400));
    limits.contains(&time).then_some(time).ok_or_else(|| "use 1s to 100 years, or leave it out".into())
}

#[derive(clap::Args)]
struct Entries {
    name: String,
    /// Each as a line of the list
    #[arg(value_name = "ENTRY", required_unless_present = "file")]
    entries: Vec<String>,
    /// More entries, one a line
    #[arg(long)]
    file: Option<PathBuf>,
}

fn reload(socket: &std::path::Path) -> Result<()> {
    for line in ask::<String>(socket, &Request::Reload)?.lines() {
        match line.strip_prefix(crate::daemon::protocol::WARNING) {
            Some(warning) => log::warn!("{warning}"),
            None => terminal::to_stdout(&(printable(line) + "\n"))?,
        }
    }
    Ok(())
}

pub fn run(Options { socket, command }: Options) -> Result<()> {
    let request = match command {
        Command::Stats { json: true } => return Report(ask(&socket, &Request::Stats)?).show(true),
        Command::Stats { json: false } => return terminal::to_stdout(&Report(ask(&socket, &Request::Stats)?).text()),
        Command::Events => {
            follow_events(&socket)?.try_for_each(|line| terminal::to_stdout(&(line + "\n")))?;
            // Only a clean stop removes the socket.
            if socket.exists() {
                return Err(Error::failed(
                    "the daemon has failed or been restarted, so no more events come; [log] keeps them",
                ));
            }
            log::warn!("the daemon has stopped, so no more events come");
            return Ok(());
        }
        Command::Why { subject, json } => return why(&socket, subject, json),
        Command::Flows(options) => return super::ctl_flows::run(&socket, options),
        Command::Buffer(BufferCommand::List { json }) => return list_buffers(&socket, json),
        Command::Buffer(BufferCommand::Read { name, offset, length, json, raw }) => {
            let elements = ask(&socket, &Request::Read { name, offset, length })?;
            return show(elements, json, raw).map_err(|error| Error::failed(format!("cannot print it: {error}")));
        }
        Command::Buffer(BufferCommand::Write { name, offset, values, hex, file }) => {
            let read = |path: &PathBuf| {
                text::read_binary(path, LONGEST_REQUEST / 2)
                    .map_err(|error| Error::invalid(format!("--file: cannot read {}: {error}", path.display())))
            };
            let digits = file.as_ref().map(read).transpose()?.map(hex::encode).or(hex);
            Request::Write { name, offset, data: digits.map_or(Data::Values(values), Data::Hex) }
        }
        Command::Buffer(BufferCommand::Clear { name }) => Request::Clear { name },
        Command::Reload => return reload(&socket),
        Command::Restart => Request::Restart,
        Command::Set { name, value } => Request::Set { name, value },
        Command::List(ListCommand::Changes { name, json }) => {
            let changes: Vec<Change> = ask(&socket, &Request::Edits { name })?;
            let line = |ours: &Change| {
                format!("{}{}\n", if ours.change == ListChange::Add { '+' } else { '-' }, printable(&ours.entry))
            };
            return if json {
                terminal::print_json(&json!(changes))
            } else {
                terminal::to_stdout(&changes.iter().map(line).collect::<String>())
            };
        }
        Command::List(ListCommand::Reset { name }) => Request::Reset { name },
        Command::List(ListCommand::Add { given, ttl }) => Request::Add { entries: given.all()?, name: given.name, ttl },
        Command::List(ListCommand::Remove(given)) => Request::Remove { entries: given.all()?, name: given.name },
    };
    terminal::to_stdout(&(printable(&ask::<String>(&socket, &request)?) + "\n"))
}

impl Entries {
    fn all(&self) -> Result<Vec<String>> {
        let mut entries = self.entries.clone();
        if let Some(path) = &self.file {
            let list = List::read(path, &Place::flag("--file"))?;
            for line in list.lines() {
                let not_text = |_| list.refuse_line(line.number, "this is not UTF-8; write such bytes as \\xNN");
                entries.push(str::from_utf8(line.text).map_err(not_text)?.to_owned());
            }
        }
        Ok(entries)
    }
}

fn why(socket: &Path, subject: String, as_json: bool) -> Result<()> {
    let Reasons { entries, unasked } = ask(socket, &Request::Why { subject: subject.clone() })?;
    if !unasked.is_empty() {
        log::info!("not asked, as only a packet can match their rules: {}", printable(&unasked.join(", ")));
    }
    if as_json {
        return terminal::print_json(&json!(entries));
    } else if entries.is_empty() {
        return terminal::to_stdout(&format!("no entry matches {}\n", text::quote(subject)));
    }
    let row = |Reason { filter, action, entry, file, line, seconds_left }| {
        let left =
            seconds_left.map(|left| format!(", for {} more", humantime::format_duration(Duration::from_secs(left))));
        let place = match file {
            Some(file) if file == ADDED => file + &left.unwrap_or_default(),
            Some(file) => format!("{file}:{line}"),
            None => format!("the config, entry {line}"),
        };
        vec![filter, action, entry, place]
    };
    terminal::to_stdout(&terminal::table(&["filter", "action", "entry", "from"], 4, entries.into_iter().map(row)))
}

fn list_buffers(socket: &Path, as_json: bool) -> Result<()> {
    let buffers: Vec<BufferInfo> = ask(socket, &Request::Buffers)?;
    if as_json {
        return terminal::print_json(&json!(buffers));
    }
    let row = |ours: BufferInfo| {
        vec![ours.name, ours.kind, ours.r#type, ours.elements.to_string(), ours.element_size.to_string()]
    };
    let headings = ["buffer", "kind", "type", "elements", "bytes each"];
    terminal::to_stdout(&terminal::table(&headings, 3, buffers.into_iter().map(row)))
}

/// Numbers as numbers, talkers heaviest first, and any other structure in hex.
fn show(Elements { info, numeric, hex }: Elements, as_json: bool, raw: bool) -> io::Result<()> {
    let (bytes, mut out) = (hex::decode(hex).map_err(io::Error::other)?, BufWriter::new(io::stdout().lock()));
    let mut elements: Box<dyn Iterator<Item = Value>> = match numeric.as_deref().and_then(Numeric::named) {
        Some(numeric) => Box::new(numeric.decode(&bytes)),
        None if Record::named(&info.r#type) == Some(Record::Talker) => {
            Box::new(Talker::ranked(&bytes).into_iter().map(|talker| json!(talker)))
        }
        None => Box::new(bytes.chunks(info.element_size.max(1)).map(|element| hex::encode(element).into())),
    };
    if raw {
        out.write_all(&bytes)?;
    } else if as_json {
        serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut out), elements)?;
        writeln!(out)?;
    } else {
        elements.try_for_each(|element| match element {
            Value::String(text) => writeln!(out, "{text}"),
            other => writeln!(out, "{other}"),
        })?;
    }
    out.flush()
}
