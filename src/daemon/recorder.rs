//! A thread that follows the flows which filters have matched: for the log, for bans, and for `ctl flows`.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use super::eve::EveLog;
use crate::batch::{Ban, Batch};
use crate::engine::events::{FlowLog, Notices};
use crate::error::Result;
use crate::port::live::timestamp_now;
use crate::process::{lock, start_thread};

/// How many events may wait for the thread, and how many bans for the loader.
const BACKLOG: usize = 1 << 18;
const MOST_WAITING_BANS: usize = 1 << 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

struct Shared {
    flows: Mutex<FlowLog>,
    bans: Mutex<HashSet<(Ban, IpAddr)>>,
    waiting: AtomicUsize,
    log: EveLog,
}

#[derive(Clone)]
pub struct Recorder {
    notices: Sender<Notices>,
    shared: Arc<Shared>,
}

impl Recorder {
    /// `on_ban` is called when bans begin to wait.
    pub fn start(log: EveLog, on_ban: impl Fn() + Send + 'static) -> Result<Self> {
        let ((notices, to_do), (flows, bans, waiting)) = (unbounded(), Default::default());
        let shared = Arc::new(Shared { flows, bans, waiting, log });
        let theirs = Arc::clone(&shared);
        start_thread("recorder", move || theirs.run(&to_do, on_ban)).map(|_| Self { notices, shared })
    }

    /// Never waits.
    pub fn add(&self, batch: &Batch) {
        self.shared.log.add(&batch.findings.eve);
        let Some(notices) = Notices::of(batch, FlowLog::wants) else { return };
        if self.shared.waiting.load(Ordering::Relaxed) < BACKLOG {
            self.shared.waiting.fetch_add(notices.all.len(), Ordering::Relaxed);
            let _ = self.notices.send(notices);
        } else {
            self.shared.log.count_missed(notices.all.iter().filter(|notice| notices.filter(notice).is_logged).count());
        }
    }

    pub fn with_flows<T>(&self, work: impl FnOnce(&mut FlowLog) -> T) -> T {
        self.shared.with_flows(work)
    }

    pub fn has_bans(&self) -> bool {
        !lock(&self.shared.bans).is_empty()
    }

    pub fn take_bans(&self) -> HashSet<(Ban, IpAddr)> {
        std::mem::take(&mut lock(&self.shared.bans))
    }

    /// After the last batch: writes every flow's totals.
    pub fn finish(&self) {
        for _ in (0..1000).take_while(|_| self.shared.waiting.load(Ordering::Acquire) > 0) {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.with_flows(FlowLog::end_all);
    }
}

impl Shared {
    fn run(&self, to_do: &Receiver<Notices>, on_ban: impl Fn()) {
        loop {
            let notices = match to_do.recv_timeout(SWEEP_INTERVAL) {
                Ok(notices) => notices,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    self.with_flows(|flows| flows.end_silent(timestamp_now()));
                    continue;
                }
            };
            let mut bans = self.with_flows(|flows| (flows.add(&notices), std::mem::take(&mut flows.bans)).1);
            self.waiting.fetch_sub(notices.all.len(), Ordering::Release);
            bans.retain(|(_, source)| !source.is_unspecified() && !source.is_multicast());
            let mut waiting = lock(&self.bans);
            let (was_empty, room) = (waiting.is_empty(), MOST_WAITING_BANS - waiting.len());
            waiting.extend(bans.into_iter().take(room));
            if was_empty && !waiting.is_empty() {
                on_ban();
            }
        }
    }

    fn with_flows<T>(&self, work: impl FnOnce(&mut FlowLog) -> T) -> T {
        let mut flows = lock(&self.flows);
        let outcome = work(&mut flows);
        self.log.add(&std::mem::take(&mut flows.lines));
        outcome
    }
}
