//! Builds an Ethernet frame from fields that are named as in `packet`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use toml::Value;

use super::keys::{Keys, Read, each, hex_bytes, number, position, text};
use crate::error::Result;

pub const FIELDS: [&str; 22] = [
    "vlan",
    "ether_type",
    "ip_version",
    "src",
    "dst",
    "protocol",
    "ttl",
    "tos",
    "dont_fragment",
    "more_fragments",
    "fragment_offset",
    "fragment_id",
    "src_port",
    "dst_port",
    "tcp_flags",
    "tcp_seq",
    "tcp_ack",
    "icmp_type",
    "icmp_code",
    "payload",
    "payload_hex",
    "payload_len",
];

const MACS: [u8; 12] = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1];
const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV6_FRAGMENT: u8 = 44;
const ICMPV6: u8 = 58;
const PROTOCOLS: [(&str, u8); 4] = [("tcp", TCP), ("udp", UDP), ("icmp", ICMP), ("icmpv6", ICMPV6)];
/// By bit.
const TCP_FLAGS: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];
const BYTE: u32 = 0xff;
const WORD: u32 = 0xffff;

/// Takes the fields, and refuses any other key. Lengths and checksums are right.
pub fn build(mut keys: Keys) -> Result<Vec<u8>> {
    let mut frame = MACS.to_vec();
    let tags = keys.take("vlan", |ids| each(ids).map(|id| number(id, 4095)).collect::<Read<Vec<_>>>())?;
    frame.extend(tags.into_iter().flatten().flat_map(|id| (0x8100 << 16 | id).to_be_bytes()));
    let payload = payload(&mut keys)?;
    if let Some(ether_type) = keys.number("ether_type", WORD)? {
        keys.finish("a frame with its own ether_type, whose payload follows at once")?;
        return Ok([&frame[..], &word(ether_type), &payload].concat());
    }
    let ip = Ip::take(&mut keys)?;
    let body = if ip.fragment_offset > 0 { payload } else { ip.transport(&mut keys, &payload)? };
    keys.finish(&match ip.fragment_offset {
        0 => format!("protocol {}", ip.protocol),
        _ => "a later fragment, which has only payload".to_owned(),
    })?;
    let header = ip.header(body.len()).ok_or_else(|| keys.place.invalid("the payload is too long for an IP packet"))?;
    Ok([frame, header, body].concat())
}

fn payload(keys: &mut Keys) -> Result<Vec<u8>> {
    if keys.has("payload") && keys.has("payload_hex") {
        return Err(keys.place.invalid("give payload or payload_hex, not both"));
    }
    let written = keys.take("payload", |value| {
        let text = text(value)?;
        // TOML reads "\xff" as a character, whose UTF-8 is two bytes.
        match text.chars().map(u32::from).find(|code| (0x80..=BYTE).contains(code)) {
            Some(code) => Err(format!("\\x{code:x} could be one byte or UTF-8's two; give the bytes as payload_hex")),
            None => Ok(text.as_bytes().to_vec()),
        }
    })?;
    let mut payload = written.or(keys.take("payload_hex", hex_bytes)?).unwrap_or_default();
    let len = keys.take("payload_len", |value| match number(value, WORD)? as usize {
        len if len < payload.len() => Err(format!("the payload has {} bytes; to cut it, use cap_len", payload.len())),
        len => Ok(len),
    })?;
    payload.resize(len.unwrap_or(payload.len()), 0);
    Ok(payload)
}

fn word(number: u32) -> [u8; 2] {
    (number as u16).to_be_bytes()
}

struct Ip {
    is_v6: bool,
    /// The source, then the destination.
    addresses: Vec<u8>,
    protocol: u8,
    ttl: u8,
    tos: u8,
    dont_fragment: bool,
    more_fragments: bool,
    fragment_offset: u32,
    fragment_id: u32,
}

impl Ip {
    fn take(keys: &mut Keys) -> Result<Self> {
        let (is_v6, addresses) = addresses(keys)?;
        let has = |prefix: &str| FIELDS.iter().any(|field| field.starts_with(prefix) && keys.has(field));
        let icmp = if is_v6 { ICMPV6 } else { ICMP };
        let implied = [("tcp_", TCP), ("icmp_", icmp)].into_iter().find(|(prefix, _)| has(prefix));
        let fragment_offset = keys.take("fragment_offset", |value| match number(value, WORD)? {
            offset if offset % 8 == 0 => Ok(offset),
            _ => Err("it counts bytes; give a multiple of 8".to_owned()),
        })?;
        if is_v6 && keys.has("dont_fragment") {
            return Err(keys.place_of("dont_fragment").invalid("IPv6 has no dont_fragment; remove it"));
        }
        Ok(Self {
            is_v6,
            addresses,
            protocol: keys.take("protocol", protocol)?.or(implied.map(|(_, protocol)| protocol)).unwrap_or(UDP),
            ttl: keys.number("ttl", BYTE)?.unwrap_or(64) as u8,
            tos: keys.number("tos", BYTE)?.unwrap_or(0) as u8,
            dont_fragment: keys.flag("dont_fragment")?,
            more_fragments: keys.flag("more_fragments")?,
            fragment_offset: fragment_offset.unwrap_or(0),
            fragment_id: keys.number("fragment_id", if is_v6 { u32::MAX } else { WORD })?.unwrap_or(0),
        })
    }

