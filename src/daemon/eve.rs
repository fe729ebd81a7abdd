//! `[log] eve`: a thread of its own appends the alerts, so that no disk can hold up the wire.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::config::Config;
use crate::engine::summary::EveSummary;
use crate::error::Result;
use crate::port::Loss;
use crate::process::{lock, start_thread};

/// What may wait for the disk. This bounds the channel.
const QUEUE_BYTES: usize = 32 << 20;
/// How long a stop waits for the disk.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
/// A disk that takes some records and refuses others has not recovered.
const RECOVERY: Duration = Duration::from_secs(10);

enum Order {
    Write(Vec<u8>),
    /// Only names the file.
    Expect(PathBuf),
    /// `None` only closes it.
    Reopen(Option<PathBuf>),
    Answer(Sender<()>),
}

/// In records, but for `queued_bytes`.
#[derive(Default)]
struct Counts {
    queued: u64,
    queued_bytes: usize,
    written: u64,
    slow: u64,
    failed: u64,
    is_finished: bool,
}

/// Clones share the file.
#[derive(Clone)]
pub struct EveLog {
    orders: Sender<Order>,
    counts: Arc<Mutex<Counts>>,
}

impl EveLog {
    /// It has no file until [`Self::reopen`].
    pub fn start() -> Result<Self> {
        let ((orders, to_do), counts) = (unbounded(), Arc::<Mutex<Counts>>::default());
        let writer = Writer { path: PathBuf::new(), file: None, last_failure: None, counts: Arc::clone(&counts) };
        start_thread("eve", move || writer.run(&to_do))?;
        Ok(Self { orders, counts })
    }

    /// For a config that adds the log, whose first alerts can come before its reload has ended.
    pub fn expect(&self, config: &Config) {
        config.log.eve.iter().for_each(|(path, _)| _ = self.orders.send(Order::Expect(path.clone())));
    }

    /// Later records go to the file that has this config's name for it then.
    pub fn reopen(&self, config: &Config) {
        let _ = self.orders.send(Order::Reopen(config.log.eve.clone().map(|(path, _)| path)));
    }

    /// Takes whole lines, and never waits.
    pub fn add(&self, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        let (records, mut counts) = (count_lines(lines), lock(&self.counts));
        if counts.queued_bytes < QUEUE_BYTES {
            counts.queued += records;
            counts.queued_bytes += lines.len();
            drop(counts);
            let _ = self.orders.send(Order::Write(lines.to_vec()));
        } else {
            let is_first = counts.slow == 0;
            counts.slow += records;
            drop(counts);
            if is_first {
                log::warn!("[log] eve: the disk is too slow, so alerts are lost; give busy rules a threshold");
            }
        }
    }

    /// Waits a short while for what is queued, and counts the rest as lost.
    pub fn finish(&self) {
        let (answer, answered) = bounded(1);
        let _ = self.orders.send(Order::Answer(answer));
        let _ = answered.recv_timeout(DRAIN_LIMIT);
        let mut counts = lock(&self.counts);
        let left = counts.queued;
        (counts.slow, counts.is_finished) = (counts.slow + left, true);
        if left > 0 {
            log::warn!("[log] eve: the disk is too slow to wait for, so the last {left} alerts may be missing or cut");
        }
    }

