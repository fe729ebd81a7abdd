//! The one way between a device and a filter's stage on the host: headers in, verdicts out.

use std::sync::Mutex;

use super::crew::select;
use super::datagrams::Surroundings;
use super::round::AHEAD;
use super::table::flow_key;
use super::tables::{Staged, Stores};
use super::tracker::Asked;
use super::turns::{FRAGMENTS, SECOND};
use super::ways::bucket_of;
use crate::batch::{Alert, Batch, Event, Findings, Framing, prefetch};
use crate::config::Fallback;
use crate::device::{Answered, Questions};
use crate::error::{Error, Result};
use crate::kernel::records::{Fault, Fragment, Header, Sighting, flag, hint, route, stage_parts, verdict};
use crate::kernel::{FlowPlan, StagePlan};
use crate::process::lock;
use crate::signatures::{Count, Decision, Log, Memory, Note, Packet, Verdict};

/// What a packet brings beside its innermost layer: a tunnel's outer one, or the datagram that it completes.
struct Extra {
    index: u32,
    shard: usize,
    header: Header,
    /// For a datagram: where it lies in the spill.
    joined: Option<std::ops::Range<usize>>,
}

/// For one batch at a time.
pub struct Stage {
    plan: FlowPlan,
    stores: Stores,
    /// These are the present batch's.
    routes: Vec<u8>,
    extras: Vec<Extra>,
    spill: Vec<u8>,
    refused: Vec<u32>,
    pub findings: Findings,
}

/// No device is trusted with the host's memory, so a part that lies outside the batch is empty.
#[inline(always)]
fn packet<'a>(header: &Header, index: u32, port: u8, bytes: &'a [u8]) -> Packet<'a> {
    let (sighting, part) =
        (&header.sighting, |start: u32, end: u32| bytes.get(start as usize..end as usize).unwrap_or_default());
    let is_fragment = sighting.hints & hint::IS_FRAGMENT != 0;
    let (transport, is_segment) =
        (header.transport.min(sighting.source), sighting.hints & hint::IS_SEGMENT != 0 && !is_fragment);
    Packet {
        index,
        key: sighting.key,
        end: sighting.side & 1,
        port,
        time: sighting.timestamp,
        wire_len: sighting.amount,
        is_v6: header.ip_version == 6,
        protocol: header.protocol,
        ports: if is_fragment { [0; 2] } else { header.ports },
        tcp_flags: if is_segment { sighting.tcp_flags } else { 0 },
        seq: if is_segment { sighting.seq } else { 0 },
        ack: if is_segment { sighting.ack } else { 0 },
        network: part(header.network, transport),
        transport: if is_fragment { &[] } else { part(transport, sighting.source) },
        payload: if is_fragment { &[] } else { part(sighting.source, sighting.source.saturating_add(sighting.len)) },
        is_fragment,
        is_joined: false,
        marks: header.marks,
        ..Packet::default()
    }
}

impl Stage {
    pub fn new(plan: FlowPlan, stores: Stores) -> Self {
        let (routes, extras, spill, refused, findings) = Default::default();
        Self { plan, stores, routes, extras, spill, refused, findings }
    }

    pub fn twin(&self) -> Self {
        Self::new(self.plan.clone(), self.stores.clone())
    }

    pub fn serves(&self, filter: usize) -> bool {
        self.plan.serves(filter, true)
    }

