//! The command line: one file a command, and what several of them share.

mod bench;
mod build_flags;
mod chain_options;
mod check;
mod ctl;
mod ctl_flows;
mod detach;
mod device_option;
mod devices;
mod doctor;

mod explain;
mod extcap;
mod filters;
mod generate;
mod hunt;
mod judge;
mod manual;
mod new;

mod progress;
mod replay;
mod report;
mod run;
mod stderr;
mod terminal;
mod test;
mod top;
mod traffic_options;
mod tune;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use clap::{Parser, Subcommand};

use crate::process::{IS_COMMAND, exit_at_once, run_task};

/// Filters packets with OpenCL, on a GPU or any CPU.
#[derive(Parser)]
#[command(name = "pktsieve", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "Exit status: 0 done, 1 failed while running, 2 bad usage, config, filter or list.
Set PKTSIEVE_LOG to error, warn, info or debug to choose what is logged.";

#[derive(Subcommand)]
enum Command {
    /// Filter live traffic between the ports of a config
    Run(run::Options),
    /// Filter capture files
    Replay(replay::Options),
    /// Find the conversations in an archive of captures that hold indicators or match rules
    Hunt(hunt::Options),
    /// Compile and validate a config, a filter or rules, without opening any port
    Check(check::Options),
    /// Ask a running daemon for its counters, reload it, or change its filters
    Ctl(ctl::Options),
    /// Remove what while_down has left in the kernel, which cuts a bridge that no pktsieve runs
    Detach(detach::Options),
    /// Watch a running daemon
    Top(top::Options),
    /// List the OpenCL devices
    Devices(devices::Options),
    /// List the bundled filters and their arguments
    Filters(filters::Options),
    /// Check this machine and a config, and say how to mend what is wrong
    Doctor(doctor::Options),
    /// Start a filter of your own: its source, its tests and a config
    New(new::Options),
    /// Run a filter's test cases
    Test(test::Options),
    /// Show how a chain judges chosen packets of a capture
    Explain(explain::Options),
    /// Make seeded traffic
    Gen(generate::Options),
    /// Measure a chain, or standard workloads, on each device
    Bench(bench::Options),
    /// Search for the fastest settings for a chain on a capture
    Tune(tune::Options),
    /// Offer filter chains to Wireshark as capture interfaces
    Extcap(extcap::Options),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Options),
    /// Compile programs for the parent that is about to load them
    #[command(hide = true)]
    WarmCache,
    /// Compile and run filters for the daemon
    #[command(hide = true)]
    Judge,
    /// Load a filter's lists, to tell the daemon whether memory suffices
    #[command(hide = true)]
    TryFilter { index: usize, config: PathBuf },
}

/// Runs the `pktsieve` command with the process's arguments. Call it before starting any thread.
pub fn main() -> ExitCode {
    crate::device::prepare_environment();
    IS_COMMAND.store(true, Ordering::Relaxed);
    let cli = Cli::parse();
    if let Command::Judge = cli.command {
        exit_at_once(terminal::conclude(judge::run()));
    }
    terminal::start_logging(matches!(cli.command, Command::Run(_)));
    let outcome = match cli.command {
        Command::Run(options) => exit_at_once(terminal::conclude(run::run(options))),
        Command::Judge => Ok(()),
        Command::TryFilter { index, config } => crate::daemon::try_filter(&config, index),
        Command::WarmCache => crate::device::warm_cache(),
        Command::Ctl(options) => ctl::run(options),
        Command::Detach(options) => detach::run(&options),
        Command::Top(options) => top::run(&options),
        Command::Replay(options) => run_task(move |interrupt| replay::run(&options, interrupt)),
        Command::Hunt(options) => run_task(move |interrupt| hunt::run(&options, interrupt)),
        Command::Check(options) => run_task(move |_| check::run(&options)),
        Command::Devices(options) => devices::run(&options),
        Command::Filters(options) => filters::run(&options),
        Command::Doctor(options) => run_task(move |_| doctor::run(&options)),
        Command::New(options) => new::run(&options),
        Command::Test(options) => run_task(move |_| test::run(&options)),
        Command::Explain(options) => run_task(move |_| explain::run(&options)),
        Command::Extcap(options) => run_task(move |interrupt| extcap::run(&options, interrupt)),
        Command::Manual(options) => manual::run(&options, <Cli as clap::CommandFactory>::command()),
        Command::Tune(options) => run_task(move |interrupt| tune::run(&options, interrupt)),
        Command::Gen(options) => run_task(move |interrupt| generate::run(&options, interrupt)),
        Command::Bench(options) => run_task(move |interrupt| bench::run(&options, interrupt)),
    };
    terminal::conclude(outcome).into()
}
