//! NFQUEUE ports: netfilter holds each packet, sends a copy over netlink, and waits for the verdict.

mod answers;
pub mod message;
mod queue;
mod receive;
mod socket;
mod verdicts;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Inlet;
use crate::error::Result;
pub use answers::sink_for_answers;
pub use queue::Policy;
use queue::Queue;
pub use receive::Handed;
use receive::Receiver;

/// Opens one inlet for each queue. Packets are queued from the moment this returns.
pub fn open_inlets(queues: RangeInclusive<u16>, policy: Policy) -> Result<Vec<Inlet>> {
    queues.map(|number| Ok(Inlet::new(Receiver::new(Arc::new(Queue::bind(number, policy)?))))).collect()
}

pub fn hand_over(inlets: &[Inlet]) -> io::Result<Vec<Handed>> {
    inlets.iter().map(|inlet| inlet.inspect(Receiver::hand_over)).collect()
}

pub fn adopt(queues: Vec<Handed>, policy: Policy) -> Vec<Inlet> {
    queues.into_iter().map(|queue| Inlet::new(Receiver::adopt(queue, policy))).collect()
}
