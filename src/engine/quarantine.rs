//! Finds the flows whose packets end the device again and again, and keeps them from the filters. The time is passed in.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::batch::{Batch, Descriptor};
use crate::port::live::FlowName;
use crate::process::lock;

/// After two faults within this time, batches have one packet for as long, or until the next fault.
const SEARCH: Duration = Duration::from_secs(10);
/// A flow is barred until it has been quiet for so long.
const TERM: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Quarantine {
    /// Spares the packets a lock while nothing is searched for or barred.
    is_active: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    search_ends: Option<Instant>,
    /// Each with the end of its term. Each has cost a fault, so they are few.
    barred: HashMap<FlowName, Instant>,
}

impl Quarantine {
    /// `since` is the time since the fault before.
    pub fn accuse(&self, batch: &Batch, since: Option<Duration>, now: Instant) {
        if since.is_none_or(|since| since >= SEARCH) {
            return;
        }
        let mut state = lock(&self.state);
        let mut flows = batch.descriptors().iter().filter(|packet| !packet.is_barred()).map(|it| name(batch, it));
        let only = flows.next().filter(|first| flows.all(|other| other == *first));
        state.search_ends = only.is_none().then(|| now + SEARCH);
        if let Some(flow) = only {
            log::warn!("packets {flow} make the filters fail, so they are dropped until none has come for {TERM:?}");
            state.barred.insert(flow, now + TERM);
        }
        self.is_active.store(true, Ordering::Relaxed);
    }

    pub fn is_searching(&self) -> bool {
        self.is_active.load(Ordering::Relaxed) && lock(&self.state).search_ends.is_some()
    }

    /// Marks the packets that the device is to drop unseen.
    pub fn bar(&self, batch: &mut Batch, now: impl FnOnce() -> Instant) {
        if !self.is_active.load(Ordering::Relaxed) {
            return;
        }
        let (State { search_ends, barred }, now) = (&mut *lock(&self.state), now());
        search_ends.take_if(|end| *end <= now);
        barred.retain(|_, end| *end > now);
        for index in 0..batch.len() {
            if let Some(end) = barred.get_mut(&name(batch, &batch.descriptors()[index])) {
                *end = now + TERM;
                batch.bar(index);
            }
        }
        self.is_active.store(search_ends.is_some() || !barred.is_empty(), Ordering::Relaxed);
    }

    pub fn lift(&self) {
        *lock(&self.state) = State::default();
    }
}

fn name(batch: &Batch, packet: &Descriptor) -> FlowName {
    FlowName::of(batch.packet(packet), packet.link_type)
}
