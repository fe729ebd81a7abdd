//! Answers a device's questions about one table's flows.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::answers::{Answers, Room};
use super::crew::Crew;
use super::datagrams::Surroundings;
use super::pages::PAGE;
use super::parts::Parts;
use super::round::{Keyed, Round};
use super::shard::Shard;
use super::stream::Limits;
use super::table::flow_key;
use super::tables::Stores;
use super::tracked::Sources;
use super::turns::{FRAGMENTS, SECOND, Turn};
use super::ways::{Timeouts, bucket_of};
use crate::batch::Batch;
use crate::config::Fallback;
use crate::device::{Answered, Questions};
use crate::error::Result;
use crate::kernel::records::{Fragment, Sighting, flag, question_parts, route};
use crate::kernel::{FlowPlan, Question};
use crate::process::lock;

const PACKETS_PER_THREAD: usize = 2048;

#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub question: &'a Question,
    /// Whether this is its first round.
    pub is_first: bool,
    pub batch: &'a Batch,
    pub turn: &'a Turn,
}

pub struct Tracker {
    plan: FlowPlan,
    stores: Stores,
    crew: Crew,
    shards: Vec<Mutex<Shard>>,
    /// These three are the present batch's.
    routes: Vec<u8>,
    fragments: Vec<Keyed>,
    spill: Vec<u8>,
}

impl Tracker {
    pub fn new(plan: FlowPlan, stores: Stores) -> Self {
        let (shards, (routes, fragments, spill)) =
            ((0..plan.shards).map(|_| Mutex::default()).collect(), Default::default());
        Self { crew: Crew::new(plan.shards, PACKETS_PER_THREAD), plan, stores, shards, routes, fragments, spill }
    }

    pub fn twin(&self) -> Self {
        Self::new(self.plan.clone(), self.stores.clone())
    }

    pub fn serves(&self, question: &Question) -> bool {
        self.plan.serves(question.filter, question.has_own_table)
    }

    pub fn take_lasting(&mut self, lasting: &mut Vec<u32>) {
        self.shards.iter().filter(|_| self.plan.offloads).for_each(|shard| lasting.append(&mut lock(shard).lasting));
    }

    fn join_fragments(&mut self, batch: &Batch, questions: &mut dyn Questions) -> Result<()> {
        let Some((_, datagrams)) = &self.stores.datagrams else { return Ok(()) };
        let (mut datagrams, bytes) = (lock(datagrams), batch.filled_bytes());
        self.fragments.clear();
        self.spill.clear();
        let mut around = Surroundings { plan: &self.plan, batch: bytes, spill: &mut self.spill };
        let [_, start, end] = question_parts(batch.len());
        for index in fragments_among(&self.routes) {
            let fragment =
                bytemuck::cast_slice::<_, Fragment>(&questions.first(end)?[start..])[index].within(bytes.len());
            let joined = datagrams.join(index as u32, batch.descriptors()[index].timestamp, &fragment, &mut around);
            self.fragments.push((joined, 0, 0));
        }
        // These came ahead of their first fragment.
        self.fragments.iter_mut().for_each(|(joined, ..)| datagrams.lend_ports(joined));
        Ok(())
    }

    /// Sends each fragment to the shard of its datagram's flow.
    fn route_fragments(&mut self, sightings: &[Sighting]) {
        for (joined, key, side) in &mut self.fragments {
            let (answer, sighting) = (&joined.answer, &sightings[joined.answer.packet as usize]);
            if joined.is_first || answer.flags & flag::KNOWS_FIRST != 0 {
                let hosts = [sighting.key, u64::from(sighting.ack) << 32 | u64::from(sighting.seq)];
                (*key, *side) = flow_key(hosts, answer.ports, answer.protocol);
            }
            let ours = &mut self.routes[answer.packet as usize];
            if *ours & route::FRAGMENT != 0 {
                *ours = *ours & route::SEEN | (bucket_of(*key, self.plan.buckets) / self.plan.buckets_per_shard) as u8;
            }
        }
        // Any that no shard would answer for go to the first, such as those that a filter has made fragments of.
        let shards = self.plan.shards as u8;
        for ours in &mut self.routes {
            let is_stray = *ours != route::NOWHERE && *ours & !route::SEEN >= shards;
            *ours &= if is_stray { route::SEEN } else { u8::MAX };
        }
    }

