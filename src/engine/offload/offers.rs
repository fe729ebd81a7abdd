//! One lane's part: it offers the kernel each flow whose outcome lasts, and takes back those that end.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use super::ledger::{Ledger, PortFacts};
use super::stand_ins::StandIns;
use crate::batch::{Batch, Descriptor, Outcome};
use crate::port::live::handover::{Order, Sighting};
use crate::process::lock;

const UDP: u8 = 17;
/// Marking a connection costs about as much as judging so many of its packets.
const PACKETS_BEFORE_A_MARK: u64 = 16;

/// A fast TCP connection may never leave the queue empty, and mends the order itself.
const PACKETS_BEFORE_OVERTAKING: u64 = 1024;

pub struct Offers {
    ledger: Arc<Ledger>,
    /// These are the present batch's, each packet with its index.
    port: Option<PortFacts>,
    sightings: Vec<(usize, Sighting)>,
    agreements: Vec<u8>,
    /// When its queue was last seen with no packet that lacked a verdict.
    drained: Instant,
    pub awaits_lull: bool,
}

impl Offers {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            port: None,
            sightings: Vec::new(),
            agreements: Vec::new(),
            drained: Instant::now(),
            awaits_lull: false,
        }
    }

    /// Before a batch is judged, so that the filters have caught up with a flow when they see it end.
    pub fn survey(&mut self, batch: &Batch) {
        let (ledger, mut stand_ins) = (&*self.ledger, StandIns::default());
        self.sightings.clear();
        self.port = ledger.port(batch.origin.port);
        let Some(port) = self.port else { return };
        let sight = |(index, packet): (usize, &Descriptor)| {
            let sighting = Sighting::of(batch.packet(packet), packet.link_type)?;
            (packet.link_type == port.link_type() && (port.takes_udp || sighting.key.protocol() != UDP))
                .then_some((index, sighting))
        };
        self.sightings.extend(batch.descriptors().iter().enumerate().filter_map(sight));
        if port.is_queue {
            let mut marks = lock(&ledger.marks);
            for (index, sighting) in &self.sightings {
                marks.discount(sighting, batch.descriptors()[*index].wire_len.into(), self.drained);
            }
        }
        let boundaries = self.sightings.iter().filter(|(_, sighting)| sighting.is_boundary);
        for flow in boundaries.filter_map(|(_, sighting)| ledger.table.find(&sighting.key)) {
            (0..2).for_each(|direction| flow.withdraw(direction));
            ledger.collect(flow, false);
            stand_ins.add(ledger, flow);
        }
        stand_ins.judge(ledger);
    }

    /// Once the batch's packets have left by their sinks.
    pub fn offer(&mut self, batch: &Batch) {
        let (ledger, epoch, port) = (&*self.ledger, self.ledger.epoch(), batch.origin.port);
        self.awaits_lull = false;
        self.agreements.clear();
        self.agreements.resize(batch.len(), 0);
        batch.findings.lasting.iter().for_each(|packet| self.agreements[*packet as usize] += 1);
        for (index, sighting) in self.sightings.iter().filter(|_| epoch != 0) {
            let Outcome { fate, port: lasts, copies, .. } = batch.outcomes()[*index];
            let found = ledger.table.find(&sighting.key);
            if lasts != Outcome::LASTS + self.agreements[*index] || copies != 0 || sighting.is_boundary {
                found.inspect(|flow| flow.withdraw(sighting.direction));
            } else if let Some(flow) = found.or_else(|| ledger.table.add(&sighting.key)) {
                let (order, earlier) = (Order { epoch, port, fate }, flow.order(sighting.direction));
                // Its counts go by its order.
                if earlier != order && earlier.epoch != 0 {
                    ledger.collect(flow, false);
                }
                match self.port {
                    Some(PortFacts { is_queue: true, .. }) => flow.count_miss(sighting.direction),
                    _ => self.awaits_lull |= flow.is_pressing(sighting.direction),
                }
                flow.offer(sighting, order);
            }
        }
    }

    /// For a queue's batch: marks the directions that have no packet waiting for a verdict. `is_out` says whether the
    /// batch's own have theirs.
    pub fn mark(&mut self, is_out: bool, is_drained: impl Fn() -> bool) {
        let (ledger, epoch) = (&*self.ledger, self.ledger.epoch());
        if !self.port.is_some_and(|port| port.is_queue) || epoch == 0 {
            return;
        }
        let found = |(_, sighting): &(usize, Sighting)| {
            Some((ledger.table.find(&sighting.key)?, sighting.key, sighting.direction))
        };
        let flows: Vec<_> = self.sightings.iter().filter_map(found).collect();
        if flows.is_empty() {
            return;
        }
        let in_batch: HashSet<_> =
            flows.iter().filter(|_| !is_out).map(|(_, key, direction)| (*key, *direction)).collect();
        let (now, was_drained) = (Instant::now(), is_drained());
        self.drained = if is_out && was_drained { now } else { self.drained };
        // Where the queue overflows, order is lost already.
        let is_clear = was_drained || ledger.is_overloaded();
        for (flow, key, _) in &flows {
            for direction in (0..2).filter(|direction| flow.is_offered(*direction, epoch)) {
                let fate = flow.order(direction).fate;
                let keeps_order = fate == Outcome::DROP || (is_clear && !in_batch.contains(&(*key, direction)));
                let patience = match key.protocol() {
                    _ if keeps_order => PACKETS_BEFORE_A_MARK,
                    UDP => u64::MAX,
                    _ => PACKETS_BEFORE_OVERTAKING,
                };
                if flow.is_due(direction, patience) {
                    let may_overtake = fate == Outcome::DROP || ledger.is_overloaded() || key.protocol() != UDP;
                    lock(&ledger.marks).mark(key, direction, fate, may_overtake, &is_drained);
                }
            }
        }
    }
}
