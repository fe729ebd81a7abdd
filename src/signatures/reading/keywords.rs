//! The table of keywords.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::draft::{Draft, Subject, small_number};
use super::skip::{Cause, Parsed};
use super::text::unquoted;
use super::{bytes, numbers, payload, requires, state};
use crate::signatures::model::{Field, ICMP, ICMPV6, Packet, TCP, TO_CLIENT, TO_SERVER, UDP, big_endian};
use crate::signatures::rule::{Comparison, Condition, Content, FlowNumber, Pace, PacketBytes, PacketNumber, Transform};
use Keyword::*;

enum Keyword {
    /// A buffer for the options after it.
    Sticky(Field),
    StickyHeader(PacketBytes),
    /// A buffer for the content before it.
    Modifier(Field),
    Transforming(Transform),
    /// These three take a comparison.
    OfPacket(PacketNumber),
    OfFlow(FlowNumber),
    OfField(Field),
    /// It takes a pattern, which this gives its form.
    Pattern(Field, fn(Content) -> Content),
    Other(fn(&mut Draft, &str) -> Parsed),
    /// It has no bearing on what matches.
    Remark,
}

/// Each with all its spellings.
static KEYWORDS: &[(&str, Keyword)] = &[
    ("sid", Other(|draft, value| small_number(value).map(|sid| draft.rule.id.sid = sid))),
    ("gid", Other(|draft, value| small_number(value).map(|gid| draft.rule.id.gid = gid))),
    ("rev", Other(|draft, value| small_number(value).map(|rev| draft.rule.about.rev = rev))),
    (
        "priority",
        Other(|draft, value| {
            small_number::<u32>(value).map(|number| draft.rule.about.priority = Some(number.min(255) as u8))
        }),
    ),
    ("msg", Other(message)),
    ("classtype", Other(classtype)),
    ("target", Other(target)),
    ("metadata reference rem service tag prefilter rawbytes", Remark),
    ("requires", Other(|_, value| requires::requires(value, is_known))),
    ("alert", Other(state::alert)),
    ("noalert", Other(state::noalert)),
    // Payloads
    ("content", Other(payload::content)),
    ("uricontent", Other(payload::uricontent)),
    ("nocase", Other(payload::nocase)),
    ("offset", Other(|draft, value| payload::skip(draft, value, false))),
    ("distance", Other(|draft, value| payload::skip(draft, value, true))),
    ("depth", Other(|draft, value| payload::span(draft, value, false))),
    ("within", Other(|draft, value| payload::span(draft, value, true))),
    ("startswith", Other(payload::startswith)),
    ("endswith", Other(payload::endswith)),
    ("fast_pattern", Other(payload::fast_pattern)),
    ("pcre", Other(payload::pcre)),
    ("isdataat", Other(payload::isdataat)),
    ("absent", Other(payload::absent)),
    ("pkt_data raw_data", Other(payload::pkt_data)),
    ("base64_decode", Other(payload::base64_decode)),
    ("base64_data", Other(payload::base64_data)),
    ("byte_test", Other(bytes::test)),
    ("byte_jump", Other(bytes::jump)),
    ("byte_extract", Other(bytes::extract)),
    ("byte_math", Other(bytes::math)),
    ("dsize", Other(numbers::dsize)),
    ("bsize bufferlen", Other(numbers::bsize)),
    // Transforms
    ("dotprefix", Transforming(Transform::DotPrefix)),
    ("to_lowercase", Transforming(Transform::Lowercase)),
    ("to_uppercase", Transforming(Transform::Uppercase)),
    ("strip_whitespace", Transforming(Transform::StripWhitespace)),
    ("compress_whitespace", Transforming(Transform::CompressWhitespace)),
    ("header_lowercase", Transforming(Transform::HeaderLowercase)),
    ("strip_pseudo_headers", Transforming(Transform::StripPseudoHeaders)),
    ("url_decode", Transforming(Transform::UrlDecode)),
    ("to_md5", Transforming(Transform::Md5)),
    ("to_sha1", Transforming(Transform::Sha1)),
    ("to_sha256", Transforming(Transform::Sha256)),
    ("xor", Other(payload::xor)),
    // Headers
    ("ttl", OfPacket(|packet| Some(big_endian(packet.network, if packet.is_v6 { 7 } else { 8 }, 1)? as u64))),
    ("tos", Other(numbers::tos)),
    ("id", OfPacket(|packet| packet.ipv4_field(4, 2))),
    ("fragoffset", Other(numbers::fragoffset)),
    ("fragbits", Other(numbers::fragbits)),
    ("ipopts", Other(numbers::ipopts)),
    ("ip_proto", Other(numbers::ip_proto)),
    ("l3_proto", Other(numbers::l3_proto)),
    ("sameip", Other(|draft, _| draft.require(Condition::Packet(has_one_address, Comparison::between(1, 1))))),
    ("flags tcp.flags", Other(numbers::tcp_flags)),
    ("seq tcp.seq", OfPacket(|packet| packet.transport_field(&[TCP], 4, 4))),
    ("ack tcp.ack", OfPacket(|packet| packet.transport_field(&[TCP], 8, 4))),
    ("window tcp.window", OfPacket(|packet| packet.transport_field(&[TCP], 14, 2))),
    ("tcp.mss", OfPacket(|packet| numbers::option_number(packet, 2))),
    ("tcp.wscale", OfPacket(|packet| numbers::option_number(packet, 3))),
    ("itype", OfPacket(|packet| packet.transport_field(&[ICMP, ICMPV6], 0, 1))),
    ("icode", OfPacket(|packet| packet.transport_field(&[ICMP, ICMPV6], 1, 1))),
    ("icmp_id", OfPacket(|packet| numbers::icmp_query_field(packet, 4))),
    ("icmp_seq", OfPacket(|packet| numbers::icmp_query_field(packet, 6))),
    ("icmpv6.mtu", OfPacket(numbers::path_mtu)),
    ("ip.src", StickyHeader(|packet| packet.network.get(if packet.is_v6 { 8..24 } else { 12..16 }))),
    ("ip.dst", StickyHeader(|packet| packet.network.get(if packet.is_v6 { 24..40 } else { 16..20 }))),
    ("ipv4.hdr", StickyHeader(|packet| (!packet.is_v6).then_some(packet.network))),
    ("ipv6.hdr", StickyHeader(|packet| packet.is_v6.then_some(packet.network))),
    ("tcp.hdr", StickyHeader(|packet| transport_header(packet, TCP))),
    ("udp.hdr", StickyHeader(|packet| transport_header(packet, UDP))),
    ("icmpv4.hdr", StickyHeader(|packet| transport_header(packet, ICMP))),
    ("icmpv6.hdr", StickyHeader(|packet| transport_header(packet, ICMPV6))),
    // Flows and state
    ("flow", Other(state::flow)),
    ("flowbits", Other(state::flowbits)),
    ("flowint", Other(state::flowint)),
    ("xbits hostbits", Other(state::xbits)),
    ("threshold", Other(|draft, value| state::threshold(draft, value, None))),
    ("detection_filter", Other(|draft, value| state::threshold(draft, value, Some(Pace::Beyond)))),
    ("app-layer-protocol", Other(state::app_layer_protocol)),
    ("stream_size", Other(numbers::stream_size)),
    ("flow.age", OfFlow(|flow, _| Some((flow.latest / state::SECOND).saturating_sub(flow.started / state::SECOND)))),
    ("flow.pkts", Other(|draft, value| numbers::by_side(draft, numbers::PACKETS, value))),
    ("flow.pkts_toserver", OfFlow(numbers::PACKETS[TO_SERVER])),
    ("flow.pkts_toclient", OfFlow(numbers::PACKETS[TO_CLIENT])),
    ("flow.bytes", Other(|draft, value| numbers::by_side(draft, numbers::BYTES, value))),
    ("flow.bytes_toserver", OfFlow(numbers::BYTES[TO_SERVER])),
    ("flow.bytes_toclient", OfFlow(numbers::BYTES[TO_CLIENT])),
    // HTTP
    ("http.method", Sticky(Field::Method)),
    ("http.uri", Sticky(Field::Uri)),
    ("http.uri.raw", Sticky(Field::RawUri)),
    ("http.protocol http_protocol http_version", Sticky(Field::Protocol)),
    ("http.request_line http_request_line http_raw_request", Sticky(Field::RequestLine)),
    ("http.response_line http_response_line http_raw_status", Sticky(Field::ResponseLine)),
    ("http.stat_code", Sticky(Field::StatCode)),
    ("http.stat_msg", Sticky(Field::StatMsg)),
    ("http.header", Sticky(Field::Header)),
    ("http.header.raw", Sticky(Field::RawHeader)),
    ("http.header_names http_header_names", Sticky(Field::HeaderNames)),
    ("http.start http_start", Sticky(Field::Start)),
    ("http.cookie", Sticky(Field::Cookie)),
    ("http.user_agent", Sticky(Field::UserAgent)),
    ("http.host", Sticky(Field::Host)),
    ("http.host.raw", Sticky(Field::RawHost)),
    ("http.accept http_accept", Sticky(Field::Accept)),
    ("http.accept_enc http_accept_enc", Sticky(Field::AcceptEnc)),
    ("http.accept_lang http_accept_lang", Sticky(Field::AcceptLang)),
    ("http.connection http_connection", Sticky(Field::Connection)),
    ("http.content_len http_content_len", Sticky(Field::ContentLen)),
    ("http.content_type http_content_type", Sticky(Field::ContentType)),
    ("http.referer http_referer", Sticky(Field::Referer)),
    ("http.server", Sticky(Field::Server)),
    ("http.location", Sticky(Field::Location)),
    ("http.request_header", Sticky(Field::RequestHeader)),
    ("http.response_header", Sticky(Field::ResponseHeader)),
    ("http.request_body", Sticky(Field::RequestBody)),
    ("http.response_body", Other(payload::response_body)),
    ("urilen", Other(numbers::urilen)),
    ("http_method", Modifier(Field::Method)),
    ("http_uri", Modifier(Field::Uri)),
    ("http_raw_uri", Modifier(Field::RawUri)),
    ("http_stat_code", Modifier(Field::StatCode)),
    ("http_stat_msg", Modifier(Field::StatMsg)),
    ("http_header", Modifier(Field::Header)),
    ("http_raw_header", Modifier(Field::RawHeader)),
    ("http_cookie", Modifier(Field::Cookie)),
    ("http_user_agent", Modifier(Field::UserAgent)),
    ("http_host", Modifier(Field::Host)),
    ("http_raw_host", Modifier(Field::RawHost)),
    ("http_client_body", Modifier(Field::RequestBody)),
    ("http_server_body", Other(payload::server_body)),
    // Files and mail
    ("file.data file_data", Sticky(Field::FileData)),
    ("file.name", Sticky(Field::FileName)),
    ("filename", Pattern(Field::FileName, |content| Content { nocase: true, ..content })),
    ("fileext", Pattern(Field::FileName, extension)),
    ("smtp.helo", Sticky(Field::Helo)),
    ("smtp.mail_from", Sticky(Field::MailFrom)),
    ("smtp.rcpt_to", Sticky(Field::RcptTo)),
    // DNS
    ("dns.query dns_query", Sticky(Field::Query)),
    ("dns.queries.rrname dns.query.name", Sticky(Field::QuestionName)),
    ("dns.answers.rrname dns.answer.name", Sticky(Field::AnswerName)),
    ("dns.authorities.rrname", Sticky(Field::AuthorityName)),
    ("dns.additionals.rrname", Sticky(Field::AdditionalName)),
    ("dns.opcode", OfField(Field::Opcode)),
    ("dns.rcode", OfField(Field::Rcode)),
    ("dns.rrtype", OfField(Field::Rrtype)),
    // TLS and QUIC
    ("tls.sni tls_sni", Sticky(Field::Sni)),
    ("tls.alpn", Sticky(Field::Alpn)),
    ("tls.random", Sticky(Field::Random)),
    ("tls.random_time", Sticky(Field::RandomTime)),
    ("tls.random_bytes", Sticky(Field::RandomBytes)),
    ("tls.certs", Sticky(Field::Certificate)),
    ("tls.cert_subject tls_cert_subject", Sticky(Field::Subject)),
    ("tls.cert_issuer tls_cert_issuer", Sticky(Field::Issuer)),
    ("tls.cert_serial tls_cert_serial", Sticky(Field::Serial)),
    ("tls.cert_fingerprint tls_cert_fingerprint", Sticky(Field::Fingerprint)),
    ("tls.subjectaltname", Sticky(Field::AltName)),
    ("tls.cert_chain_len", OfField(Field::ChainLen)),
    ("tls_cert_notbefore", Other(|draft, value| numbers::date(draft, Field::NotBefore, value))),
    ("tls_cert_notafter", Other(|draft, value| numbers::date(draft, Field::NotAfter, value))),
    ("tls.subject", Pattern(Field::Subject, |content| content)),
    ("tls.issuerdn", Pattern(Field::Issuer, |content| content)),
    ("tls.fingerprint", Pattern(Field::Fingerprint, |content| content)),
    ("tls.version", Other(numbers::tls_version)),
    ("ssl_version", Other(numbers::ssl_version)),
    ("ssl_state", Other(numbers::ssl_state)),
    ("ja3.hash ja3_hash", Sticky(Field::Ja3Hash)),
    ("ja3.string ja3_string", Sticky(Field::Ja3String)),
    ("ja3s.hash", Sticky(Field::Ja3sHash)),
    ("ja3s.string", Sticky(Field::Ja3sString)),
    ("ja4.hash ja4_hash", Sticky(Field::Ja4)),
    ("quic.sni", Sticky(Field::QuicSni)),
    ("quic.version", Sticky(Field::QuicVersion)),
    // SSH
    ("ssh.proto ssh_proto", Sticky(Field::SshProto)),
    ("ssh.software ssh_software", Sticky(Field::SshSoftware)),
    ("ssh.hassh", Sticky(Field::Hassh)),
    ("ssh.hassh.string", Sticky(Field::HasshString)),
    ("ssh.hassh.server", Sticky(Field::HasshServer)),
    ("ssh.hassh.server.string", Sticky(Field::HasshServerString)),
];

