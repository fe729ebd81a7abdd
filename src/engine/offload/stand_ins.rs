//! Has the chain judge one made-up packet for all that the kernel has taken of a direction.
//!
//! So flows do not time out, their sequence numbers keep up, and filters and rules get their counts.

use std::time::{Duration, Instant};

use super::ledger::Ledger;
use crate::batch::{Batch, Descriptor, LINK_ETHERNET};
use crate::engine::watchdog::Health;
use crate::frame::{ETHERNET_LEN, Headers};
use crate::port::live::handover::{Flow, Order};
use crate::port::live::timestamp_now;
use crate::process::lock;

const POOL_PATIENCE: Duration = Duration::from_secs(1);

struct StandIn<'a> {
    flow: Flow<'a>,
    direction: usize,
    order: Order,
    link_type: u16,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct StandIns<'a>(Vec<StandIn<'a>>);

impl<'a> StandIns<'a> {
    pub fn add(&mut self, ledger: &Ledger, flow: Flow<'a>) {
        for direction in 0..2 {
            let (packets @ 1.., [tcp_seq, tcp_ack]) = flow.take_unshown(direction) else { continue };
            let (key, order) = (flow.key(), flow.order(direction));
            let (addresses, ports) = key.ends(direction);
            let frame = Headers { tcp_seq, tcp_ack, ..Headers::new(addresses, key.protocol(), ports) }.frame(&[]);
            if let Some((frame, link_type)) = frame.zip(ledger.port(order.port).map(|facts| facts.link_type())) {
                let start = if link_type == LINK_ETHERNET { 0 } else { ETHERNET_LEN };
                let bytes = [&frame[start..], &u32::try_from(packets).unwrap_or(u32::MAX).to_be_bytes()].concat();
                self.0.push(StandIn { flow, direction, order, link_type, bytes });
            }
        }
    }

    /// Without a device, the filters go without.
    pub fn judge(mut self, ledger: &Ledger) {
        self.0.sort_by_key(|ours| ours.order.port);
        let (stages, mut rest) = (&ledger.stages, self.0.as_slice());
        while let Some(first) = rest.first().filter(|_| stages.health() == Health::Judging) {
            let (pool, port) = (lock(&stages.pool).clone(), first.order.port);
            let Some(mut batch) = pool.take(POOL_PATIENCE) else { return };
            (batch.origin.port, batch.origin.link_types) = (port, vec![first.link_type]);
            let added =
                rest.iter().take_while(|ours| ours.order.port == port && add(&mut batch, ours.link_type, &ours.bytes));
            let judged;
            (judged, rest) = rest.split_at(added.count().max(1));
            let returned = stages.submit(batch).wait();
            if let Some((error, watchdog)) = returned.failure.as_ref().zip(stages.watchdog.as_ref()) {
                watchdog.report_fault(error, None, Instant::now());
            } else if returned.is_judged {
                lock(&stages.counters).add_tally(returned.batch.tally());
                stages.on_stand_ins.get().inspect(|show| show(&returned.batch));
                // Such as a flow that the table has lost, and that starts afresh.
                let changed =
                    judged.iter().zip(returned.batch.outcomes()).filter(|(ours, now)| ours.order.fate != now.fate);
                for (StandIn { flow, direction, .. }, _) in changed {
                    flow.withdraw(*direction);
                    ledger.collect(*flow, false);
                }
            }
            stages.mark_delivered();
            pool.put(returned.batch);
        }
    }
}

fn add(batch: &mut Batch, link_type: u16, bytes: &[u8]) -> bool {
    let (timestamp, len, flags) = (timestamp_now(), bytes.len() as u32, Descriptor::STANDS_IN);
    let descriptor = Descriptor { timestamp, cap_len: len, wire_len: len, link_type, flags, ..Descriptor::default() };
    batch.filler().reserve(&[], descriptor).map(|room| room.copy_from_slice(bytes)).is_some()
}
