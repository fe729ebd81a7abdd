//! One entry of a case's `packets`: by fields, by hex or from a capture.

use std::path::Path;

use toml::Value;

use super::expect::{self, Expected};
use super::frame::{self, FIELDS};
use super::keys::{Keys, hex_bytes, text};
use crate::batch::{Descriptor, LINK_ETHERNET};
use crate::config::{Config, find_ingress, parse_duration};
use crate::engine::NO_PORT;
use crate::error::{Error, Place, Result};
use crate::filter::Chain;
use crate::tools::captures::read_packets;

use crate::port::file::{Inputs, MAX_RECORD};
use crate::port::memory::Packets;

const KEYS: [&str; 10] =
    ["hex", "link_type", "capture", "number", "cap_len", "wire_len", "time", "repeat", "port", "becomes"];
const MOST_PACKETS: usize = 100_000;
const MOST_BYTES: usize = 256 << 20;
/// Between packets that give no time, in nanoseconds.
const USUAL_GAP: u64 = 1000;

pub struct Entry {
    pub place: Place,
    pub port: u8,
    pub packets: Packets,
    /// Of each of them.
    pub expected: Expected,
}

/// Reads the entries of one test file.
pub struct Reader<'a> {
    pub config: &'a Config,
    pub chain: &'a Chain,
    pub folder: &'a Path,
    /// The time of the next packet that gives none.
    pub clock: u64,
    /// The packets and bytes so far.
    pub taken: (usize, usize),
}

impl Reader<'_> {
    pub fn entry(&mut self, mut keys: Keys) -> Result<Entry> {
        keys.refuse_unknown(&[&KEYS[..], &FIELDS, &expect::KEYS].concat())?;
        let place = keys.place.clone();
        let mut expected = Expected::take(&mut keys, self.config, self.chain)?;
        let port = self.port(&mut keys)?;
        let time = keys.take("time", |value| {
            let text = value.as_str().ok_or("give a number and a unit in quotes, such as \"150ms\"")?;
            u64::try_from(parse_duration(text)?.as_nanos()).map_err(|_| "use less than 500 years".to_owned())
        })?;
        let repeat = keys.take("repeat", |value| match value.as_integer() {
            Some(times @ 1..) => Ok(times),
            _ => Err("give a whole number above 0".to_owned()),
        })?;
        let cap_len = keys.number("cap_len", MAX_RECORD as u32)?.map_or(usize::MAX, |len| len as usize);
        let wire_len = keys.number("wire_len", u32::MAX)?;
        expected.bytes = becomes(&mut keys)?;
        expected.bytes.iter_mut().for_each(|bytes| bytes.truncate(cap_len));

        let keeps_times = keys.has("capture") && time.is_none();
        let originals = self.originals(keys)?;
        let mut packets = Packets::default();
        self.clock = time.unwrap_or(self.clock);
        for (descriptor, bytes) in (0..repeat.unwrap_or(1)).flat_map(|_| originals.iter()) {
            let bytes = &bytes[..bytes.len().min(cap_len)];
            if wire_len.is_some_and(|len| (len as usize) < bytes.len()) {
                return Err(place.invalid(format!("wire_len is less than the {} bytes; give cap_len too", bytes.len())));
            }
            self.taken = (self.taken.0 + 1, self.taken.1 + bytes.len());
            within_limits(self.taken, &place)?;
            let timestamp = if keeps_times { descriptor.timestamp } else { self.clock };
            self.clock = timestamp.saturating_add(USUAL_GAP);
            let wire_len = wire_len.unwrap_or(descriptor.wire_len);
            packets.push(Descriptor { timestamp, wire_len, ..descriptor }, bytes);
        }
        Ok(Entry { place, port, packets, expected })
    }

    fn port(&self, keys: &mut Keys) -> Result<u8> {
        let hint = |why| format!("{why} (this is the port that it came in by; TCP and UDP have dst_port)");
        let find = |name: &Value| text(name).and_then(|name| find_ingress(&self.config.ports, name)).map_err(hint);
        match keys.take("port", find)? {
            None if self.config.filters.iter().any(|filter| filter.on.is_some()) => {
                Err(keys.place.invalid("a filter has `on`; say where this packet came in with port = \"NAME\""))
            }
            port => Ok(port.unwrap_or(NO_PORT)),
        }
    }

    /// At least one.
    fn originals(&self, mut keys: Keys) -> Result<Packets> {
        if let Some(path) = keys.take("capture", |path| Ok(self.folder.join(text(path)?)))? {
            let number = keys.number("number", u32::MAX)?;
            keys.finish("packets from a capture")?;
            return from_capture(&path, number.map(u64::from), &keys.place);
        }
        let (link_type, bytes) = match keys.take("hex", hex_bytes)? {
            Some(bytes) if bytes.len() > MAX_RECORD => return Err(keys.place.invalid("a packet has at most 1 MiB")),
            Some(bytes) => {
                let link_type = keys.number("link_type", u16::MAX.into())?;
                keys.finish("a packet in hex")?;
                (link_type.map_or(LINK_ETHERNET, |number| number as u16), bytes)
            }
            None => (LINK_ETHERNET, frame::build(keys)?),
        };
        let descriptor = Descriptor { link_type, wire_len: bytes.len() as u32, ..Descriptor::default() };
        Ok(Packets::from_iter([(descriptor, &bytes[..])]))
    }
}

