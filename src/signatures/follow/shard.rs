//! The flows that one thread follows at a time.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::examiner::{Cost, Desk, Examiner};
use super::flow::Flow;
use super::note::Note;
use crate::config::Flows;
use crate::signatures::index::RuleSet;
use crate::signatures::model::{Count, Counts, Packet};
use crate::signatures::rule::Id;

/// The longest silent of so many flows makes room.
const SAMPLES: usize = 8;

#[derive(Default)]
pub struct Shard {
    flows: IndexMap<u64, Box<Flow>, foldhash::fast::FixedState>,
    /// Where the search for flows that have ended goes on.
    hand: usize,
    memory: usize,
    desk: Desk,
}

fn has_timed_out(flow: &Flow, silence: u64, limits: &Flows) -> bool {
    u128::from(silence) > if flow.is_open_connection() { limits.tcp_timeout } else { limits.timeout }.as_nanos()
}

impl Shard {
    /// It has one part in `shards` of the room.
    pub fn take<'a>(
        &mut self,
        packets: impl Iterator<Item = Packet<'a>>,
        set: &RuleSet,
        shards: usize,
        is_logged: bool,
    ) {
        let mut desk = std::mem::take(&mut self.desk);
        for packet in packets {
            self.follow(
                &packet.trimmed(),
                shards,
                &mut Examiner { set, desk: &mut desk, index: packet.index, is_late: false, is_logged },
            );
        }
        self.desk = desk;
    }

    fn follow(&mut self, packet: &Packet, shards: usize, examiner: &mut Examiner) {
        let settings = &examiner.set.settings;
        let (limits, fresh) = (&settings.flows, || Flow::new(packet, settings.picks_up));
        if !packet.has_flow() {
            return fresh().take(packet, examiner);
        }
        let flow = match self.flows.get_mut(&packet.key) {
            Some(flow) => flow,
            None => {
                self.sweep(packet.time, limits.size.div_ceil(shards), examiner);
                examiner.desk.counts.add(Count::Flows);
                self.flows.entry(packet.key).or_insert(Box::new(fresh()))
            }
        };
        self.memory -= flow.memory;
        if has_timed_out(flow, packet.time.saturating_sub(flow.state.latest), limits) {
            flow.end(examiner);
            examiner.desk.counts.add(Count::Flows);
            **flow = fresh();
        }
        flow.take(packet, examiner);
        if flow.memory as u64 > 4 * limits.memory_per_flow.max(1 << 20) {
            examiner.desk.counts.add(Count::FlowEvictions);
            flow.end(examiner);
        }
        self.memory += flow.memory;
        while self.memory as u64 > limits.memory / shards as u64
            && let Some(at) = self.oldest(|flow| flow.holds_bytes())
        {
            examiner.desk.counts.add(Count::FlowEvictions);
            self.memory -= self.flows[at].memory;
            self.flows[at].end(examiner);
        }
    }

    /// Makes room for one more flow, and forgets a few that have timed out.
    fn sweep(&mut self, now: u64, room: usize, examiner: &mut Examiner) {
        for _ in 0..2 {
            self.hand = if self.hand + 1 < self.flows.len() { self.hand + 1 } else { 0 };
            let is_over =
                |flow: &Flow| has_timed_out(flow, now.saturating_sub(flow.state.latest), &examiner.set.settings.flows);
            if self.flows.get_index(self.hand).is_some_and(|(_, flow)| is_over(flow)) {
                self.remove(self.hand, examiner);
            }
        }
        while self.flows.len() >= room
            && let Some(at) = self.oldest(|_| true)
        {
            examiner.desk.counts.add(Count::FlowEvictions);
            self.remove(at, examiner);
        }
    }

    /// Of the next few that qualify. Open connections go last.
    fn oldest(&mut self, qualifies: impl Fn(&Flow) -> bool) -> Option<usize> {
        let (len, hand) = (self.flows.len(), self.hand);
        let places = (1..=len).map(|step| (hand + step) % len).inspect(|at| self.hand = *at);
        let samples = places.filter(|at| qualifies(&self.flows[*at])).take(SAMPLES);
        samples.min_by_key(|at| (self.flows[*at].is_open_connection(), self.flows[*at].state.latest))
    }

    fn remove(&mut self, at: usize, examiner: &mut Examiner) {
        if let Some((_, mut flow)) = self.flows.swap_remove_index(at) {
            self.memory -= flow.memory;
            flow.end(examiner);
        }
    }

    /// Ends every flow, as no more packets will come.
    pub fn finish(&mut self, set: &RuleSet, is_logged: bool) {
        let examiner = &mut Examiner { set, desk: &mut self.desk, index: 0, is_late: true, is_logged };
        self.flows.values_mut().filter(|flow| flow.holds_bytes()).for_each(|flow| flow.end(examiner));
        self.memory = 0;
    }

    /// Hands over what it has found since the last time.
    pub fn report(&mut self, notes: &mut Vec<Note>, counts: &mut Counts, costs: &mut HashMap<Id, Cost>) {
        notes.append(&mut self.desk.notes);
        counts.take_from(&mut self.desk.counts);
        self.desk.costs.drain().for_each(|(id, cost)| *costs.entry(id).or_default() += cost);
    }
}
