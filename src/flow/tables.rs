//! What the host remembers of flows, and hands from one chain to the next.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::array::{Sharded, refuse_beyond_machine};
use super::crew::Crew;
use super::datagrams::Datagrams;
use super::openings;
use super::pages::Pages;
use super::shard::Counted;
use super::stream::Stream;
use super::table::Bucket;
use crate::error::Result;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::{FlowPlan, StagePlan};
use crate::signatures::Memory;

const SIZE_KEY: &str = "size under [flows]";
/// Fragments have one part in so many of the memory for held bytes.
const FRAGMENTS_SHARE: usize = 8;
const STAGE_PACKETS_PER_THREAD: usize = 256;

/// With the sizes that it was made for.
type Kept<K, T> = Option<(K, Arc<T>)>;
type ById<T> = HashMap<u64, Arc<Sharded<T>>>;

/// For one device: the shared table, and by id those of the filters that have their own.
#[derive(Default, Clone)]
pub struct Tables(pub(super) HashMap<Option<u64>, Stores>);

/// One table's. Each goes to the next chain that has a use for it as it is.
#[derive(Default, Clone)]
pub(super) struct Stores {
    pub plan: Arc<FlowPlan>,
    pub datagrams: Kept<(usize, usize), Mutex<Datagrams>>,
    /// With the latest generation of the slot for packets that have no flow.
    pub flows: Kept<usize, (Sharded<Bucket>, Mutex<u32>)>,
    pub connections: Kept<usize, Sharded<openings::Bucket>>,
    /// By shard.
    pub pages: Kept<(usize, usize), Vec<Mutex<Pages>>>,
    pub hellos: Kept<usize, Vec<Mutex<openings::Hellos>>>,
    pub streams: ById<[Stream; 2]>,
    pub counts: ById<Counted>,
    pub stage: Option<Staged>,
}

#[derive(Clone)]
pub struct Staged {
    pub plan: Arc<StagePlan>,
    pub memory: Arc<Memory>,
    pub(super) crew: Arc<Crew>,
}

fn keep_or_make<K: PartialEq, T>(earlier: &Kept<K, T>, key: K, make: impl FnOnce() -> Result<T>) -> Result<Kept<K, T>> {
    match earlier {
        Some((theirs, kept)) if *theirs == key => Ok(Some((key, Arc::clone(kept)))),
        _ => Ok(Some((key, Arc::new(make()?)))),
    }
}

fn by_slot<T: Pod>(earlier: &ById<T>, ids: impl Iterator<Item = u64>, plan: &FlowPlan) -> Result<ById<T>> {
    let [slots, per_shard] = [plan.buckets, plan.buckets_per_shard].map(|buckets| buckets * FLOWS_PER_BUCKET);
    let make = || Sharded::new(slots, per_shard, SIZE_KEY).map(Arc::new);
    ids.map(|id| Ok((id, earlier.get(&id).cloned().map_or_else(make, Ok)?))).collect()
}

fn id_of(plan: &FlowPlan) -> Option<u64> {
    plan.own().map(|(_, id)| id)
}

impl Tables {
    /// Only one of the chains that share a store may judge at a time.
    pub fn new(plans: &[FlowPlan], earlier: &Self) -> Result<Self> {
        let table = |plan| Ok((id_of(plan), Stores::new(plan, &earlier.stores(plan))?));
        plans.iter().map(table).collect::<Result<_>>().map(Self)
    }

    /// For a filter that has one.
    pub fn stage(&self, filter: usize) -> Option<&Staged> {
        self.0.values().flat_map(|stores| &stores.stage).find(|stage| stage.plan.filter == filter)
    }

    pub(super) fn stores(&self, plan: &FlowPlan) -> Stores {
        self.0.get(&id_of(plan)).cloned().unwrap_or_default()
    }
}

impl Stores {
    fn new(plan: &FlowPlan, earlier: &Self) -> Result<Self> {
        let (size_key, memory_key) = match plan.openings {
            Some(_) => ("the argument flows", "the argument total_bytes"),
            None => (SIZE_KEY, "memory under [flows]"),
        };
        let (holds_bytes, buckets) = (plan.streams.iter().any(Option::is_some) || plan.stage.is_some(), plan.buckets);
        let memory = if holds_bytes { plan.settings.memory as usize } else { 0 };
        if earlier.datagrams.as_ref().is_none_or(|((_, theirs), _)| *theirs != memory) {
            refuse_beyond_machine(memory, memory_key)?;
        }
        let (for_fragments, datagram_buckets) = (memory / FRAGMENTS_SHARE, Datagrams::buckets_for(plan));
        let datagrams = || {
            let pages = holds_bytes.then(|| Pages::new(for_fragments, memory_key)).transpose()?;
            Datagrams::new(datagram_buckets, size_key, pages).map(Mutex::new)
        };
        let shards_pages = |_| Pages::new((memory - for_fragments) / plan.shards, memory_key).map(Mutex::new);
        let pages = || (0..plan.shards).filter(|_| holds_bytes && plan.stage.is_none()).map(shards_pages).collect();
        let mut stores = Self {
            plan: Arc::new(plan.clone()),
            datagrams: keep_or_make(&earlier.datagrams, (datagram_buckets, memory), datagrams)?,
            pages: keep_or_make(&earlier.pages, (memory, plan.shards), pages)?,
            ..Self::default()
        };
        if let Some(stage) = &plan.stage {
            let kept = earlier.stage.as_ref().map(|kept| &kept.memory).filter(|kept| kept.shards() == plan.shards);
            let memory = kept.cloned().unwrap_or_else(|| Arc::new(Memory::new(plan.shards)));
            let crew = Arc::new(Crew::new(plan.shards, STAGE_PACKETS_PER_THREAD));
            stores.stage = Some(Staged { plan: Arc::clone(stage), memory, crew });
        } else if plan.openings.is_some() {
            let connections = || Sharded::new(buckets, plan.buckets_per_shard, size_key);
            stores.connections = keep_or_make(&earlier.connections, buckets, connections)?;
            if plan.openings.is_some_and(|rules| rules.gathers_hellos) {
                let hellos = || Ok((0..plan.shards).map(|_| Mutex::default()).collect());
                stores.hellos = keep_or_make(&earlier.hellos, plan.shards, hellos)?;
            }
        } else {
            let flows = || Ok((Sharded::new(buckets, plan.buckets_per_shard, size_key)?, Mutex::new(0)));
            stores.flows = keep_or_make(&earlier.flows, buckets, flows)?;
            stores.counts = by_slot(&earlier.counts, plan.volumes.iter().flatten().copied(), plan)?;
            stores.streams = by_slot(&earlier.streams, plan.streams.iter().flatten().map(|rules| rules.id), plan)?;
        }
        Ok(stores)
    }
}
