//! SSH's banners and key exchange.

use md5::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::transaction::{Next, Output, Part, Reader, Transaction};
use super::wire::{chomp, halves, line, vector};
use crate::signatures::model::{Field, Side};

const KEY_EXCHANGE: u8 = 20;
const NEW_KEYS: u8 = 21;
/// By side.
const FINGERPRINTS: [(Field, Field); 2] =
    [(Field::HasshString, Field::Hassh), (Field::HasshServerString, Field::HasshServer)];

#[derive(Default, Serialize, Deserialize)]
pub struct Ssh {
    has_banner: [bool; 2],
    has_keys: [bool; 2],
}

/// `lists` follow the message's cookie.
fn add_fingerprint(part: &mut Part, side: Side, mut lists: &[u8]) -> Option<()> {
    let lists: Vec<&[u8]> = (0..8).map(|_| vector(&mut lists, 4)).collect::<Option<_>>()?;
    let text = [0, 2 + side, 4 + side, 6 + side].map(|at| lists[at]).join(&b';');
    part.add(FINGERPRINTS[side].0, &text);
    part.add(FINGERPRINTS[side].1, hex::encode(md5::Md5::digest(&text)).as_bytes());
    Some(())
}

impl Reader for Ssh {
    fn read(&mut self, side: Side, bytes: &mut &[u8], out: &mut Output) -> Next {
        let is_wanted = out.needs.has(FINGERPRINTS[side].0) || out.needs.has(FINGERPRINTS[side].1);
        let Some(part) = out.only(side) else { return Next::Stop };
        while !self.has_banner[side] {
            let Some(text) = line(bytes) else { return Next::More };
            if let Some((protocol, software)) = chomp(text).strip_prefix(b"SSH-").and_then(|rest| halves(rest, b'-')) {
                part.add(Field::SshProto, protocol);
                // What follows a space is a comment.
                part.add(Field::SshSoftware, halves(software, b' ').map_or(software, |(name, _)| name));
                self.has_banner[side] = true;
            }
        }
        while let Some(packet) = vector(bytes, 4) {
            match packet {
                [_, KEY_EXCHANGE, rest @ ..] if is_wanted && part.get(FINGERPRINTS[side].0).is_none() => {
                    add_fingerprint(part, side, rest.get(16..).unwrap_or_default());
                }
                [_, NEW_KEYS, ..] => {
                    self.has_keys[side] = true;
                    out.found.is_encrypted = self.has_keys == [true; 2];
                    return Next::Stop;
                }
                _ => {}
            }
        }
        out.found.has_ended[side] = true;
        Next::More
    }

    fn log(&self, transaction: &Transaction, _: Side) -> Map<String, Value> {
        let keys = [("proto_version", Field::SshProto), ("software_version", Field::SshSoftware)];
        let sides = ["client", "server"].into_iter().zip(&transaction.parts).filter(|(_, part)| !part.is_empty());
        sides.map(|(key, part)| (key.into(), part.logged(&keys).into())).collect()
    }
}
