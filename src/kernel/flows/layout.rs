//! The flow kernels' buffers and settings. The headers check these sizes as they compile.

use std::hash::{BuildHasher, RandomState};

use bytemuck::{Pod, Zeroable};

use crate::config::{Fallback, LONGEST_MATCH};
use crate::error::Result;
use crate::filter::{Bindings, Chain, FLOWS_PER_BUCKET, FlowUse, Link};
use crate::kernel::buffers::{BufferId, BufferList};
use crate::kernel::launch::{Argument, Rounds};

pub const GLOBALS_SIZE: usize = 48;
pub const TRACKED_SIZE: usize = 136;
const WAYS_SIZE: usize = 16 * FLOWS_PER_BUCKET + 16;
pub const DATAGRAM_BUCKET_SIZE: usize = WAYS_SIZE + 40 * FLOWS_PER_BUCKET;
pub const FLOW_BUCKET_SIZE: usize = WAYS_SIZE + 48 * FLOWS_PER_BUCKET;
const PAGE: usize = 512;
pub const PAGE_BUCKET_SIZE: usize = 16 * (16 + PAGE / 8 + PAGE);
/// The most that a joined text takes beyond its bytes: to align it, and for loads that pass its end.
pub const TEXT_PADDING: usize = 128;

/// `pks_flow_settings`
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Settings {
    timeout: u64,
    tcp_timeout: u64,
    flow_buckets: u32,
    datagram_buckets: u32,
    page_buckets: u32,
    flow_pages: u32,
    reach: u32,
    own_reach: u32,
    spill_size: u32,
    round_size: u32,
    drops_midstream: u32,
    drops_past_cap: u32,
}

pub struct FlowTables {
    /// In the order of `PKS_FLOW_PARAMETERS`.
    buffers: Vec<BufferId>,
    settings: Settings,
    /// By filter.
    reaches: Vec<u32>,
}

impl FlowTables {
    /// `None` for a chain that needs none.
    pub fn new(list: &mut BufferList, chain: &Chain, bindings: &Bindings) -> Result<Option<Self>> {
        let Some(first) = chain.first_with(|uses| uses.fragments) else { return Ok(None) };
        let (table, capacity) = (&chain.flows, list.target.capacity);
        let reach = |(link, binding): (&Link, _)| link.reach(binding, table);
        let reaches: Vec<u32> = chain.links.iter().zip(&bindings.0).map(reach).collect::<Result<_>>()?;
        let for_streams = |amount: usize| if chain.has_streams() { amount } else { 0 };
        let has_flows = chain.first_with(FlowUse::has_flows).is_some();
        let flow_buckets = if has_flows { table.size.div_ceil(FLOWS_PER_BUCKET) } else { 0 };
        let datagram_buckets = (table.size / 16).max(4096) / FLOWS_PER_BUCKET;
        let page_buckets = for_streams(table.memory as usize / PAGE_BUCKET_SIZE);
        let batch_size = capacity.bytes.next_multiple_of(TEXT_PADDING);
        let spill_size = (3 * batch_size + (2 << 20)).min(64 << 20);
        let round_size = spill_size + batch_size + (16 << 20);
        // The last text of a round starts within it.
        let longest_text = batch_size + 2 * (LONGEST_MATCH as usize + TEXT_PADDING);

        let seed = RandomState::new().hash_one(0).to_le_bytes();
        let shapes: [(&str, &[u8], usize, usize); 6] = [
            ("the flow table", &seed, 1, GLOBALS_SIZE),
            ("[flows] size", &[], datagram_buckets, DATAGRAM_BUCKET_SIZE),
            ("[flows] size", &[], (flow_buckets + 1) * FLOWS_PER_BUCKET, FLOW_BUCKET_SIZE.div_ceil(FLOWS_PER_BUCKET)),
            ("[flows] memory, in KiB", &[], (page_buckets * PAGE_BUCKET_SIZE).div_ceil(1024), 1024),
            ("batch_size", &[], capacity.packets, TRACKED_SIZE),
            ("batch_size", &[], for_streams(spill_size + round_size + longest_text), 1),
        ];
        let add = |(index, (name, initial, elements, size)): (usize, (_, &[u8], usize, usize))| {
            let id = BufferId::FlowTable { index, size: elements * size };
            list.add(id, &chain.links[first], name, initial.to_vec().into(), elements as u64, size).map(|_| id)
        };
        let buffers = shapes.into_iter().enumerate().map(add).collect::<Result<_>>()?;
        let settings = Settings {
            timeout: table.timeout.as_nanos() as u64,
            tcp_timeout: table.tcp_timeout.as_nanos() as u64,
            flow_buckets: flow_buckets as u32,
            datagram_buckets: datagram_buckets as u32,
            page_buckets: page_buckets as u32,
            flow_pages: (table.memory_per_flow / PAGE as u64) as u32,
            reach: reaches.iter().copied().max().unwrap_or(0),
            own_reach: 0,
            spill_size: spill_size as u32,
            round_size: round_size as u32,
            drops_midstream: table.drops_midstream.into(),
            drops_past_cap: (table.past_cap == Fallback::Drop).into(),
        };
        Ok(Some(Self { buffers, settings, reaches }))
    }

    /// `PKS_FLOW_PARAMETERS`, for one filter's kernels.
    pub fn arguments(&self, filter: usize) -> impl Iterator<Item = Argument> {
        let settings = Settings { own_reach: self.reaches[filter], ..self.settings };
        let scalars = [Argument::Round, Argument::Scalar(bytemuck::bytes_of(&settings).to_vec())];
        scalars.into_iter().chain(self.buffers.iter().copied().map(Argument::Buffer))
    }

    pub fn rounds(&self, filter: usize) -> Rounds {
        let Settings { spill_size, round_size, .. } = self.settings;
        let per_packet = 2 * self.reaches[filter] as usize + TEXT_PADDING;
        Rounds { per_packet, per_batch: spill_size as usize, room: round_size as usize }
    }
}