static BY_NAME: LazyLock<HashMap<&str, &Keyword>> = LazyLock::new(|| {
    KEYWORDS.iter().flat_map(|(names, keyword)| names.split(' ').map(move |name| (name, keyword))).collect()
});

fn is_known(name: &str) -> bool {
    BY_NAME.contains_key(name)
}

pub fn apply(draft: &mut Draft, name: &str, value: &str) -> Parsed {
    let keyword = BY_NAME.get(name).or_else(|| BY_NAME.get(name.to_ascii_lowercase().as_str()));
    match keyword.ok_or_else(|| Cause::Keyword.because("this keyword is not supported"))? {
        Sticky(field) => return sticky(draft, *field, value),
        StickyHeader(get) => draft.current = draft.open(Subject::Header(*get)),
        Modifier(field) => payload::modifier(draft, *field, value)?,
        Transforming(transform) => draft.transform(transform.clone())?,
        OfPacket(get) => numbers::packet_number(draft, *get, value)?,
        OfFlow(get) => numbers::flow_number(draft, *get, value)?,
        OfField(field) => numbers::field_number(draft, *field, value)?,
        Pattern(field, shape) => payload::field_pattern(draft, *field, value, *shape)?,
        Other(read) => read(draft, value)?,
        Remark => {}
    }
    Ok(())
}

