//! One thread's work on a batch: the packets whose flows lie in one part of the table.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};

use super::answers::{Answers, Room};
use super::datagrams::Joined;
use super::pages::Pages;
use super::stream::{Limits, Stream};
use super::table::{Line, Table};
use super::texts::{Planner, Runs};
use super::tracked::{Kind, Piece, Sources, Tracked};
use crate::batch::Batch;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::records::{Answer, Fault, Sighting, Volume, flag, route};
use crate::kernel::{FlowPlan, Question};

/// What one filter has seen of the flow in a slot.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Counted {
    generation: u64,
    volume: Volume,
}

/// A fragment, with its flow's key and its side.
pub type Keyed = (Joined, u64, u8);

/// What all shards read in one round.
pub struct Round<'a, 'b> {
    pub question: &'a Question,
    pub is_first: bool,
    pub batch: &'a Batch,
    /// By packet, with each fragment's shard filled in.
    pub routes: &'a [u8],
    pub sightings: &'a [Sighting],
    /// In order.
    pub fragments: &'a [Keyed],
    pub sources: Sources<'a>,
    pub limits: Option<Limits>,
    pub room: Mutex<Room<'b>>,
}

/// What one shard has to itself. Of the filter's arrays, those that it lacks are empty.
pub struct Part<'a> {
    pub number: u8,
    pub table: Table<'a>,
    pub pages: Option<&'a mut Pages>,
    pub streams: &'a mut [[Stream; 2]],
    pub counts: &'a mut [Counted],
}

#[derive(Default)]
pub struct Shard {
    /// Room for the numbers of its packets.
    indices: Vec<u32>,
    packets: Vec<Tracked>,
    lines: Vec<Line>,
    /// How many of the packets have had their answer to this question.
    done: usize,
    /// By line: one more than its latest answer in this round, or 0.
    latest: Vec<u32>,
    runs: Runs,
    out: Answers,
}

impl Shard {
    /// Does a round's work. Returns whether that was the last for this question.
    pub fn work(&mut self, round: &Round, mut part: Part) -> bool {
        if round.is_first {
            self.done = 0;
            self.out.clear();
        }
        if round.is_first && round.question.tracks_flows {
            self.gather(round, part.number);
            part.table.track(&mut self.packets, &mut self.lines, round.batch.origin.port);
        }
        if self.out.answers.is_empty() {
            self.answer(round, part);
        }
        self.out.hand_in(&round.room);
        self.done == self.packets.len() && self.out.answers.is_empty()
    }

    /// A loop of its own, in which the loads of many packets overlap.
    fn gather(&mut self, round: &Round, number: u8) {
        let (descriptors, batch_len) = (round.batch.descriptors(), round.sources.batch.len() as u64);
        // Whether a packet is ours is too close to a coin's toss for a branch.
        self.indices.resize(round.routes.len().max(self.indices.len()), 0);
        let mut count = 0;
        for (index, ours) in (0..).zip(round.routes) {
            self.indices[count] = index;
            count += usize::from(ours & !route::SEEN == number);
        }
        self.packets.clear();
        self.packets.extend(self.indices[..count].iter().map(|&index| index as usize).map(|index| {
            let Sighting { key, source, len, seq, ack, tcp_flags, is_ip, is_segment, side, .. } =
                round.sightings[index];
            // No device is trusted with the host's memory.
            let (source, len) = if u64::from(source) + u64::from(len) <= batch_len { (source, len) } else { (0, 0) };
            let kind = if is_segment != 0 { Kind::Segment } else { Kind::Datagram };
            Tracked {
                answer: Answer::about(index as u32),
                key: if is_ip != 0 { key } else { 0 },
                timestamp: descriptors[index].timestamp,
                wire_len: descriptors[index].wire_len,
                line: 0,
                piece: Piece { source, len, seq, ack, tcp_flags, kind, is_whole: true, ..Piece::default() },
                fault: Fault::None,
                side: side & 1,
                start: None,
                acked: None,
                had_data: false,
                acks: false,
            }
        }));
        let is_ours = |(joined, ..): &&Keyed| round.routes[joined.answer.packet as usize] & !route::SEEN == number;
        for (joined, key, side) in round.fragments.iter().filter(is_ours) {
            if let Ok(at) = self.packets.binary_search_by_key(&joined.answer.packet, |ours| ours.answer.packet) {
                let Joined { answer, piece, fault, .. } = *joined;
                self.packets[at] = Tracked { answer, piece, fault, key: *key, side: *side, ..self.packets[at] };
            }
        }
    }

    fn answer(&mut self, round: &Round, Part { table, pages, streams, counts, .. }: Part) {
        let first_slot = table.first * FLOWS_PER_BUCKET;
        self.latest.clear();
        self.latest.resize(self.lines.len(), 0);
        let mut planning = round.limits.zip(pages);
        for packet in &self.packets[self.done..] {
            if self.out.held.len() >= FlowPlan::HELD_PER_ROUND {
                break;
            }
            let (place, mut answer) = (self.out.answers.len() as u32, packet.answer);
            match std::mem::replace(&mut self.latest[packet.line as usize], place + 1).checked_sub(1) {
                Some(previous) => self.out.answers[previous as usize].step = place - previous,
                None => answer.flags |= flag::HEADS_LINE,
            }
            self.out.answers.push(answer);
            let is_seen = round.routes[answer.packet as usize] & route::SEEN != 0;
            let slot = is_seen.then(|| if packet.key == 0 { usize::MAX } else { answer.slot as usize - first_slot });
            if !counts.is_empty() {
                let counted = slot.and_then(|slot| counts.get_mut(slot));
                self.out.volumes.push(counted.map_or(Volume::zeroed(), |counted| counted.add(packet)));
            }
            if let Some((limits, pages)) = &mut planning {
                let (limits, sources) = (*limits, round.sources);
                Planner { limits, sources, pages, runs: &mut self.runs, out: &mut self.out }.add(packet, streams, slot);
            }
            self.done += 1;
        }
        if let Some((limits, pages)) = planning {
            Planner { limits, sources: round.sources, pages, runs: &mut self.runs, out: &mut self.out }.finish(streams);
        }
    }
}

impl Counted {
    /// Returns what came before the packet.
    fn add(&mut self, packet: &Tracked) -> Volume {
        let generation = packet.answer.generation.into();
        let before = if self.generation == generation { self.volume } else { Volume::zeroed() };
        let volume = Volume { packets: before.packets + 1, bytes: before.bytes + u64::from(packet.wire_len) };
        *self = Self { generation, volume };
        before
    }
}
