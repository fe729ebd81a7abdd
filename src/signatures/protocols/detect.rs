//! Tells a flow's protocol from how it starts.

use super::wire::{chomp, line, starts_nocase};
use super::{dns, quic};
use crate::signatures::model::{App, Side, TCP, TO_CLIENT, TO_SERVER, UDP};
use crate::signatures::rule::Transport;

const METHODS: &str = "GET POST HEAD PUT OPTIONS CONNECT DELETE PATCH TRACE PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK \
    CHECKOUT UNCHECKOUT CHECKIN UPDATE LABEL REPORT MKWORKSPACE MKACTIVITY MERGE INVALID VERSION-CONTROL BASELINE-CONTROL";
const SIP_METHODS: &str =
    "REGISTER INVITE ACK BYE CANCEL REFER PRACK SUBSCRIBE NOTIFY PUBLISH INFO MESSAGE OPTIONS UPDATE";
/// A stream's first so many bytes decide.
const ENOUGH: usize = 17;

/// The side, how it starts in any letter case, and what that means.
const STARTS: [(Side, &[u8], App); 14] = [
    (TO_CLIENT, b"HTTP/0.9", App::Http),
    (TO_CLIENT, b"HTTP/1.", App::Http),
    (TO_SERVER, b"PRI * HTTP/2.0\r\n", App::Http2),
    (TO_SERVER, b"EHLO", App::Smtp),
    (TO_SERVER, b"HELO", App::Smtp),
    (TO_SERVER, b"QUIT", App::Smtp),
    (TO_CLIENT, b"+OK ", App::Pop3),
    (TO_SERVER, b"USER ", App::Ftp),
    (TO_SERVER, b"PASS ", App::Ftp),
    (TO_SERVER, b"PORT ", App::Ftp),
    (TO_SERVER, b"FEAT", App::Ftp),
    (TO_CLIENT, b"220 (", App::Ftp),
    (TO_CLIENT, b"* OK ", App::Imap),
    (TO_CLIENT, b"SIP/2.0", App::Sip),
];

pub fn transport_of(app: App) -> Transport {
    use App::*;
    match app {
        Dns | Dcerpc | Sip | Failed => Transport::Any,
        Quic | Mdns | Tftp | Ntp | Dhcp | Snmp => Transport::Only(UDP),
        _ => Transport::Only(TCP),
    }
}

fn after_word<'a>(bytes: &'a [u8], words: &str) -> Option<&'a [u8]> {
    let len = bytes.iter().take(ENOUGH).position(|byte| matches!(byte, b' ' | b'\t')).filter(|len| *len > 2)?;
    words.split(' ').any(|word| word.as_bytes().eq_ignore_ascii_case(&bytes[..len])).then(|| &bytes[len + 1..])
}

/// With any method, which must be told before the server answers it.
fn is_request_line(mut bytes: &[u8]) -> bool {
    bytes.first().is_some_and(u8::is_ascii_alphabetic)
        && line(&mut bytes).is_some_and(|text| matches!(chomp(text).last_chunk(), Some(b" HTTP/1.0" | b" HTTP/1.1")))
}

fn is_sip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"SIP/2.0") || after_word(bytes, SIP_METHODS).is_some_and(|rest| starts_nocase(rest, b"sip"))
}

/// `None` while more bytes could tell. The client's port comes first.
pub fn in_stream(side: Side, bytes: &[u8], ports: [u16; 2]) -> Option<App> {
    // Servers pass over blanks before a request.
    let (port, request) = (ports[1], bytes.trim_ascii_start());
    Some(match bytes {
        [0x16, 3, 0..=4, ..] | [0x80..=0xff, _, 1, 3, 0..=3, ..] | [0x80..=0xff, _, 1, 0, 2, ..] => App::Tls,
        [0x15 | 0x17, 3, 0..=3, ..] if side == TO_CLIENT => App::Tls,
        [b'S', b'S', b'H', b'-', ..] => App::Ssh,
        [b'R', b'F', b'B', b' ', ..] => App::Rfb,
        [_, _, _, _, 0xfd..=0xff, b'S', b'M', b'B', ..] => App::Smb,
        [0x81, 0, 0, _, ..] if matches!(port, 139 | 445) => App::Smb,
        [5, 0, 0..=20, _, 0x10 | 0, 0, 0, 0, ..] => App::Dcerpc,
        [3, 0, ..] if port == 3389 => App::Rdp,
        [b'2', b'2', b'0', b' ' | b'-', ..] if port == 21 => App::Ftp,
        [b'2', b'2', b'0', b' ' | b'-', ..] if matches!(port, 25 | 465 | 587) => App::Smtp,
        _ if is_sip(bytes) => App::Sip,
        _ if side == TO_SERVER && (after_word(request, METHODS).is_some() || is_request_line(request)) => App::Http,
        [_, _, message @ ..] if port == 53 && dns::has_header(message) => App::Dns,
        [high, low, message @ ..]
            if dns::is_plain_query(message) && message.len() == usize::from(*high) << 8 | usize::from(*low) =>
        {
            App::Dns
        }
        _ => match STARTS.iter().find(|(ours, start, _)| *ours == side && starts_nocase(bytes, start)) {
            Some((.., app)) => *app,
            None if bytes.len() < ENOUGH => return None,
            None => App::Failed,
        },
    })
}

pub fn in_datagram(bytes: &[u8], ports: [u16; 2]) -> App {
    let has = |port: u16| ports.contains(&port);
    match bytes {
        _ if has(53) && dns::has_header(bytes) => App::Dns,
        _ if has(5353) && dns::has_header(bytes) => App::Mdns,
        _ if quic::opens(bytes, has(443) || has(80)) => App::Quic,
        [first, ..] if has(123) && bytes.len() >= 48 && matches!(first >> 3 & 7, 3 | 4) => App::Ntp,
        [1 | 2, ..] if (has(67) || has(68)) && bytes.len() >= 240 => App::Dhcp,
        [0x30, ..] if has(161) || has(162) => App::Snmp,
        [0, 1 | 2, _, _, ..] if has(69) => App::Tftp,
        [4, 0, ..] if bytes.len() >= 80 && bytes[4] & 0xee == 0 && bytes[5] <= 3 && bytes[3] & 0xfc == 0 => App::Dcerpc,
        _ if is_sip(bytes) => App::Sip,
        // LLMNR and NetBIOS borrow DNS's format.
        _ if !has(5355) && !has(137) && dns::is_plain_query(bytes) => App::Dns,
        _ => App::Failed,
    }
}

/// Whether a flow's first datagram comes from its server.
pub fn is_reply(bytes: &[u8], ports: [u16; 2]) -> bool {
    ports.contains(&53) && dns::has_header(bytes) && bytes[2] & 0x80 != 0
}
