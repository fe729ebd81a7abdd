//! A request's target, as a server would understand it.

use crate::signatures::rule::hex_pair;

/// The host and port of a target such as `http://user@host:80/`, and what follows them.
pub fn split_authority(target: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let scheme = target.iter().position(|byte| b":/?#".contains(byte)).unwrap_or(0);
    let Some(rest) = target[scheme..].strip_prefix(b"://").filter(|_| scheme > 0) else { return (None, target) };
    let (authority, path) = rest.split_at(rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len()));
    (authority.rsplit(|byte| *byte == b'@').next().filter(|host| !host.is_empty()), path)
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
    if !out[start..].is_ascii() {
        let path = out.split_off(start);
        narrow_utf8(&path, out);
    }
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
            (_, Some((high, low))) => (narrow(u16::from_be_bytes([high, low]).into()), 5),
            _ => (b'%', 0),
        };
        out.push(byte);
        text = &text[used..];
    }
    out.extend_from_slice(text);
}

/// The byte that a Windows server takes a character for.
fn narrow(character: u32) -> u8 {
    match character {
        0..=0xff => character as u8,
        0x2044 | 0x2215 => b'/',
        0x2216 => b'\\',
        // The full-width forms of ASCII.
        0xff01..=0xff5e => character as u8 + 0x20,
        _ => b'?',
    }
}

/// Overlong forms count too, as they are an old way to hide a dot or a slash.
fn narrow_utf8(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(&first) = text.split_off_first() {
        let wanted = match first {
            0..=0x7f => {
                out.push(first);
                continue;
            }
            0xc0..=0xf4 => first.leading_ones() as usize - 1,
            _ => 0,
        };
        let (rest, after) = text.split_at(text.iter().take(wanted).take_while(|byte| *byte & 0xc0 == 0x80).count());
        let character =
            rest.iter().fold(u32::from(first & 0x3f >> wanted), |all, byte| all << 6 | u32::from(byte & 0x3f));
        out.push(if wanted > 0 && rest.len() == wanted { narrow(character) } else { b'?' });
        text = after;
    }
}

/// Resolves `.` and `..`, and joins runs of separators. As in Suricata, no slash stays for dots at the end.
fn shorten(path: &[u8], out: &mut Vec<u8>) {
    let is_separator = |byte: &u8| b"/\\".contains(byte);
    let (mut kept, mut ends_in_dots) = (Vec::new(), false);
    for segment in path.split(is_separator).filter(|segment| !segment.is_empty()) {
        ends_in_dots = matches!(segment, b"." | b"..");
        match segment {
            b".." => drop(kept.pop()),
            b"." => {}
            _ => kept.push(segment),
        }
    }
    kept.extend((!ends_in_dots && path.last().is_some_and(is_separator)).then_some(&[][..]));
    out.extend((!kept.is_empty() && path.first().is_some_and(is_separator)).then_some(b'/'));
    out.extend(kept.join(&b'/'));
}
