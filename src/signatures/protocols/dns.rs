//! DNS, over UDP and TCP. Each message is a transaction.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::transaction::{Next, Output, Reader, Transaction};
use super::wire::{logged, number, take, vector};
use crate::signatures::model::{Field, Side, TO_SERVER};

const HEADER: usize = 12;
const LONGEST_NAME: usize = 1025;
const MOST_POINTERS: usize = 255;
const SECTIONS: [Field; 4] = [Field::QuestionName, Field::AnswerName, Field::AuthorityName, Field::AdditionalName];
/// NS, CNAME, SOA, PTR and MX, whose data has a name.
const NAMING_TYPES: [usize; 5] = [2, 5, 6, 12, 15];
const MAIL_EXCHANGE: usize = 15;
#[rustfmt::skip]
const TYPES: [(usize, &str); 17] = [
    (1, "A"), (2, "NS"), (5, "CNAME"), (6, "SOA"), (10, "NULL"), (12, "PTR"), (15, "MX"), (16, "TXT"), (28, "AAAA"),
    (33, "SRV"), (41, "OPT"), (43, "DS"), (46, "RRSIG"), (48, "DNSKEY"), (65, "HTTPS"), (252, "AXFR"), (255, "ANY"),
];
const CODES: [&str; 6] = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];

#[derive(Serialize, Deserialize)]
pub struct Dns {
    is_stream: bool,
    /// By side: after a gap, until a packet starts like a message.
    is_lost: [bool; 2],
}

impl Dns {
    pub fn new(is_stream: bool) -> Self {
        Self { is_stream, is_lost: [false; 2] }
    }
}

struct Record<'a> {
    section: usize,
    name: &'a [u8],
    kind: usize,
    ttl: usize,
    /// A name, for those types that hold one.
    data: &'a [u8],
}

/// The id, the flags and each section's count.
fn header(message: &[u8]) -> Option<[usize; 6]> {
    let words = message.first_chunk::<HEADER>()?.as_chunks::<2>().0;
    Some(std::array::from_fn(|at| u16::from_be_bytes(words[at]).into()))
}

pub fn has_header(message: &[u8]) -> bool {
    // No record is shorter than five bytes.
    header(message).is_some_and(|[_, flags, counts @ ..]| {
        flags >> 11 & 15 <= 6 || 5 * counts.iter().sum::<usize>() < message.len()
    })
}

/// Strict enough for any port: one question of class IN, and at most an OPT record.
pub fn is_plain_query(message: &[u8]) -> bool {
    let Some([_, flags, 1, 0, 0, additional @ (0 | 1)]) = header(message) else { return false };
    let (mut rest, mut name) = (&message[HEADER..], Vec::new());
    flags & 0xfecf == 0
        && read_name(message, &mut rest, &mut name).is_some()
        && !name.is_empty()
        && matches!((rest, additional), ([_, _, 0, 1], 0) | ([_, _, 0, 1, 0, 0, 41, ..], 1))
}

fn read_name<'a>(message: &'a [u8], rest: &mut &'a [u8], name: &mut Vec<u8>) -> Option<()> {
    let (mut at, mut pointers) = (*rest, 0);
    name.clear();
    loop {
        let len = number(&mut at, 1)?;
        let target = if len >= 0xc0 { Some((len & 0x3f) << 8 | number(&mut at, 1)?) } else { None };
        if pointers == 0 {
            *rest = at;
        }
        match target {
            Some(target) if pointers < MOST_POINTERS => (at, pointers) = (message.get(target..)?, pointers + 1),
            None if len == 0 => return Some(()),
            None if len < 0x40 => {
                let label = take(&mut at, len)?;
                name.extend((!name.is_empty()).then_some(b'.'));
                name.extend_from_slice(label);
                if name.len() > LONGEST_NAME {
                    name.truncate(LONGEST_NAME);
                    (pointers == 0).then_some(())?;
                }
            }
            _ => return None,
        }
    }
}

/// `None` at the first record that makes no sense.
fn each_record(message: &[u8], mut visit: impl FnMut(Record)) -> Option<()> {
    let (counts, mut rest) = (header(message)?, &message[HEADER..]);
    let (mut name, mut target) = (Vec::with_capacity(64), Vec::new());
    for (section, count) in counts[2..].iter().enumerate() {
        for _ in 0..*count {
            read_name(message, &mut rest, &mut name)?;
            let (kind, _class) = (number(&mut rest, 2)?, number(&mut rest, 2)?);
            let (ttl, mut data) =
                if section == 0 { (0, &[][..]) } else { (number(&mut rest, 4)?, vector(&mut rest, 2)?) };
            let mut named = data.get(if kind == MAIL_EXCHANGE { 2 } else { 0 }..).unwrap_or_default();
            if NAMING_TYPES.contains(&kind) && read_name(message, &mut named, &mut target).is_some() {
                data = &target;
            }
            visit(Record { section, name: &name, kind, ttl, data });
        }
    }
    Some(())
}

