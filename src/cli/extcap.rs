//! `pktsieve extcap`: answers Wireshark's questions, and captures for it.

use std::path::PathBuf;

use super::terminal;
use crate::error::{Error, Result};
use crate::process::Interrupt;
use crate::text::printable;
use crate::tools::extcap::{self, Show};

const FOR_WIRESHARK: &str = "Given by Wireshark";

#[derive(clap::Args)]
pub struct Options {
    /// Add a capture interface to Wireshark and tshark, by writing a script into their extcap folder
    #[arg(long)]
    install: bool,
    /// The config whose chain the interface runs. Without it, Wireshark asks for one
    #[arg(short, long)]
    config: Option<PathBuf>,
    /// Install into this folder [default: your personal extcap folder]
    #[arg(long, value_name = "DIR", requires = "install")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    call: Call,
}

/// What the user sets in Wireshark's dialog. It passes a field that is left blank as empty text.
#[derive(clap::Args)]
#[command(next_help_heading = FOR_WIRESHARK)]
struct Choices {
    /// The config, where the interface has none of its own
    #[arg(long, value_name = "CONFIG", conflicts_with = "install")]
    chain: Option<String>,
    /// Listen on this network interface instead of the config's
    #[arg(long, value_name = "INTERFACE", conflicts_with = "install")]
    listen: Option<String>,
    /// Read this capture file instead of listening
    #[arg(long, value_name = "CAPTURE", conflicts_with = "install")]
    read: Option<String>,
    /// The config's port that those packets come in by
    #[arg(long, value_name = "NAME", conflicts_with = "install")]
    port: Option<String>,
    /// Which packets Wireshark gets
    #[arg(long, value_enum, ignore_case = true, default_value = "forwarded", conflicts_with = "install")]
    show: Show,
}

/// The extcap protocol.
#[derive(clap::Args)]
#[command(next_help_heading = FOR_WIRESHARK)]
struct Call {
    /// List the interface
    #[arg(long)]
    extcap_interfaces: bool,
    /// List its link types
    #[arg(long)]
    extcap_dlts: bool,
    /// List its settings
    #[arg(long)]
    extcap_config: bool,
    /// Capture until stopped
    #[arg(long, requires = "fifo")]
    capture: bool,
    /// Where the packets go, as pcapng
    #[arg(long, value_name = "PATH")]
    fifo: Option<PathBuf>,
    /// The chain sees only what this tcpdump expression selects
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    extcap_capture_filter: Option<String>,
    #[arg(long, hide = true)]
    extcap_interface: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1)]
    extcap_version: Option<Option<String>>,
    #[arg(long, hide = true)]
    log_level: Option<String>,
}

fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.trim().is_empty())
}

pub fn run(options: &Options, interrupt: &Interrupt) -> Result<()> {
    let Options { call, choices, config: own_config, .. } = options;
    let name = extcap::interface_name(own_config.as_deref());
    if options.install {
        let path = printable(&extcap::install(own_config.as_deref(), options.folder.as_deref())?.to_string_lossy());
        return terminal::to_stdout(&format!(
            "wrote {path}\nWireshark and `tshark -D` list the interface {name} when they next start\n"
        ));
    }
    // Wireshark shows whatever comes on stderr as an error.
    log::set_max_level(log::LevelFilter::Error);
    let selection = filled(&call.extcap_capture_filter);
    match (&call.fifo, call.capture) {
        _ if call.extcap_interfaces => terminal::to_stdout(&format!(
            "extcap {{version={}}}\ninterface {{value={name}}}{{display=pktsieve filter chain}}\n",
            env!("CARGO_PKG_VERSION")
        )),
        // The stream says what each packet really is.
        _ if call.extcap_dlts => terminal::to_stdout("dlt {number=1}{name=EN10MB}{display=Ethernet}\n"),
        _ if call.extcap_config => terminal::to_stdout(&extcap::settings(own_config.is_none())),
        (Some(fifo), true) => {
            let config = own_config.clone().or(filled(&choices.chain).map(PathBuf::from));
            let (listen, read, port) = (filled(&choices.listen), filled(&choices.read), filled(&choices.port));
            let choices = extcap::Choices { listen, read, port, selection, show: choices.show };
            if let lost @ 1.. = extcap::capture(config.as_deref(), &choices, fifo, interrupt)? {
                terminal::to_stderr(&format!(
                    "pktsieve: {lost} packets were lost before the chain or Wireshark saw them\n"
                ));
            }
            Ok(())
        }
        // Wireshark checks a capture filter as it is typed. Any output means that it is wrong.
        _ if call.extcap_capture_filter.is_some() => {
            let complaint = selection.and_then(|expression| extcap::check_selection(expression).err());
            complaint.map_or(Ok(()), |error| terminal::to_stdout(&(printable(&error.to_string()) + "\n")))
        }
        _ => Err(Error::invalid(
            "Wireshark runs this command; to set that up, run `pktsieve extcap --install -c CONFIG`",
        )),
    }
}
