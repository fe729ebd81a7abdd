//! Answers a device's questions about flows, with tables that outlast the chain.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::answers::{Answers, Room};
use super::array::Array;
use super::datagrams::{Datagrams, Surroundings};
use super::pages::{PAGE, Pages};
use super::shard::{Counted, Keyed, Part, Round, Shard};
use super::stream::{Limits, Stream};
use super::table::{Bucket, Table, flow_key};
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

type Shared<T> = Arc<Mutex<T>>;
/// With the sizes that it was made for.
type Kept<K, T> = Option<(K, Shared<T>)>;

/// What the host remembers for one device. Each part goes to the next chain that has a use for it as it is.
#[derive(Default, Clone)]
pub struct Tables {
    /// Datagrams point into the pages, and so go with them.
    datagrams: Kept<(usize, u64, usize), Datagrams>,
    flows: Kept<usize, (Array<Bucket>, u32)>,
    pages: Kept<(u64, usize), Vec<Pages>>,
    /// By id.
    streams: HashMap<u64, Shared<Array<[Stream; 2]>>>,
    counts: HashMap<u64, Shared<Array<Counted>>>,
}

fn keep_or_make<K: PartialEq, T>(earlier: &Kept<K, T>, key: K, make: impl FnOnce() -> Result<T>) -> Result<Kept<K, T>> {
    match earlier {
        Some((theirs, kept)) if *theirs == key => Ok(Some((key, Arc::clone(kept)))),
        _ => Ok(Some((key, Arc::new(Mutex::new(make()?))))),
    }
}

fn by_slot<T: Pod>(
    earlier: &HashMap<u64, Shared<Array<T>>>,
    ids: impl Iterator<Item = u64>,
    plan: &FlowPlan,
) -> Result<HashMap<u64, Shared<Array<T>>>> {
    let make = || Array::new(plan.buckets * FLOWS_PER_BUCKET, "size").map(|array| Arc::new(Mutex::new(array)));
    ids.map(|id| Ok((id, earlier.get(&id).cloned().map_or_else(make, Ok)?))).collect()
}

impl Tables {
    /// Only one of the chains that share a part may judge at a time.
    pub fn new(plan: &FlowPlan, earlier: &Self) -> Result<Self> {
        let (memory, datagram_buckets) = (plan.settings.memory, Datagrams::buckets_for(plan));
        let streams = by_slot(&earlier.streams, plan.streams.iter().flatten().map(|rules| rules.id), plan)?;
        let holding_shards = if streams.is_empty() { 0 } else { plan.shards };
        let pages = || (0..holding_shards).map(|_| Pages::new(memory as usize / plan.shards)).collect();
        Ok(Self {
            datagrams: keep_or_make(&earlier.datagrams, (datagram_buckets, memory, holding_shards), || {
                Datagrams::new(datagram_buckets)
            })?,
            flows: keep_or_make(&earlier.flows, plan.buckets, || Ok((Array::new(plan.buckets, "size")?, 0)))?,
            pages: keep_or_make(&earlier.pages, (memory, holding_shards), pages)?,
            counts: by_slot(&earlier.counts, plan.volumes.iter().flatten().copied(), plan)?,
            streams,
        })
    }
}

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
            let fragment: Fragment = bytemuck::cast_slice(&questions.first(end)?[start..])[index];
            let own_end = u64::from(fragment.payload) + u64::from(fragment.payload_len);
            if own_end > bytes.len() as u64
                || (fragment.start > own_end as u32 && fragment.start != NONE)
                || fragment.offset > 0xffff
            {
                return Err(Error::failed("the device has reported an impossible fragment"));
            }
            self.fragments.push((
                datagrams.join(index as u32, batch.descriptors()[index].timestamp, &fragment, &mut around),
                0,
                0,
            ));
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
        // What is left is for packets that no shard would answer for, such as those that a filter has made fragments of.
        if let Some(first) = self
            .routes
            .iter()
            .position(|ours| *ours != route::NOWHERE && usize::from(ours & !route::SEEN) >= self.plan.shards)
        {
            let is_stray =
                |ours: &&mut u8| **ours != route::NOWHERE && usize::from(**ours & !route::SEEN) >= self.plan.shards;
            self.routes[first..].iter_mut().filter(is_stray).for_each(|ours| *ours &= route::SEEN);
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
        let own = |id: Option<u64>| id.filter(|_| question.is_for_filter);
        let (rules, settings) = (plan.streams[question.filter].filter(|_| question.has_texts), &plan.settings);
        let mut streams = own(rules.map(|rules| rules.id)).and_then(|id| tables.streams.get(&id)).map(|all| lock(all));
        let mut counts = own(plan.volumes[question.filter]).and_then(|id| tables.counts.get(&id)).map(|all| lock(all));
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
            while let Some((shard, part)) = {
                let next = lock(&waiting).pop();
                next
            } {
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
