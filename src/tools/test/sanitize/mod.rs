//! `test --sanitize`: runs this program again under Oclgrind, and reads what that finds.
//!
//! Oclgrind names only the innermost line of a fault, which may be in `pktsieve.h`. So it runs with its
//! debugger, which stops at each fault and is told to show the stack and go on.

mod faults;
mod log;
mod simulate;

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use crossbeam_channel::bounded;

pub use simulate::{Pass, simulate};

use super::file::TestFile;

use crate::error::{Error, Result};
use crate::filter::Chain;
use crate::text::printable;
use faults::Faults;
use log::Log;

/// Looking for races takes some fifty bytes for each byte of a buffer.
const LARGEST_BUFFER: usize = 16 << 20;
/// A loop that runs off a buffer can draw complaints without end.
const MOST_COMPLAINTS: usize = 20_000;
/// After this much silence, the user is told which packet the simulator is at.
const PATIENCE: Duration = Duration::from_secs(15);

/// Prints each fault, and returns how many there are. `case` is the flag that chose the file's cases.
pub fn check(file: &TestFile, case: Option<&str>, print: fn(&str) -> Result<()>) -> Result<usize> {
    let chain = Chain::load(&file.config)?;
    let (mut faults, mut packets) = (Faults::new(&chain), 0);
    for pass in [Pass::Bounds, Pass::Races] {
        let mut log = Log::default();
        let ended = watch(command(file, case, pass), &mut log, &mut faults).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::failed(
                "--sanitize needs the oclgrind command; install it (Debian and Ubuntu: apt install oclgrind)",
            ),
            _ => Error::failed(format!("cannot run oclgrind: {error}")),
        })?;
        packets += log.packets;
        if !ended.success() && faults.reports.is_empty() {
            return Err(failure(file, ended, log));
        }
    }
    let clean = printable(&format!("clean  {}: {packets} packets under Oclgrind", file.path.display())) + "\n";
    print(&if faults.reports.is_empty() { clean } else { faults.reports.concat() })?;
    Ok(faults.reports.len())
}

fn command(file: &TestFile, case: Option<&str>, pass: Pass) -> Command {
    let mut command = Command::new("oclgrind");
    // What is read ahead on purpose counts as an error too, and past its limit Oclgrind would fall silent.
    command.args(["--interactive", "--max-errors", "2000000000", "--global-mem-size", &LARGEST_BUFFER.to_string()]);
    // With full debug information, the debugger refuses any function that has a label.
    command.args(["--build-options", "-debug-info-kind=line-tables-only"]);
    command.args((pass == Pass::Races).then_some("--data-races"));
    command.arg(std::env::current_exe().unwrap_or("pktsieve".into())).env("PKTSIEVE_LOG", "error");
    command.args(["test", "--simulate", if pass == Pass::Races { "races" } else { "bounds" }]);
    command.args(case.map(|part| format!("--case={part}"))).arg("--").arg(&file.path);
    command
}

fn watch(mut command: Command, log: &mut Log, faults: &mut Faults) -> io::Result<ExitStatus> {
    // One pipe keeps each complaint, on stderr, next to its stack, on stdout.
    let (output, writer) = io::pipe()?;
    let mut child = command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    if let Some(mut debugger) = child.stdin.take() {
        std::thread::spawn(move || while debugger.write_all(b"backtrace\ncontinue\n").is_ok() {});
    }
    let (sender, lines) = bounded(1024);
    std::thread::spawn(move || BufReader::new(output).split(b'\n').try_for_each(|line| sender.send(line)));
    let mut since_first_fault = 0;
    loop {
        let line = lines.recv_timeout(PATIENCE).or_else(|why| {
            if why.is_timeout() && log.packets > 0 {
                ::log::info!("still busy with {}; a loop may not end on it", log.mark.input);
            }
            lines.recv()
        });
        let Ok(line) = line else { break };
        log.read(&String::from_utf8_lossy(&line?), &mut |complaint, mark| {
            faults.add(&complaint, mark);
            since_first_fault += usize::from(!faults.reports.is_empty());
        });
        if since_first_fault > MOST_COMPLAINTS {
            child.kill()?;
            break;
        }
    }
    log.finish(&mut |complaint, mark| faults.add(&complaint, mark));
    child.wait()
}

fn failure(file: &TestFile, ended: ExitStatus, log: Log) -> Error {
    let Some((message, details)) = log.error.split_first() else {
        return Error::failed(format!("{}: Oclgrind ended with {ended}: {}", file.path.display(), log.last_words));
    };
    let error = if ended.code() == Some(2) { Error::invalid(message) } else { Error::failed(message) };
    let limit = format!("under Oclgrind, whose buffers have at most {} MiB", LARGEST_BUFFER >> 20);
    error.with_details(details.to_vec()).within(if message.contains("too many") { &limit } else { "under Oclgrind" })
}
