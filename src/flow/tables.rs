//! What the host remembers of flows, and hands from one chain to the next.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::array::Array;
use super::datagrams::Datagrams;
use super::pages::Pages;
use super::shard::Counted;
use super::stream::Stream;
use super::table::Bucket;
use crate::error::Result;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::FlowPlan;

type Shared<T> = Arc<Mutex<T>>;
/// With the sizes that it was made for.
type Kept<K, T> = Option<(K, Shared<T>)>;

/// For one device. Each part goes to the next chain that has a use for it as it is.
#[derive(Default, Clone)]
pub struct Tables {
    /// Datagrams point into the pages, and so go with them.
    pub(super) datagrams: Kept<(usize, u64, usize), Datagrams>,
    pub(super) flows: Kept<usize, (Array<Bucket>, u32)>,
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
