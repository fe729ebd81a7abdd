//! Starts `pktsieve run`, reads its log, stops it and checks its summary.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::eventually;
use crate::net::Net;

/// Drops every packet whose payload holds "evil".
pub const FILTER: &str = "[[filters]]\nuse = \"literals\"\nargs = { patterns = [\"evil\"] }\n";

/// Has batches copied to the device, as they are to a GPU.
pub const THREADED: &str = "[processor]\ntransfer = \"copy\"\n";

/// A config's entry for a filter in this folder.
pub fn own_filter(name: &str) -> String {
    format!("[[filters]]\nuse = \"{}/tests/live/{name}.cl\"\n", env!("CARGO_MANIFEST_DIR"))
}

/// The config of a bridge between interfaces "a" and "b".
pub fn bridge_config(threads: usize) -> String {
    let port = |name, to| format!("[ports.{name}]\ninterface = \"{name}\"\nto = \"{to}\"\nthreads = {threads}\n");
    port("a", "b") + &port("b", "a") + FILTER
}

/// A `pktsieve run` process, killed on drop.
pub struct Daemon {
    process: Child,
    /// That process's, or its latest successor's.
    pub id: u32,
    folder: TempDir,
}

impl Daemon {
    pub fn bridge(net: &Net) -> Self {
        Self::start(net, &bridge_config(1))
    }

    /// Starts it in the middle namespace, and waits until it forwards.
    pub fn start(net: &Net, config: &str) -> Self {
        Self::start_with(net, config, &[])
    }

    pub fn start_with(net: &Net, config: &str, environment: &[(&str, &str)]) -> Self {
        let mut daemon = net.middle.enter(|| Self::spawn_with(config, environment));
        eventually(|| daemon.log().contains("ready") || daemon.process.try_wait().unwrap().is_some());
        assert!(daemon.log().contains("ready") && daemon.process.try_wait().unwrap().is_none(), "it did not start");
        daemon
    }

    /// Asserts that it refuses to start with this exit status, and returns its log.
    #[track_caller]
    pub fn refusal(net: &Net, config: &str, status: i32) -> String {
        let mut daemon = net.middle.enter(|| Self::spawn(config));
        assert_eq!(daemon.await_exit().code(), Some(status));
        daemon.log()
    }

    /// Starts it in the calling thread's namespace.
    pub fn spawn(config: &str) -> Self {
        Self::spawn_with(config, &[])
    }

    fn spawn_with(config: &str, environment: &[(&str, &str)]) -> Self {
        Self::spawn_changed(config, |command| _ = command.envs(environment.iter().copied()))
    }

