//! The flow table: which flow each packet belongs to.

use bytemuck::{Pod, Zeroable};

use super::tcp::{self, End};
use super::tracked::{ACK, Kind, SYN, Tracked};
use super::ways::{Claim, Timeouts, Ways, bucket_of, mix};
use crate::batch::prefetch;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::records::flag;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Flow {
    ends: [End; 2],
    generation: u32,
    /// Its line in this batch, if that line has its slot.
    line: u32,
    opener: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bucket {
    ways: Ways,
    flows: [Flow; FLOWS_PER_BUCKET],
}

/// A flow's key and the sender's side, from the hashes of two addresses. `pks_sight` in `ask.h` does the same.
pub fn flow_key(hosts: [u64; 2], ports: [u16; 2], protocol: u8) -> (u64, u8) {
    let [from, to] = [0, 1].map(|end| mix(hosts[end], ports[end].into()));
    (mix(from.wrapping_add(to), protocol.into()) | 1, (from > to).into())
}

/// A batch's packets that have one slot.
pub struct Line {
    slot: u32,
    generation: u32,
    /// The first packet of the slot's latest flow: among the shard's, and in the batch.
    leader: (usize, u32),
}

/// One shard's buckets.
pub struct Table<'a> {
    pub buckets: &'a mut [Bucket],
    /// Where they start in the whole table, and how many that has.
    pub first: usize,
    pub all: usize,
    /// The latest generation of the slot after the last, which serves packets that have no flow.
    pub loose: Option<&'a mut u32>,
    pub timeouts: Timeouts,
}

impl Table<'_> {
    /// The first line is for packets that have no flow.
    pub fn begin(&self, lines: &mut Vec<Line>) {
        lines.clear();
        lines.push(Line { slot: (self.all * FLOWS_PER_BUCKET) as u32, generation: 0, leader: (0, 0) });
    }

    #[inline(always)]
    pub fn prefetch(&self, key: u64) {
        if let Some(bucket) = self.buckets.get(bucket_of(key, self.all).wrapping_sub(self.first)) {
            bucket.ways.prefetch(key);
            prefetch(&bucket.flows[<Ways>::home(key)]);
        }
    }

    pub fn forget(&mut self, key: u64) {
        let bucket = self.buckets.get_mut(bucket_of(key, self.all).wrapping_sub(self.first));
        bucket.into_iter().for_each(|bucket| bucket.ways.forget(key));
    }

    /// Gives a packet, which came by `port`, its slot, leader and line. `earlier` are the shard's before it.
    #[inline(always)]
    pub fn track(&mut self, packet: &mut Tracked, earlier: &mut [Tracked], lines: &mut Vec<Line>, port: u8) {
        let number = bucket_of(packet.key, self.all);
        let Some(bucket) = self.buckets.get_mut(number.wrapping_sub(self.first)).filter(|_| packet.key != 0) else {
            let generation = self.loose.as_deref_mut().map_or(0, next_generation);
            let answer = &mut packet.answer;
            (answer.slot, answer.generation, answer.leader) = (lines[0].slot, generation, answer.packet);
            (answer.flags, packet.key) = (answer.flags | flag::IS_SUPERSEDED, 0);
            return;
        };
        let way = bucket.follow(packet, port, self.timeouts);
        let (flow, slot) = (&mut bucket.flows[way], (number * FLOWS_PER_BUCKET + way) as u32);
        if lines.get(flow.line as usize).is_none_or(|line| line.slot != slot) {
            flow.line = lines.len() as u32;
            lines.push(Line { slot, generation: flow.generation, leader: (earlier.len(), packet.answer.packet) });
        }
        (packet.answer.slot, packet.answer.generation, packet.line) = (slot, flow.generation, flow.line);
        let line = &mut lines[flow.line as usize];
        if line.generation != flow.generation {
            earlier[line.leader.0].answer.flags |= flag::IS_SUPERSEDED;
            (line.generation, line.leader) = (flow.generation, (earlier.len(), packet.answer.packet));
        }
        packet.answer.leader = line.leader.1;
    }
}

/// Never 0, which stands for no flow wherever something is kept by slot.
fn next_generation(generation: &mut u32) -> u32 {
    *generation = generation.wrapping_add(1).max(1);
    *generation
}

impl Bucket {
    /// Returns the way of the packet's flow.
    #[inline(always)]
    fn follow(&mut self, packet: &mut Tracked, port: u8, timeouts: Timeouts) -> usize {
        let (way, claim) = self.ways.claim(packet.key, packet.timestamp, timeouts);
        let (flow, side, is_segment) =
            (&mut self.flows[way], u32::from(packet.side), packet.piece.kind == Kind::Segment);
        if claim != Claim::Found {
            let answers = is_segment && packet.piece.has(SYN) && packet.piece.has(ACK);
            (flow.ends, flow.opener) = (Zeroable::zeroed(), side ^ u32::from(answers));
            next_generation(&mut flow.generation);
            packet.answer.flags |= if claim != Claim::Vacant { flag::EVICTED_FLOW } else { 0 };
        }
        if is_segment && tcp::follow(&mut flow.ends, packet, port) {
            flow.opener = side ^ 1;
            next_generation(&mut flow.generation);
        }
        packet.answer.flags |= if side != flow.opener { flag::IS_REPLY } else { 0 };
        let timeout = if tcp::is_open(&flow.ends) { timeouts.tcp } else { timeouts.plain };
        self.ways.set_deadline(way, packet.timestamp, timeout, 0);
        way
    }
}
