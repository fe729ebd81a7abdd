//! Reads the options that compare a size, a header's field or a protocol's number.

use std::time::UNIX_EPOCH;

use super::draft::{Draft, Syntax, number};
use super::skip::{Cause, Parsed};
use super::text::{negation, unquoted, words};
use crate::signatures::model::{Field, ICMP, ICMPV6, Packet, Side, TO_CLIENT, TO_SERVER, big_endian};
use crate::signatures::protocols::{HANDSHAKE_STEPS, TLS_VERSIONS};
use crate::signatures::rule::{Comparison, Condition, FlowNumber, PacketNumber, Test, header_options, tcp_option};
use crate::text::quote;

/// These three are by side.
pub const PACKETS: [FlowNumber; 2] = [|flow, _| Some(flow.packets[TO_SERVER]), |flow, _| Some(flow.packets[TO_CLIENT])];
pub const BYTES: [FlowNumber; 2] = [|flow, _| Some(flow.bytes[TO_SERVER]), |flow, _| Some(flow.bytes[TO_CLIENT])];
const STREAM_SIZES: [FlowNumber; 2] =
    [|flow, _| Some(flow.stream_sizes?[TO_SERVER].into()), |flow, _| Some(flow.stream_sizes?[TO_CLIENT].into())];

/// A number with an optional unit.
fn size(text: &str) -> Parsed<u64> {
    number(text).or_else(|skip| parse_size::Config::new().with_binary().parse_size(text.trim()).map_err(|_| skip))
}

/// `is_inclusive` is about `<>`.
fn comparison(value: &str, is_inclusive: bool) -> Parsed<Comparison> {
    let value = unquoted(value).trim();
    let (is_negated, rest) = negation(value);
    if let Some((mask, wanted)) = rest.strip_prefix('&').and_then(|rest| rest.split_once('=')) {
        let masked = Comparison::masked(number(mask.trim_end_matches('!'))?, number(wanted)?);
        return Ok(if mask.ends_with('!') { masked.negated() } else { masked });
    }
    for (mark, is_inclusive) in [("<=>", true), ("<>", is_inclusive), ("-", is_inclusive)] {
        if let Some((least, most)) = rest.split_once(mark) {
            let inset = u64::from(!is_inclusive);
            let range = Comparison::between(size(least)?.saturating_add(inset), size(most)?.saturating_sub(inset));
            return Ok(if is_negated { range.negated() } else { range });
        }
    }
    let (operator, digits) = value.split_at(value.find(|c| !"<>=!".contains(c)).unwrap_or(0));
    Ok(Comparison::with(operator, size(digits)?)
        .ok_or_else(|| format!("the operator {} is unknown", quote(operator)))?)
}

pub fn packet_number(draft: &mut Draft, get: PacketNumber, value: &str) -> Parsed {
    draft.require(Condition::Packet(get, comparison(value, false)?))
}

pub fn flow_number(draft: &mut Draft, get: FlowNumber, value: &str) -> Parsed {
    draft.require(Condition::Flow(get, comparison(value, false)?))
}

pub fn field_number(draft: &mut Draft, field: Field, value: &str) -> Parsed {
    draft.inspect(field, Test::Number(comparison(value, false)?), false);
    Ok(())
}

pub fn dsize(draft: &mut Draft, value: &str) -> Parsed {
    draft.require(Condition::PayloadSize(comparison(value, draft.syntax == Syntax::Snort2)?))
}

/// Also Snort 3's `bufferlen`.
pub fn bsize(draft: &mut Draft, value: &str) -> Parsed {
    let (value, flag) = value.split_once(',').unwrap_or((value, ""));
    if draft.current == 0 && draft.syntax != Syntax::Snort3 {
        return Err("it needs a sticky buffer before it".into());
    }
    draft.add_to(draft.current, Test::Size(comparison(value, false)?), flag.trim() == "relative", false);
    Ok(())
}

pub fn urilen(draft: &mut Draft, value: &str) -> Parsed {
    let (value, form) =
        value.split_once(',').unwrap_or((value, if draft.syntax == Syntax::Snort2 { "raw" } else { "norm" }));
    let field = match form.trim() {
        "raw" => Field::RawUri,
        "norm" => Field::Uri,
        _ => return Err("after the comma, write norm or raw".into()),
    };
    draft.inspect(field, Test::Size(comparison(value, draft.syntax == Syntax::Snort2)?), false);
    Ok(())
}

pub fn stream_size(draft: &mut Draft, value: &str) -> Parsed {
    let (whose, wanted) = match words(value).collect::<Vec<_>>()[..] {
        [whose, operator, size] => (whose, comparison(&format!("{operator}{size}"), false)?),
        [wanted, whose] if draft.syntax == Syntax::Snort3 => (whose, comparison(wanted, false)?),
        [wanted] if draft.syntax == Syntax::Snort3 => ("either", comparison(wanted, false)?),
        _ => return Err("write server, client, both or either, then an operator and a number".into()),
    };
    draft.minds_stream_size = true;
    require_of_sides(
        draft,
        whose,
        |side| Condition::StreamSize(side, wanted),
        Condition::EitherSide(STREAM_SIZES, wanted),
    )
}