    pub fn spawn_changed(config: &str, change: impl FnOnce(&mut Command)) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("config.toml"), config).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_pktsieve"));
        command
            .args(["run", "--json", "-c"])
            .arg(folder.path().join("config.toml"))
            .env_remove("PKTSIEVE_LOG")
            .stdout(File::create(folder.path().join("stdout")).unwrap())
            .stderr(File::create(folder.path().join("stderr")).unwrap());
        change(&mut command);
        let process = command.spawn().unwrap();
        Self { id: process.id(), process, folder }
    }

    /// Goes on with the process that `ctl restart` starts.
    #[track_caller]
    pub fn restart(&mut self) {
        nix::sys::prctl::set_child_subreaper(true).unwrap();
        let answer = self.ctl(&["restart"]);
        assert_eq!(self.await_exit().code(), Some(0));
        self.id = answer.split([' ', ';']).find_map(|word| word.parse().ok()).unwrap();
    }

    /// The child process that runs its filters.
    pub fn judge(&self) -> u32 {
        let is_ours = |id: &u32| {
            let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
            stat.rsplit_once(") ")
                .is_some_and(|(_, rest)| !rest.starts_with('Z') && rest.split(' ').nth(1) == Some(&self.id.to_string()))
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|it| it.file_name().to_str()?.parse().ok())
            .find(is_ours)
            .unwrap()
    }

    /// A file beside its config.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Its resident KiB, its descriptors and its threads.
    pub fn footprint(&self) -> [usize; 3] {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap();
        let resident =
            status.lines().find_map(|row| row.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse().ok());
        let entries = |folder| fs::read_dir(format!("/proc/{}/{folder}", self.id)).unwrap().count();
        [resident.unwrap(), entries("fd"), entries("task")]
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap()
    }

    pub fn times_logged(&self, text: &str) -> usize {
        self.log().matches(text).count()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str, times: usize) {
        assert!(eventually(|| self.times_logged(text) >= times), "{text:?} was not logged {times} times");
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id as i32), signal).unwrap();
    }

    /// Suspends it, so that frames pile up in the kernel until it is stopped.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        let is_frozen = |task: fs::DirEntry| fs::read_to_string(task.path().join("stat")).unwrap().contains(") T ");
        let tasks = || fs::read_dir(format!("/proc/{}/task", self.id)).unwrap().flatten();
        assert!(eventually(|| tasks().all(is_frozen)));
    }

    /// The processor time that it and its judge have used, in hundredths of a second.
    pub fn processor_time(&self) -> u64 {
        let of = |process: u32| {
            let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
            let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
            fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
        };
        of(self.id) + of(self.judge())
    }

    /// Waits until its processor time proves that it uses under this share of a core. Fails once it has used `most`
    /// hundredths of a second, as a thread that spins soon does, however busy the machine.
    #[track_caller]
    pub fn await_rest(&self, percent: u64, most: u64) {
        let (before, started, mut used) = (self.processor_time(), Instant::now(), 0);
        let is_settled = || {
            let elapsed = started.elapsed().as_secs_f64();
            used = self.processor_time() - before;
            // The user and the system time are each rounded down.
            used >= most || (used + 4) as f64 <= elapsed * percent as f64
        };
        assert!(eventually(is_settled) && used < most, "it used {used}0 ms of processor time while idle");
    }

    /// How many of the packet sockets in its namespace are receiving.
    pub fn receiving_sockets(&self) -> usize {
        let table = fs::read_to_string(format!("/proc/{}/net/packet", self.id)).unwrap();
        table.lines().filter(|row| row.split_whitespace().nth(5) == Some("1")).count()
    }

    /// How many of the packet sockets in its namespace only send.
    pub fn sending_sockets(&self) -> usize {
        let table = fs::read_to_string(format!("/proc/{}/net/packet", self.id)).unwrap();
        table.lines().filter(|row| row.split_whitespace().nth(5) == Some("0")).count()
    }

    /// The CPUs that each capture thread may run on.
    pub fn capture_cpus(&self) -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id)).unwrap().flatten();
        let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
        let cpus =
            |status: String| Some(status.lines().find_map(|row| row.strip_prefix("Cpus_allowed_list:\t"))?.to_owned());
        statuses.filter(|status| status.starts_with("Name:\tcapture\n")).filter_map(cpus).collect()
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        let mut status = None;
        assert!(
            eventually(|| {
                status = self.try_wait();
                status.is_some()
            }),
            "it did not exit"
        );
        status.unwrap()
    }

    fn try_wait(&mut self) -> Option<ExitStatus> {
        if self.id == self.process.id() {
            return self.process.try_wait().unwrap();
        }
        match waitpid(Pid::from_raw(self.id as i32), Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => None,
            Ok(WaitStatus::Exited(_, code)) => Some(ExitStatus::from_raw(code << 8)),
            _ => Some(ExitStatus::from_raw(Signal::SIGKILL as i32)),
        }
    }

    pub fn stop(&mut self) -> Summary {
        self.stop_by(Signal::SIGTERM)
    }

    /// Stops it, and asserts that it exits cleanly with counters that add up.
    pub fn stop_by(&mut self, signal: Signal) -> Summary {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
        assert_eq!(self.await_exit().code(), Some(0));
        self.summary()
    }

    /// One for each of its processes.
    pub fn summaries(&self) -> Vec<Summary> {
        fs::read_to_string(self.path("stdout")).unwrap().lines().map(|line| Summary(line.parse().unwrap())).collect()
    }

    /// What it printed at its exit, whose counters must add up.
    pub fn summary(&self) -> Summary {
        let summary = self.summaries().pop().unwrap();
        let ports: Vec<Summary> = summary.0["ports"].as_object().unwrap().values().cloned().map(Summary).collect();
        ports.iter().chain([&summary]).for_each(Summary::assert_balanced);
        for key in ["received", "forwarded", "dropped", "lost", "bytes"] {
            assert_eq!(summary.get(key), ports.iter().map(|port| port.get(key)).sum::<usize>(), "{key}: {summary:?}");
        }
        summary
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.try_wait().is_none() {
            self.signal(Signal::SIGKILL);
        }
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("pktsieve's log:\n{}", self.log());
        }
    }
}

/// The counters of a whole run, or of one port.
#[derive(Debug)]
pub struct Summary(pub Value);

impl Summary {
    pub fn get(&self, key: &str) -> usize {
        self.0[key].as_u64().unwrap_or_else(|| panic!("no {key} in {self:?}")) as usize
    }

    pub fn port(&self, name: &str) -> Self {
        Self(self.0["ports"][name].clone())
    }

    pub fn lost_as(&self, cause: &str) -> usize {
        self.0["lost_by_cause"][cause].as_u64().unwrap_or(0) as usize
    }

    pub fn copies_lost_as(&self, cause: &str) -> usize {
        self.0["copies_lost_by_cause"][cause].as_u64().unwrap() as usize
    }

    /// Forwarded, dropped and lost.
    pub fn fates(&self) -> [usize; 3] {
        ["forwarded", "dropped", "lost"].map(|key| self.get(key))
    }

    fn assert_balanced(&self) {
        assert_eq!(self.get("received"), self.fates().iter().sum::<usize>(), "{self:?}");
        let causes = self.0["lost_by_cause"].as_object().unwrap().keys();
        assert_eq!(self.get("lost"), causes.map(|cause| self.lost_as(cause)).sum::<usize>(), "{self:?}");
    }
}
