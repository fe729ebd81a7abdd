//! What the process inherits, and what it hands on to copies of itself.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use nix::unistd::Pid;

use super::threads::lock;

static COUNTED_CHILD: Mutex<Option<Pid>> = Mutex::new(None);
static OUR_VARIABLES: Mutex<Vec<&str>> = Mutex::new(Vec::new());

/// It does nothing once a second thread exists.
pub fn set_variable_unless_given(name: &'static str, value: &str) {
    if std::env::var_os(name).is_none() && status_field("Threads").is_some_and(|threads| threads == "1") {
        // SAFETY: no other thread exists to read the environment.
        unsafe { std::env::set_var(name, value) };
        lock(&OUR_VARIABLES).push(name);
    }
}

/// Whether it was set here, and not by the user.
pub fn is_our_variable(name: &str) -> bool {
    lock(&OUR_VARIABLES).contains(&name)
}

/// Whether this program is the `pktsieve` command, and not one that uses the library.
pub static IS_COMMAND: AtomicBool = AtomicBool::new(false);

/// This program again, even if its file has been replaced.
pub fn own_command() -> Command {
    let mut command = command_for(Path::new("/proc/self/exe"));
    command.arg0("pktsieve");
    command
}

/// Some version of this program. Our variables would look like the user's to it.
pub fn command_for(program: &Path) -> Command {
    let mut command = Command::new(program);
    lock(&OUR_VARIABLES).iter().for_each(|name| _ = command.env_remove(name));
    command
}

/// For a child whose work may never end.
pub fn end_with_parent() {
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
}

/// The first word of a line of /proc/self/status.
pub fn status_field(name: &str) -> Option<String> {
    status_field_of("self", name)
}

pub fn status_field_of(process: &str, name: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let rest = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next().map(str::to_owned)
}

/// Waits for a child, whose pipes are read meanwhile. `None` if it had to be killed, as `gives_up` said so.
pub fn output_unless(child: Child, gives_up: impl Fn() -> bool) -> io::Result<Option<Output>> {
    let (pid, (sender, ended)) = (Pid::from_raw(child.id() as i32), crossbeam_channel::bounded(1));
    std::thread::Builder::new().spawn(move || sender.send(child.wait_with_output()))?;
    while !gives_up() {
        if let Ok(output) = ended.recv_timeout(Duration::from_millis(20)) {
            return output.map(Some);
        }
    }
    Ok(kill(pid, Signal::SIGKILL).map(|()| None)?)
}

/// The child whose time counts as ours, as then does that of all children that have ended.
pub fn count_time_of(child: &Child) {
    *lock(&COUNTED_CHILD) = Some(Pid::from_raw(child.id() as i32));
}

pub fn cpu_seconds() -> f64 {
    let seconds = |clock: ClockId| clock.now().map_or(0.0, |time| Duration::from(time).as_secs_f64());
    let children = |child| {
        let ended = getrusage(UsageWho::RUSAGE_CHILDREN).map(|used| used.user_time() + used.system_time());
        ended.map_or(0.0, |time| time.num_microseconds() as f64 / 1e6)
            + ClockId::pid_cpu_clock_id(child).map_or(0.0, seconds)
    };
    seconds(ClockId::CLOCK_PROCESS_CPUTIME_ID) + lock(&COUNTED_CHILD).map_or(0.0, children)
}
