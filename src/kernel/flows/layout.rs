//! The flow kernels' buffers and settings.

use bytemuck::{Pod, Zeroable};

use super::plan::FlowPlan;
use crate::batch::READ_AHEAD;
use crate::config::Fallback;
use crate::error::Result;
use crate::filter::{Bindings, Chain};
use crate::kernel::buffers::{BufferId, BufferList};
use crate::kernel::launch::Argument;

pub const TRACKED_SIZE: usize = 64;

/// `pks_flow_settings`
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Settings {
    seed: u64,
    buckets: u32,
    buckets_per_shard: u32,
    has_volumes: u32,
    unused: u32,
    drops_midstream: u32,
    drops_past_cap: u32,
}

pub struct FlowLayout {
    pub plans: Vec<FlowPlan>,
    /// Only the shared table's kernels use them.
    buffers: [BufferId; 2],
}

impl FlowLayout {
    /// `None` for a chain that needs none.
    pub fn new(list: &mut BufferList, chain: &Chain, bindings: &Bindings) -> Result<Option<Self>> {
        let Some(first) = chain.links.iter().find(|link| link.asks_host()) else { return Ok(None) };
        let capacity = list.target.capacity;
        let plans = FlowPlan::all(chain, bindings, capacity)?;
        let shared = plans.first().filter(|plan| plan.own().is_none());
        let joined = shared.filter(|_| chain.has_streams()).map(|plan| capacity.bytes + plan.held_size + READ_AHEAD);
        let mut add = |elements: Option<usize>, size| {
            let elements = elements.unwrap_or(0) as u64;
            list.add(list.private_id(), first, "batch_size", Vec::new().into(), elements, size)
                .map(|added| added.buffer)
        };
        let buffers = [add(shared.map(|_| capacity.packets), TRACKED_SIZE)?, add(joined, 1)?];
        Ok(Some(Self { plans, buffers }))
    }

    /// `PKS_FLOW_PARAMETERS`, for one of a filter's kernels.
    pub fn arguments(&self, filter: usize, has_own_table: bool) -> impl Iterator<Item = Argument> {
        let plan = self.plans.iter().find(|plan| plan.serves(filter, has_own_table));
        let settings = plan.map_or(Settings::zeroed(), |plan| Settings {
            seed: plan.seed,
            buckets: plan.buckets as u32,
            buckets_per_shard: plan.buckets_per_shard as u32,
            has_volumes: plan.volumes.get(filter).is_some_and(Option::is_some).into(),
            unused: 0,
            drops_midstream: plan.settings.drops_midstream.into(),
            drops_past_cap: (plan.settings.past_cap == Fallback::Drop).into(),
        });
        let settings = Argument::Scalar(bytemuck::bytes_of(&settings).to_vec());
        [Argument::Answered, Argument::Questions, Argument::Answers, settings]
            .into_iter()
            .chain(self.buffers.map(Argument::Buffer))
    }
}
