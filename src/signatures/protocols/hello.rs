//! TLS's two hellos, which QUIC has too, and their fingerprints.

use std::io::Write;

use serde_json::{Map, Value};
use sha2::Digest;

use super::transaction::{Needs, Part};
use super::wire::{logged, number, take, vector};
use crate::signatures::model::{Field, Side, TO_SERVER};

/// The number, and the names in rules and in the log. The field has the bit for a version's place here.
pub const TLS_VERSIONS: [(u16, &str, &str); 6] = [
    (0x0002, "sslv2", "SSLv2"),
    (0x0300, "sslv3", "SSLv3"),
    (0x0301, "tls1.0", "TLSv1"),
    (0x0302, "tls1.1", "TLS 1.1"),
    (0x0303, "tls1.2", "TLS 1.2"),
    (0x0304, "tls1.3", "TLS 1.3"),
];

const SERVER_NAME: u16 = 0;
const GROUPS: u16 = 10;
const POINT_FORMATS: u16 = 11;
const SIGNATURE_ALGORITHMS: u16 = 13;
const ALPN: u16 = 16;
const SUPPORTED_VERSIONS: u16 = 43;

pub struct Hello<'a> {
    side: Side,
    version: u16,
    pub random: &'a [u8],
    ciphers: &'a [u8],
    extensions: &'a [u8],
}

fn is_grease(code: u16) -> bool {
    code & 0x0f0f == 0x0a0a && code >> 8 == code & 0xff
}

fn codes(bytes: &[u8]) -> impl Iterator<Item = u16> {
    bytes.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair)).filter(|code| !is_grease(*code))
}

pub fn add_version(part: &mut Part, number: u16) {
    // Drafts of TLS 1.3 count as that.
    let number = if matches!(number >> 8, 0x7f | 0xfb) { 0x0304 } else { number };
    let place = TLS_VERSIONS.iter().position(|(ours, ..)| *ours == number);
    part.add_number(Field::TlsVersion, place.map_or(0, |place| 1 << place));
}

impl<'a> Hello<'a> {
    /// `body` follows the message's type and length.
    pub fn read(side: Side, mut body: &'a [u8]) -> Option<Self> {
        let (version, random, _session) = (number(&mut body, 2)? as u16, take(&mut body, 32)?, vector(&mut body, 1)?);
        let (ciphers, _compression) = match side {
            TO_SERVER => (vector(&mut body, 2)?, vector(&mut body, 1)?),
            _ => (take(&mut body, 2)?, take(&mut body, 1)?),
        };
        Some(Self { side, version, random, ciphers, extensions: body.get(2..).unwrap_or_default() })
    }

    fn extensions(&self) -> impl Iterator<Item = (u16, &'a [u8])> + use<'a> {
        let mut rest = self.extensions;
        std::iter::from_fn(move || Some((number(&mut rest, 2)? as u16, vector(&mut rest, 2)?)))
            .filter(|(kind, _)| !is_grease(*kind))
    }

    /// The list in an extension, whose length takes `len` bytes.
    fn list(&self, kind: u16, len: usize) -> &'a [u8] {
        let found = self.extensions().find(|(ours, _)| *ours == kind);
        found.and_then(|(_, data)| data.get(len..)).unwrap_or_default()
    }

