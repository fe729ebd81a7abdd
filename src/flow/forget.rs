//! Ends one flow in every table, or all of them.

use super::parts::Parts;
use super::table::flow_key;
use super::tables::Tables;
use super::ways::{bucket_of, mix};
use crate::error::Result;
use crate::process::lock;
use crate::signatures::Ends;

/// As `pks_sight` in `ask.h`.
fn key_of(ends: &Ends, seed: u64) -> u64 {
    let seed = seed.wrapping_add(if ends.is_v6 { 6 } else { 4 });
    let hash = |address: u128| mix(if ends.is_v6 { mix(seed, (address >> 64) as u64) } else { seed }, address as u64);
    flow_key(ends.addresses.map(hash), ends.ports, ends.protocol).0
}

impl Tables {
    /// Between batches.
    pub fn clear(&self) {
        for stores in self.0.values() {
            stores.datagrams.iter().for_each(|(_, ours)| lock(ours).clear());
            for (table, generation) in stores.flows.iter().map(|(_, flows)| &**flows) {
                table.clear();
                *lock(generation) = 0;
            }
            stores.connections.iter().for_each(|(_, ours)| ours.clear());
            stores.pages.iter().flat_map(|(_, all)| all.iter()).for_each(|ours| lock(ours).clear());
            stores.hellos.iter().flat_map(|(_, all)| all.iter()).for_each(|ours| *lock(ours) = Default::default());
            stores.streams.values().for_each(|ours| ours.clear());
            stores.counts.values().for_each(|ours| ours.clear());
            stores.stage.iter().for_each(|stage| stage.memory.clear());
        }
    }

    /// Between batches.
    pub fn forget(&self, ends: &Ends) -> Result<()> {
        for stores in self.0.values().filter(|stores| stores.plan.buckets > 0) {
            let (plan, key) = (&stores.plan, key_of(ends, stores.plan.seed));
            let (shard, parts) =
                (bucket_of(key, plan.buckets) / plan.buckets_per_shard, Parts::new(plan, stores, None, None)?);
            parts.with_table(shard, |mut table| table.forget(key));
            parts.with_rest(shard, |mut part| part.connections.forget(key));
            stores.stage.iter().for_each(|stage| stage.memory.forget(shard, key));
        }
        Ok(())
    }
}
