//! What the host has to do for a chain's flows.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use crate::batch::{Capacity, READ_AHEAD};
use crate::config::{Fallback, Flows};
use crate::error::Result;
use crate::filter::records::OPENINGS_PER_BUCKET;
use crate::filter::{Binding, Bindings, Bound, Chain, FLOWS_PER_BUCKET, FlowUse, Implied, Link};
use crate::kernel::records::{MOST_SHARDS, answer_parts, question_parts, stage_parts};
use crate::signatures::RuleSet;

/// With less, a shard would have no room for a fast flow's window, or too few flows to be worth a thread.
const LEAST_SHARD_MEMORY: u64 = 16 << 20;
const LEAST_STAGE_SHARD_MEMORY: u64 = 8 << 20;
const LEAST_OPENINGS_SHARD_MEMORY: u64 = 2 << 20;
const LEAST_SHARD_BUCKETS: usize = 8;
const HELLO_WINDOW: u64 = 32 << 10;
/// The longest datagram.
const LONGEST_PIECE: usize = 1 << 17;

/// One for the process, as tables outlive chains. The first call may give that of the process that they come from.
pub fn flow_seed(inherited: Option<u64>) -> u64 {
    static SEED: OnceLock<u64> = OnceLock::new();
    *SEED.get_or_init(|| inherited.unwrap_or_else(|| RandomState::new().hash_one(0)))
}

/// More shards than cores would only scatter each one's reads.
static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// For one flow table: the one that a chain's filters share, or that of a filter which reads openings or has a stage.
#[derive(Clone, Default)]
pub struct FlowPlan {
    pub settings: Flows,
    pub seed: u64,
    /// Whether the host is to say which packets' flows it is done with.
    pub offloads: bool,
    pub openings: Option<OpeningRules>,
    pub stage: Option<Arc<StagePlan>>,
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

#[derive(Debug, Clone, Copy)]
pub struct OpeningRules {
    pub filter: usize,
    /// A later chain's filter with the same id goes on with its table.
    pub id: u64,
    /// How far past a gap a connection's bytes are expected.
    pub window: u32,
    pub gathers_hellos: bool,
}

pub struct StagePlan {
    pub filter: usize,
    /// A later chain's filter with the same id goes on with its flows.
    pub id: u64,
    pub set: Arc<RuleSet>,
    /// These three are for its alerts. The last is by port.
    pub is_logged: bool,
    pub is_dry_run: bool,
    pub interfaces: Vec<Option<String>>,
}

impl FlowPlan {
    /// A shard ends its round once it has this many held bytes for the device. Any one packet's fit beyond that.
    pub const HELD_PER_ROUND: usize = 4 << 20;

    /// The shared table's comes first.
    pub fn all(chain: &Chain, bindings: &Bindings, capacity: Capacity) -> Result<Vec<Self>> {
        let shared = chain.first_with(|uses| uses.fragments).map(|_| Self::shared(chain, bindings));
        let readers = (0..chain.links.len()).filter(|&filter| chain.links[filter].definition.opening.is_some());
        let own = readers.map(|filter| Self::for_openings(filter, chain, &bindings.0[filter]));
        let stages = (0..chain.links.len()).filter_map(|filter| Self::for_stage(filter, chain, bindings, capacity));
        let all = shared.into_iter().chain(own).map(|plan| Ok(plan?.sized(capacity))).chain(stages.map(Ok));
        all.map(|plan: Result<Self>| Ok(Self { offloads: chain.offloads, ..plan? })).collect()
    }

    fn for_stage(filter: usize, chain: &Chain, bindings: &Bindings, capacity: Capacity) -> Option<Self> {
        let (id, bound) = bindings.0[filter].values.iter().find_map(|value| Some((value.id, value.signatures()?)))?;
        let stage = StagePlan {
            filter,
            id: bound.lineage.unwrap_or(id),
            set: Arc::clone(&bound.set),
            is_logged: chain.logs_alerts,
            is_dry_run: chain.dry_run || chain.links[filter].settings.dry_run,
            interfaces: chain.interfaces.clone(),
        };
        // Flows differ so much in cost that each core needs several shards to choose from.
        let shards = ((chain.flows.memory / LEAST_STAGE_SHARD_MEMORY) as usize).clamp(1, MOST_SHARDS.min(4 * *CORES));
        Some(Self {
            settings: chain.flows,
            seed: flow_seed(None),
            stage: Some(Arc::new(stage)),
            buckets: shards,
            buckets_per_shard: 1,
            shards,
            spill_size: Self::spill_size(capacity),
            question_size: stage_parts(capacity.packets)[2],
            answer_size: capacity.packets * size_of::<u64>(),
            ..Self::default()
        })
    }

    fn spill_size(capacity: Capacity) -> usize {
        (3 * capacity.bytes + (2 << 20)).min(64 << 20)
    }