/// `flow.pkts` and `flow.bytes`.
pub fn by_side(draft: &mut Draft, gets: [FlowNumber; 2], value: &str) -> Parsed {
    let (whose, wanted) = value.split_once(',').ok_or("write toserver, toclient, both or either, then a number")?;
    let wanted = comparison(wanted, false)?;
    require_of_sides(
        draft,
        whose.trim(),
        |side| Condition::Flow(gets[side], wanted),
        Condition::EitherSide(gets, wanted),
    )
}

fn require_of_sides(draft: &mut Draft, whose: &str, of: impl Fn(Side) -> Condition, either: Condition) -> Parsed {
    match whose {
        "client" | "to_server" | "toserver" => draft.require(of(TO_SERVER)),
        "server" | "to_client" | "toclient" => draft.require(of(TO_CLIENT)),
        "both" => (0..2).try_for_each(|side| draft.require(of(side))),
        "either" => draft.require(either),
        _ => Err(format!("{} is no side; write one, both or either", quote(whose)).into()),
    }
}

/// A comparison of dates such as `2017-02-03T04:05:06`, whose later parts may be left out, or of seconds since 1970.
pub fn date(draft: &mut Draft, field: Field, value: &str) -> Parsed {
    const EARLIEST: &str = "1970-01-01T00:00:00";
    let seconds = |text: &str| -> Parsed<String> {
        let (operator, date) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let date = date.trim();
        if date.len() > 4 && !date.contains('-') {
            return Ok(text.to_owned());
        }
        let time = humantime::parse_rfc3339_weak(&format!("{date}{}", EARLIEST.get(date.len()..).unwrap_or_default()));
        let since = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(format!("{operator}{}", since.ok_or_else(|| format!("{} is no date", quote(date)))?.as_secs()))
    };
    let bounds: Vec<String> = value.split("<>").map(seconds).collect::<Parsed<_>>()?;
    field_number(draft, field, &bounds.join("<>"))
}

/// Letters for bits, perhaps with one of `+*!`. Only the bits of `minded` count.
fn bits(value: &str, letters: &[(char, u64)], minded: u64) -> Parsed<(u64, Comparison)> {
    let mut wanted = 0;
    for letter in value.chars().filter(|c| !"+*! \"".contains(*c)) {
        let found = letters.iter().find(|(ours, _)| ours.eq_ignore_ascii_case(&letter));
        wanted |= found.ok_or_else(|| format!("the flag {} is unknown", quote(letter.to_string())))?.1;
    }
    let comparison = match value.chars().find(|c| "+*!".contains(*c)) {
        Some('+') => Comparison::masked(wanted & minded, wanted),
        Some('*') => Comparison::masked(wanted & minded, 0).negated(),
        Some(_) => Comparison::masked(wanted & minded, wanted).negated(),
        None => Comparison::masked(minded, wanted),
    };
    Ok((wanted, comparison))
}

pub fn tcp_flags(draft: &mut Draft, value: &str) -> Parsed {
    let letters = [
        ('0', 0),
        ('F', 1),
        ('S', 2),
        ('R', 4),
        ('P', 8),
        ('A', 16),
        ('U', 32),
        ('E', 64),
        ('2', 64),
        ('C', 128),
        ('1', 128),
    ];
    let (wanted, ignored) = value.split_once(',').unwrap_or((value, ""));
    let (_, wanted) = bits(wanted, &letters, 0xff & !bits(ignored, &letters, 0xff)?.0)?;
    draft.require(Condition::Packet(|packet| packet.is_segment().then_some(packet.tcp_flags.into()), wanted))
}

pub fn fragbits(draft: &mut Draft, value: &str) -> Parsed {
    let (_, wanted) = bits(value, &[('M', 0x20), ('D', 0x40), ('R', 0x80)], 0xe0)?;
    draft.require(Condition::Packet(
        |packet| Some(packet.ipv4_field(6, 1)? & if packet.is_joined { 0xc0 } else { 0xe0 }),
        wanted,
    ))
}

/// Of IPv4, Suricata compares the field as it stands, and Snort the bytes that it means.
pub fn fragoffset(draft: &mut Draft, value: &str) -> Parsed {
    let get: PacketNumber = match draft.syntax {
        Syntax::Suricata => |packet| fragment_offset(packet).map(|bytes| if packet.is_v6 { bytes } else { bytes / 8 }),
        _ => fragment_offset,
    };
    packet_number(draft, get, value)
}

fn fragment_offset(packet: &Packet) -> Option<u64> {
    match packet.is_v6 {
        _ if packet.is_joined => Some(0).filter(|_| !packet.is_v6),
        false => Some((packet.ipv4_field(6, 2)? & 0x1fff) * 8),
        true if packet.is_fragment => {
            Some(big_endian(packet.network, packet.network.len().checked_sub(6)?, 2)? as u64 & !7)
        }
        true => None,
    }
}

