//! Builds an Ethernet frame from fields that are named as in `packet`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use toml::Value;

use super::keys::{Keys, Read, hex_bytes, number, position, text};
use crate::config::one_or_many;
use crate::error::Result;
use crate::frame::{Headers, ICMP, ICMPV6, TCP, UDP, ethernet, tagged};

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

const PROTOCOLS: [(&str, u8); 4] = [("tcp", TCP), ("udp", UDP), ("icmp", ICMP), ("icmpv6", ICMPV6)];
/// By bit.
const TCP_FLAGS: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];
const BYTE: u32 = 0xff;
const WORD: u32 = 0xffff;

/// Takes the fields, and refuses any other key. Lengths and checksums are right.
pub fn build(mut keys: Keys) -> Result<Vec<u8>> {
    let tags = keys.take("vlan", |ids| one_or_many(ids).iter().map(|id| number(id, 4095)).collect::<Read<Vec<_>>>())?;
    let payload = payload(&mut keys)?;
    let frame = if let Some(ether_type) = keys.number("ether_type", WORD)? {
        keys.finish("a frame with its own ether_type, whose payload follows at once")?;
        ethernet(ether_type as u16, &payload)
    } else {
        let headers = headers(&mut keys)?;
        keys.finish(&match headers.fragment_offset {
            0 => format!("protocol {}", headers.protocol),
            _ => "a later fragment, which has only payload".to_owned(),
        })?;
        headers.frame(&payload).ok_or_else(|| keys.place.invalid("the payload is too long for an IP packet"))?
    };
    Ok(tags.iter().flatten().rfold(frame, |frame, &id| tagged(0x8100, id as u16, &frame)))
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

fn headers(keys: &mut Keys) -> Result<Headers> {
    let addresses = addresses(keys)?;
    let is_v6 = addresses[0].is_ipv6();
    let has = |prefix: &str| FIELDS.iter().any(|field| field.starts_with(prefix) && keys.has(field));
    let icmp = if is_v6 { ICMPV6 } else { ICMP };
    let implied = [("tcp_", TCP), ("icmp_", icmp)].into_iter().find(|(prefix, _)| has(prefix));
    let fragment_offset = keys.take("fragment_offset", |value| match number(value, WORD)? {
        offset if offset % 8 == 0 => Ok(offset as u16),
        _ => Err("it counts bytes; give a multiple of 8".to_owned()),
    })?;
    if is_v6 && keys.has("dont_fragment") {
        return Err(keys.place_of("dont_fragment").invalid("IPv6 has no dont_fragment; remove it"));
    }
    let protocol = keys.take("protocol", protocol)?.or(implied.map(|(_, protocol)| protocol)).unwrap_or(UDP);
    let mut headers = Headers::new(addresses, protocol, [49152, 9]);
    headers.ttl = keys.number("ttl", BYTE)?.map_or(headers.ttl, |given| given as u8);
    headers.tos = keys.number("tos", BYTE)?.unwrap_or(0) as u8;
    (headers.dont_fragment, headers.more_fragments) = (keys.flag("dont_fragment")?, keys.flag("more_fragments")?);
    headers.fragment_offset = fragment_offset.unwrap_or(0);
    headers.fragment_id = keys.number("fragment_id", if is_v6 { u32::MAX } else { WORD })?.unwrap_or(0);
    headers.is_bare |= headers.fragment_offset > 0;
    if matches!(protocol, TCP | UDP) && !headers.is_bare {
        for (port, key) in headers.ports.iter_mut().zip(["src_port", "dst_port"]) {
            *port = keys.number(key, WORD)?.map_or(*port, |given| given as u16);
        }
    } else if !headers.is_bare {
        for (field, key) in headers.icmp_type_and_code.iter_mut().zip(["icmp_type", "icmp_code"]) {
            *field = keys.number(key, BYTE)?.map_or(*field, |given| given as u8);
        }
    }
    if protocol == TCP && !headers.is_bare {
        headers.tcp_seq = keys.number("tcp_seq", u32::MAX)?.unwrap_or(0);
        headers.tcp_ack = keys.number("tcp_ack", u32::MAX)?.unwrap_or(0);
        headers.tcp_flags = keys.take("tcp_flags", tcp_flags)?.unwrap_or(headers.tcp_flags);
    }
    Ok(headers)
}

fn addresses(keys: &mut Keys) -> Result<[IpAddr; 2]> {
    let parse = |value: &Value| text(value)?.trim().parse().map_err(|_| "give one IPv4 or IPv6 address".to_owned());
    let given: [Option<IpAddr>; 2] = [keys.take("src", parse)?, keys.take("dst", parse)?];
    let by_version = keys.take("ip_version", |value| match value.as_integer() {
        Some(version @ (4 | 6)) => Ok(version == 6),
        _ => Err("use 4 or 6; for a frame that is not IP, give ether_type".to_owned()),
    })?;
    let is_v6 = by_version.unwrap_or(given.iter().flatten().any(IpAddr::is_ipv6));
    let usual = |host: u8| match is_v6 {
        false => Ipv4Addr::new(192, 0, 2, host).into(),
        true => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()).into(),
    };
    if given.iter().flatten().any(|address| address.is_ipv6() != is_v6) {
        return Err(keys.place.invalid("src, dst and ip_version must be all IPv4 or all IPv6"));
    }
    Ok([given[0].unwrap_or(usual(1)), given[1].unwrap_or(usual(2))])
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
    let names =
        one_or_many(value).iter().map(text).collect::<Read<Vec<_>>>()?.join(" ").to_lowercase().replace("tcp_", "");
    let mut names = names.split([' ', ',', '|', '+']).filter(|name| !name.is_empty());
    names.try_fold(0, |flags, name| Ok(flags | 1 << position(name, "flag", &TCP_FLAGS)?))
}