    fn shared(chain: &Chain, bindings: &Bindings) -> Result<Self> {
        let mut plan = Self { settings: chain.flows, seed: flow_seed(None), ..Self::default() };
        let id = |link: &Link, binding: &Binding, of| link.definition.implied(of).map(|at| binding.values[at].id);
        for (link, binding) in chain.links.iter().zip(&bindings.0) {
            let (reach, enforces) = (link.reach(binding, &chain.flows)?.into(), link.drops_matches());
            // The segment that reaches the cap may pass it.
            let most_unread =
                if link.definition.reads_stream { chain.flows.memory_per_flow + LONGEST_PIECE as u64 } else { 0 };
            let rules = |id| StreamRules { id, reach, enforces, most_unread };
            plan.streams.push(id(link, binding, Implied::Streams).map(rules));
            plan.volumes.push(id(link, binding, Implied::Volumes));
        }
        let has_flows = chain.first_with(FlowUse::has_flows).is_some();
        Ok(Self { buckets: if has_flows { chain.flows.size.div_ceil(FLOWS_PER_BUCKET) } else { 0 }, ..plan })
    }

    fn for_openings(filter: usize, chain: &Chain, binding: &Binding) -> Result<Self> {
        let (link, flows) = (&chain.links[filter], &chain.flows);
        let verdicts = link.definition.implied(Implied::HelloVerdicts).map(|at| binding.values[at].id);
        let argument = |name: &str| {
            // A filter that gets whole hellos has no such arguments.
            if let Some(id) = verdicts {
                let number = match name {
                    "flows" => link.flows.hello_slots as u64,
                    "total_bytes" => flows.memory / 8,
                    "flow_bytes" => HELLO_WINDOW,
                    "timeout" => flows.tcp_timeout.as_nanos() as u64,
                    "seed" => flow_seed(None),
                    _ => 0,
                };
                return Ok((number, id));
            }
            let mut values = link.definition.parameters.iter().zip(&binding.values);
            let number = values.find(|(ours, _)| ours.name == name).and_then(|(_, value)| match &**value {
                Bound::Scalar(bytes) => {
                    Some((bytes.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte)), value.id))
                }
                _ => None,
            });
            number.ok_or_else(|| link.settings.place.invalid(format!("a PKS_OPENING needs the number {name}; add it")))
        };
        let ((size, id), (memory, _), (window, _)) =
            (argument("flows")?, argument("total_bytes")?, argument("flow_bytes")?);
        let (tcp_timeout, enforces) = (Duration::from_nanos(argument("timeout")?.0), argument("on_overflow")?.0 != 0);
        let settings = Flows {
            size: size as usize,
            timeout: tcp_timeout.min(Flows::default().timeout),
            tcp_timeout,
            memory,
            memory_per_flow: (memory / 32).max(window).min(Flows::default().memory_per_flow),
            past_cap: if enforces { Fallback::Drop } else { Fallback::Forward },
            ..Flows::default()
        };
        let mut streams = vec![None; filter + 1];
        let most_unread = settings.memory_per_flow + LONGEST_PIECE as u64;
        streams[filter] = Some(StreamRules { id, reach: 0, enforces, most_unread });
        Ok(Self {
            settings,
            seed: argument("seed")?.0,
            openings: Some(OpeningRules { filter, id, window: window as u32, gathers_hellos: verdicts.is_some() }),
            buckets: (settings.size / OPENINGS_PER_BUCKET).max(1),
            volumes: vec![None; filter + 1],
            streams,
            ..Self::default()
        })
    }

    fn sized(self, capacity: Capacity) -> Self {
        let widest = self.streams.iter().flatten().map(|rules| rules.reach.max(rules.most_unread) as usize).max();
        let least_memory = if self.openings.is_some() { LEAST_OPENINGS_SHARD_MEMORY } else { LEAST_SHARD_MEMORY };
        let by_memory = widest.map_or(MOST_SHARDS, |_| (self.settings.memory / least_memory) as usize);
        let buckets_per_shard =
            self.buckets.div_ceil(by_memory.clamp(1, MOST_SHARDS.min(*CORES))).max(LEAST_SHARD_BUCKETS);
        let held_size = widest.map_or(0, |side| Self::HELD_PER_ROUND + 2 * side + capacity.bytes.max(LONGEST_PIECE));
        let has_volumes = self.volumes.iter().any(Option::is_some);
        Self {
            buckets_per_shard,
            shards: self.buckets.div_ceil(buckets_per_shard).max(1),
            spill_size: Self::spill_size(capacity),
            held_size,
            question_size: question_parts(capacity.packets)[2] + capacity.packets * size_of::<u64>(),
            answer_size: answer_parts(capacity.packets, has_volumes, widest.is_some())[2] + held_size + READ_AHEAD,
            ..self
        }
    }

    /// The filter and the id of a table that is not the shared one.
    pub fn own(&self) -> Option<(usize, u64)> {
        self.openings
            .map(|rules| (rules.filter, rules.id))
            .or(self.stage.as_ref().map(|stage| (stage.filter, stage.id)))
    }

    /// Whether it is for this filter's own table, or else for the shared one.
    pub fn serves(&self, filter: usize, has_own_table: bool) -> bool {
        self.own().map(|(filter, _)| filter) == has_own_table.then_some(filter)
    }
}
