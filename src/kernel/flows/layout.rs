//! The flow kernels' buffers and settings, and what the host has to do for them.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

use crate::batch::READ_AHEAD;
use crate::config::{Fallback, Flows};
use crate::error::Result;
use crate::filter::{Binding, Bindings, Chain, FLOWS_PER_BUCKET, FlowUse, Implied, Link};
use crate::kernel::buffers::{BufferId, BufferList};
use crate::kernel::launch::Argument;
use crate::kernel::records::{MOST_SHARDS, answer_parts, question_parts};

pub const TRACKED_SIZE: usize = 64;
/// With less, a shard would have no room for a fast flow's window, or too few flows to be worth a thread.
const LEAST_SHARD_MEMORY: u64 = 16 << 20;
const LEAST_SHARD_BUCKETS: usize = 8;
/// The longest datagram.
const LONGEST_PIECE: usize = 1 << 17;

/// One for the process, as tables outlive chains.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

/// More shards than cores would only scatter each one's reads.
static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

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

/// What the host does for a chain.
#[derive(Clone)]
pub struct FlowPlan {
    pub settings: Flows,
    /// Of the flow table; 0 for a chain that only joins fragments.
    pub buckets: usize,
    /// Each shard has these and an equal part of the held bytes to itself, so shards are worked on side by side.
    pub buckets_per_shard: usize,
    pub shards: usize,
    /// By filter: the id of its counts, if it keeps any.
    pub volumes: Vec<Option<u64>>,
    pub streams: Vec<Option<StreamRules>>,
    /// For the bytes of fragments that are joined in one batch.
    pub spill_size: usize,
    /// For the held bytes that go to the device in one round.
    pub held_size: usize,
    pub question_size: usize,
    pub answer_size: usize,
}

impl FlowPlan {
    /// A shard ends its round once it has this many held bytes for the device. Any one packet's fit beyond that.
    pub const HELD_PER_ROUND: usize = 4 << 20;
}

/// How one filter follows streams.
#[derive(Debug, Clone, Copy)]
pub struct StreamRules {
    /// A later chain's filter with the same id goes on with its streams.
    pub id: u64,
    /// How many bytes it needs on each side of a packet.
    pub reach: u64,
    /// Whether it drops what it cannot vouch for.
    pub enforces: bool,
    /// For one that reads streams in order, how many waiting bytes it gets on each side of a packet; else 0.
    pub most_unread: u64,
}

pub struct FlowLayout {
    pub plan: FlowPlan,
    buffers: [BufferId; 2],
}

impl FlowLayout {
    /// `None` for a chain that needs none.
    pub fn new(list: &mut BufferList, chain: &Chain, bindings: &Bindings) -> Result<Option<Self>> {
        let Some(first) = chain.first_with(|uses| uses.fragments) else { return Ok(None) };
        let (settings, capacity, has_streams) = (chain.flows, list.target.capacity, chain.has_streams());
        let id = |link: &Link, binding: &Binding, of| link.definition.implied(of).map(|at| binding.values[at].id);
        let (mut volumes, mut streams) = (Vec::new(), Vec::new());
        for (link, binding) in chain.links.iter().zip(&bindings.0) {
            let (reach, enforces) = (link.reach(binding, &settings)?.into(), link.drops_matches());
            // The segment that reaches the cap may pass it.
            let most_unread =
                if link.definition.reads_stream { settings.memory_per_flow + LONGEST_PIECE as u64 } else { 0 };
            streams.push(id(link, binding, Implied::Streams).map(|id| StreamRules {
                id,
                reach,
                enforces,
                most_unread,
            }));
            volumes.push(id(link, binding, Implied::Volumes));
        }

        let has_flows = chain.first_with(FlowUse::has_flows).is_some();
        let buckets = if has_flows { settings.size.div_ceil(FLOWS_PER_BUCKET) } else { 0 };
        let by_memory = if has_streams { (settings.memory / LEAST_SHARD_MEMORY) as usize } else { MOST_SHARDS };
        let buckets_per_shard = buckets.div_ceil(by_memory.clamp(1, MOST_SHARDS.min(*CORES))).max(LEAST_SHARD_BUCKETS);
        let widest = streams.iter().flatten().map(|rules| rules.reach.max(rules.most_unread) as usize).max();
        let held_size =
            widest.map_or(0, |side| FlowPlan::HELD_PER_ROUND + 2 * side + capacity.bytes.max(LONGEST_PIECE));
        let has_volumes = volumes.iter().any(Option::is_some);
        let plan = FlowPlan {
            settings,
            buckets,
            buckets_per_shard,
            shards: buckets.div_ceil(buckets_per_shard).max(1),
            volumes,
            streams,
            spill_size: (3 * capacity.bytes + (2 << 20)).min(64 << 20),
            held_size,
            question_size: question_parts(capacity.packets)[2],
            answer_size: answer_parts(capacity.packets, has_volumes, has_streams)[2] + held_size + READ_AHEAD,
        };

        let joined_size = if has_streams { capacity.bytes + held_size + READ_AHEAD } else { 0 };
        let mut add = |elements: usize, size| {
            let added = list.add(
                list.private_id(),
                &chain.links[first],
                "batch_size",
                Vec::new().into(),
                elements as u64,
                size,
            );
            added.map(|added| added.buffer)
        };
        Ok(Some(Self { plan, buffers: [add(capacity.packets, TRACKED_SIZE)?, add(joined_size, 1)?] }))
    }

    /// `PKS_FLOW_PARAMETERS`, for one filter's kernels.
    pub fn arguments(&self, filter: usize) -> impl Iterator<Item = Argument> {
        let settings = Settings {
            seed: *SEED,
            buckets: self.plan.buckets as u32,
            buckets_per_shard: self.plan.buckets_per_shard as u32,
            has_volumes: self.plan.volumes[filter].is_some().into(),
            unused: 0,
            drops_midstream: self.plan.settings.drops_midstream.into(),
            drops_past_cap: (self.plan.settings.past_cap == Fallback::Drop).into(),
        };
        let settings = Argument::Scalar(bytemuck::bytes_of(&settings).to_vec());
        [Argument::Answered, Argument::Questions, Argument::Answers, settings]
            .into_iter()
            .chain(self.buffers.map(Argument::Buffer))
    }
}
