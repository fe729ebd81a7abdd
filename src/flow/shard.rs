//! One thread's work on a batch: the packets whose flows lie in one part of the table.

use bytemuck::{Pod, Zeroable};

use super::answers::Answers;
use super::openings::{self, Connections, Reader};
use super::pages::Pages;
use super::round::{AHEAD, Round};
use super::stream::Stream;
use super::table::{Line, Table};
use super::texts::{self, Planner, Runs};
use super::tracked::Tracked;
use crate::batch::prefetch;
use crate::kernel::FlowPlan;
use crate::kernel::records::{Volume, flag, route};

/// What one filter has seen of the flow in a slot.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Counted {
    generation: u64,
    volume: Volume,
}

/// What one shard has to itself for its answers. The arrays that the filter lacks are empty.
pub struct Part<'a> {
    /// Its first among the table's.
    pub first_slot: usize,
    pub connections: Connections<'a>,
    pub pages: Option<&'a mut Pages>,
    pub hellos: Option<&'a mut openings::Hellos>,
    pub streams: &'a mut [[Stream; 2]],
    pub counts: &'a mut [Counted],
}

#[derive(Default)]
pub struct Shard {
    /// The numbers of its packets.
    indices: Vec<u32>,
    packets: Vec<Tracked>,
    lines: Vec<Line>,
    /// How many of the packets have had their answer to this question.
    done: usize,
    /// By line: one more than its latest answer in this round, or 0.
    latest: Vec<u32>,
    runs: Runs,
    /// For QUIC's frames.
    room: Vec<u8>,
    out: Answers,
    /// See [`crate::batch::Findings::lasting`].
    pub lasting: Vec<u32>,
}

impl Shard {
    /// Starts on a question.
    pub fn begin(&mut self, round: &Round, number: usize) {
        self.done = 0;
        self.out.clear();
        if round.question.tracks_flows {
            super::crew::select(round.routes, number as u8, &mut self.indices);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.indices.is_empty()
    }

    /// Gives a round's answers. Returns whether those were the last for this question.
    pub fn work(&mut self, round: &Round, part: Part) -> bool {
        if self.out.answers.is_empty() && round.question.has_own_table {
            self.read_openings(round, part);
        } else if self.out.answers.is_empty() {
            self.answer(round, part);
        }
        self.out.hand_in(&round.room);
        self.done == self.indices.len() && self.out.answers.is_empty()
    }

    /// Finds its packets' flows.
    #[inline(never)]
    pub fn track(&mut self, round: &Round, mut table: Table) {
        self.packets.clear();
        table.begin(&mut self.lines);
        for (at, &index) in self.indices.iter().enumerate() {
            round.look_ahead(&self.indices[at..]).into_iter().for_each(|key| table.prefetch(key));
            let mut packet = round.packet(index);
            table.track(&mut packet, &mut self.packets, &mut self.lines, round.port);
            self.packets.push(packet);
        }
    }

    #[inline(never)]
    fn read_openings(&mut self, round: &Round, Part { mut connections, pages, hellos, .. }: Part) {
        let Some((limits, pages)) = round.limits.zip(pages) else { return self.done = self.indices.len() };
        let lasting = round.offloads.then_some(&mut self.lasting);
        let mut reader = Reader { limits, sources: round.sources, pages, out: &mut self.out, hellos, lasting };
        while self.done < self.indices.len() && reader.out.held.len() < FlowPlan::HELD_PER_ROUND {
            round.look_ahead(&self.indices[self.done..]).into_iter().for_each(|key| connections.prefetch(key));
            let index = self.indices[self.done];
            if openings::may_matter(&round.sightings[index as usize], &connections) {
                openings::follow(&round.packet(index), round.port, &mut connections, &mut reader, &mut self.room);
            }
            self.done += 1;
        }
    }

    #[inline(never)]
    fn answer(&mut self, round: &Round, Part { first_slot, pages, streams, counts, .. }: Part) {
        self.latest.clear();
        self.latest.resize(self.lines.len(), 0);
        let mut planning = round.limits.zip(pages);
        planning.iter_mut().for_each(|(limits, pages)| pages.set_time(round.timestamp, limits.tcp_timeout));
        let ahead = |at: usize| self.packets.get(at).map(|it| (it, (it.answer.slot as usize).wrapping_sub(first_slot)));
        for packet in &self.packets[self.done..] {
            if self.out.held.len() >= FlowPlan::HELD_PER_ROUND {
                break;
            }
            if let Some((_, slot)) = ahead(self.done + 2 * AHEAD).filter(|(it, _)| it.answer.leader == it.answer.packet)
            {
                counts.get(slot).into_iter().for_each(prefetch);
                streams.get(slot).into_iter().for_each(prefetch);
            }
            if let Some(((limits, pages), (later, slot))) = planning.as_mut().zip(ahead(self.done + AHEAD)) {
                streams.get(slot).into_iter().for_each(|both| texts::look_ahead(later, both, pages, limits));
            }
            let (place, answer) = (self.out.answers.len(), &packet.answer);
            self.out.answers.push(*answer);
            match std::mem::replace(&mut self.latest[packet.line as usize], place as u32 + 1).checked_sub(1) {
                Some(previous) => self.out.answers[previous as usize].step = place as u32 - previous,
                None => self.out.answers[place].flags = answer.flags | flag::HEADS_LINE,
            }
            let is_seen = round.routes[answer.packet as usize] & route::SEEN != 0;
            let slot = is_seen.then(|| if packet.key == 0 { usize::MAX } else { answer.slot as usize - first_slot });
            if !counts.is_empty() {
                let counted = slot.and_then(|slot| counts.get_mut(slot));
                self.out.volumes.push(counted.map_or(Volume::zeroed(), |counted| counted.add(packet)));
            }
            if let Some((limits, pages)) = &mut planning {
                let (limits, sources) = (&*limits, round.sources);
                Planner { limits, sources, pages, runs: &mut self.runs, out: &mut self.out }.add(packet, streams, slot);
            }
            self.done += 1;
        }
        if let Some((ref limits, pages)) = planning {
            Planner { limits, sources: round.sources, pages, runs: &mut self.runs, out: &mut self.out }.finish(streams);
        }
    }
}

impl Counted {
    /// Returns what came before the packet.
    fn add(&mut self, packet: &Tracked) -> Volume {
        let generation = packet.answer.generation.into();
        let before = if self.generation == generation { self.volume } else { Volume::zeroed() };
        let volume = Volume { packets: before.packets + 1, bytes: before.bytes + u64::from(packet.amount) };
        *self = Self { generation, volume };
        before
    }
}
