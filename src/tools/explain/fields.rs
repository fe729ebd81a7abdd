//! A packet's fields as filters get them. A filter copies them out, so there is no second parser to disagree.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use serde_json::{Map, Value};

use crate::batch::Descriptor;
use crate::config::{Config, Filter, FilterFile, Processor};
use crate::engine::{Engine, NO_PORT, Plan};
use crate::error::{Place, Result};
use crate::filter::Slot;
use crate::tools::inspector::Inspector;

const NO_OFFSET: u64 = u32::MAX as u64;

/// The members of `packet`, in the rows that they are shown in.
pub const ROWS: [(&str, &[&str]); 6] = [
    ("frame", &["wire_len", "cap_len", "link_type", "tunnel_depth", "truncated", "malformed"]),
    (
        "link",
        &[
            "l2_offset",
            "ether_type",
            "vlan_count",
            "outer_vlan",
            "inner_vlan",
            "mpls_count",
            "mpls_label",
            "pppoe_session",
        ],
    ),
    ("network", &["l3_offset", "ip_version", "arp_operation", "src", "dst", "protocol", "ttl", "tos"]),
    ("fragment", &["is_fragment", "more_fragments", "dont_fragment", "fragment_offset", "fragment_id"]),
    ("transport", &["l4_offset", "src_port", "dst_port", "tcp_flags", "tcp_seq", "tcp_ack", "icmp_type", "icmp_code"]),
    ("payload", &["payload_offset", "payload_len"]),
];

const FLAGS: [&str; 5] = ["truncated", "malformed", "is_fragment", "more_fragments", "dont_fragment"];

pub type Fields = Map<String, Value>;

fn names() -> impl Iterator<Item = &'static str> {
    ROWS.iter().flat_map(|(_, names)| names.iter().copied())
}

/// Each field takes two words, as an address does.
fn probe_source() -> String {
    let copy = |name| match name {
        "src" | "dst" => format!("*out++ = pkt->{name}.high; *out++ = pkt->{name}.low;\n"),
        "payload_offset" => "*out++ = 0; *out++ = pkt->payload - pkt->data;\n".to_owned(),
        _ => format!("*out++ = 0; *out++ = pkt->{name};\n"),
    };
    let (words, copies) = (2 * names().count(), names().map(copy).collect::<String>());
    format!("LENGTH(out, {words})\nFILTER fields(const packet *pkt, global ulong *out)\n{{\n{copies}return NEXT;\n}}\n")
}

/// The filter that copies the fields out.
pub struct Parser(Inspector);

impl Parser {
    /// On the device that this config has, and with its `tunnels`.
    pub fn start(engine: &mut Engine, like: &Config) -> Result<Self> {
        let file = FilterFile::Text("fields.cl".into(), probe_source());
        let filters = vec![Filter { file, ..Filter::new("", Path::new(""), Place::flag("explain")) }];
        let processor = Processor { devices: like.processor.devices.clone(), ..Processor::default() };
        let config = Config { tunnels: like.tunnels, processor, filters, ..Config::default() };
        Inspector::start(engine, Plan::new(config)?, Vec::new()).map(Self)
    }

    pub fn parse(&self, packet: (Descriptor, &[u8])) -> Result<Fields> {
        self.0.judge(packet, NO_PORT)?;
        let words: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&self.0.read(Slot { filter: 0, parameter: 0 })?);
        let version = names().zip(&words).find(|(name, _)| *name == "ip_version").map_or(0, |(_, [_, low])| *low);
        let field = |(name, &[high, low]): (&str, &[u64; 2])| {
            let value = match name {
                "src" | "dst" => address(high, low, version).map(|address| address.to_string()).into(),
                _ if FLAGS.contains(&name) => Value::Bool(low != 0),
                _ if name.ends_with("_offset") && low == NO_OFFSET => Value::Null,
                _ => low.into(),
            };
            (name.to_owned(), value)
        };
        Ok(names().zip(&words).map(field).collect())
    }
}

/// ARP has addresses too, and no version.
fn address(high: u64, low: u64, ip_version: u64) -> Option<IpAddr> {
    match ip_version {
        6 => Some(Ipv6Addr::from(u128::from(high) << 64 | u128::from(low)).into()),
        _ => (low != 0).then(|| Ipv4Addr::from(low as u32).into()),
    }
}
