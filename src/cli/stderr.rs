//! The daemon's standard error. A thread of its own writes it, so that no reader or disk can hold up a packet.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::process::{lock, start_thread};

const MOST_WAITING: usize = 1 << 20;
/// These threads move no packets. They wait a moment, so that a change is logged before it is confirmed.
const PATIENT_THREADS: [&str; 3] = ["main", "work", "loader"];
const MOMENT: Duration = Duration::from_millis(50);
const LAST_WAIT: Duration = Duration::from_secs(1);

struct Spool {
    waiting: Vec<u8>,
    lost: u64,
    is_writing: bool,
}

static IS_SPOOLED: AtomicBool = AtomicBool::new(false);
static SPOOL: Mutex<Spool> = Mutex::new(Spool { waiting: Vec::new(), lost: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();

impl Spool {
    fn is_busy(&mut self) -> bool {
        self.is_writing || !self.waiting.is_empty()
    }
}

/// Each write is one message, which is kept or lost whole.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        if !IS_SPOOLED.load(Ordering::Relaxed) {
            return io::stderr().write_all(message).map(|()| message.len());
        }
        let mut spool = lock(&SPOOL);
        let was_busy = spool.is_busy();
        if spool.waiting.len() < MOST_WAITING {
            spool.waiting.extend_from_slice(message);
        } else {
            spool.lost += 1;
        }
        CHANGED.notify_all();
        if !was_busy && std::thread::current().name().is_some_and(|name| PATIENT_THREADS.contains(&name)) {
            drop(CHANGED.wait_timeout_while(spool, MOMENT, Spool::is_busy));
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `warning` is what the line about lost messages starts with.
pub fn start_spooling(warning: &'static str) {
    // The thread must take none of the signals that the main loop is yet to block.
    let Ok(mask) = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return };
    IS_SPOOLED.store(start_thread("log", move || write_for_ever(warning)).is_ok(), Ordering::Relaxed);
    let _ = mask.thread_set_mask();
}

fn write_for_ever(warning: &str) {
    loop {
        let waited = CHANGED.wait_while(lock(&SPOOL), |spool| spool.waiting.is_empty());
        let mut spool = waited.unwrap_or_else(PoisonError::into_inner);
        let Spool { mut waiting, lost, .. } =
            std::mem::replace(&mut *spool, Spool { waiting: Vec::new(), lost: 0, is_writing: true });
        drop(spool);
        if lost > 0 {
            waiting.extend(format!("{warning}{lost} messages are lost, as the log was not being read\n").bytes());
        }
        let _ = io::stderr().write_all(&waiting);
        lock(&SPOOL).is_writing = false;
        CHANGED.notify_all();
    }
}

/// Gives the last messages a moment, before the process ends.
pub fn drain() {
    drop(CHANGED.wait_timeout_while(lock(&SPOOL), LAST_WAIT, Spool::is_busy));
}
