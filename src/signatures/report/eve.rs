//! Alerts as Suricata's EVE records.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use serde_json::{Map, Value, json};
use sha1::Digest;

use super::arbiter::Alert;
use crate::signatures::follow::Hit;
use crate::signatures::model::{Ends, ICMP, ICMPV6, SCTP, TCP, TO_SERVER, UDP};
use crate::signatures::reading::options_of;
use crate::signatures::rule::Rule;

/// So that a reader which keeps numbers as doubles gets it whole.
const FLOW_ID_BITS: u32 = 51;
const PROTOCOLS: [(u8, &str); 10] = [
    (ICMP, "ICMP"),
    (2, "IGMP"),
    (4, "IP-in-IP"),
    (TCP, "TCP"),
    (UDP, "UDP"),
    (41, "IPv6"),
    (47, "GRE"),
    (50, "ESP"),
    (ICMPV6, "IPv6-ICMP"),
    (SCTP, "SCTP"),
];
/// The types of ICMP's and ICMPv6's queries, each with its reply's.
const QUERIES: [&[[u8; 2]]; 2] = [
    &[[8, 0], [10, 9], [13, 14], [15, 16], [17, 18]],
    &[[128, 129], [130, 131], [133, 134], [135, 136], [139, 140], [144, 145]],
];

/// What a batch's records have in common.
#[derive(Default, Clone, Copy)]
pub struct Log<'a> {
    /// For packets from a capture: how many came before the batch.
    pub packets_before: Option<u64>,
    pub interface: Option<&'a str>,
    pub is_dry_run: bool,
}

fn timestamp(nanoseconds: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(nanoseconds)).to_string().replace('Z', "+0000")
}

/// Version 1, with the seed 0.
fn community_id(hit: &Hit) -> String {
    let (mut ends, mut is_one_way) = (hit.ends, false);
    if let Some([kind, code]) = hit.icmp {
        let pairs = QUERIES[usize::from(ends.protocol == ICMPV6)];
        let other = pairs.iter().find_map(|pair| pair.iter().position(|ours| *ours == kind).map(|at| pair[1 - at]));
        (ends.ports, is_one_way) = ([kind, other.unwrap_or(code)].map(u16::from), other.is_none());
    }
    let ends = ends.on((!is_one_way && (ends.addresses[0], ends.ports[0]) > (ends.addresses[1], ends.ports[1])).into());
    let mut digest = sha1::Sha1::new_with_prefix([0, 0]);
    ends.addresses.iter().for_each(|address| digest.update(&address.to_be_bytes()[if ends.is_v6 { 0 } else { 12 }..]));
    digest.update([ends.protocol, 0]);
    ends.ports
        .iter()
        .filter(|_| ends.has_ports() || hit.icmp.is_some())
        .for_each(|port| digest.update(port.to_be_bytes()));
    format!("1:{}", base64::engine::general_purpose::STANDARD.encode(digest.finalize()))
}

fn add_ends(record: &mut Map<String, Value>, ends: &Ends) {
    for (end, [address, port]) in [["src_ip", "src_port"], ["dest_ip", "dest_port"]].into_iter().enumerate() {
        record.insert(address.into(), written(ends.address(end)).into());
        record.extend(ends.has_ports().then(|| (port.into(), ends.ports[end].into())));
    }
}

/// Suricata writes all of an IPv6 address's digits, and searches in its logs rely on that.
fn written(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|part| format!("{part:04x}")).join(":"),
    }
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
        let flow_id = foldhash::quality::FixedState::default().hash_one((hit.flow_ends(), hit.started));
        let number = self.packets_before.zip(packet).map(|(before, packet)| before + u64::from(packet) + 1);
        let protocol = PROTOCOLS.iter().find(|(ours, _)| *ours == ends.protocol);
        let add = |record: &mut Map<_, _>, pairs: Vec<(&str, Value)>| {
            record.extend(
                pairs.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)),
            );
        };
        add(
            &mut record,
            vec![
                ("timestamp", timestamp(hit.time).into()),
                ("flow_id", (flow_id >> (u64::BITS - FLOW_ID_BITS)).into()),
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
        let (app, community_id) = (hit.app.map(<&str>::from), community_id(&hit));
        let (transaction, fields) = hit.transaction.unzip();
        add(
            &mut record,
            vec![
                ("proto", protocol.map_or_else(|| format!("{:03}", ends.protocol), |(_, name)| (*name).into()).into()),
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
