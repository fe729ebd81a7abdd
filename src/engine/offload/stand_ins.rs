//! Has the chain judge one made-up packet for all that the kernel has taken of a direction.
//!
//! So flows do not time out, their sequence numbers keep up, and filters and rules get their counts.

use std::time::{Duration, Instant};

use super::ledger::Ledger;
use crate::batch::{Batch, Descriptor, LINK_ETHERNET};
use crate::engine::stages::Stages;
use crate::engine::watchdog::Health;
use crate::frame::{ETHERNET_LEN, Headers};
use crate::port::live::handover::Flow;
use crate::port::live::timestamp_now;
use crate::process::lock;

const POOL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct StandIns(Vec<(u8, u16, Vec<u8>)>);

impl StandIns {
    pub fn add(&mut self, ledger: &Ledger, flow: Flow) {
        for direction in 0..2 {
            let (packets @ 1.., [tcp_seq, tcp_ack]) = flow.take_unshown(direction) else { continue };
            let (key, port) = (flow.key(), flow.order(direction).port);
            let (addresses, ports) = key.ends(direction);
            let frame = Headers { tcp_seq, tcp_ack, ..Headers::new(addresses, key.protocol(), ports) }.frame(&[]);
            if let Some((frame, link_type)) = frame.zip(ledger.port(port).map(|facts| facts.link_type())) {
                let start = if link_type == LINK_ETHERNET { 0 } else { ETHERNET_LEN };
                let count = u32::try_from(packets).unwrap_or(u32::MAX).to_be_bytes();
                self.0.push((port, link_type, [&frame[start..], &count].concat()));
            }
        }
    }

    /// Without a device, the filters go without.
    pub fn judge(mut self, stages: &Stages) {
        self.0.sort_by_key(|(port, ..)| *port);
        let mut rest = self.0.as_slice();
        while let Some(&(port, link_type, _)) = rest.first().filter(|_| stages.health() == Health::Judging) {
            let pool = lock(&stages.pool).clone();
            let Some(mut batch) = pool.take(POOL_PATIENCE) else { return };
            (batch.origin.port, batch.origin.link_types) = (port, vec![link_type]);
            let added = rest.iter().take_while(|(ours, _, bytes)| *ours == port && add(&mut batch, link_type, bytes));
            rest = &rest[added.count().max(1)..];
            let returned = stages.submit(batch).wait();
            match (&returned.failure, &stages.watchdog) {
                (Some(error), Some(watchdog)) => watchdog.report_fault(error, None, Instant::now()),
                _ if returned.is_judged => lock(&stages.counters).add_tally(returned.batch.tally()),
                _ => {}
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
