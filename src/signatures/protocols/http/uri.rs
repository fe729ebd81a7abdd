//! A request's target, as a server would understand it.

use crate::signatures::rule::hex_pair;

/// The host and port of a target such as `http://user@host:80/`, and what follows them.
pub fn split_authority(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let scheme = target.iter().position(|byte| b":/?#".contains(byte)).unwrap_or(0);
    let Some(rest) = target[scheme..].strip_prefix(b"://").filter(|_| scheme > 0) else { return (None, target) };
    let (authority, path) = rest.split_at(rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len()));
    (authority.rsplit(|byte| *byte == b'@').next(), path)
}

pub fn without_port(host: &[u8]) -> &[u8] {
    let end =
        if host.starts_with(b"[") { memchr::memchr(b']', host).map(|at| at + 1) } else { memchr::memchr(b':', host) };
    host[..end.unwrap_or(host.len())].trim_ascii()
}

/// Appends the target with its escapes decoded, and its path as short as it can be.
pub fn normalise(target: &[u8], out: &mut Vec<u8>) {
    let (path, query) = target.split_at(memchr::memchr2(b'?', b'#', target).unwrap_or(target.len()));
    let start = out.len();
    decode(path, out);
    if out[start..].contains(&b'\\')
        || out[start..].starts_with(b".")
        || out[start..].windows(2).any(|pair| matches!(pair, b"//" | b"/."))
    {
        let path = out.split_off(start);
        shorten(&path, out);
    }
    decode(query, out);
}

fn decode(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'%', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
        let wide = || match text {
            [b'u' | b'U', digits @ ..] => Some((hex_pair(digits)?, hex_pair(digits.get(2..)?)?)),
            _ => None,
        };
        let (byte, used) = match (hex_pair(text), wide()) {
            (Some(byte), _) => (byte, 2),
            (_, Some((0, low))) => (low, 5),
            // The full-width forms of ASCII.
            (_, Some((0xff, low @ 0x01..=0x5e))) => (low + 0x20, 5),
            (_, Some(_)) => (b'?', 5),
            _ => (b'%', 0),
        };
        out.push(byte);
        text = &text[used..];
    }
    out.extend_from_slice(text);
}

/// Resolves `.` and `..`, and joins runs of separators.
fn shorten(path: &[u8], out: &mut Vec<u8>) {
    let (mut kept, mut is_folder) = (Vec::new(), false);
    for segment in path.split(|byte| b"/\\".contains(byte)) {
        is_folder = matches!(segment, b"" | b"." | b"..");
        match segment {
            b".." => drop(kept.pop()),
            _ if !is_folder => kept.push(segment),
            _ => {}
        }
    }
    kept.extend(is_folder.then_some(&[][..]));
    out.extend(matches!(path.first(), Some(b'/' | b'\\')).then_some(b'/'));
    out.extend(kept.join(&b'/'));
}
