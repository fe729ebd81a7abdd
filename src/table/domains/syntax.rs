//! The lines of a domain list: plain names, hosts files and simple Adblock rules. Errors are complaints about the line.

use std::borrow::Cow;
use std::net::IpAddr;

use crate::text::{quote, refang};

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;
const USE_IP_LIST: &str = "is an address, not a name; list addresses for the ip_list filter";

/// What hosts files say about the machine itself, beside the `ip6-` names.
const OWN_NAMES: [&str; 9] = [
    "localhost",
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
    "local",
    "broadcasthost",
    "0.0.0.0",
];

/// Files that were joined have byte order marks inside.
fn trim_start(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start()
}

pub fn is_comment(line: &[u8]) -> bool {
    match trim_start(line) {
        [] | [b'#' | b'!' | b';', ..] => true,
        line => line.get(..8).is_some_and(|start| start.eq_ignore_ascii_case(b"[adblock")),
    }
}

pub fn is_exception(line: &[u8]) -> bool {
    trim_start(line).starts_with(b"@@")
}

/// The names on a line, as they are written.
pub fn names(line: &[u8]) -> Result<impl Iterator<Item = &str>, String> {
    let line = if is_comment(line) { &[] } else { trim_start(line) };
    let (text, comment) = line.split_at(memchr::memchr(b'#', line).unwrap_or(line.len()));
    let text = str::from_utf8(text).map_err(|_| "the line is not UTF-8; save the file as UTF-8")?;
    let mut words = text.split_whitespace().peekable();
    let first = words.next();
    let is_hosts_line = words.peek().is_some();
    let single = match first {
        Some(sink) if is_hosts_line && is_address(sink) => None,
        Some(_) if is_hosts_line => {
            return Err(format!("{} has several words; write one name a line, and # before a comment", quote(line)));
        }
        // Adblock's "example.com##.banner" hides a part of a page, and must not block the site.
        Some(word) if !comment.is_empty() && text.ends_with(word) => {
            return Err(format!("{} is not a name; remove the line, or put a space before a comment", quote(line)));
        }
        Some(word) => Some(without_adblock_marks(word)?),
        None => None,
    };
    Ok(single.into_iter().chain(words.filter(|name| !is_own_name(name))))
}

fn is_address(word: &str) -> bool {
    word.split_once('%').map_or(word, |(address, _zone)| address).parse::<IpAddr>().is_ok()
}

fn is_own_name(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_ip6_name = name.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("ip6-")) && !name.contains('.');
    is_ip6_name || OWN_NAMES.iter().any(|own| own.eq_ignore_ascii_case(name))
}

fn without_adblock_marks(word: &str) -> Result<&str, String> {
    let rule = word.strip_prefix("@@").unwrap_or(word);
    let complaint = match rule.strip_prefix("||").and_then(|rule| rule.strip_suffix('^')) {
        Some(name) => return Ok(name),
        None if rule != word => "is an Adblock exception that needs a browser; write @@||name^ alone, or remove it",
        None if word.starts_with('|') => "is an Adblock rule that needs a browser; write ||name^ alone, or remove it",
        None => return Ok(word),
    };
    Err(format!("{} {complaint}", quote(word)))
}

/// The name as packets carry it: in lower-case ASCII, without a dot at either end.
pub fn normalize(word: &str) -> Result<Cow<'_, str>, String> {
    if let Cow::Owned(plain) = refang(word)
        && plain.len() < word.len()
        && !plain.contains(['[', '(', '{'])
    {
        return normalize(&plain).map(|name| name.into_owned().into());
    }
    let refuse = |complaint: &str| format!("{} {complaint}", quote(word));
    let name = word.strip_prefix('.').unwrap_or(word);
    let name = name.strip_suffix('.').unwrap_or(name);
    let name = match name {
        _ if !name.is_ascii() => to_ascii(name).map_err(refuse)?.into(),
        _ if name.bytes().any(|byte| byte.is_ascii_uppercase()) => name.to_ascii_lowercase().into(),
        _ => Cow::from(name),
    };
    check(&name).map_err(|complaint| refuse(&complaint))?;
    Ok(name)
}

/// Label by label, because a `*` label would break the rule for names that read from right to left.
fn to_ascii(name: &str) -> Result<String, &'static str> {
    let convert = |label: &str| match label {
        _ if label.is_ascii() => Ok(label.to_ascii_lowercase()),
        _ if label.contains('*') => Err("has a * in a label that is not ASCII; write that label out"),
        _ => idna::domain_to_ascii(label).map_err(|_| "is not a valid international name; write its xn-- form"),
    };
    if name.chars().count() > LONGEST_NAME {
        return Err("is too long for a name; write one name a line");
    }
    Ok(name.split('.').map(convert).collect::<Result<Vec<_>, _>>()?.join("."))
}

fn check(name: &str) -> Result<(), Cow<'static, str>> {
    let is_numeric = name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'*' | b'/' | b'-' | b':'))
        && name.bytes().any(|byte| byte.is_ascii_digit());
    let stray = name.bytes().find(|byte| !matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_' | b'*'));
    let mut labels = name.as_bytes().split(|&byte| byte == b'.');
    Err(match stray {
        _ if is_numeric => USE_IP_LIST.into(),
        Some(_) if name.split('/').next().is_some_and(is_address) => USE_IP_LIST.into(),
        Some(b':' | b'/') => "is a URL or has a port; write the host's name alone".into(),
        Some(byte) => format!("has a {}; write a name of letters, digits, dots, -, _ and *", quote([byte])).into(),
        None if name.len() > LONGEST_NAME => format!("is too long; a name has at most {LONGEST_NAME} bytes").into(),
        None => match labels.find(|label| !(1..=LONGEST_LABEL).contains(&label.len())) {
            None => return Ok(()),
            Some([]) => "has an empty label; remove the extra dot".into(),
            Some(_) => format!("has too long a label; a label has at most {LONGEST_LABEL} bytes").into(),
        },
    })
}
