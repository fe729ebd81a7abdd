//! Lends each shard its part of a table's stores.

use std::sync::{Mutex, MutexGuard};

use bytemuck::Pod;

use super::array::{Array, Pieces, Sharded};
use super::openings::{self, Connections};
use super::shard::{Counted, Part};
use super::stream::Stream;
use super::table::{Bucket, Table};
use super::tables::Stores;
use super::ways::Timeouts;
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

    pub fn with_table(&self, number: usize, work: impl FnOnce(Table)) {
        let mut flows = locked(&self.flows, number);
        let mut loose = self.stores.flows.as_ref().filter(|_| number == 0).map(|(_, kept)| lock(&kept.1));
        let (first, all, timeouts) = self.share(number);
        work(Table { buckets: elements(&mut flows), first, all, loose: loose.as_deref_mut(), timeouts });
    }

    pub fn with_rest<R>(&self, number: usize, work: impl FnOnce(Part) -> R) -> R {
        let (mut connections, mut streams) = (locked(&self.connections, number), locked(&self.streams, number));
        let mut counts = locked(&self.counts, number);
        let mut hellos = self.stores.hellos.as_ref().and_then(|(_, all)| locked(all, number));
        let mut pages = self.stores.pages.as_ref().and_then(|(_, all)| locked(all, number));
        let ((first, all, timeouts), window) = (self.share(number), self.plan.openings.map_or(0, |rules| rules.window));
        work(Part {
            first_slot: first * FLOWS_PER_BUCKET,
            connections: Connections { buckets: elements(&mut connections), first, all, timeouts, window },
            pages: pages.as_deref_mut(),
            hellos: hellos.as_deref_mut(),
            streams: elements(&mut streams),
            counts: elements(&mut counts),
        })
    }

    /// A shard's first bucket, and what holds for the whole table.
    fn share(&self, number: usize) -> (usize, usize, Timeouts) {
        (number * self.plan.buckets_per_shard, self.plan.buckets, (&self.plan.settings).into())
    }
}
