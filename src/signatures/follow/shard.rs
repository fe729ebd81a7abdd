//! The flows that one thread follows at a time.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::examiner::{Cost, Desk, Examiner};
use super::flow::Flow;
use super::note::Note;
use crate::batch::prefetch;
use crate::config::Flows;
use crate::signatures::index::RuleSet;
use crate::signatures::model::{Count, Counts, Packet};
use crate::signatures::rule::Id;

/// The longest silent of so many flows makes room.
const SAMPLES: usize = 8;
/// So many packets' flows are looked up together, so that their cache misses overlap.
const BLOCK: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct Shard {
    flows: IndexMap<u64, Box<Flow>, foldhash::fast::FixedState>,
    /// Where the search for flows that have ended goes on.
    hand: usize,
    /// The generation and the digest of the latest rules.
    rules: (u32, u64),
    #[serde(skip)]
    memory: usize,
    #[serde(skip)]
    desk: Desk,
}

/// One shard's part of the limits.
struct Room {
    flows: usize,
    memory: usize,
    memory_per_flow: usize,
    /// In nanoseconds: the usual one, and that of an open connection.
    timeouts: [u64; 2],
}

impl Room {
    fn new(limits: &Flows, shards: usize) -> Self {
        Self {
            flows: limits.size.div_ceil(shards),
            memory: limits.memory as usize / shards,
            memory_per_flow: 4 * limits.memory_per_flow.max(1 << 20) as usize,
            timeouts: [limits.timeout, limits.tcp_timeout].map(|ours| ours.as_nanos().try_into().unwrap_or(u64::MAX)),
        }
    }

    #[inline(always)]
    fn has_timed_out(&self, flow: &Flow, now: u64) -> bool {
        let (silence, [usual, open]) = (now.saturating_sub(flow.state.latest), self.timeouts);
        silence > usual.min(open) && silence > if flow.is_open_connection() { open } else { usual }
    }
}

impl Shard {
    /// It has one part in `shards` of the room.
    pub fn take<'a>(
        &mut self,
        mut packets: impl Iterator<Item = Packet<'a>>,
        set: &RuleSet,
        shards: usize,
        is_logged: bool,
    ) {
        self.rules = (set.generation, set.digest);
        let (mut desk, room) = (std::mem::take(&mut self.desk), Room::new(&set.settings.flows, shards));
        let mut examiner = Examiner { set, desk: &mut desk, index: 0, is_late: false, is_logged };
        let mut block = Vec::with_capacity(BLOCK);
        loop {
            block.clear();
            block.extend(packets.by_ref().take(BLOCK));
            let mut places = [0; BLOCK];
            for (place, packet) in places.iter_mut().zip(&block) {
                *place = self
                    .flows
                    .get_full(&packet.key)
                    .inspect(|(.., flow)| prefetch::<Flow>(flow))
                    .map_or(0, |found| found.0);
            }
            for (packet, place) in block.iter_mut().zip(places) {
                packet.trim();
                examiner.index = packet.index;
                self.follow(packet, place, &room, &mut examiner);
            }
            if block.len() < BLOCK {
                break;
            }
        }
        self.desk = desk;
    }

    /// Its flow is likely to be at `place`.
    #[inline(always)]
    fn follow(&mut self, packet: &Packet, place: usize, room: &Room, examiner: &mut Examiner) {
        let picks_up = examiner.set.settings.picks_up;
        if !packet.has_flow() {
            return Flow::new(packet, picks_up).take_packet(packet, examiner);
        }
        let is_there = self.flows.get_index(place).is_some_and(|(key, _)| *key == packet.key);
        let place = is_there.then_some(place).or_else(|| self.flows.get_index_of(&packet.key)).unwrap_or_else(|| {
            self.sweep(packet.time, room, examiner);
            examiner.desk.counts.add(Count::Flows);
            self.flows.insert_full(packet.key, Box::new(Flow::new(packet, picks_up))).0
        });
        let flow = &mut self.flows[place];
        self.memory -= flow.memory;
        if room.has_timed_out(flow, packet.time) {
            flow.expire(examiner);
            examiner.desk.counts.add(Count::Flows);
            **flow = Flow::new(packet, picks_up);
        }
        flow.take_packet(packet, examiner);
        if flow.memory > room.memory_per_flow {
            examiner.desk.counts.add(Count::FlowEvictions);
            flow.expire(examiner);
        }
        self.memory += flow.memory;
        while self.memory > room.memory
            && let Some(at) = self.oldest(|flow| flow.holds_bytes())
        {
            examiner.desk.counts.add(Count::FlowEvictions);
            self.memory -= self.flows[at].memory;
            self.flows[at].expire(examiner);
        }
    }

    /// Makes room for one more flow, and forgets a few that have timed out.
    fn sweep(&mut self, now: u64, room: &Room, examiner: &mut Examiner) {
        for _ in 0..2 {
            self.hand = if self.hand + 1 < self.flows.len() { self.hand + 1 } else { 0 };
            if self.flows.get_index(self.hand).is_some_and(|(_, flow)| room.has_timed_out(flow, now)) {
                self.remove(self.hand, examiner);
            }
            self.flows.get_index(self.hand + 2).into_iter().for_each(|(_, flow)| prefetch::<Flow>(flow));
        }
        while self.flows.len() >= room.flows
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
            flow.expire(examiner);
        }
    }

    pub fn forget(&mut self, key: u64) {
        self.memory -= self.flows.swap_remove(&key).map_or(0, |flow| flow.memory);
    }

    /// Ends every flow, as no more packets will come.
    pub fn finish(&mut self, set: &RuleSet, is_logged: bool) {
        let examiner = &mut Examiner { set, desk: &mut self.desk, index: 0, is_late: true, is_logged };
        self.flows.values_mut().filter(|flow| flow.holds_bytes()).for_each(|flow| flow.expire(examiner));
        self.memory = 0;
    }

    /// For a shard from another process. Unless the rules are the same, its flows take them up as after a reload.
    pub fn settle_in(&mut self, set: &RuleSet) {
        let (generation, digest) = std::mem::replace(&mut self.rules, (set.generation, set.digest));
        for flow in self.flows.values_mut() {
            flow.settle_in((digest == set.digest).then_some(generation), set);
            self.memory = self.memory.saturating_add(flow.memory);
        }
    }

    /// Hands over what it has found since the last time.
    pub fn report(&mut self, notes: &mut Vec<Note>, counts: &mut Counts, costs: &mut HashMap<Id, Cost>) {
        notes.append(&mut self.desk.notes);
        counts.take_from(&mut self.desk.counts);
        self.desk.costs.drain().for_each(|(id, cost)| *costs.entry(id).or_default() += cost);
    }
}