fn within_limits((packets, bytes): (usize, usize), place: &Place) -> Result<()> {
    if packets <= MOST_PACKETS && bytes <= MOST_BYTES {
        return Ok(());
    }
    let limits = format!("{MOST_PACKETS} packets and {} MiB", MOST_BYTES >> 20);
    Err(place.invalid(format!("a test file has at most {limits}; for more, use `pktsieve replay`")))
}

fn from_capture(path: &Path, wanted: Option<u64>, place: &Place) -> Result<Packets> {
    let inputs = Inputs::open(&[Path::new(".").join(path)], false).map_err(|error| error.within(place))?;
    let (mut packets, mut size, mut refusal) = (Packets::default(), 0, None::<Error>);
    let read = read_packets(inputs, wanted.unwrap_or(u64::MAX), |number, descriptor, bytes| {
        if wanted.is_none_or(|wanted| wanted == number) {
            packets.push(descriptor, bytes);
            size += bytes.len();
        }
        within_limits((packets.len(), size), place).inspect_err(|error| refusal = Some(error.clone()))
    });
    let read = read.map_err(|damage| refusal.unwrap_or_else(|| place.invalid(damage)))?;
    match wanted {
        _ if !packets.is_empty() => Ok(packets),
        Some(0) => Err(place.invalid("number: packets count from 1")),
        Some(number) => Err(place.invalid(format!("{} has no packet {number}; it has {read}", path.display()))),
        None => Err(place.invalid(format!("{} has no packets", path.display()))),
    }
}

/// The frame that the chain must leave: in hex, or as the fields that change.
fn becomes(keys: &mut Keys) -> Result<Option<Vec<u8>>> {
    let place = keys.place_of("becomes").clone();
    let changes = match keys.take("becomes", |value| Ok(value.clone()))? {
        None => return Ok(None),
        Some(Value::Table(changes)) => changes,
        Some(_) => return Err(place.invalid("becomes: write { ttl = 63 } or the like, or { hex = \"...\" }")),
    };
    if let Some(digits) = changes.get("hex").filter(|_| changes.len() == 1) {
        return hex_bytes(digits).map(Some).map_err(|why| place.invalid(format!("becomes: {why}")));
    }
    if keys.has("hex") || keys.has("capture") {
        return Err(place.invalid("becomes: this packet is not given by fields, so write { hex = \"...\" }"));
    }
    let mut changed = keys.clone();
    if changes.contains_key("payload") || changes.contains_key("payload_hex") {
        ["payload", "payload_hex"].into_iter().for_each(|key| changed.remove(key));
    }
    changes.into_iter().for_each(|(key, value)| changed.set(&key, value, &place));
    changed.refuse_unknown(&FIELDS)?;
    frame::build(changed).map(Some)
}
