//! The way from the output stage to the clients that follow events.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Sender, bounded};
use mio::Waker;
use serde::Serialize;

use super::clients::Answer;
use super::protocol::{add_line, reply};
use crate::batch::Batch;
use crate::config::Config;
use crate::engine::events::{Match, Notices};
use crate::error::{Error, Result};
use crate::port::{Losses, Sink};
use crate::process::lock;

/// How many events may wait for one client. Later ones are counted as missed.
const BACKLOG: usize = 16_384;

/// An event on its way to the main loop, which puts it into words: the batch's, its index there, and the ports' names.
type Notice = (Arc<Notices>, usize, Arc<[String]>);

#[derive(Serialize)]
struct Line<'a> {
    port: &'a str,
    #[serde(flatten)]
    found: Match,
}

struct Follower {
    notices: Sender<Notice>,
    missed: Arc<AtomicU64>,
}

impl Follower {
    fn is_there(&self) -> bool {
        Arc::strong_count(&self.missed) > 1
    }
}

/// A sink for every batch, which never waits for a client. Clones share the clients.
#[derive(Clone)]
pub struct Broadcast {
    followers: Arc<Mutex<Vec<Follower>>>,
    ports: Arc<[String]>,
    main_loop: Arc<Waker>,
}

impl Broadcast {
    pub fn new(main_loop: Arc<Waker>) -> Self {
        Self { followers: Arc::default(), ports: Arc::default(), main_loop }
    }

    pub fn follow(&self, config: &Config) -> Answer {
        if !config.filters.iter().any(|filter| filter.action.event) {
            let why = "no filter has the action \"event\"; write action = [\"event\", \"drop\"] for one, and reload";
            return Answer::Now(reply::<()>(Err(Error::invalid(why))));
        }
        let ((sender, notices), missed) = (bounded::<Notice>(BACKLOG), Arc::<AtomicU64>::default());
        let mut followers = lock(&self.followers);
        followers.retain(Follower::is_there);
        followers.push(Follower { notices: sender, missed: Arc::clone(&missed) });
        let mut lines = reply(Ok(()));
        Answer::Endless(Box::new(move || {
            for (ours, index, ports) in notices.try_iter().take(notices.len()) {
                add_line(
                    &mut lines,
                    &Line { port: &ports[usize::from(ours.port)], found: Match::new(&ours.all[index], &ours) },
                );
            }
            if let missed @ 1.. = missed.swap(0, Ordering::Relaxed) {
                add_line(&mut lines, &serde_json::json!({ "missed": missed }));
            }
            std::mem::take(&mut lines)
        }))
    }
}

impl Sink for Broadcast {
    fn name_ports(&mut self, names: &[String]) {
        self.ports = names.into();
    }

    fn send(&mut self, batch: &Batch, _: &[u32]) -> Result<Losses> {
        if batch.events.is_empty() {
            return Ok(Losses::default());
        }
        let mut followers = lock(&self.followers);
        followers.retain(Follower::is_there);
        let ours =
            (!followers.is_empty()).then(|| Notices::of(batch, |filter| filter.is_followed)).flatten().map(Arc::new);
        for (Follower { notices, missed }, ours) in followers.iter().zip(ours.iter().cycle()) {
            let room = ours.all.len().min(BACKLOG - notices.len());
            (0..room).for_each(|index| _ = notices.try_send((Arc::clone(ours), index, Arc::clone(&self.ports))));
            missed.fetch_add((ours.all.len() - room) as u64, Ordering::Relaxed);
            let _ = (room > 0).then(|| self.main_loop.wake());
        }
        Ok(Losses::default())
    }
}
