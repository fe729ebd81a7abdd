//! Answers a device's questions about one table's flows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rayon_core::ThreadPool;

use super::answers::{Answers, Room};
use super::array::Array;
use super::datagrams::Surroundings;
use super::openings::Connections;
use super::pages::PAGE;
use super::round::{Keyed, Round};
use super::shard::{Part, Shard};
use super::stream::Limits;
use super::table::{Table, flow_key};
use super::tables::Parts;
use super::tracked::Sources;
use super::ways::{Timeouts, bucket_of};
use crate::batch::Batch;
use crate::config::Fallback;
use crate::device::{Answered, Questions};
use crate::error::Result;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::records::{Fragment, MOST_SHARDS, NONE, Sighting, flag, question_parts, route};
use crate::kernel::{FlowPlan, Question};
use crate::process::lock;

/// Fewer packets than this do not pay for waking another thread.
const PACKETS_PER_THREAD: usize = 2048;

pub struct Tracker {
    plan: FlowPlan,
    tables: Parts,
    /// They work beside the thread that asks.
    helpers: Option<Arc<ThreadPool>>,
    shards: Vec<Shard>,
    /// These three are the present batch's.
    routes: Vec<u8>,
    fragments: Vec<Keyed>,
    spill: Vec<u8>,
}

impl Tracker {
    pub fn new(plan: FlowPlan, tables: Parts, helpers: Option<Arc<ThreadPool>>) -> Self {
        let (shards, (routes, fragments, spill)) =
            ((0..plan.shards).map(|_| Shard::default()).collect(), Default::default());
        Self { plan, tables, helpers, shards, routes, fragments, spill }
    }

    pub fn serves(&self, question: &Question) -> bool {
        self.plan.serves(question.filter, question.is_for_openings)
    }

