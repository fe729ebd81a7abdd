//! TLS and SSL, up to where they are encrypted.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::{Map, Value};

use super::certificate::add_certificate;
use super::hello::{TLS_VERSIONS, add_hello, add_version, log_fingerprints};
use super::transaction::{Next, Output, Part, Reader, Transaction};
use super::wire::{logged, number, take, vector};
use crate::signatures::model::{Count, Field, Side, TO_CLIENT, TO_SERVER};

/// The field has the bit for a step's place here.
pub const HANDSHAKE_STEPS: [&str; 4] = ["client_hello", "server_hello", "client_keyx", "server_keyx"];
const LONGEST_MESSAGE: usize = 128 << 10;
/// The end of the year 9999.
const LATEST_DATE: u64 = 253_402_300_799;

#[derive(Default, Serialize, Deserialize)]
pub struct Tls {
    /// These two are by side. The start of a handshake message that goes on in the next record.
    pending: [ByteBuf; 2],
    has_keys: [bool; 2],
}

fn add_step(part: &mut Part, place: usize) {
    part.add_number(Field::HandshakeStep, 1 << place);
}

fn read_message(side: Side, kind: usize, mut body: &[u8], out: &mut Output) -> Option<()> {
    let needs = out.needs;
    let part = out.only(side)?;
    match (kind, side) {
        (1, TO_SERVER) | (2, TO_CLIENT) if part.get(Field::Random).is_none() => {
            let hello = add_hello(part, side, body, 't', needs)?;
            add_step(part, side);
            add_version(part, hello.version());
            part.add(Field::Random, hello.random);
            part.add(Field::RandomTime, &hello.random[..4]);
            part.add(Field::RandomBytes, &hello.random[4..]);
            hello.server_name().into_iter().for_each(|name| part.add(Field::Sni, name));
            hello.protocols().for_each(|name| part.add(Field::Alpn, name));
            part.settle(Field::Sni.bit() | Field::Alpn.bit());
        }
        (11, _) if part.get(Field::ChainLen).is_none() => {
            let (mut chain, mut count) = (vector(&mut body, 3)?, 0);
            let first = vector(&mut { chain }, 3);
            while let Some(der) = vector(&mut chain, 3) {
                count += 1;
                if needs.has(Field::Certificate) {
                    part.add(Field::Certificate, der);
                }
            }
            part.add_number(Field::ChainLen, count);
            part.settle(!Field::HandshakeStep.bit());
            first.map_or(Some(()), |der| add_certificate(part, der, needs))?;
        }
        (16, _) => add_step(part, 2),
        (12, _) => add_step(part, 3),
        _ => {}
    }
    Some(())
}

fn read_messages(side: Side, bytes: &mut &[u8], out: &mut Output) {
    while let Some((kind, mut rest)) = bytes.split_first()
        && let Some(body) = vector(&mut rest, 3)
    {
        let is_read = read_message(side, (*kind).into(), body, out).is_some();
        out.counts.add_if(!is_read, Count::Unreadable);
        *bytes = rest;
    }
}

impl Tls {
    fn read_handshake(&mut self, side: Side, mut record: &[u8], out: &mut Output) {
        let pending = &mut *self.pending[side];
        if pending.is_empty() {
            read_messages(side, &mut record, out);
            return pending.extend_from_slice(record);
        }
        pending.extend_from_slice(record);
        let mut rest = pending.as_slice();
        read_messages(side, &mut rest, out);
        pending.drain(..pending.len() - rest.len());
    }

    /// A record of SSL 2, whose hello can also offer later versions.
    fn read_old_record(side: Side, record: &[u8], out: &mut Output) {
        let Some(part) = out.only(side).filter(|part| part.is_empty()) else { return };
        if let [1, high, low, ..] | [4, _, _, high, low, ..] = record {
            add_step(part, side);
            add_version(part, u16::from_be_bytes([*high, *low]));
        }
    }
}

impl Reader for Tls {
    fn read(&mut self, side: Side, bytes: &mut &[u8], out: &mut Output) -> Next {
        const CHANGE_CIPHER: usize = 20;
        const HANDSHAKE: usize = 22;
        const DATA: usize = 23;
        loop {
            let mut rest = *bytes;
            let (Some(kind), Some(second)) = (number(&mut rest, 1), number(&mut rest, 1)) else { return Next::More };
            if kind >= 0x80 {
                let Some(record) = take(&mut rest, (kind & 0x7f) << 8 | second) else { return Next::More };
                Self::read_old_record(side, record, out);
            } else if !(CHANGE_CIPHER..=DATA + 1).contains(&kind) || second != 3 {
                return Next::Fail;
            } else if kind == DATA {
                // Early data comes before the server's hello.
                out.found.is_encrypted |= side == TO_CLIENT || out.only(TO_CLIENT).is_some_and(|part| !part.is_empty());
                return Next::Stop;
            } else {
                let Some(record) = take(&mut rest, 1).and_then(|_| vector(&mut rest, 2)) else { return Next::More };
                self.has_keys[side] |= kind == CHANGE_CIPHER;
                if kind == HANDSHAKE && !self.has_keys[side] {
                    self.read_handshake(side, record, out);
                }
                if self.pending[side].len() > LONGEST_MESSAGE {
                    return Next::Fail;
                }
            }
            (*bytes, out.found.has_ended[side]) = (rest, self.pending[side].is_empty());
        }
    }

    fn end(&mut self, side: Side, _: &[u8], _: &mut Output) {
        self.pending[side] = ByteBuf::new();
    }

    fn memory(&self) -> usize {
        self.pending.iter().map(|bytes| bytes.capacity()).sum()
    }

    fn log(&self, Transaction { parts, .. }: &Transaction, _: Side) -> Map<String, Value> {
        use Field::*;
        let [client, server] = parts;
        let mut log = server.logged(&[
            ("subject", Subject),
            ("issuerdn", Issuer),
            ("serial", Serial),
            ("fingerprint", Fingerprint),
        ]);
        log.extend(client.logged(&[("sni", Sni)]));
        let version = server.number(TlsVersion).and_then(|bit| TLS_VERSIONS.get(bit.trailing_zeros() as usize));
        log.insert("version".into(), version.map_or("UNDETERMINED", |(.., name)| name).into());
        for (key, field) in [("notbefore", NotBefore), ("notafter", NotAfter)] {
            let date = server.number(field).map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds.min(LATEST_DATE)));
            let date = date.map(|date| humantime::format_rfc3339_seconds(date).to_string().replace('Z', ""));
            log.extend(date.map(|date| (key.into(), date.into())));
        }
        for (key, part) in [("client_alpns", client), ("server_alpns", server)] {
            let values: Vec<Value> = part.all(Alpn).map(logged).collect();
            log.extend((!values.is_empty()).then(|| (key.into(), values.into())));
        }
        log_fingerprints(parts, 't', &mut log);
        log
    }
}
