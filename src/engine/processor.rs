//! The processor stage: a chain on one device, or on several that divide the work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::blame::Blame;
use super::buffers::{Buffers, KernelHits};
use super::compile::Compiler;
use super::homes::Homes;
use super::plan::Plan;
use super::sizing::Sizing;
use super::submitted::{Original, ReportReader, Submitted};
use crate::batch::{Batch, Descriptor, FilterLabel, LINK_ETHERNET, Pool};
use crate::config::Transfer;
use crate::device::{Device, Load, PLAIN_HEADERS, Tuning};
use crate::error::Result;
use crate::expression::Expressions;
use crate::filter::{Bindings, Chain, Division, Link};
use crate::flow::{Tables, Trackers};
use crate::kernel::{FilterBuffers, LaunchPlan, Share, Target};

/// The devices and batches that a processor works with.
#[derive(Clone)]
pub struct Resources {
    pub devices: Vec<Arc<dyn Device>>,
    pub sizing: Sizing,
    pub pool: Pool,
    /// See [`Load::pipeline`].
    pub pipeline: u64,
    /// Whether the pipeline outlasts a failure. A batch may then be sent on unjudged, and so must stay as it came.
    pub is_guarded: bool,
    /// By device: packets, over all of the pipeline's chains.
    pub judged: Arc<[AtomicU64]>,
    pub kernel_hits: KernelHits,
}

pub struct Processor {
    pub resources: Resources,
    pub plan: Arc<Plan>,
    bindings: Bindings,
    expressions: Expressions,
    divides_flows: bool,
    /// By device, for one that judges copies of the batches.
    copies: Vec<Option<Pool>>,
    pub buffers: Buffers,
    labels: Arc<[FilterLabel]>,
    reports: Arc<ReportReader>,
    /// Whether devices read packets in the frames that they arrived in.
    reads_frames: bool,
    /// Where whole batches are dealt out, how many have been.
    turn: AtomicUsize,
}

impl Processor {
    /// It shares the buffers of equal values, and these flows and homes, with the pipeline's earlier processor, so only one may judge at a time.
    pub fn new(
        resources: Resources,
        plan: Arc<Plan>,
        bindings: Bindings,
        (flows, homes): (Vec<Tables>, Vec<Homes>),
        is_busy: bool,
    ) -> Result<Self> {
        let (chain, expressions) = (&plan.chain, plan.chain.compile_expressions()?);
        let divides_flows = resources.devices.len() > 1 && chain.division()? == Division::Flows;
        let copies = resources.sizing.tunings.iter().enumerate().map(|(index, tuning)| {
            let judges_copies = (divides_flows && index > 0) || (resources.is_guarded && chain.writes_packets());
            // One more than the device holds is being copied, and one more merged.
            judges_copies
                .then(|| {
                    Pool::with_sharing(tuning.batches_in_flight + 2, resources.pool.capacity(), resources.is_guarded)
                })
                .transpose()
        });
        let reports = ReportReader {
            blame: resources.is_guarded.then(|| Blame::new(chain)),
            egress_ports: chain.egress_ports,
            writes_packets: chain.writes_packets(),
            expressions: expressions.labels().map(|label| (label, AtomicBool::new(false))).collect(),
            judged: Arc::clone(&resources.judged),
        };
        let (copies, reports) = (copies.collect::<Result<Vec<_>>>()?, Arc::new(reports));
        let reads_frames = copies.iter().all(Option::is_none)
            && plan.config.processor.transfer == Transfer::Auto
            && resources.devices.iter().all(|device| device.info().shares_memory);
        let (kernel_hits, labels) = (Arc::clone(&resources.kernel_hits), Arc::default());
        let buffers = Buffers { chains: Vec::new(), flows, homes, filters: Arc::default(), kernel_hits };
        let mut processor = Self {
            resources,
            plan,
            bindings,
            expressions,
            divides_flows,
            copies,
            buffers,
            labels,
            reports,
            reads_frames,
            turn: AtomicUsize::new(0),
        };
        processor.load(is_busy).map(|()| processor)
    }

    /// Compiles the chain, and puts it on every device.
    fn load(&mut self, is_busy: bool) -> Result<()> {
        let (Resources { devices, sizing, pool, pipeline, .. }, chain) = (&self.resources, &self.plan.chain);
        let only_headers = chain.reads_only_headers() && self.expressions.stay_within(PLAIN_HEADERS);
        let (translation, mut chains, mut filters) = (self.expressions.translate(), Vec::new(), Vec::new());
        let (mut flows, mut homes) = (Vec::new(), Vec::new());
        for (index, (device, tuning)) in devices.iter().zip(&sizing.tunings).enumerate() {
            let share = if self.divides_flows { Share { index, count: devices.len() } } else { Share::ALL };
            let (capacity, largest_buffer) = (pool.capacity(), device.info().largest_buffer);
            let target = Target {
                work_group: tuning.work_group,
                cores: device.info().cores(),
                share,
                capacity,
                largest_buffer,
                is_live: sizing.is_live,
            };
            let mut plan = LaunchPlan::new(chain, &self.bindings, &translation, target)?;
            let programs = &Compiler { device: &**device, is_busy }.compile(chain, &plan)?;
            let earlier = self.buffers.flows.get(index).cloned().unwrap_or_default();
            let tables = Tables::new(plan.flows(), &earlier)?;
            let trackers = Trackers::new(plan.flows(), &tables);
            flows.push(tables);
            let has_homes = self.resources.is_guarded && device.info().shares_memory;
            let buffers = if has_homes { &mut plan.device.buffers[..] } else { &mut [] };
            homes.push(self.buffers.homes.get(index).cloned().unwrap_or_default().settle(
                chain,
                &self.bindings,
                buffers,
            )?);
            chains.push(device.load(Load {
                host: (!plan.flows().is_empty()).then(|| Box::new(trackers) as _),
                trace: self.reports.blame.as_ref().and_then(Blame::trace),
                plan: &plan.device,
                programs,
                pool: self.copies[index].as_ref().unwrap_or(pool),
                tuning: Tuning { pack_headers: tuning.pack_headers && only_headers, ..*tuning },
                pipeline: *pipeline,
                is_lane: false,
            })?);
            filters = plan.filters;
        }
        self.labels = chain.links.iter().zip(&filters).map(|(link, buffers)| label(chain, link, buffers)).collect();
        self.buffers = Buffers {
            chains,
            flows,
            homes,
            filters: filters.into(),
            kernel_hits: Arc::clone(&self.resources.kernel_hits),
        };
        Ok(())
    }

