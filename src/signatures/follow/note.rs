//! What a shard has to say about a packet. Only when all shards' notes are in order do they come to verdicts.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use crate::signatures::model::{App, Ends, Side};
use crate::signatures::rule::Action;

pub type Fate = Arc<FlowCase>;

#[derive(Default, derive_more::Deref)]
pub struct FlowCase {
    /// The action that holds for the rest of a flow, once there is one.
    #[deref]
    pub action: OnceLock<Action>,
    /// How many hits of rules that drop it has had, and how many of those have been weighed.
    pub raised: AtomicU32,
    pub weighed: AtomicU32,
}

pub struct Note {
    /// In its batch.
    pub packet: u32,
    pub remark: Remark,
}

impl Note {
    pub fn refusal(packet: u32) -> Self {
        Self { packet, remark: Remark::Refused }
    }

    /// An order for those that belong to no packet.
    pub fn time_and_ends(&self) -> Option<(u64, [u16; 2], [u128; 2])> {
        let Remark::Hit(hit) = &self.remark else { return None };
        Some((hit.time, hit.ends.ports, hit.ends.addresses))
    }
}

pub enum Remark {
    /// Its flow has matched a rule that may decide. With how many hits that drop it had raised by then.
    Follows(Fate, u32),
    /// See [`crate::signatures::Packet::asks_if_lasting`].
    Lasts,
    /// It cannot be vouched for.
    Refused,
    Hit(Box<Hit>),
    /// What has become of the rule that is being explained.
    Explained(String),
}

/// A rule has matched, but for its thresholds and `xbits`.
pub struct Hit {
    pub rule: u32,
    /// Whether it was found as its flow ended, so that the packet has nothing to do with it.
    pub is_late: bool,
    /// Whether a `pass` would hold for the flow, and not only for the packet.
    pub is_about_flow: bool,
    pub fate: Option<Fate>,
    pub time: u64,
    pub ends: Ends,
    /// ICMP's type and code.
    pub icmp: Option<[u8; 2]>,
    pub side: Side,
    /// These three are its flow's.
    pub started: u64,
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
    pub app: Option<App>,
    /// Its id, and its fields for the log.
    pub transaction: Option<(u64, Map<String, Value>)>,
}

impl Hit {
    /// From the client to the server.
    pub fn flow_ends(&self) -> Ends {
        self.ends.on(self.side)
    }
}
