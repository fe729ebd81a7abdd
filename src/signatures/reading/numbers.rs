//! Reads the options that compare a size, a header's field or a protocol's number.

use super::draft::{Draft, Syntax, number};
use super::skip::{Cause, Parsed};
use super::text::{negation, unquoted, words};
use crate::signatures::model::{Field, ICMP, ICMPV6, Packet, TCP, TO_CLIENT, TO_SERVER, big_endian};
use crate::signatures::protocols::{HANDSHAKE_STEPS, TLS_VERSIONS};
use crate::signatures::rule::{Comparison, Condition, FlowNumber, PacketNumber, Test};
use crate::text::quote;

/// A number with an optional unit.
fn size(text: &str) -> Parsed<u64> {
    Ok(number(text)
        .or_else(|skip| parse_size::Config::new().with_binary().parse_size(text.trim()).map_err(|_| skip))?)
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
    let client: FlowNumber = |flow, _| Some(flow.stream_sizes?[TO_SERVER].into());
    let server: FlowNumber = |flow, _| Some(flow.stream_sizes?[TO_CLIENT].into());
    draft.minds_stream_size = true;
    match whose {
        "client" | "to_server" => draft.require(Condition::Flow(client, wanted)),
        "server" | "to_client" => draft.require(Condition::Flow(server, wanted)),
        "both" => [client, server].into_iter().try_for_each(|get| draft.require(Condition::Flow(get, wanted))),
        "either" => draft.require(Condition::EitherStreamSize(wanted)),
        _ => Err("start with server, client, both or either".into()),
    }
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

pub fn fragment_offset(packet: &Packet) -> Option<u64> {
    match packet.is_v6 {
        _ if packet.is_joined => Some(0).filter(|_| !packet.is_v6),
        false => Some((packet.ipv4_field(6, 2)? & 0x1fff) * 8),
        true if packet.is_fragment => {
            Some(big_endian(packet.network, packet.network.len().checked_sub(6)?, 2)? as u64 & !7)
        }
        true => None,
    }
}

/// A field of an ICMP message that is a query or its reply.
pub fn icmp_query_field(packet: &Packet, at: usize) -> Option<u64> {
    let kind = packet.transport_field(&[ICMP, ICMPV6], 0, 1)?;
    let is_query = if packet.protocol == ICMP { matches!(kind, 0 | 8 | 13..=18) } else { matches!(kind, 128 | 129) };
    packet.transport_field(&[ICMP, ICMPV6], at, 2).filter(|_| is_query)
}

/// The number in a TCP option of this kind.
pub fn tcp_option(packet: &Packet, kind: u8) -> Option<u64> {
    let options = packet.transport.get(20..).filter(|_| packet.protocol == TCP)?;
    header_options(options)
        .find(|(ours, _)| *ours == kind)
        .and_then(|(_, value)| Some(big_endian(value, 0, value.len())? as u64))
}

/// Those of IPv4 and of TCP have the same form.
fn header_options(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let kind = *rest.first()?;
        let len = if kind <= 1 { 1 } else { usize::from(*rest.get(1)?).max(2) };
        let option = rest.split_off(..len)?;
        rest = if kind == 0 { &[] } else { rest };
        Some((kind, option.get(2..).unwrap_or_default()))
    })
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
    packet_number(draft, |packet| Some(packet.protocol.into()), &value)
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
