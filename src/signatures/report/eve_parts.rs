//! What all EVE records have in common, spelled as Suricata spells it.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use serde_json::{Map, Value};
use sha1::Digest;

use crate::signatures::model::{Ends, ICMP, ICMPV6, SCTP, TCP, UDP};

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

pub fn timestamp(nanoseconds: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(nanoseconds)).to_string().replace('Z', "+0000")
}

/// Version 1, with the seed 0.
pub fn community_id(ends: Ends, icmp: Option<[u8; 2]>) -> String {
    let (mut ends, mut is_one_way) = (ends, false);
    if let Some([kind, code]) = icmp {
        let pairs = QUERIES[usize::from(ends.protocol == ICMPV6)];
        let other = pairs.iter().find_map(|pair| pair.iter().position(|ours| *ours == kind).map(|at| pair[1 - at]));
        (ends.ports, is_one_way) = ([kind, other.unwrap_or(code)].map(u16::from), other.is_none());
    }
    let ends = ends.on((!is_one_way && (ends.addresses[0], ends.ports[0]) > (ends.addresses[1], ends.ports[1])).into());
    let mut digest = sha1::Sha1::new_with_prefix([0, 0]);
    ends.addresses.iter().for_each(|address| digest.update(&address.to_be_bytes()[if ends.is_v6 { 0 } else { 12 }..]));
    digest.update([ends.protocol, 0]);
    ends.ports.iter().filter(|_| ends.has_ports() || icmp.is_some()).for_each(|port| digest.update(port.to_be_bytes()));
    format!("1:{}", base64::engine::general_purpose::STANDARD.encode(digest.finalize()))
}

pub fn add_ends(record: &mut Map<String, Value>, ends: &Ends) {
    for (end, [address, port]) in [["src_ip", "src_port"], ["dest_ip", "dest_port"]].into_iter().enumerate() {
        record.insert(address.into(), written(ends.address(end)).into());
        record.extend(ends.has_ports().then(|| (port.into(), ends.ports[end].into())));
    }
}

/// Suricata writes all of an IPv6 address's digits, and searches in its logs rely on that.
pub fn written(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|part| format!("{part:04x}")).join(":"),
    }
}

pub fn flow_id(ends: Ends, started: u64) -> u64 {
    foldhash::quality::FixedState::default().hash_one((ends, started)) >> (u64::BITS - FLOW_ID_BITS)
}

pub fn protocol_name(protocol: u8) -> String {
    let known = PROTOCOLS.iter().find(|(ours, _)| *ours == protocol);
    known.map_or_else(|| format!("{protocol:03}"), |(_, name)| (*name).into())
}
