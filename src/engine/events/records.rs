//! A flow's match and its totals, as EVE records.

use serde_json::{Map, Value, json};

use super::finding::Finding;
use crate::signatures::Ends;
use crate::signatures::eve_parts::{add_ends, community_id, flow_id, protocol_name, timestamp};

/// As Suricata rates a rule that gives no priority.
const SEVERITY: u8 = 3;

/// What one filter has matched of one flow.
pub struct Case {
    /// The first packet's sender comes first. `None` for packets that are not IP.
    pub ends: Option<Ends>,
    pub icmp: Option<[u8; 2]>,
    pub interface: Option<String>,
    pub finding: Finding,
    pub first: u64,
    pub last: u64,
    /// From that sender, and to it.
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
}

impl Case {
    pub fn id(&self) -> u64 {
        flow_id(self.ends.unwrap_or_default(), self.first)
    }

    /// `number` is the packet's in its capture.
    pub fn write_alert(&self, number: Option<u64>, out: &mut Vec<u8>) {
        let Finding { filter, entry, action, .. } = &self.finding;
        let is_blocked = matches!(action.as_str(), "drop" | "reject" | "nxdomain" | "sinkhole");
        let alert = json!({
            "action": if is_blocked { "blocked" } else { "allowed" },
            "gid": 0,
            "signature_id": 0,
            "rev": 0,
            "signature": entry.as_ref().map_or_else(|| filter.clone(), |entry| format!("{filter}: {entry}")),
            "category": filter,
            "severity": SEVERITY,
        });
        self.write(self.first, number, ("alert", alert), out);
    }

    pub fn write_totals(&self, reason: &str, out: &mut Vec<u8>) {
        let flow = json!({
            "pkts_toserver": self.packets[0],
            "pkts_toclient": self.packets[1],
            "bytes_toserver": self.bytes[0],
            "bytes_toclient": self.bytes[1],
            "start": timestamp(self.first),
            "end": timestamp(self.last),
            "age": self.last.saturating_sub(self.first) / 1_000_000_000,
            "reason": reason,
            "alerted": true,
        });
        self.write(self.last, None, ("flow", flow), out);
    }

    fn write(&self, time: u64, number: Option<u64>, (kind, body): (&str, Value), out: &mut Vec<u8>) {
        let mut record = Map::with_capacity(16);
        let add = |record: &mut Map<_, _>, key: &str, value: Value| {
            record.extend((!value.is_null()).then(|| (key.to_owned(), value)))
        };
        add(&mut record, "timestamp", timestamp(time).into());
        add(&mut record, "flow_id", self.id().into());
        add(&mut record, "in_iface", self.interface.as_deref().into());
        add(&mut record, "pcap_cnt", number.into());
        add(&mut record, "event_type", kind.into());
        if let Some(ends) = self.ends {
            add_ends(&mut record, &ends);
            add(&mut record, "proto", protocol_name(ends.protocol).into());
            add(&mut record, "ip_v", if ends.is_v6 { 6 } else { 4 }.into());
            add(&mut record, "icmp_type", self.icmp.map(|icmp| icmp[0]).into());
            add(&mut record, "icmp_code", self.icmp.map(|icmp| icmp[1]).into());
            add(&mut record, "community_id", community_id(ends, self.icmp).into());
        }
        add(&mut record, kind, body);
        add(&mut record, "pktsieve", json!(self.finding));
        // Neither a map with text for keys nor a vector can fail.
        let _ = serde_json::to_writer(&mut *out, &record);
        out.push(b'\n');
    }
}
