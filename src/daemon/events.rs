//! The way from the output stage to the clients that follow events.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Sender, bounded};
use mio::Waker;
use serde::Serialize;

use super::clients::Answer;
use super::protocol::{add_line, reply};
use crate::batch::{Batch, Event, FilterLabel};
use crate::config::Config;
use crate::engine::events::{Match, logged};
use crate::error::{Error, Result};
use crate::port::{Losses, Sink};
use crate::process::lock;

/// How many events may wait for one client. Later ones are counted as missed.
const BACKLOG: usize = 16_384;

/// An event on its way to the main loop, which puts it into words.
struct Notice {
    event: Event,
    timestamp: u64,
    port: u8,
    ports: Arc<[String]>,
    filters: Arc<[FilterLabel]>,
}

#[derive(Serialize)]
struct Line<'a> {
    port: &'a str,
    #[serde(flatten)]
    found: Match<'a>,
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
            for Notice { event, timestamp, port, ports, filters } in notices.try_iter().take(notices.len()) {
                let found = Match::new(&event, timestamp, &filters[usize::from(event.filter)]);
                add_line(&mut lines, &Line { port: &ports[usize::from(port)], found });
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
        for Follower { notices, missed } in followers.iter() {
            let (mut events, room) = (logged(batch), BACKLOG - notices.len());
            for (&event, timestamp) in events.by_ref().take(room) {
                let (ports, filters) = (Arc::clone(&self.ports), Arc::clone(&batch.filters));
                let _ = notices.try_send(Notice { event, timestamp, port: batch.origin.port, ports, filters });
            }
            missed.fetch_add(events.count() as u64, Ordering::Relaxed);
            let _ = (room > 0).then(|| self.main_loop.wake());
        }
        Ok(Losses::default())
    }
}
