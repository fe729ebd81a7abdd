//! TLS 1.3's hellos and records. What would be encrypted is noise.

use super::content::{Content, with_length};

pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;
pub const LONGEST_RECORD: usize = 16_384;
const VERSION: &[u8] = &[3, 3];
const SUITES: &[u8] = b"\x13\x01\x13\x02\x13\x03\xc0\x2b\xc0\x2f\xc0\x2c\xc0\x30\xcc\xa9\xcc\xa8\xc0\x13\xc0\x14";
const SIGNATURES: &[u8] = b"\x04\x03\x08\x04\x04\x01\x05\x03\x08\x05\x05\x01\x08\x06\x06\x01";

pub fn record_head(kind: u8, len: usize) -> Vec<u8> {
    [&[kind], VERSION, &(len as u16).to_be_bytes()].concat()
}

/// The client's and the server's, with no record around them.
pub fn hellos(is_quic: bool, content: &mut Content) -> [Vec<u8>; 2] {
    let session = with_length(1, &[&content.noise(if is_quic { 0 } else { 32 })]);
    let [own_key, other_key] = [(); 2].map(|()| [&[0, 29, 0, 32], &content.noise(32)[..]].concat());
    let offers = [
        extension(0, &with_length(2, &[&[0], &with_length(2, &[content.host().as_bytes()])])),
        extension(10, &[0, 6, 0, 29, 0, 23, 0, 24]),
        extension(13, &with_length(2, &[SIGNATURES])),
        extension(16, &with_length(2, &[if is_quic { b"\x02h3" } else { b"\x02h2\x08http/1.1" }])),
        extension(43, &[2, 3, 4]),
        extension(45, &[1, 1]),
        extension(51, &with_length(2, &[&own_key])),
        // QUIC's parameters, or a session's ticket.
        if is_quic { extension(57, &[1, 2, 0x75, 0x30, 15, 0]) } else { extension(35, &content.noise(192)) },
    ];
    let choices = [extension(43, &[3, 4]), extension(51, &other_key)];
    let offered = [&with_length(2, &[SUITES])[..], &[1, 0], &with_length(2, &[&offers.concat()])].concat();
    let chosen = [&SUITES[..2], &[0], &with_length(2, &[&choices.concat()])].concat();
    [(1, offered), (2, chosen)]
        .map(|(kind, rest)| [vec![kind], with_length(3, &[VERSION, &content.noise(32), &session, &rest])].concat())
}

fn extension(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![0, kind], with_length(2, &[body])].concat()
}
