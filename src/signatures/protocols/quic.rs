//! The hellos in QUIC's Initial packets.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::hello::{add_hello, log_fingerprints};
use super::transaction::{Next, Output, Reader, Transaction};
use super::wire::vector;
use crate::quic::{Initial, Initials, Keys, read_frames};
use crate::signatures::model::{Field, Side, TO_CLIENT, TO_SERVER};

const LONGEST_HELLO: usize = 16 << 10;
/// Of each side. Opening one is dear.
const MOST_INITIALS: u64 = 32;

#[derive(Default, Serialize, Deserialize)]
pub struct Quic {
    /// What the keys follow from.
    #[serde(with = "serde_bytes")]
    first_id: Option<Vec<u8>>,
    sides: [Crypto; 2],
}

/// One side's handshake bytes, which come in any order.
#[derive(Default, Serialize, Deserialize)]
struct Crypto {
    bytes: Vec<Option<u8>>,
    initials: u64,
    is_done: bool,
}

/// On QUIC's own ports any version will do, Google's too.
pub fn opens(datagram: &[u8], is_usual_port: bool) -> bool {
    Initials::of(datagram).any(|initial| !initial.version.has_googles_frames())
        || (is_usual_port && matches!(datagram, [0xc0..=0xff, b'Q' | b'T' | 0xff | 0xfa | 0, _, _, _, 0..=20, ..]))
}

impl Quic {
    fn open(&mut self, side: Side, initial: &Initial, frames: &mut Vec<u8>) -> Option<()> {
        let mut opens = |id: &[u8]| {
            Keys::derive(initial.version, id, side == TO_SERVER)
                .and_then(|keys| initial.open(&keys, 0, frames))
                .is_some()
        };
        if !self.first_id.as_deref().is_some_and(&mut opens) {
            // A Retry gives the client another id.
            (side == TO_SERVER && opens(initial.destination_id)).then_some(())?;
            self.first_id = Some(initial.destination_id.to_vec());
        }
        Some(())
    }
}

impl Crypto {
    fn add(&mut self, offset: u64, bytes: &[u8]) {
        let start = offset.min(LONGEST_HELLO as u64) as usize;
        let end = (start + bytes.len()).min(LONGEST_HELLO);
        self.bytes.resize(self.bytes.len().max(end), None);
        self.bytes[start..end].iter_mut().zip(bytes).for_each(|(held, byte)| *held = held.or(Some(*byte)));
    }
}

impl Reader for Quic {
    fn read(&mut self, side: Side, datagram: &mut &[u8], out: &mut Output) -> Next {
        let ([0x80..=0xff, version @ ..], false) =
            (datagram.first_chunk().unwrap_or(&[0; 5]), self.sides[side].is_done)
        else {
            return Next::More;
        };
        let (needs, mut frames) = (out.needs, Vec::new());
        let Some(part) = out.only(side) else { return Next::More };
        if part.is_empty() {
            part.add(Field::QuicVersion, version);
        }
        for initial in Initials::of(datagram).filter(|initial| !initial.version.has_googles_frames()) {
            self.sides[side].initials += 1;
            if self.sides[side].initials <= MOST_INITIALS && self.open(side, &initial, &mut frames).is_some() {
                read_frames(&frames, |offset, bytes| self.sides[side].add(offset, bytes));
            }
        }
        let start: Vec<u8> = self.sides[side].bytes.iter().map_while(|byte| *byte).collect();
        let Some(body) = start.get(1..).and_then(|mut rest| vector(&mut rest, 3)) else { return Next::More };
        let hello = add_hello(part, side, body, 'q', needs);
        hello
            .as_ref()
            .and_then(|hello| hello.server_name())
            .into_iter()
            .for_each(|name| part.add(Field::QuicSni, name));
        part.finish();
        self.sides[side] = Crypto { is_done: true, ..Crypto::default() };
        hello.map_or(Next::Fail, |_| Next::More)
    }

    fn memory(&self) -> usize {
        self.sides.iter().map(|side| 2 * side.bytes.capacity()).sum()
    }

    fn log(&self, Transaction { parts, .. }: &Transaction, _: Side) -> Map<String, Value> {
        let mut log = parts[TO_SERVER].logged(&[("sni", Field::QuicSni)]);
        let version = parts[TO_SERVER].get(Field::QuicVersion).or(parts[TO_CLIENT].get(Field::QuicVersion));
        log.extend(version.map(|version| ("version".into(), hex::encode(version).trim_start_matches('0').into())));
        log_fingerprints(parts, 'q', &mut log);
        log
    }
}