pub fn tos(draft: &mut Draft, value: &str) -> Parsed {
    let value = if value.contains("0x") { value.to_owned() } else { value.replace(['x', 'X'], "0x") };
    packet_number(draft, |packet| packet.ipv4_field(1, 1), &value)
}

pub fn l3_proto(draft: &mut Draft, value: &str) -> Parsed {
    let is_v6 = match value.to_ascii_lowercase().as_str() {
        "ip4" | "ipv4" => false,
        "ip6" | "ipv6" => true,
        _ => return Err("write ipv4 or ipv6".into()),
    };
    match draft.rule.header.is_v6.replace(is_v6) {
        Some(earlier) if earlier != is_v6 => Err("the rule is for the other version of IP".into()),
        _ => Ok(()),
    }
}

/// That of ICMPv6's "packet too big".
pub fn path_mtu(packet: &Packet) -> Option<u64> {
    packet.transport_field(&[ICMPV6], 4, 4).filter(|_| packet.transport.starts_with(&[2, 0]))
}

/// A field of an ICMP message that is a query or its reply.
pub fn icmp_query_field(packet: &Packet, at: usize) -> Option<u64> {
    let kind = packet.transport_field(&[ICMP, ICMPV6], 0, 1)?;
    let is_query = if packet.protocol == ICMP { matches!(kind, 0 | 8 | 13..=18) } else { matches!(kind, 128 | 129) };
    packet.transport_field(&[ICMP, ICMPV6], at, 2).filter(|_| is_query)
}

/// The number in a TCP option of this kind.
pub fn option_number(packet: &Packet, kind: u8) -> Option<u64> {
    tcp_option(packet, kind).and_then(|value| Some(big_endian(value, 0, value.len())? as u64))
}

const IP_OPTIONS: [(&str, u8); 9] = [
    ("eol", 0),
    ("nop", 1),
    ("rr", 7),
    ("ts", 68),
    ("sec", 130),
    ("lsrr", 131),
    ("esec", 133),
    ("satid", 136),
    ("ssrr", 137),
];

pub fn ipopts(draft: &mut Draft, value: &str) -> Parsed {
    let present: PacketNumber = |packet| {
        let bit = |(kind, _)| 1 << IP_OPTIONS.iter().position(|(_, ours)| *ours == kind).unwrap_or(IP_OPTIONS.len());
        Some(header_options(packet.network.get(20..).filter(|_| !packet.is_v6)?).map(bit).fold(0, |all, bit| all | bit))
    };
    let named = IP_OPTIONS.iter().position(|(name, _)| name.eq_ignore_ascii_case(value)).map(|at| 1 << at);
    let mask = named.or(value.eq_ignore_ascii_case("any").then_some(u64::MAX)).ok_or("the option's name is unknown")?;
    draft.require(Condition::Packet(present, Comparison::masked(mask, 0).negated()))
}

pub fn ip_proto(draft: &mut Draft, value: &str) -> Parsed {
    let names = [("icmp", 1), ("igmp", 2), ("tcp", 6), ("udp", 17), ("ipv6", 41), ("gre", 47), ("esp", 50), ("ah", 51)];
    let names = names.into_iter().chain([("ipv6-icmp", 58), ("ospf", 89), ("pim", 103), ("sctp", 132)]);
    let name = value.trim_start_matches(['!', '<', '>', '=', ' ']);
    let known = names.into_iter().find(|(ours, _)| ours.eq_ignore_ascii_case(name));
    let value = known.map_or(value.to_owned(), |(_, number)| value.replace(name, &number.to_string()));
    draft.require(Condition::Protocol(comparison(&value, false)?))
}

/// A field whose value is the bit of one of these names, in a list of which one must fit, or none that is negated.
fn named_bits(draft: &mut Draft, field: Field, names: &[&str], value: &str) -> Parsed {
    let (mut wanted, mut unwanted) = (0, 0);
    for (is_negated, name) in unquoted(value).split([',', '|']).map(str::trim).map(negation) {
        let bit = names.iter().position(|ours| ours.eq_ignore_ascii_case(name));
        *if is_negated { &mut unwanted } else { &mut wanted } |=
            1 << bit.ok_or_else(|| Cause::Keyword.because(format!("{} is not supported", quote(name))))?;
    }
    let mask = if wanted == 0 { !unwanted } else { wanted & !unwanted };
    draft.inspect(field, Test::Number(Comparison::masked(mask, 0).negated()), false);
    Ok(())
}

pub fn ssl_state(draft: &mut Draft, value: &str) -> Parsed {
    named_bits(draft, Field::HandshakeStep, &HANDSHAKE_STEPS, value)
}

pub fn ssl_version(draft: &mut Draft, value: &str) -> Parsed {
    named_bits(draft, Field::TlsVersion, &TLS_VERSIONS.map(|(_, name, _)| name), value)
}

pub fn tls_version(draft: &mut Draft, value: &str) -> Parsed {
    let numbered = TLS_VERSIONS.iter().find(|(ours, ..)| number(value).is_ok_and(|given| given == u64::from(*ours)));
    ssl_version(draft, &numbered.map_or_else(|| format!("tls{}", unquoted(value)), |(_, name, _)| (*name).to_owned()))
}