    /// As [`crate::device::Host::answer`].
    pub fn answer(
        &mut self,
        Asked { batch, turn, .. }: Asked,
        questions: &mut dyn Questions,
        buffer: &mut [u8],
    ) -> Result<Answered> {
        let Staged { plan: stage, memory, crew } = self.stores.stage.clone().ok_or_else(Error::internal)?;
        self.routes.clear();
        self.routes.extend_from_slice(questions.first(batch.len())?);
        let [start, end, _] = stage_parts(batch.len());
        let has_extra = |ours: &u8| ours & (route::FRAGMENT | route::SEEN) != 0;
        let extras = self.routes.iter().rposition(has_extra).map_or(0, |last| last + 1);
        let records: &[Header] = bytemuck::cast_slice(&questions.first(end + extras * size_of::<Header>())?[start..]);
        let (headers, extras) = records.split_at(batch.len());
        turn.wait(FRAGMENTS);
        self.find_extras(batch, headers, extras, &stage, &memory);
        turn.end(FRAGMENTS);

        let notes = Mutex::new(self.refused.iter().map(|index| Note::refusal(*index)).collect::<Vec<_>>());
        crew.deal_out(&self.routes, turn, |shard| {
            let mut indices = Vec::with_capacity(2 * batch.len() / self.plan.shards);
            select(&self.routes, shard as u8, &mut indices);
            if indices.is_empty() && self.extras.iter().all(|extra| extra.shard != shard) {
                return;
            }
            let ours =
                memory.inspect(shard, self.packets(shard, &indices, headers, batch), &stage.set, stage.is_logged);
            lock(&notes).extend(ours);
        });
        let mut notes = std::mem::take(&mut *lock(&notes));
        notes.sort_by_key(|note| note.packet);
        turn.wait(SECOND);
        let decision = memory.decide(notes, &stage.set);
        turn.end(SECOND);

        let verdicts: &mut [u64] = bytemuck::cast_slice_mut(&mut buffer[..batch.len() * size_of::<u64>()]);
        verdicts.fill(0);
        for (index, ours) in &decision.verdicts {
            verdicts[*index as usize] = match *ours {
                Verdict::Alert(rule) => verdict::with_rule(verdict::MATCH, Some(rule)),
                Verdict::Drop(rule) => verdict::with_rule(verdict::DROP, rule),
                Verdict::Reject(rule) => verdict::with_rule(verdict::DROP, rule) | u64::from(Event::REJECTING),
            };
        }
        let is_from_file = matches!(batch.origin.framing, Framing::Pcap(_) | Framing::Pcapng(_));
        let interface = stage.interfaces.get(usize::from(batch.origin.port)).and_then(Option::as_deref);
        let log = Log {
            packets_before: is_from_file.then_some(batch.origin.packets_before),
            interface,
            is_dry_run: stage.is_dry_run,
        };
        report(decision, &stage, log, &mut self.findings);
        Ok(Answered { count: 0, bytes: size_of_val(verdicts), is_last: true })
    }

