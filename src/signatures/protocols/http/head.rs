//! The fields in a message's first line and headers.

use std::borrow::Cow;

use super::uri;
use crate::signatures::model::{Field, Side, TO_SERVER};
use crate::signatures::protocols::transaction::{Needs, Part};
use crate::signatures::protocols::wire::{chomp, halves, line};

/// Later ones are only in the raw buffers.
const MOST_HEADERS: usize = 1024;

/// The headers that are fields of their own.
const NAMED: [(&[u8], Field); 10] = [
    (b"user-agent", Field::UserAgent),
    (b"accept", Field::Accept),
    (b"accept-encoding", Field::AcceptEnc),
    (b"accept-language", Field::AcceptLang),
    (b"connection", Field::Connection),
    (b"content-length", Field::ContentLen),
    (b"content-type", Field::ContentType),
    (b"referer", Field::Referer),
    (b"server", Field::Server),
    (b"location", Field::Location),
];

fn is_space(byte: &u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ')
}

fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

/// The first word, and the rest from the second on.
fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = trim_start(text);
    let (word, rest) = text.split_at(text.iter().position(is_space).unwrap_or(text.len()));
    (word, trim_start(rest))
}

/// Returns whether it names a protocol, as all do since HTTP/1.0.
pub fn add_request_line(part: &mut Part, text: &[u8]) -> bool {
    let (method, rest) = first_word(text);
    let rest = rest.trim_ascii_end();
    // A target may have spaces in it.
    let (target, protocol) = match rest.iter().rposition(is_space) {
        Some(at) => (rest[..at].trim_ascii_end(), &rest[at + 1..]),
        None => (rest, &[][..]),
    };
    part.add(Field::RequestLine, text);
    part.add(Field::Method, method);
    part.add(Field::RawUri, target);
    part.build(Field::Uri, |out| {
        uri::normalise(if method == b"CONNECT" { &[] } else { uri::split_authority(target).1 }, out)
    });
    if !protocol.is_empty() {
        part.add(Field::Protocol, protocol);
    }
    !protocol.is_empty()
}

pub fn status_of(text: &[u8]) -> Option<u16> {
    str::from_utf8(first_word(first_word(text).1).0).ok()?.parse().ok()
}

/// `text` has its line end.
pub fn add_status_line(part: &mut Part, text: &[u8]) {
    let (protocol, rest) = first_word(chomp(text));
    let (code, message) = first_word(rest);
    part.add(Field::ResponseLine, text);
    part.add(Field::Protocol, protocol);
    part.add(Field::StatCode, code);
    part.add(Field::StatMsg, message);
}

/// Each name once, with all its values.
pub struct Headers<'a>(Vec<(&'a [u8], Cow<'a, [u8]>)>);

impl<'a> Headers<'a> {
    pub fn read(mut raw: &'a [u8]) -> Self {
        let (mut all, mut latest) = (Vec::<(&[u8], Cow<[u8]>)>::with_capacity(16), 0);
        while let Some(text) =
            line(&mut raw).or_else(|| raw.split_off(..raw.len())).map(chomp).filter(|text| !text.is_empty())
        {
            if let ([b' ' | b'\t', ..], Some((_, value))) = (text, all.get_mut(latest)) {
                value.to_mut().extend(text.trim_ascii_end());
                continue;
            }
            let (name, value) = halves(text, b':').unwrap_or((&[], text));
            let (name, value) = (name.trim_ascii(), value.trim_ascii());
            latest = all.iter().position(|(ours, _)| ours.eq_ignore_ascii_case(name)).unwrap_or(all.len());
            match all.get_mut(latest) {
                Some(_) if name.eq_ignore_ascii_case(b"content-length") => {}
                Some((_, earlier)) => earlier.to_mut().extend([b", ", value].concat()),
                None if latest < MOST_HEADERS => all.push((name, value.into())),
                None => break,
            }
        }
        Self(all)
    }

    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.0.iter().find(|(ours, _)| ours.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    fn write(&self, out: &mut Vec<u8>, except: &[u8]) {
        for (name, value) in self.0.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(except)) {
            [name, &b": "[..], value, b"\r\n"].into_iter().for_each(|piece| out.extend_from_slice(piece));
        }
    }

    pub fn add_fields(&self, part: &mut Part, side: Side, raw: &[u8], needs: &Needs) {
        let (cookie, first, each) = match side {
            TO_SERVER => (&b"cookie"[..], Field::RequestLine, Field::RequestHeader),
            _ => (&b"set-cookie"[..], Field::ResponseLine, Field::ResponseHeader),
        };
        part.reserve(4 * raw.len() + 256, 16);
        part.add(Field::RawHeader, raw);
        // What would be empty is absent, so that a negated content does not match it.
        if self.0.iter().any(|(name, _)| !name.eq_ignore_ascii_case(cookie)) {
            part.build(Field::Header, |out| self.write(out, cookie));
        }
        if !self.0.is_empty() {
            part.build(Field::HeaderNames, |out| {
                let names = self.0.iter().flat_map(|(name, _)| [&b"\r\n"[..], name]);
                names.chain([&b"\r\n\r\n"[..]]).for_each(|piece| out.extend_from_slice(piece));
            });
        }
        if needs.has(Field::Start) {
            // A status line keeps its own line end too, as in Suricata 8.
            let first = part.get(first).unwrap_or_default().to_vec();
            part.build(Field::Start, |out| {
                out.extend(first.iter().chain(b"\r\n"));
                self.write(out, b":");
                out.extend(if self.0.is_empty() { &b""[..] } else { b"\r\n" });
            });
        }
        for (name, value) in &self.0 {
            let named = NAMED
                .iter()
                .chain(&[(cookie, Field::Cookie)])
                .find(|(ours, _)| ours.eq_ignore_ascii_case(name))
                .map(|(_, field)| *field);
            named.into_iter().for_each(|field| part.add(field, value));
            if needs.has(each) {
                part.add(each, &[name, &b": "[..], value].concat());
            }
        }
        if side == TO_SERVER {
            self.add_host(part);
        }
    }

    /// One in the target counts for more than the header.
    fn add_host(&self, part: &mut Part) {
        let target = part.get(Field::RawUri).unwrap_or_default();
        let own = if part.get(Field::Method) == Some(b"CONNECT") && !target.starts_with(b"/") {
            Some(target)
        } else {
            uri::split_authority(target).0
        };
        let own = own.map(|authority| uri::without_port(authority).to_ascii_lowercase());
        if let Some(host) = own.as_deref().or(self.get(b"host")) {
            part.add(Field::RawHost, host);
            if !host.is_empty() {
                part.build(Field::Host, |out| out.extend(uri::without_port(host).iter().map(u8::to_ascii_lowercase)));
            }
        }
    }
}