    /// Has every shard do a round's work.
    fn work(&mut self, asked: Asked, sightings: &[Sighting], buffer: &mut [u8]) -> Result<Answered> {
        let (Self { plan, stores, routes, fragments, spill, .. }, Asked { question, is_first, batch, turn }) =
            (&*self, asked);
        let (rules, settings) = (plan.streams[question.filter].filter(|_| question.has_texts), &plan.settings);
        let limits = rules.map(|rules| Limits {
            rules,
            flow_pages: settings.memory_per_flow / PAGE,
            resumes: !rules.enforces || settings.past_cap != Fallback::Drop,
            bars_midstream: rules.enforces && settings.drops_midstream,
            tcp_timeout: Timeouts::from(settings).tcp,
        });
        let volumes = plan.volumes[question.filter].filter(|_| question.is_for_filter);
        let room = Room::new(buffer, batch.len(), volumes.is_some(), limits.is_some()).with_held_size(plan.held_size);
        let sources = Sources { batch: batch.filled_bytes(), spill };
        let (port, timestamp, room) = (batch.origin.flows_port(), batch.descriptors()[0].timestamp, Mutex::new(room));
        let round = Round {
            offloads: plan.offloads,
            question,
            port,
            timestamp,
            routes,
            sightings,
            fragments,
            sources,
            limits,
            room,
        };

        let parts = Parts::new(plan, stores, rules.map(|rules| rules.id), volumes)?;
        let is_last = AtomicBool::new(true);
        let work = |number: usize| {
            let (mut shard, mut step) = (lock(&self.shards[number]), number);
            if is_first {
                shard.begin(&round, number);
            }
            if !turn.is_ordered() && shard.is_idle() {
                return;
            }
            let _held = turn.hold(number);
            // The next batch may use the table while this one has the shard's streams.
            if question.tracks_flows && !question.has_own_table {
                if is_first {
                    turn.wait(step);
                    parts.with_table(number, |table| shard.track(&round, table));
                    turn.end(step);
                }
                step += SECOND;
            }
            if limits.is_some() || volumes.is_some() {
                turn.wait(step);
            }
            match parts.with_rest(number, |part| shard.work(&round, part)) {
                true => turn.end(step),
                false => is_last.store(false, Ordering::Relaxed),
            }
        };
        self.crew.share_out(routes, turn, work);
        Ok(lock(&round.room).answered(is_last.into_inner()))
    }

    /// As [`crate::device::Host::answer`].
    pub fn answer(&mut self, asked: Asked, questions: &mut dyn Questions, buffer: &mut [u8]) -> Result<Answered> {
        let Asked { question, is_first, batch, turn } = asked;
        let [start, end, _] = question_parts(batch.len());
        let mut sightings: &[Sighting] = &[];
        if is_first {
            self.routes.clear();
            self.routes.extend_from_slice(questions.first(batch.len())?);
            if question.joins_fragments {
                turn.wait(FRAGMENTS);
                self.join_fragments(batch, questions)?;
                turn.end(FRAGMENTS);
            }
        }
        if question.tracks_flows {
            sightings = bytemuck::cast_slice(&questions.first(end)?[start..]);
            if is_first {
                self.route_fragments(sightings);
            }
        }
        if question.tracks_flows || question.is_for_filter {
            return self.work(asked, sightings, buffer);
        }
        let room = Mutex::new(Room::new(buffer, self.fragments.len(), false, false));
        Answers { answers: self.fragments.iter().map(|(joined, ..)| joined.answer).collect(), ..Answers::default() }
            .hand_in(&room);
        Ok(lock(&room).answered(true))
    }
}

fn fragments_among(routes: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(route::FRAGMENT, route::FRAGMENT | route::SEEN, routes)
}
