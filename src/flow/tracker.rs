//! Answers a device's questions about flows.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::answers::{Answers, Room};
use super::array::Array;
use super::datagrams::Surroundings;
use super::pages::PAGE;
use super::shard::{Keyed, Part, Round, Shard};
use super::stream::Limits;
use super::table::{Table, flow_key};
use super::tables::Tables;
use super::tracked::Sources;
use super::ways::{Timeouts, bucket_of};
use crate::batch::Batch;
use crate::config::Fallback;
use crate::device::{Answered, Host, Questions};
use crate::error::{Error, Result};
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::records::{Fragment, NONE, Sighting, flag, question_parts, route};
use crate::kernel::{FlowPlan, Question};
use crate::process::lock;

/// Fewer packets than this do not pay for waking another thread.
const PACKETS_PER_THREAD: usize = 2048;

pub struct Tracker {
    plan: FlowPlan,
    tables: Tables,
    /// They work beside the thread that asks.
    helpers: Option<ThreadPool>,
    shards: Vec<Shard>,
    /// These three are the present batch's.
    routes: Vec<u8>,
    fragments: Vec<Keyed>,
    spill: Vec<u8>,
}

impl Tracker {
    pub fn new(plan: FlowPlan, tables: Tables) -> Result<Self> {
        let helpers = plan.shards - 1;
        let pool = || ThreadPoolBuilder::new().num_threads(helpers).thread_name(|_| "flows".into()).build();
        let helpers = (helpers > 0).then(pool).transpose();
        let helpers = helpers.map_err(|error| Error::failed(format!("cannot start the flows' threads: {error}")))?;
        let (shards, (routes, fragments, spill)) =
            ((0..plan.shards).map(|_| Shard::default()).collect(), Default::default());
        Ok(Self { plan, tables, helpers, shards, routes, fragments, spill })
    }

    fn join_fragments(&mut self, batch: &Batch, questions: &mut dyn Questions) -> Result<()> {
        let (Some((_, datagrams)), Some((_, pages))) = (&self.tables.datagrams, &self.tables.pages) else {
            return Ok(());
        };
        let (mut datagrams, mut pages, bytes) = (lock(datagrams), lock(pages), &batch.bytes()[..batch.bytes_used()]);
        let (now, tcp_timeout) = (batch.descriptors()[0].timestamp, Timeouts::from(&self.plan.settings).tcp);
        pages.iter_mut().for_each(|pages| pages.begin_batch(now, tcp_timeout));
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
        });
        let room = Mutex::new(
            Room::new(buffer, batch.len(), counts.is_some(), limits.is_some()).with_held_size(plan.held_size),
        );
        let sources = Sources { batch: &batch.bytes()[..batch.bytes_used()], spill };
        let round = Round { question, is_first, batch, routes, sightings, fragments, sources, limits, room };

        let (buckets, mut loose) =
            flows.as_deref_mut().map_or((&mut [][..], None), |(buckets, loose)| (buckets.all(), Some(loose)));
        let slots = plan.buckets_per_shard * FLOWS_PER_BUCKET;
        let mut streams = streams.as_deref_mut().map_or(&mut [][..], Array::all).chunks_mut(slots);
        let mut counts = counts.as_deref_mut().map_or(&mut [][..], Array::all).chunks_mut(slots);
        let mut pages = pages.iter_mut().flat_map(|all| all.iter_mut());
        let parts = buckets.chunks_mut(plan.buckets_per_shard).enumerate().map(|(number, buckets)| {
            let (first, timeouts) = (number * plan.buckets_per_shard, settings.into());
            let table = Table { buckets, first, all: plan.buckets, loose: loose.take(), timeouts };
            let (streams, counts) = (streams.next().unwrap_or_default(), counts.next().unwrap_or_default());
            Part { number: number as u8, table, pages: pages.next(), streams, counts }
        });
        let waiting = Mutex::new(self.shards.iter_mut().zip(parts).collect::<Vec<_>>());
        let is_last = AtomicBool::new(true);
        let work = || {
            for (shard, part) in std::iter::from_fn(|| lock(&waiting).pop()) {
                is_last.fetch_and(shard.work(&round, part), Ordering::Relaxed);
            }
        };
        match self.helpers.as_ref().filter(|_| batch.len() >= 2 * PACKETS_PER_THREAD) {
            Some(helpers) => helpers.in_place_scope(|scope| {
                let wanted = (batch.len() / PACKETS_PER_THREAD - 1).min(helpers.current_num_threads());
                (0..wanted).for_each(|_| scope.spawn(|_| work()));
                work();
            }),
            None => work(),
        }
        lock(&round.room).answered(is_last.into_inner())
    }
}

fn fragments_among(routes: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(route::FRAGMENT, route::FRAGMENT | route::SEEN, routes)
}

impl Host for Tracker {
    fn answer(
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
            if question.tracks_flows {
                sightings = bytemuck::cast_slice(&questions.first(end)?[start..]);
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