    fn transport(&self, keys: &mut Keys, payload: &[u8]) -> Result<Vec<u8>> {
        let mut ports = || -> Result<Vec<u8>> {
            let (from, to) = (keys.number("src_port", WORD)?, keys.number("dst_port", WORD)?);
            Ok([word(from.unwrap_or(49152)), word(to.unwrap_or(9))].concat())
        };
        let (header, checksum_at) = match self.protocol {
            UDP => ([&ports()?[..], &word(8 + payload.len() as u32), &[0, 0]].concat(), 6),
            TCP => {
                let mut header = ports()?;
                for key in ["tcp_seq", "tcp_ack"] {
                    header.extend(keys.number(key, u32::MAX)?.unwrap_or(0).to_be_bytes());
                }
                let flags = keys.take("tcp_flags", tcp_flags)?.unwrap_or(0x10);
                header.extend([0x50, flags, 0xff, 0xff, 0, 0, 0, 0]);
                (header, 16)
            }
            ICMP | ICMPV6 => {
                let echo_request = if self.protocol == ICMP { 8 } else { 128 };
                let kind = keys.number("icmp_type", BYTE)?.unwrap_or(echo_request);
                (vec![kind as u8, keys.number("icmp_code", BYTE)?.unwrap_or(0) as u8, 0, 0, 0, 0, 0, 0], 2)
            }
            _ => return Ok(payload.to_vec()),
        };
        let mut segment = [&header, payload].concat();
        let pseudo_header = [&self.addresses[..], &[0, self.protocol], &word(segment.len() as u32)].concat();
        let covered = [if self.protocol == ICMP { &[][..] } else { &pseudo_header }, &segment].concat();
        // To UDP, 0 would mean that there is none.
        let sum = Some(checksum(&covered)).filter(|&sum| sum != [0, 0] || self.protocol != UDP).unwrap_or([0xff; 2]);
        segment[checksum_at..][..2].copy_from_slice(&sum);
        Ok(segment)
    }

    /// From the EtherType on. `None` where the body is too long.
    fn header(&self, body_len: usize) -> Option<Vec<u8>> {
        let length = |headers: usize| u16::try_from(headers + body_len).ok().map(u16::to_be_bytes);
        if !self.is_v6 {
            let flags = u32::from(self.dont_fragment) << 14 | u32::from(self.more_fragments) << 13;
            let (id, fragment) = (word(self.fragment_id), word(flags | (self.fragment_offset / 8)));
            let mut header = [[0x45, self.tos], length(20)?, id, fragment, [self.ttl, self.protocol], [0, 0]].concat();
            header.extend(&self.addresses);
            let sum = checksum(&header);
            header[10..12].copy_from_slice(&sum);
            return Some([&word(0x0800)[..], &header].concat());
        }
        let position = word(self.fragment_offset | u32::from(self.more_fragments));
        let (next, fragment) = match (position, self.fragment_id) {
            ([0, 0], 0) => (self.protocol, Vec::new()),
            _ => (IPV6_FRAGMENT, [&[self.protocol, 0][..], &position, &self.fragment_id.to_be_bytes()].concat()),
        };
        let first = word(0x6000 | u32::from(self.tos) << 4);
        let fixed = [word(0x86dd), first, [0, 0], length(fragment.len())?, [next, self.ttl]].concat();
        Some([&fixed[..], &self.addresses, &fragment].concat())
    }
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    // The word that pnet is told to skip lies past the end.
    pnet::util::checksum(bytes, bytes.len()).to_be_bytes()
}

/// Whether they are IPv6, and their bytes.
fn addresses(keys: &mut Keys) -> Result<(bool, Vec<u8>)> {
    let parse = |value: &Value| text(value)?.trim().parse().map_err(|_| "give one IPv4 or IPv6 address".to_owned());
    let given: [Option<IpAddr>; 2] = [keys.take("src", parse)?, keys.take("dst", parse)?];
    let by_version = keys.take("ip_version", |value| match value.as_integer() {
        Some(version @ (4 | 6)) => Ok(version == 6),
        _ => Err("use 4 or 6; for a frame that is not IP, give ether_type".to_owned()),
    })?;
    let is_v6 = by_version.unwrap_or(given.iter().flatten().any(IpAddr::is_ipv6));
    let mut bytes = Vec::new();
    for (address, host) in given.into_iter().zip(1..) {
        match (address, is_v6) {
            (Some(IpAddr::V4(address)), false) => bytes.extend(address.octets()),
            (Some(IpAddr::V6(address)), true) => bytes.extend(address.octets()),
            (None, false) => bytes.extend(Ipv4Addr::new(192, 0, 2, host).octets()),
            (None, true) => bytes.extend(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()).octets()),
            _ => return Err(keys.place.invalid("src, dst and ip_version must be all IPv4 or all IPv6")),
        }
    }
    Ok((is_v6, bytes))
}

fn protocol(value: &Value) -> Read<u8> {
    let Some(name) = value.as_str() else { return Ok(number(value, BYTE)? as u8) };
    let index = position(&name.to_lowercase().replace("proto_", ""), "protocol", &PROTOCOLS.map(|(name, _)| name));
    index.map(|index| PROTOCOLS[index].1).map_err(|why| format!("{why} (or give its number)"))
}

/// A number, or names such as "SYN ACK".
fn tcp_flags(value: &Value) -> Read<u8> {
    if value.is_integer() {
        return Ok(number(value, BYTE)? as u8);
    }
    let names = each(value).map(text).collect::<Read<Vec<_>>>()?.join(" ").to_lowercase().replace("tcp_", "");
    let mut names = names.split([' ', ',', '|', '+']).filter(|name| !name.is_empty());
    names.try_fold(0, |flags, name| Ok(flags | 1 << position(name, "flag", &TCP_FLAGS)?))
}
