//! The packets that filters could not read, or not to their end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::batch::UnreadTally;

/// Senders choose EtherTypes, and each kind is a series of metrics.
const MOST_KINDS: usize = 64;
const OTHER: u32 = u32::MAX;

#[derive(Debug, Default, Clone)]
pub struct Unread {
    cut: u64,
    kinds: BTreeMap<u32, u64>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct UnreadSummary {
    pub cut: u64,
    pub inner: u64,
    pub no_ip: u64,
    pub no_ip_by_kind: BTreeMap<String, u64>,
}

impl Unread {
    pub fn add(&mut self, tally: &UnreadTally) {
        self.cut += u64::from(tally.cut);
        for [kind, count] in tally.kinds.into_iter().chain([[OTHER, tally.other_kinds]]).filter(|[_, count]| *count > 0)
        {
            let has_room =
                self.kinds.len() < MOST_KINDS || kind == UnreadTally::INNER || self.kinds.contains_key(&kind);
            *self.kinds.entry(if has_room { kind } else { OTHER }).or_default() += u64::from(count);
        }
    }

    pub fn summary(&self) -> UnreadSummary {
        let name = |kind: u32| match kind {
            ..UnreadTally::LINK => format!("ether_type_0x{kind:04x}"),
            UnreadTally::LINK..UnreadTally::INNER => format!("link_type_{}", kind - UnreadTally::LINK),
            _ => "other".into(),
        };
        let mut kinds = self.kinds.clone();
        let inner = kinds.remove(&UnreadTally::INNER).unwrap_or(0);
        let no_ip_by_kind = kinds.iter().map(|(kind, count)| (name(*kind), *count)).collect();
        UnreadSummary { cut: self.cut, inner, no_ip: kinds.values().sum(), no_ip_by_kind }
    }
}
