//! What happened to the packets. Updated once a batch.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::measures::Measures;
use super::unread::Unread;
use crate::batch::Tally;
use crate::port::{LateLoss, Losses};

/// The counts up to `lost` follow the packets that came in by a port, the rest those that left by it.
#[derive(Debug, Default, Clone, Copy)]
pub struct PortCounters {
    pub received: u64,
    /// Wire length received.
    pub bytes: u64,
    pub forwarded: u64,
    /// Those of the forwarded packets that `on_failure` let pass.
    pub unjudged: u64,
    /// Those of the forwarded and the dropped packets that the kernel dealt with.
    pub offloaded: u64,
    pub dropped: u64,
    pub lost: Losses,
    /// Forwarded packets that left by this port.
    pub sent: u64,
    pub copies: u64,
    pub copies_lost: Losses,
}

impl AddAssign for PortCounters {
    fn add_assign(&mut self, other: Self) {
        self.received += other.received;
        self.bytes += other.bytes;
        self.forwarded = self.forwarded.wrapping_add(other.forwarded);
        self.dropped += other.dropped;
        self.unjudged += other.unjudged;
        self.offloaded += other.offloaded;
        self.lost += other.lost;
        self.sent = self.sent.wrapping_add(other.sent);
        self.copies = self.copies.wrapping_add(other.copies);
        self.copies_lost += other.copies_lost;
    }
}

#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct FilterCounters {
    pub seen: u64,
    pub matched: u64,
    pub dropped: u64,
    pub would_drop: u64,
    #[serde(default)]
    pub answers: Answers,
}

/// What has become of the dropped packets that were to be answered.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::AddAssign)]
pub struct Answers {
    pub sent: u64,
    pub limited: u64,
    /// No answer may go to such a packet, or none can be made.
    pub withheld: u64,
    pub failed: u64,
}

impl Answers {
    pub fn by_fate(&self) -> [(&'static str, u64); 4] {
        [("sent", self.sent), ("limited", self.limited), ("withheld", self.withheld), ("failed", self.failed)]
    }
}

#[derive(Debug, Clone)]
pub struct Counters {
    /// The config's ports, then one for packets from no port.
    pub ports: Vec<PortCounters>,
    pub filters: Vec<FilterCounters>,
    /// Packets that only a dry run of the whole chain spared.
    pub would_drop: u64,

    pub unread: Unread,
    /// Of live packets only.
    pub measures: Measures,
}

impl Counters {
    pub fn new(ports: usize, filters: usize) -> Self {
        let (ports, filters) = (vec![PortCounters::default(); ports + 1], vec![FilterCounters::default(); filters]);
        Self { ports, filters, would_drop: 0, unread: Unread::default(), measures: Measures::default() }
    }

    /// Makes these the counts of a new chain. `forerunners` has, for each filter, its index in the old one.
    pub fn continue_filters(&mut self, forerunners: &[Option<usize>]) {
        let counts = |forerunner: &Option<usize>| self.filters.get((*forerunner)?).copied();
        self.filters = forerunners.iter().map(|forerunner| counts(forerunner).unwrap_or_default()).collect();
    }

    /// The same for ports. What a port that is gone has counted stays in the totals.
    pub fn continue_ports(&mut self, forerunners: &[Option<usize>]) {
        let take =
            |forerunner: &Option<usize>| forerunner.map(|at| std::mem::take(&mut self.ports[at])).unwrap_or_default();
        let mut ports: Vec<PortCounters> = forerunners.iter().map(take).collect();
        ports.push(self.total());
        self.ports = ports;
    }

    pub fn port(&mut self, port: u8) -> &mut PortCounters {
        let index = usize::from(port).min(self.ports.len() - 1);
        &mut self.ports[index]
    }

    /// Turns packets that were counted as leaving by `egress` into losses. Another thread may have yet to add
    /// them, so the counts can wrap until it has.
    pub fn correct(&mut self, egress: u8, LateLoss { ingress, are_copies, losses }: LateLoss) {
        let undo = |count: &mut u64| *count = count.wrapping_sub(losses.total());
        if are_copies {
            undo(&mut self.port(egress).copies);
            self.port(egress).copies_lost += losses;
        } else {
            undo(&mut self.port(egress).sent);
            undo(&mut self.port(ingress).forwarded);
            self.port(ingress).lost += losses;
        }
    }

    pub fn add_tally(&mut self, tally: &Tally) {
        self.would_drop += u64::from(tally.would_drop);
        self.unread.add(&tally.unread);
        for (sum, batch) in self.filters.iter_mut().zip(&tally.filters) {
            sum.seen += u64::from(batch.seen);
            sum.matched += u64::from(batch.matched);
            sum.dropped += u64::from(batch.dropped);
            sum.would_drop += u64::from(batch.would_drop);
        }
    }

    pub fn total(&self) -> PortCounters {
        let mut total = PortCounters::default();
        self.ports.iter().for_each(|port| total += *port);
        total
    }
}
