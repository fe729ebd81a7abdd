//! Messages of the protocols that rules can inspect.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a.test\r\n\r\n")
}

/// `head` is the first line and any headers, without the last line end.
pub fn with_body(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("{head}\r\nContent-Length: {}\r\n\r\n", body.as_ref().len()).as_bytes(), body.as_ref()].concat()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).and_then(|()| encoder.finish()).unwrap()
}

pub fn zlib(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).and_then(|()| encoder.finish()).unwrap()
}

/// With its length before it, in so many bytes.
pub fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

fn labels(name: &str) -> Vec<u8> {
    name.split('.').flat_map(|label| sized(1, label.as_bytes())).chain([0]).collect()
}

pub fn dns_query(name: &str, kind: u8) -> Vec<u8> {
    [&[0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0][..], &labels(name), &[0, kind, 0, 1]].concat()
}

/// Says that the name stands for another.
pub fn dns_alias(name: &str, other: &str) -> Vec<u8> {
    let (header, record) = ([0, 7, 0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], [0xc0, 12, 0, 5, 0, 1, 0, 0, 0, 60]);
    [&header[..], &dns_query(name, 1)[12..], &record, &sized(2, &labels(other))].concat()
}

fn handshake(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[22, 3, 3][..], &sized(2, &[&[kind][..], &sized(3, &fields.concat())].concat())].concat()
}

/// TLS 1.2, with two ciphers, the name, one group and the protocol h2.
pub fn client_hello(name: &str) -> Vec<u8> {
    let named = sized(2, &sized(2, &[&[0][..], &sized(2, name.as_bytes())].concat()));
    let extensions = [&[0, 0][..], &named, &[0, 10, 0, 4, 0, 2, 0, 29], b"\0\x10\0\x05\0\x03\x02h2"].concat();
    handshake(1, &[&[3, 3], &[b'c'; 32], &[0], &[0, 4, 0xc0, 0x2f, 0, 0x9c], &[1, 0], &sized(2, &extensions)])
}

/// The server's hello, and a certificate for www.a.test from "Test CA" that holds for 2020 to 2029.
pub fn server_hello() -> Vec<u8> {
    let der = |tag: u8, parts: &[&[u8]]| match parts.concat() {
        short if short.len() < 128 => [&[tag][..], &sized(1, &short)].concat(),
        long => [&[tag, 0x81][..], &sized(1, &long)].concat(),
    };
    let name = |common: &[u8]| der(0x30, &[&der(0x31, &[&der(0x30, &[b"\x06\x03\x55\x04\x03", &der(12, &[common])])])]);
    let (algorithm, bits) = (b"\x30\x05\x06\x03\x2b\x65\x70", b"\x03\x02\0\x01");
    let validity = der(0x30, &[&der(23, &[b"200101000000Z"]), &der(23, &[b"300101000000Z"])]);
    let other_name = der(0x30, &[b"\x06\x03\x55\x1d\x11", &der(4, &[&der(0x30, &[&der(0x82, &[b"alt.a.test"])])])]);
    let (key, extensions) = (der(0x30, &[algorithm, bits]), der(0xa3, &[&der(0x30, &[&other_name])]));
    let start = b"\xa0\x03\x02\x01\x02\x02\x02\x12\xab";
    let signed = der(0x30, &[start, algorithm, &name(b"Test CA"), &validity, &name(b"www.a.test"), &key, &extensions]);
    let chain = sized(3, &sized(3, &der(0x30, &[&signed, algorithm, bits])));
    let hello = handshake(2, &[&[3, 3], &[b's'; 32], &[0], &[0xc0, 0x2f, 0], &[0, 5, 0xff, 1, 0, 1, 0]]);
    [hello, handshake(11, &[&chain])].concat()
}

/// A banner, and a key exchange whose lists of algorithms are `a0` to `a9`.
pub fn ssh_opening(software: &str) -> Vec<u8> {
    let lists: Vec<u8> = (0..10).flat_map(|number| sized(4, format!("a{number}").as_bytes())).collect();
    [format!("SSH-2.0-{software}\r\n").as_bytes(), &sized(4, &[&[4, 20][..], &[0; 16], &lists, &[0; 9]].concat())]
        .concat()
}

/// The turns of a session, the client's first, for a mail with this MIME part.
pub fn mail(part: &str) -> Vec<String> {
    let message = format!("Content-Type: multipart/mixed;\r\n boundary=\"XX\"\r\n\r\n--XX\r\n{part}\r\n--XX--\r\n.");
    let envelope =
        ["EHLO me.test", "250 ok", "MAIL FROM:<a@me.test> SIZE=9", "250 ok", "RCPT TO:<b@you.test>", "250 ok"];
    let lines = [&["220 ready"][..], &envelope, &["DATA", "354 go", &message, "250 ok", "QUIT", "221 bye"]].concat();
    [String::new()].into_iter().chain(lines.iter().map(|line| format!("{line}\r\n"))).collect()
}
