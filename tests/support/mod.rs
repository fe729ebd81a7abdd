//! Runs the real binary on real OpenCL, in a folder of its own.
#![allow(dead_code, unused_imports, reason = "each test program uses a different part")]

mod daemon;
mod frames;
mod header;
mod pcap;
mod references;
mod skip;
mod wait;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub use daemon::*;
pub use frames::*;
pub use header::*;
pub use pcap::*;
pub use references::*;
pub use skip::*;
pub use wait::*;

/// Where and how kernels run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// The device that `PKTSIEVE_TEST_DEVICE` selects ("auto" if unset), as a user gets it.
    Native,
    /// The same device with a GPU's launches and transfers, and small batches.
    Wide,
    /// The simulator, which fails the test on any invalid access or data race. Slow: use a few hundred packets.
    /// Where `PKTSIEVE_TEST_DEVICE` is set, that device takes its place.
    Oclgrind,
    /// The simulator with a CPU's launches.
    OclgrindRuns,
}

pub const REAL_BACKENDS: [Backend; 2] = [Backend::Native, Backend::Wide];
pub const SIMULATED_BACKENDS: [Backend; 2] = [Backend::Oclgrind, Backend::OclgrindRuns];

impl Backend {
    fn is_simulated(self) -> bool {
        SIMULATED_BACKENDS.contains(&self) && std::env::var_os("PKTSIEVE_TEST_DEVICE").is_none()
    }

    fn processor_table(self) -> &'static str {
        match self {
            Self::Native => "",
            Self::Wide => "[processor]\nwork_group = 64\ntransfer = \"copy\"\nbatch_size = \"64KiB\"\n",
            Self::Oclgrind => "[processor]\nwork_group = 32\nbatch_size = \"16KiB\"\nbatches_in_flight = 1\n",
            Self::OclgrindRuns => "[processor]\nwork_group = 1\nbatch_size = \"16KiB\"\nbatches_in_flight = 1\n",
        }
    }
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!stderr.contains("panicked"), "{stderr}");
        let status = output.status.code().unwrap_or_else(|| panic!("{command:?}: {}\n{stderr}", output.status));
        Self { status, stdout: output.stdout, stderr }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    /// Asserts the exit status, and that stderr has each of these parts.
    #[track_caller]
    pub fn failed(self, status: i32, parts: &[&str]) -> Self {
        assert_eq!(self.status, status, "{}", self.stderr);
        for part in parts {
            assert!(self.stderr.contains(part), "expected {part:?} in:\n{}", self.stderr);
        }
        self
    }

    /// Its stdout.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{}", self.stderr))
    }
}

/// What a replay reported.
#[derive(Debug)]
pub struct Judged {
    pub report: Value,
    pub events: Vec<Value>,
    pub stderr: String,
}

impl Judged {
    /// For each event, its packet's index in the capture and its rule.
    pub fn matches(&self) -> Vec<(usize, Option<u64>)> {
        self.events
            .iter()
            .map(|event| (event["packet"].as_u64().unwrap() as usize - 1, event["rule"].as_u64()))
            .collect()
    }

    pub fn matched_packets(&self) -> Vec<usize> {
        self.matches().into_iter().map(|(packet, _)| packet).collect()
    }
}

/// One of the crate's examples. Cargo builds them beside the binary, unless it is told to build only some tests.
pub fn example(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_BIN_EXE_pktsieve")).with_file_name("examples").join(name))
}

/// A temporary working folder.
pub struct Sandbox {
    folder: tempfile::TempDir,
    binary: PathBuf,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with_binary(env!("CARGO_BIN_EXE_pktsieve"))
    }

    pub fn with_binary(binary: impl Into<PathBuf>) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), binary: binary.into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Writes Ethernet frames, a microsecond apart.
    pub fn capture(&self, name: &str, frames: &[Vec<u8>]) -> PathBuf {
        let packets: Vec<Packet> =
            frames.iter().zip(0..).map(|(frame, index)| Packet::at(index * 1000, frame)).collect();
        self.write(name, encode_pcap(1, &packets))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    /// The same on the simulator, with these of its options.
    pub fn simulator(&self, options: &[&str], args: &[&str]) -> Command {
        let mut command = Command::new("oclgrind");
        // Its threads contend for locks, and the other cores have tests of their own.
        command.args(options).args(["--num-threads", "1", "--global-mem-size", "2000000000"]).arg(&self.binary);
        command.args(args).args(["--device", "oclgrind"]).current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn pktsieve(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// Replays a capture through a config that has no `[processor]` table. `more` holds further arguments.
    #[track_caller]
    pub fn judge(&self, backend: Backend, config: &str, capture: &Path, more: &[&str]) -> Judged {
        self.write("judge.toml", format!("{config}\n{}", backend.processor_table()));
        let device = std::env::var("PKTSIEVE_TEST_DEVICE").unwrap_or("auto".into());
        let mut command = if backend.is_simulated() {
            self.simulator(&["--data-races", "--uniform-writes", "--check-api", "--log", "oclgrind.log"], &["replay"])
        } else {
            self.command(&["replay", "--device", &device])
        };
        command.arg(capture).args(["-c", "judge.toml", "--events", "events.jsonl", "--json"]).args(more);
        let ran = Ran::of(&mut command).succeeded();
        if backend.is_simulated() {
            assert_eq!(String::from_utf8_lossy(&self.read("oclgrind.log")), "", "Oclgrind found faults");
        }
        let report = ran.json();
        let count = |key: &str| report[key].as_u64().unwrap();
        assert_eq!(count("received"), count("forwarded") + count("dropped") + count("lost"));
        let events = String::from_utf8(self.read("events.jsonl")).unwrap();
        let events = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Judged { report, events, stderr: ran.stderr }
    }
}
