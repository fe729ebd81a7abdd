//! Ends one flow in every table, for `ctl flows forget`.

use super::parts::Parts;
use super::table::flow_key;
use super::tables::Tables;
use super::ways::{bucket_of, mix};
use crate::error::Result;
use crate::signatures::Ends;

/// As `pks_sight` in `ask.h`.
fn key_of(ends: &Ends, seed: u64) -> u64 {
    let seed = seed.wrapping_add(if ends.is_v6 { 6 } else { 4 });
    let hash = |address: u128| mix(if ends.is_v6 { mix(seed, (address >> 64) as u64) } else { seed }, address as u64);
    flow_key(ends.addresses.map(hash), ends.ports, ends.protocol).0
}

impl Tables {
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