    /// Joins fragments, and gives each of them, and each extra, its shard.
    fn find_extras(
        &mut self,
        batch: &Batch,
        headers: &[Header],
        extras: &[Header],
        stage: &StagePlan,
        memory: &Memory,
    ) {
        let Self { plan, stores, routes, spill, refused, .. } = self;
        let (bytes, shard_of) = (batch.filled_bytes(), |key: u64| bucket_of(key, plan.shards));
        self.extras.clear();
        spill.clear();
        refused.clear();
        for (index, (ours, extra)) in (0..).zip(routes.iter_mut().zip(extras)) {
            if *ours & route::SEEN != 0 {
                // Its payload is the inner packet, which is searched as that.
                let header = Header { sighting: Sighting { len: 0, ..extra.sighting }, ..*extra };
                self.extras.push(Extra { index, shard: shard_of(header.sighting.key), header, joined: None });
            } else if let Some((_, datagrams)) = stores.datagrams.as_ref().filter(|_| *ours == route::FRAGMENT) {
                let fragment: Fragment =
                    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(extra)[..size_of::<Fragment>()]);
                let (mut header, around) = (headers[index as usize], &mut Surroundings { plan, batch: bytes, spill });
                let joined =
                    lock(datagrams).join(index, header.sighting.timestamp, &fragment.within(bytes.len()), around);
                *ours = shard_of(fragment.key) as u8;
                if joined.answer.flags & flag::EVICTED_DATAGRAM != 0 {
                    memory.count(Count::DatagramEvictions);
                }
                if joined.fault != Fault::None {
                    let is_conflict = joined.fault == Fault::Conflict;
                    memory.count(if is_conflict { Count::Conflicts } else { Count::PastCap });
                    refused.extend(
                        (stage.set.enforces && (is_conflict || plan.settings.past_cap == Fallback::Drop))
                            .then_some(index),
                    );
                } else if joined.piece.is_whole {
                    let (sighting, answer, start) = (&mut header.sighting, joined.answer, joined.piece.source as usize);
                    let hosts = [sighting.key, u64::from(sighting.ack) << 32 | u64::from(sighting.seq)];
                    (sighting.key, sighting.side) = flow_key(hosts, answer.ports, answer.protocol);
                    (header.ports, header.protocol) = (answer.ports, answer.protocol);
                    let joined = Some(start..start + joined.piece.len as usize);
                    self.extras.push(Extra { index, shard: shard_of(header.sighting.key), header, joined });
                }
            }
        }
    }

    /// One shard's, in order.
    fn packets<'a>(
        &'a self,
        shard: usize,
        indices: &'a [u32],
        headers: &'a [Header],
        batch: &'a Batch,
    ) -> impl Iterator<Item = Packet<'a>> {
        let (bytes, port, stands_in) = (batch.filled_bytes(), batch.origin.flows_port(), batch.stands_in());
        let (mut extras, mut place) = (self.extras.iter().filter(move |extra| extra.shard == shard).peekable(), 0);
        std::iter::from_fn(move || {
            let next = indices.get(place).copied();
            if let Some(Extra { index, header, joined, .. }) =
                extras.next_if(|extra| next.is_none_or(|next| extra.index < next))
            {
                let carrier = packet(header, *index, port, bytes);
                return Some(joined.clone().map_or(carrier, |at| carrier.joined(header.ports, &self.spill[at])));
            }
            indices.get(place + 4 * AHEAD).into_iter().for_each(|later| prefetch(&headers[*later as usize]));
            let soon =
                indices.get(place + AHEAD).map(|soon| &headers[*soon as usize].sighting).filter(|soon| soon.len > 0);
            soon.and_then(|soon| bytes.get(soon.source as usize..)?.first_chunk::<32>()).into_iter().for_each(prefetch);
            place += 1;
            next.map(|index| Packet {
                // A tunnel's other flows have yet to be seen.
                asks_if_lasting: self.plan.offloads && self.routes[index as usize] & route::SEEN == 0,
                stands_in,
                ..packet(&headers[index as usize], index, port, bytes)
            })
        })
    }
}

fn report(
    Decision { alerts, explanations, mut lasting, .. }: Decision,
    stage: &StagePlan,
    log: Log,
    findings: &mut Findings,
) {
    let rules = &stage.set.rules;
    findings.lasting.append(&mut lasting);
    findings.explanations.extend(explanations.into_iter().map(|(packet, text)| (packet, stage.filter, text)));
    for alert in alerts {
        let (rule, time, ends) = (alert.hit.rule, alert.hit.time, &alert.hit.ends);
        let ([src, dst], [src_port, dst_port]) = (ends.addresses.map(|it| [(it >> 64) as u64, it as u64]), ends.ports);
        let (filter, protocol, ip_version) = (stage.filter as u16, ends.protocol, if ends.is_v6 { 6 } else { 4 });
        let event = Event { src, dst, src_port, dst_port, rule, filter, protocol, ip_version, ..Event::default() };
        findings.alerts.push(Alert { packet: alert.packet, sid: rules[rule as usize].id.sid, time, event });
        if stage.is_logged {
            log.write(alert, rules, &mut findings.eve);
        }
    }
}

/// Ends a stage's flows, and adds the alerts that were waiting for more of them.
pub fn finish(Staged { plan, memory, crew }: &Staged, findings: &mut Findings) {
    let notes = Mutex::new(Vec::new());
    crew.for_each(|shard| {
        let ours = memory.finish(shard, &plan.set, plan.is_logged);
        lock(&notes).extend(ours);
    });
    let mut notes = std::mem::take(&mut *lock(&notes));
    notes.sort_by_key(Note::time_and_ends);
    report(memory.decide(notes, &plan.set), plan, Log::default(), findings);
}