fn sticky(draft: &mut Draft, field: Field, value: &str) -> Parsed {
    if value.is_empty() {
        draft.select(field);
        return Ok(());
    }
    let side = ["to_server", "to_client"].iter().position(|side| *side == value);
    draft.current = draft.open(Subject::Field(field));
    draft.lists[draft.current].side =
        Some(side.ok_or_else(|| Cause::Keyword.because("its arguments are not supported"))?);
    Ok(())
}

fn message(draft: &mut Draft, value: &str) -> Parsed {
    let mut is_escaped = false;
    let kept = unquoted(value).chars().filter(|c| {
        is_escaped = *c == '\\' && !is_escaped;
        !is_escaped
    });
    draft.rule.about.message = kept.collect();
    Ok(())
}

fn classtype(draft: &mut Draft, value: &str) -> Parsed {
    draft.rule.about.class = value.to_ascii_lowercase();
    Ok(())
}

fn target(draft: &mut Draft, value: &str) -> Parsed {
    let end = [&["src_ip"][..], &["dest_ip", "dst_ip"]].iter().position(|names| names.contains(&value));
    draft.rule.about.target = Some(end.ok_or("write src_ip or dest_ip")?);
    Ok(())
}

fn has_one_address(packet: &Packet) -> Option<u64> {
    let [source, destination] = packet.ends().addresses;
    Some((source == destination).into())
}

fn transport_header<'a>(packet: &Packet<'a>, protocol: u8) -> Option<&'a [u8]> {
    Some(packet.transport).filter(|header| packet.protocol == protocol && !header.is_empty())
}

fn extension(content: Content) -> Content {
    let bytes = [b".", &content.bytes[..]].concat().into();
    Content { bytes, nocase: true, is_at_end: true, ..content }
}