fn read_message(side: Side, message: &[u8], out: &mut Output) -> Option<()> {
    let ([_, flags, questions, ..], needs, mut seen) = (header(message)?, *out.needs, 0);
    let parts = &mut out.begin().parts;
    parts[1 - side].finish();
    let part = &mut parts[side];
    part.reserve(2 * message.len() + 32, 6);
    part.add(Field::DnsMessage, message);
    part.add_number(Field::Opcode, flags as u64 >> 11 & 15);
    part.add_number(Field::Rcode, flags as u64 & 15);
    let is_wanted = side == TO_SERVER || SECTIONS.iter().chain(&[Field::Rrtype]).any(|field| needs.has(*field));
    let read = is_wanted.then(|| {
        each_record(message, |Record { section, name, kind, data, .. }| {
            seen += 1;
            if section == 0 && side == TO_SERVER && !name.is_empty() {
                part.add(Field::Query, name);
            }
            if needs.has(SECTIONS[section]) && !name.is_empty() {
                part.add(SECTIONS[section], name);
                if section > 0 && NAMING_TYPES.contains(&kind) {
                    part.add(SECTIONS[section], data);
                }
            }
            if section == side && needs.has(Field::Rrtype) {
                part.add_number(Field::Rrtype, kind as u64);
            }
        })
    });
    part.finish();
    (read.is_none() || seen >= questions).then_some(())
}

impl Reader for Dns {
    fn read(&mut self, side: Side, bytes: &mut &[u8], out: &mut Output) -> Next {
        if !self.is_stream {
            return read_message(side, bytes, out).map_or(Next::Fail, |()| Next::More);
        }
        self.is_lost[side] &= vector(&mut { *bytes }, 2).is_none_or(|message| each_record(message, |_| {}).is_none());
        if self.is_lost[side] {
            *bytes = &[];
        }
        while let Some(message) = vector(bytes, 2) {
            read_message(side, message, out);
            out.found.has_ended[side] = true;
        }
        Next::More
    }

    fn skip(&mut self, side: Side, _: u64, _: &mut Output) -> bool {
        self.is_lost[side] = true;
        true
    }

    fn log(&self, transaction: &Transaction, side: Side) -> Map<String, Value> {
        let message = transaction.parts[side].get(Field::DnsMessage).unwrap_or_default();
        let Some([id, flags, ..]) = header(message) else { return Map::new() };
        let kind = if side == TO_SERVER { "request" } else { "response" };
        let code = CODES.get(flags & 15).map_or_else(|| (flags & 15).to_string(), |name| (*name).to_owned());
        let head = [("version", json!(3)), ("type", json!(kind)), ("tx_id", json!(transaction.id)), ("id", json!(id))];
        let bits = [("qr", 0x8000), ("aa", 0x400), ("tc", 0x200), ("rd", 0x100), ("ra", 0x80), ("z", 0x40)];
        let bits = bits.into_iter().filter(|(_, bit)| flags & bit != 0).map(|(name, _)| (name, json!(true)));
        let tail =
            [("flags", json!(format!("{flags:x}"))), ("opcode", json!(flags >> 11 & 15)), ("rcode", json!(code))];
        let mut log: Map<_, _> =
            head.into_iter().chain(bits).chain(tail).map(|(key, value)| (key.into(), value)).collect();
        let mut sections = [Vec::new(), Vec::new()];
        each_record(message, |record| {
            sections.get_mut(record.section).into_iter().for_each(|all| all.push(record.logged()))
        });
        let named = ["queries", "answers"].into_iter().zip(sections).filter(|(_, all)| !all.is_empty());
        log.extend(named.map(|(key, all)| (key.into(), all.into())));
        log
    }
}

impl Record<'_> {
    fn logged(&self) -> Value {
        let kind = TYPES.iter().find(|(ours, _)| *ours == self.kind);
        let kind = kind.map_or_else(|| self.kind.to_string(), |(_, name)| (*name).to_owned());
        let mut log = json!({ "rrname": logged(self.name), "rrtype": kind });
        if self.section > 0 {
            log["ttl"] = self.ttl.into();
            match (self.kind, <[u8; 4]>::try_from(self.data), <[u8; 16]>::try_from(self.data)) {
                (1, Ok(address), _) => log["rdata"] = std::net::IpAddr::from(address).to_string().into(),
                (28, _, Ok(address)) => log["rdata"] = std::net::IpAddr::from(address).to_string().into(),
                (16, ..) => log["rdata"] = logged(vector(&mut { self.data }, 1).unwrap_or_default()),
                (kind, ..) if NAMING_TYPES.contains(&kind) => log["rdata"] = logged(self.data),
                _ => {}
            }
        }
        log
    }
}
