//! Finds the flows whose packets end the device again and again, and keeps them from the filters. The time is passed in.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::batch::{Batch, Descriptor};
use crate::port::live::FlowName;
use crate::process::lock;

/// After two faults within this time, packets are judged one at a time for as long, or until one is found out.
const SEARCH: Duration = Duration::from_secs(10);
const TERM: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Quarantine {
    /// Spares the packets a lock while nothing is searched for or barred.
    is_active: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    search_ends: Option<Instant>,
    /// Each with the end of its term, after which it is suspect for a [`SEARCH`]. Each has cost a fault, so they are few.
    barred: HashMap<FlowName, Instant>,
}

/// A batch that a device has failed on.
#[derive(Clone, Copy)]
pub struct Suspect<'a> {
    pub batch: &'a Batch,
    /// If not, the fault may be another's.
    pub was_alone: bool,
}

impl Quarantine {
    /// `since` is the time since the fault before.
    pub fn accuse(&self, Suspect { batch, was_alone }: Suspect, since: Option<Duration>, now: Instant) {
        let (mut state, is_repeated) = (lock(&self.state), since.is_some_and(|since| since < SEARCH));
        let seen = batch.descriptors().iter().filter(|packet| !packet.is_barred());
        let flows: Vec<FlowName> = seen.map(|packet| name(batch, packet)).collect();
        let only = flows.first().filter(|first| is_repeated && was_alone && flows.iter().all(|other| other == *first));
        let guilty = only.or_else(|| flows.iter().find(|flow| state.barred.contains_key(flow)));
        state.search_ends = (is_repeated && guilty.is_none()).then(|| now + SEARCH);
        if let Some(flow) = guilty {
            log::warn!("packets {flow} make the filters fail, so they are dropped for {TERM:?}");
            state.barred.insert(flow.clone(), now + TERM);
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
        barred.retain(|_, end| *end + SEARCH > now);
        for index in 0..batch.len() {
            if barred.get(&name(batch, &batch.descriptors()[index])).is_some_and(|end| *end > now) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Capacity;
    use crate::port::memory::add_packet;

    /// Each byte is a packet, and its own flow.
    fn batch(flows: &[u8]) -> Batch {
        let mut batch = Batch::new(0, Capacity { bytes: 99, packets: 9 }).unwrap();
        flows.chunks(1).for_each(|packet| assert!(add_packet(&mut batch, &(Descriptor::default(), packet))));
        batch
    }

    #[test]
    fn only_a_flow_that_was_alone_at_a_repeated_fault_is_barred_and_only_for_a_while() {
        let (quarantine, start) = (Quarantine::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let accuse = |flows, was_alone, since, now| {
            quarantine.accuse(Suspect { batch: &batch(flows), was_alone }, Some(Duration::from_secs(since)), at(now))
        };
        let look = |now| {
            let mut both = batch(b"ab");
            quarantine.bar(&mut both, || at(now));
            ([0, 1].map(|index| both.descriptors()[index].is_barred()), quarantine.is_searching())
        };
        accuse(b"a", true, 10, 0);
        assert_eq!(look(0), ([false; 2], false));
        accuse(b"ab", true, 1, 1);
        accuse(b"a", false, 1, 2);
        assert_eq!([look(11), look(12)], [([false; 2], true), ([false; 2], false)]);
        accuse(b"bb", true, 9, 20);
        assert_eq!([look(49), look(50)], [([false, true], false), ([false; 2], false)]);
        accuse(b"ab", false, 31, 51);
        assert_eq!([look(80), look(91)], [([false, true], false), ([false; 2], false)]);
        accuse(b"ab", false, 41, 92);
        assert_eq!(look(92), ([false; 2], false));
    }
}
