//! `[log]`: a thread of its own writes the records, so that no disk can hold up the wire.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use super::eve_outlets::Outlet;
use crate::config::Config;
use crate::engine::summary::EveSummary;
use crate::error::Result;
use crate::port::Loss;
use crate::process::{lock, start_thread};

/// What may wait for the disk. This bounds the channel.
const QUEUE_BYTES: usize = 32 << 20;
/// How long a stop waits for the disk.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
enum Order {
    Write(Vec<u8>),
    /// Only names them.
    Expect(Vec<Outlet>),
    /// With none, it only closes the file.
    Reopen(Vec<Outlet>),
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
    /// Events, and not records.
    missed: u64,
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
        let writer = Writer { outlets: Vec::new(), counts: Arc::clone(&counts) };
        start_thread("eve", move || writer.run(&to_do))?;
        Ok(Self { orders, counts })
    }

    /// For a config that adds the log, whose first alerts can come before its reload has ended.
    pub fn expect(&self, config: &Config) {
        let _ = config.log.is_on().then(|| self.orders.send(Order::Expect(Outlet::all_of(&config.log))));
    }

    /// Later records go to the file that has this config's name for it then.
    pub fn reopen(&self, config: &Config) {
        let _ = self.orders.send(Order::Reopen(Outlet::all_of(&config.log)));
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

    /// For events that came faster than their flows could be looked up.
    pub fn count_missed(&self, events: usize) {
        lock(&self.counts).missed += events as u64;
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
        let Counts { written, slow, failed, missed, .. } = *lock(&self.counts);
        let causes = [(Loss::DiskSlow.into(), slow), (Loss::DiskFailed.into(), failed), ("too_many_events", missed)];
        let lost_by_cause = causes.into_iter().map(|(cause, count)| (cause.to_owned(), count)).collect();
        EveSummary { written, lost: slow + failed + missed, lost_by_cause }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

struct Writer {
    /// They outlast their keys, for the records that were on their way when a reload removed those.
    outlets: Vec<Outlet>,
    counts: Arc<Mutex<Counts>>,
}

impl Writer {
    fn run(mut self, orders: &Receiver<Order>) {
        for order in orders {
            match order {
                Order::Write(lines) => self.write(&lines),
                Order::Expect(outlets) => self.outlets = outlets,
                Order::Reopen(outlets) if outlets.is_empty() => self.outlets.iter_mut().for_each(Outlet::close),
                Order::Reopen(outlets) => {
                    self.outlets = outlets;
                    self.write(&[]);
                }
                Order::Answer(answer) => _ = answer.send(()),
            }
        }
    }

    /// A record is lost if any outlet lacks it.
    fn write(&mut self, lines: &[u8]) {
        let unwritten = self.outlets.iter_mut().map(|outlet| count_lines(outlet.write(lines))).max();
        let (records, mut counts) = (count_lines(lines), lock(&self.counts));
        let unwritten = unwritten.unwrap_or(records);
        if !counts.is_finished {
            counts.queued -= records;
            counts.queued_bytes -= lines.len();
            counts.written += records - unwritten;
            counts.failed += unwritten;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::Path;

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