    fn join_fragments(&mut self, batch: &Batch, questions: &mut dyn Questions) -> Result<()> {
        let (Some((_, datagrams)), Some((_, pages))) = (&self.tables.datagrams, &self.tables.pages) else {
            return Ok(());
        };
        let (mut datagrams, mut pages, bytes) = (lock(datagrams), lock(pages), &batch.bytes()[..batch.bytes_used()]);
        let (now, tcp_timeout) = (batch.descriptors()[0].timestamp, Timeouts::from(&self.plan.settings).tcp);
        pages.iter_mut().for_each(|pages| pages.set_time(now, tcp_timeout));
        self.fragments.clear();
        self.spill.clear();
        let mut around = Surroundings { plan: &self.plan, batch: bytes, pages: &mut pages, spill: &mut self.spill };
        let [_, start, end] = question_parts(batch.len());
        for index in fragments_among(&self.routes) {
            let mut fragment: Fragment = bytemuck::cast_slice(&questions.first(end)?[start..])[index];
            // No device is trusted with the host's memory.
            let own_end = u64::from(fragment.payload) + u64::from(fragment.payload_len);
            if own_end > bytes.len() as u64 || fragment.offset > u16::MAX.into() {
                (fragment.start, fragment.payload, fragment.payload_len) = (NONE, 0, 0);
            } else if u64::from(fragment.start) > own_end {
                fragment.start = NONE;
            }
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
    fn work(
        &mut self,
        question: &Question,
        is_first: bool,
        batch: &Batch,
        sightings: &[Sighting],
        buffer: &mut [u8],
    ) -> Answered {
        let Self { plan, tables, routes, fragments, spill, .. } = self;
        let (rules, settings) = (plan.streams[question.filter].filter(|_| question.has_texts), &plan.settings);
        let mut streams = rules.and_then(|rules| tables.streams.get(&rules.id)).map(|all| lock(all));
        let volumes = plan.volumes[question.filter].filter(|_| question.is_for_filter);
        let mut counts = volumes.and_then(|id| tables.counts.get(&id)).map(|all| lock(all));
        let (mut flows, mut pages) =
            (tables.flows.as_ref().map(|(_, all)| lock(all)), tables.pages.as_ref().map(|(_, all)| lock(all)));
        let limits = rules.map(|rules| Limits {
            rules,
            flow_pages: settings.memory_per_flow / PAGE,
            resumes: !rules.enforces || settings.past_cap != Fallback::Drop,
            bars_midstream: rules.enforces && settings.drops_midstream,
            tcp_timeout: Timeouts::from(settings).tcp,
        });
        let room = Mutex::new(
            Room::new(buffer, batch.len(), counts.is_some(), limits.is_some()).with_held_size(plan.held_size),
        );
        let sources = Sources { batch: &batch.bytes()[..batch.bytes_used()], spill };
        let port = batch.origin.port;
        let round = Round { question, is_first, port, routes, sightings, fragments, sources, limits, room };

        let (buckets, mut loose) =
            flows.as_deref_mut().map_or((&mut [][..], None), |(buckets, loose)| (buckets.all(), Some(loose)));
        let slots = plan.buckets_per_shard * FLOWS_PER_BUCKET;
        let mut streams = streams.as_deref_mut().map_or(&mut [][..], Array::all).chunks_mut(slots);
        let mut counts = counts.as_deref_mut().map_or(&mut [][..], Array::all).chunks_mut(slots);
        let mut pages = pages.iter_mut().flat_map(|all| all.iter_mut());
        let mut buckets = buckets.chunks_mut(plan.buckets_per_shard);
        let mut openings = tables.connections.as_ref().map(|(_, all)| lock(all));
        let mut openings = openings.as_deref_mut().map_or(&mut [][..], Array::all).chunks_mut(plan.buckets_per_shard);
        let parts = (0..plan.shards).map(|number| {
            let (first, all, timeouts) = (number * plan.buckets_per_shard, plan.buckets, settings.into());
            let table =
                Table { buckets: buckets.next().unwrap_or_default(), first, all, loose: loose.take(), timeouts };
            let (buckets, window) =
                (openings.next().unwrap_or_default(), plan.openings.map_or(0, |rules| rules.window));
            let connections = Connections { buckets, first, all, timeouts, window };
            let (streams, counts) = (streams.next().unwrap_or_default(), counts.next().unwrap_or_default());
            Part { number: number as u8, table, connections, pages: pages.next(), streams, counts }
        });
        // The batch lasts as long as its largest shard, so that goes to the thread which is awake already.
        let (mut waiting, sizes) = (self.shards.iter_mut().zip(parts).collect::<Vec<_>>(), sampled_sizes(routes));
        waiting.sort_unstable_by_key(|(_, part)| sizes[usize::from(part.number)]);
        let (largest, waiting) = (waiting.pop(), Mutex::new(waiting));
        let is_last = AtomicBool::new(true);
        let work =
            |(shard, part): (&mut Shard, Part)| _ = is_last.fetch_and(shard.work(&round, part), Ordering::Relaxed);
        let take_others = || std::iter::from_fn(|| lock(&waiting).pop()).for_each(work);
        let take_all = || {
            largest.into_iter().for_each(work);
            take_others();
        };
        let wanted = (batch.len() / PACKETS_PER_THREAD).min(plan.shards).saturating_sub(1);
        match self.helpers.as_deref().filter(|_| wanted > 0) {
            Some(helpers) => helpers.in_place_scope(|scope| {
                // Waking a thread takes a while, so one of them wakes the rest.
                scope.spawn(|scope| {
                    (1..wanted).for_each(|_| scope.spawn(|_| take_others()));
                    take_others();
                });
                take_all();
            }),
            None => take_all(),
        }
        lock(&round.room).answered(is_last.into_inner())
    }

    /// As [`crate::device::Host::answer`].
    pub fn answer(
        &mut self,
        question: &Question,
        is_first: bool,
        batch: &Batch,
        questions: &mut dyn Questions,
        buffer: &mut [u8],
    ) -> Result<Answered> {
        let [start, end, _] = question_parts(batch.len());
        let mut sightings: &[Sighting] = &[];
        if is_first {
            self.routes.clear();
            self.routes.extend_from_slice(questions.first(batch.len())?);
            if question.joins_fragments {
                self.join_fragments(batch, questions)?;
            }
        }
        if question.tracks_flows {
            sightings = bytemuck::cast_slice(&questions.first(end)?[start..]);
            if is_first {
                self.route_fragments(sightings);
            }
        }
        if question.tracks_flows || question.is_for_filter {
            return Ok(self.work(question, is_first, batch, sightings, buffer));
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

fn sampled_sizes(routes: &[u8]) -> [u32; MOST_SHARDS] {
    let mut sizes = [0; MOST_SHARDS];
    let samples = routes.iter().step_by(29).filter(|ours| **ours != route::NOWHERE);
    samples.for_each(|ours| sizes[usize::from(*ours) % MOST_SHARDS] += 1);
    sizes
}