    pub fn server_name(&self) -> Option<&'a [u8]> {
        vector(&mut self.list(SERVER_NAME, 2).strip_prefix(&[0])?, 2).filter(|_| self.side == TO_SERVER)
    }

    pub fn protocols(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.list(ALPN, 2);
        std::iter::from_fn(move || vector(&mut rest, 1))
    }

    /// The highest that a client offers, or the one that a server chooses.
    pub fn version(&self) -> u16 {
        codes(self.list(SUPPORTED_VERSIONS, usize::from(self.side == TO_SERVER)))
            .max_by_key(|code| (*code <= 0x0304, *code))
            .unwrap_or(self.version)
    }

    fn ja3(&self) -> Vec<u8> {
        fn add(text: &mut Vec<u8>, numbers: impl Iterator<Item = u16>) {
            for (index, number) in numbers.enumerate() {
                text.extend((index > 0).then_some(b'-'));
                text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
            text.push(b',');
        }
        let mut text = Vec::with_capacity(384);
        add(&mut text, [self.version].into_iter());
        add(&mut text, codes(self.ciphers));
        add(&mut text, self.extensions().map(|(kind, _)| kind));
        if self.side == TO_SERVER {
            add(&mut text, codes(self.list(GROUPS, 2)));
            add(&mut text, self.list(POINT_FORMATS, 1).iter().map(|format| (*format).into()));
        }
        text.pop();
        text
    }

    /// `transport` is t or q.
    fn ja4(&self, transport: char) -> Vec<u8> {
        let list = |codes: &[u16]| codes.iter().map(|code| format!("{code:04x}")).collect::<Vec<_>>().join(",");
        let digest = |text: String| hex::encode(&sha2::Sha256::digest(text)[..6]);
        let (mut ciphers, mut kinds): (Vec<_>, Vec<_>) =
            (codes(self.ciphers).collect(), self.extensions().map(|(kind, _)| kind).collect());
        let version = match self.version() {
            version @ 0x0301..=0x0304 => format!("1{}", version - 0x0301),
            0x0300 => "s3".into(),
            _ => "00".into(),
        };
        let protocol = match self.protocols().next().and_then(|name| name.first().zip(name.last())) {
            Some((first, last)) if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() => {
                [*first, *last].map(char::from).iter().collect()
            }
            Some((first, last)) => format!("{:x}{:x}", first >> 4, last & 15),
            None => "00".into(),
        };
        let (named, mut text) = (if kinds.contains(&SERVER_NAME) { 'd' } else { 'i' }, Vec::new());
        let _ =
            write!(text, "{transport}{version}{named}{:02}{:02}{protocol}", ciphers.len().min(99), kinds.len().min(99));
        kinds.retain(|kind| ![SERVER_NAME, ALPN].contains(kind));
        ciphers.sort_unstable();
        kinds.sort_unstable();
        let algorithms = list(&codes(self.list(SIGNATURE_ALGORITHMS, 2)).collect::<Vec<_>>());
        let _ = write!(text, "_{}_{}", digest(list(&ciphers)), digest(list(&kinds) + "_" + &algorithms));
        text
    }
}

/// Reads a hello, and adds its fingerprints.
pub fn add_hello<'a>(part: &mut Part, side: Side, body: &'a [u8], transport: char, needs: &Needs) -> Option<Hello<'a>> {
    let hello = Hello::read(side, body)?;
    let (string, hash) =
        if side == TO_SERVER { (Field::Ja3String, Field::Ja3Hash) } else { (Field::Ja3sString, Field::Ja3sHash) };
    let (ja3, mut digits) = (hello.ja3(), [0; 32]);
    hex::encode_to_slice(md5::Md5::digest(&ja3), &mut digits).ok()?;
    part.reserve(ja3.len() + if side == TO_SERVER { body.len() + 192 } else { 128 }, 12);
    part.add(string, &ja3);
    part.add(hash, &digits);
    if side == TO_SERVER {
        part.add(Field::ClientHello, body);
        if needs.has(Field::Ja4) {
            part.add(Field::Ja4, &hello.ja4(transport));
        }
    }
    Some(hello)
}

pub fn log_fingerprints([client, server]: &[Part; 2], transport: char, log: &mut Map<String, Value>) {
    let both = [
        ("ja3", client.logged(&[("hash", Field::Ja3Hash), ("string", Field::Ja3String)])),
        ("ja3s", server.logged(&[("hash", Field::Ja3sHash), ("string", Field::Ja3sString)])),
    ];
    log.extend(both.into_iter().filter(|(_, ours)| !ours.is_empty()).map(|(key, ours)| (key.into(), ours.into())));
    let hello = client.get(Field::ClientHello).and_then(|body| Hello::read(TO_SERVER, body));
    log.extend(hello.map(|hello| ("ja4".into(), logged(&hello.ja4(transport)))));
}
