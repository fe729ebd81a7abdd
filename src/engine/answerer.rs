//! Chooses which of a batch's dropped packets are answered, and keeps their answers until they are sent.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use super::counters::Answers;
use crate::batch::{Batch, Capacity, Descriptor, MAX_FILTERS};
use crate::error::Result;
use crate::port::answers::{Question, Way};
use crate::process::lock;

const SECOND: u64 = 1_000_000_000;
/// Senders share so many allowances, by their hash.
const SENDERS: usize = 4096;
/// One sender gets this part of a filter's rate.
const SENDERS_SHARE: u32 = 10;
/// For one packet's answers.
const ROOM: Capacity = Capacity { bytes: 1 << 18, packets: 2 };

/// For each filter and then each sender, the time until which it has used its allowance. A second's worth may come at once.
struct Allowances {
    spent_until: Vec<u64>,
}

impl Allowances {
    fn take(&mut self, filter: usize, sender: IpAddr, rate: u32, now: u64) -> bool {
        // An IPv6 host can have any address of its /64.
        let host = if let IpAddr::V6(address) = sender { address.to_bits() >> 64 } else { 0 };
        let hash =
            foldhash::quality::FixedState::default().hash_one((filter, host, sender.is_ipv4().then_some(sender)));
        let users = [(filter, rate), (MAX_FILTERS + hash as usize % SENDERS, rate.div_ceil(SENDERS_SHARE))];
        let after = users.map(|(place, rate)| {
            // One that is further off was set by another clock.
            let spent = Some(self.spent_until[place]).filter(|spent| spent.saturating_sub(now) <= 2 * SECOND);
            (place, spent.unwrap_or(0).max(now).saturating_add(SECOND / u64::from(rate.max(1))))
        });
        let is_allowed = after.iter().all(|(_, spent)| spent - now <= SECOND);
        after.into_iter().filter(|_| is_allowed).for_each(|(place, spent)| self.spent_until[place] = spent);
        is_allowed
    }
}

/// Clones share the allowances.
pub struct Answerer {
    allowances: Arc<Mutex<Allowances>>,
    outbox: Option<Batch>,
}

impl Default for Answerer {
    fn default() -> Self {
        let allowances = Allowances { spent_until: vec![0; MAX_FILTERS + SENDERS] };
        Self { allowances: Arc::new(allowances.into()), outbox: None }
    }
}

impl Clone for Answerer {
    fn clone(&self) -> Self {
        Self { allowances: Arc::clone(&self.allowances), outbox: None }
    }
}

impl Answerer {
    /// `send` gets each answer as a packet of a batch, with its way and the dropped packet's index, and says if it left.
    /// Returns the counts by filter.
    pub fn answer(
        &mut self,
        batch: &Batch,
        is_inline: bool,
        mut send: impl FnMut(&Batch, u32, Way, usize) -> Result<bool>,
    ) -> Result<Vec<Answers>> {
        let mut counts = Vec::new();
        for event in &batch.events {
            let (filter, index) = (usize::from(event.filter), event.packet as usize);
            let Some(answer) = batch.filters[filter].answer_for(event) else { continue };
            counts.resize(batch.filters.len(), Answers::default());
            let packet = &batch.descriptors()[index];
            // The ends of a tunnel are not those that have matched.
            let question =
                Question::of(batch.packet(packet), packet.link_type).filter(|_| is_inline && event.tunnel_depth == 0);
            let Some(question) = question else {
                counts[filter].withheld += 1;
                continue;
            };
            if !lock(&self.allowances).take(
                filter,
                question.addresses[0],
                batch.filters[filter].answer_rate,
                packet.timestamp,
            ) {
                counts[filter].limited += 1;
                continue;
            }
            let outbox = match &mut self.outbox {
                Some(outbox) => outbox,
                none => none.insert(Batch::new(usize::MAX, ROOM)?),
            };
            outbox.clear();
            outbox.origin.port = batch.origin.port;
            outbox.origin.link_types.push(packet.link_type);
            let mut is_sent = true;
            for (way, frame) in question.answer(answer) {
                let len = frame.len() as u32;
                let descriptor = Descriptor { cap_len: len, wire_len: len, flags: 0, ..*packet };
                // A queue's prefix names the interface.
                let is_added =
                    outbox.filler().reserve(batch.prefix(packet), descriptor).map(|room| room.copy_from_slice(&frame));
                is_sent &= is_added.is_some() && send(outbox, outbox.len() as u32 - 1, way, index)?;
            }
            *(if is_sent { &mut counts[filter].sent } else { &mut counts[filter].failed }) += 1;
        }
        Ok(counts)
    }
}