    /// Whether it can be [`Self::start`]ed while other threads do the same.
    pub fn takes_side_by_side(&self, batch: &Batch) -> bool {
        !self.plan.chain.is_traced
            && self.buffers.chains.iter().all(|chain| chain.has_lanes())
            && self.expressions.cover(&batch.origin.link_types)
    }

    /// Starts judging a batch, first waiting for room if too many are in flight.
    pub fn submit(&mut self, batch: Batch) -> Submitted {
        match self.prepare_for(&batch.origin.link_types) {
            Ok(()) => self.start(batch),
            Err(error) => Submitted::unjudged(batch, Some(error)),
        }
    }

    pub fn start(&self, mut batch: Batch) -> Submitted {
        batch.filters = Arc::clone(&self.labels);
        batch.origin.lasting_port = self.plan.lasting_ports.get(usize::from(batch.origin.port)).copied();
        if !self.reads_frames {
            batch.gather();
        }
        let (chains, since) = (&self.buffers.chains, Instant::now());
        let devices = if self.divides_flows || chains.len() == 1 {
            0..chains.len()
        } else {
            let device = self.turn.fetch_add(1, Ordering::Relaxed) % chains.len();
            device..device + 1
        };
        let mut copies = Vec::new();
        for (device, pool) in devices.clone().filter_map(|device| Some((device, self.copies[device].as_ref()?))) {
            // Every copy comes back once it is merged.
            let Some(mut copy) = pool.take(Duration::MAX) else { continue };
            copy.copy_from(&batch);
            copies.push((chains[device].submit(copy), pool.clone(), device));
        }
        let original = match self.copies[devices.start] {
            Some(_) => Original::Kept(batch),
            None => Original::AtDevice(chains[devices.start].submit(batch)),
        };
        Submitted { since, original, device: devices.start, copies, reader: Ok(Arc::clone(&self.reports)) }
    }

    /// Judges a made-up datagram, which no sound chain fails on.
    pub fn try_harmless_packet(&mut self, port: u8, link_type: u16) -> Result<()> {
        const FRAME: &[u8] = b"\x02\0\0\0\0\x02\x02\0\0\0\0\x01\x08\0\
            \x45\0\0\x20\0\0\0\0\x40\x11\xf6\xc9\xc0\0\x02\x01\xc0\0\x02\x02\0\x09\0\x09\0\x0c\0\0test";
        let Some(mut batch) = self.resources.pool.take(Duration::from_secs(1)) else { return Ok(()) };
        let bytes = if link_type == LINK_ETHERNET { FRAME } else { &FRAME[14..] };
        let len = bytes.len() as u32;
        let descriptor = Descriptor { cap_len: len, wire_len: len, link_type, ..Descriptor::default() };
        batch.filler().reserve(&[], descriptor).into_iter().for_each(|room| room.copy_from_slice(bytes));
        batch.origin.port = port;
        let returned = self.submit(batch).wait();
        self.resources.pool.put(returned.batch);
        returned.failure.map_or(Ok(()), |error| Err(error.within("even a harmless packet fails")))
    }

    /// Compiles again if the expressions lack one of these link types. Arguments and state stay as they are.
    fn prepare_for(&mut self, link_types: &[u16]) -> Result<()> {
        if !self.expressions.extend_to(link_types)? {
            return Ok(());
        }
        self.wait_for_kernels()?;
        self.load(false).map_err(|error| error.within("with expressions for a new link type"))
    }

    /// Waits for those of every batch so far.
    pub fn wait_for_kernels(&self) -> Result<()> {
        self.buffers.chains.iter().try_for_each(|chain| chain.wait_for_kernels())
    }
}

fn label(chain: &Chain, link: &Link, buffers: &FilterBuffers) -> FilterLabel {
    let (settings, is_real) = (&link.settings, !(chain.dry_run || link.settings.dry_run));
    FilterLabel {
        name: link.name.clone(),
        origins: buffers.rules.clone().map(|rules| Arc::new(rules) as _),
        is_followed: settings.action.event,
        is_logged: settings.is_logged,
        lists_flows: settings.lists_flows && (link.can_hold_flows() || settings.ban.is_some()),
        runs_signatures: link.runs_signatures(),
        answer: settings.action.answer,
        answer_rate: settings.answer_rate,
        fwmark: settings.action.fwmark.filter(|_| is_real),
        ban: settings.ban.clone().filter(|_| is_real),
        timeouts: [chain.flows.timeout, chain.flows.tcp_timeout],
        interfaces: chain.interfaces.as_slice().into(),
    }
}