    pub fn summary(&self) -> EveSummary {
        let Counts { written, slow, failed, .. } = *lock(&self.counts);
        let causes = [(Loss::DiskSlow, slow), (Loss::DiskFailed, failed)];
        let lost_by_cause = causes.into_iter().map(|(cause, count)| (cause.to_string(), count)).collect();
        EveSummary { written, lost: slow + failed, lost_by_cause }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

struct Writer {
    /// It outlasts the key, for the alerts that were on their way when a reload removed that.
    path: PathBuf,
    file: Option<File>,
    last_failure: Option<Instant>,
    counts: Arc<Mutex<Counts>>,
}

impl Writer {
    fn run(mut self, orders: &Receiver<Order>) {
        for order in orders {
            match order {
                Order::Write(lines) => self.write(&lines),
                Order::Expect(path) => (self.path, self.file) = (path, None),
                Order::Reopen(None) => self.file = None,
                Order::Reopen(Some(path)) => {
                    (self.path, self.last_failure) = (path, None);
                    self.file = open(&self.path).inspect_err(|error| self.note(error)).ok();
                }
                Order::Answer(answer) => _ = answer.send(()),
            }
        }
    }

    /// After a failure, every batch tries the path afresh.
    fn write(&mut self, lines: &[u8]) {
        let (file, mut rest) = (self.file.take().map_or_else(|| open(&self.path), Ok), lines);
        match file.and_then(|file| append(&file, &mut rest).map(|()| file)) {
            Ok(file) => {
                self.file = Some(file);
                if self.last_failure.take_if(|last| last.elapsed() > RECOVERY).is_some() {
                    log::info!("{}: it can be written again", self.path.display());
                }
            }
            Err(error) => self.note(&error),
        }
        let (records, unwritten, mut counts) = (count_lines(lines), count_lines(rest), lock(&self.counts));
        if !counts.is_finished {
            counts.queued -= records;
            counts.queued_bytes -= lines.len();
            counts.written += records - unwritten;
            counts.failed += unwritten;
        }
    }

    fn note(&mut self, error: &io::Error) {
        if self.last_failure.replace(Instant::now()).is_none() {
            let path = self.path.display();
            log::warn!("cannot write alerts to {path}: {error}; they are lost until it has room and can be written");
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    // A named pipe with no reader then fails, where it would keep a reload from naming another file.
    let file = File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file)
}

/// Leaves in `rest` what it could not write.
fn append(mut file: &File, rest: &mut &[u8]) -> io::Result<()> {
    let lines = *rest;
    while !rest.is_empty() {
        let error = match file.write(rest) {
            Ok(0) => io::ErrorKind::WriteZero.into(),
            Ok(taken) => {
                *rest = &rest[taken..];
                continue;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => error,
        };
        // Half a record would spoil the next one too.
        let cut = lines[..lines.len() - rest.len()].iter().rev().take_while(|byte| **byte != b'\n').count() as u64;
        if cut > 0 {
            let _ = file.metadata().and_then(|now| file.set_len(now.len().saturating_sub(cut)));
        }
        return Err(error);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use nix::sys::stat::Mode;

    use super::*;

    fn log_to(path: &Path) -> EveLog {
        let (log, text) = (EveLog::start().unwrap(), format!("log.eve = {path:?}"));
        log.reopen(&Config::parse(Path::new("c.toml"), &text).unwrap());
        log
    }

    /// Written, lost to a slow disk, and lost to a failed one.
    fn fates(log: &EveLog) -> [u64; 3] {
        log.finish();
        let EveSummary { written, lost_by_cause, .. } = log.summary();
        [written, lost_by_cause["disk_slow"], lost_by_cause["disk_failed"]]
    }

    #[test]
    fn records_follow_those_of_an_earlier_run() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "1\n").unwrap();
        let log = log_to(file.path());
        log.add(b"2\n3\n");
        assert_eq!(fates(&log), [2, 0, 0]);
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "1\n2\n3\n");
    }

    #[test]
    fn records_for_a_full_disk_a_missing_folder_or_an_unread_pipe_are_counted() {
        let folder = tempfile::tempdir().unwrap();
        nix::unistd::mkfifo(&folder.path().join("pipe"), Mode::S_IRWXU).unwrap();
        for name in ["/dev/full", "gone/eve.json", "pipe"] {
            let log = log_to(&folder.path().join(name));
            (0..3).for_each(|_| log.add(b"1\n2\n"));
            assert_eq!(fates(&log), [0, 0, 6], "{name}");
        }
    }

    #[test]
    fn a_stalled_disk_holds_up_neither_packets_nor_the_stop_and_memory_is_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let _reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
        let (log, line) = (log_to(&path), [vec![b'x'; (2 << 20) - 1], vec![b'\n']].concat());
        (0..20).for_each(|_| log.add(&line));
        assert_eq!(log.summary().lost, 4);
        assert_eq!(lock(&log.counts).queued_bytes, QUEUE_BYTES);
        assert_eq!(fates(&log), [0, 20, 0]);
    }
}
