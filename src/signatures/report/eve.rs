//! Alerts as Suricata's EVE records.

use serde_json::{Map, Value, json};

use super::arbiter::Alert;
use super::eve_parts::{add_ends, community_id, flow_id, protocol_name, timestamp, written};
use crate::signatures::model::{Ends, TO_SERVER};
use crate::signatures::reading::options_of;
use crate::signatures::rule::Rule;

/// What a batch's records have in common.
#[derive(Default, Clone, Copy)]
pub struct Log<'a> {
    /// For packets from a capture: how many came before the batch.
    pub packets_before: Option<u64>,
    pub interface: Option<&'a str>,
    pub is_dry_run: bool,
}

fn about(rule: &Rule, ends: &Ends, is_blocked: bool) -> Value {
    let about = &rule.about;
    let mut alert = json!({
        "action": if is_blocked { "blocked" } else { "allowed" },
        "gid": rule.id.gid,
        "signature_id": rule.id.sid,
        "rev": about.rev,
        "signature": about.message,
        "category": about.category,
        "severity": rule.priority(),
    });
    for (key, end) in about.target.iter().flat_map(|target| [("source", 1 - target), ("target", *target)]) {
        alert[key] = json!({ "ip": written(ends.address(end)) });
        if ends.has_ports() {
            alert[key]["port"] = ends.ports[end].into();
        }
    }
    let entries = options_of(&about.text).filter(|(name, _)| *name == "metadata").flat_map(|(_, all)| all.split(','));
    for (key, value) in entries.filter_map(|entry| entry.trim().split_once(' ')) {
        match &mut alert["metadata"][key] {
            Value::Array(values) => values.push(value.trim().into()),
            none => *none = json!([value.trim()]),
        }
    }
    alert
}

impl Log<'_> {
    /// Appends a line.
    pub fn write(&self, Alert { packet, hit, drops }: Alert, rules: &[Rule], out: &mut Vec<u8>) {
        let (mut record, ends) = (Map::with_capacity(24), &hit.ends);
        let number = self.packets_before.zip(packet).map(|(before, packet)| before + u64::from(packet) + 1);
        let add = |record: &mut Map<_, _>, pairs: Vec<(&str, Value)>| {
            record.extend(
                pairs.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)),
            );
        };
        add(
            &mut record,
            vec![
                ("timestamp", timestamp(hit.time).into()),
                ("flow_id", flow_id(hit.flow_ends(), hit.started).into()),
                ("in_iface", self.interface.into()),
                ("pcap_cnt", number.into()),
                ("event_type", "alert".into()),
            ],
        );
        add_ends(&mut record, ends);
        let mut flow = Map::with_capacity(9);
        add(
            &mut flow,
            vec![
                ("pkts_toserver", hit.packets[0].into()),
                ("pkts_toclient", hit.packets[1].into()),
                ("bytes_toserver", hit.bytes[0].into()),
                ("bytes_toclient", hit.bytes[1].into()),
                ("start", timestamp(hit.started).into()),
            ],
        );
        add_ends(&mut flow, &hit.flow_ends());
        let (app, community_id) = (hit.app.map(<&str>::from), community_id(hit.ends, hit.icmp));
        let (transaction, fields) = hit.transaction.unzip();
        add(
            &mut record,
            vec![
                ("proto", protocol_name(ends.protocol).into()),
                ("ip_v", if ends.is_v6 { 6 } else { 4 }.into()),
                ("icmp_type", hit.icmp.map(|icmp| icmp[0]).into()),
                ("icmp_code", hit.icmp.map(|icmp| icmp[1]).into()),
                ("pkt_src", if packet.is_some() { "wire/pcap" } else { "stream (flow timeout)" }.into()),
                ("community_id", community_id.into()),
                ("tx_id", transaction.into()),
                ("alert", about(&rules[hit.rule as usize], ends, drops && !self.is_dry_run)),
                (app.unwrap_or_default(), fields.filter(|fields| !fields.is_empty()).into()),
                ("app_proto", app.into()),
                ("direction", if hit.side == TO_SERVER { "to_server" } else { "to_client" }.into()),
                ("flow", flow.into()),
            ],
        );
        // Neither a map with text for keys nor a vector can fail.
        let _ = serde_json::to_writer(&mut *out, &record);
        out.push(b'\n');
    }
}
