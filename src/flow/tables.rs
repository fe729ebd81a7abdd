//! What the host remembers of flows, and hands from one chain to the next.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::array::Array;
use super::datagrams::Datagrams;
use super::openings;
use super::pages::Pages;
use super::shard::Counted;
use super::stream::Stream;
use super::table::Bucket;
use crate::error::Result;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::FlowPlan;

const SIZE_KEY: &str = "size under [flows]";

type Shared<T> = Arc<Mutex<T>>;
/// With the sizes that it was made for.
type Kept<K, T> = Option<(K, Shared<T>)>;

/// For one device: the shared table, and by id those of the filters that read openings.
#[derive(Default, Clone)]
pub struct Tables(HashMap<Option<u64>, Parts>);

/// Each part goes to the next chain that has a use for it as it is.
#[derive(Default, Clone)]
pub(super) struct Parts {
    /// Datagrams point into the pages, and so go with them.
    pub(super) datagrams: Kept<(usize, u64, usize), Datagrams>,
    pub(super) flows: Kept<usize, (Array<Bucket>, u32)>,
    pub(super) connections: Kept<usize, Array<openings::Bucket>>,
    pub(super) pages: Kept<(u64, usize), Vec<Pages>>,
    /// By id.
    pub(super) streams: HashMap<u64, Shared<Array<[Stream; 2]>>>,
    pub(super) counts: HashMap<u64, Shared<Array<Counted>>>,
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
    let make = || Array::new(plan.buckets * FLOWS_PER_BUCKET, SIZE_KEY).map(|array| Arc::new(Mutex::new(array)));
    ids.map(|id| Ok((id, earlier.get(&id).cloned().map_or_else(make, Ok)?))).collect()
}

fn id_of(plan: &FlowPlan) -> Option<u64> {
    plan.openings.map(|rules| rules.id)
}

impl Tables {
    /// Only one of the chains that share a part may judge at a time.
    pub fn new(plans: &[FlowPlan], earlier: &Self) -> Result<Self> {
        let table = |plan| Ok((id_of(plan), Parts::new(plan, &earlier.parts(plan))?));
        plans.iter().map(table).collect::<Result<_>>().map(Self)
    }

    pub(super) fn parts(&self, plan: &FlowPlan) -> Parts {
        self.0.get(&id_of(plan)).cloned().unwrap_or_default()
    }
}

impl Parts {
    fn new(plan: &FlowPlan, earlier: &Self) -> Result<Self> {
        let (memory, datagram_buckets) = (plan.settings.memory, Datagrams::buckets_for(plan));
        let (size_key, memory_key) = match plan.openings {
            Some(_) => ("the argument flows", "the argument total_bytes"),
            None => (SIZE_KEY, "memory under [flows]"),
        };
        let holding_shards = if plan.streams.iter().any(Option::is_some) { plan.shards } else { 0 };
        let pages = || (0..holding_shards).map(|_| Pages::new(memory as usize / plan.shards, memory_key)).collect();
        let mut parts = Self {
            datagrams: keep_or_make(&earlier.datagrams, (datagram_buckets, memory, holding_shards), || {
                Datagrams::new(datagram_buckets, size_key)
            })?,
            pages: keep_or_make(&earlier.pages, (memory, holding_shards), pages)?,
            ..Self::default()
        };
        if plan.openings.is_some() {
            parts.connections =
                keep_or_make(&earlier.connections, plan.buckets, || Array::new(plan.buckets, size_key))?;
        } else {
            parts.flows = keep_or_make(&earlier.flows, plan.buckets, || Ok((Array::new(plan.buckets, size_key)?, 0)))?;
            parts.counts = by_slot(&earlier.counts, plan.volumes.iter().flatten().copied(), plan)?;
            parts.streams = by_slot(&earlier.streams, plan.streams.iter().flatten().map(|rules| rules.id), plan)?;
        }
        Ok(parts)
    }
}
