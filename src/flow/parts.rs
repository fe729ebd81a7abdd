//! Lends each shard its part of a table's stores.

use std::sync::{Mutex, MutexGuard};

use bytemuck::Pod;

use super::array::{Array, Pieces, Sharded};
use super::openings::{self, Connections};
use super::shard::{Counted, Part};
use super::stream::Stream;
use super::table::{Bucket, Table};
use super::tables::Stores;
use crate::error::Result;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::FlowPlan;
use crate::process::lock;

/// What one question needs.
pub struct Parts<'a> {
    plan: &'a FlowPlan,
    stores: &'a Stores,
    flows: Pieces<Bucket>,
    connections: Pieces<openings::Bucket>,
    streams: Pieces<[Stream; 2]>,
    counts: Pieces<Counted>,
}

fn pieces<T: Pod>(whole: Option<&Sharded<T>>, len: usize) -> Result<Pieces<T>> {
    whole.map_or_else(|| Ok(Pieces::default()), |whole| whole.pieces(len))
}

fn locked<T>(all: &[Mutex<T>], number: usize) -> Option<MutexGuard<'_, T>> {
    all.get(number).map(lock)
}

fn elements<'a, T: Pod>(array: &'a mut Option<MutexGuard<Array<T>>>) -> &'a mut [T] {
    array.as_deref_mut().map_or(&mut [], Array::all)
}

impl<'a> Parts<'a> {
    /// The ids are those of the filter's streams and counts, where the question is about them.
    pub fn new(plan: &'a FlowPlan, stores: &'a Stores, streams: Option<u64>, counts: Option<u64>) -> Result<Self> {
        let (buckets, slots) = (plan.buckets_per_shard, plan.buckets_per_shard * FLOWS_PER_BUCKET);
        Ok(Self {
            plan,
            stores,
            flows: pieces(stores.flows.as_ref().map(|(_, kept)| &kept.0), buckets)?,
            connections: pieces(stores.connections.as_ref().map(|(_, kept)| &**kept), buckets)?,
            streams: pieces(streams.and_then(|id| stores.streams.get(&id)).map(|kept| &**kept), slots)?,
            counts: pieces(counts.and_then(|id| stores.counts.get(&id)).map(|kept| &**kept), slots)?,
        })
    }

    pub fn with<R>(&self, number: usize, work: impl FnOnce(Part) -> R) -> R {
        let Self { plan, stores, .. } = self;
        let (mut flows, mut connections) = (locked(&self.flows, number), locked(&self.connections, number));
        let (mut streams, mut counts) = (locked(&self.streams, number), locked(&self.counts, number));
        let mut pages = stores.pages.as_ref().and_then(|(_, all)| locked(all, number));
        let mut loose = stores.flows.as_ref().filter(|_| number == 0).map(|(_, kept)| lock(&kept.1));
        let (first, all, timeouts) = (number * plan.buckets_per_shard, plan.buckets, (&plan.settings).into());
        let window = plan.openings.map_or(0, |rules| rules.window);
        work(Part {
            number: number as u8,
            table: Table { buckets: elements(&mut flows), first, all, loose: loose.as_deref_mut(), timeouts },
            connections: Connections { buckets: elements(&mut connections), first, all, timeouts, window },
            pages: pages.as_deref_mut(),
            streams: elements(&mut streams),
            counts: elements(&mut counts),
        })
    }
}
