//! Following the chain of records through a batch's bytes, in either format.

use crate::batch::{Batch, Descriptor, LINK_ETHERNET, LINK_RAW_IP};

/// The longest record that may hold a packet, with its header.
pub const MAX_RECORD: usize = 1 << 20;
pub const TOO_LONG: &str = "a record claims more than the limit of 1 MiB";

/// How far into a range to look for a record. Longer records are so few that one thread can walk them.
const GUESS_WITHIN: usize = 128 << 10;
/// How many likely records in a row make a guess.
const GUESS_CHAIN: usize = 4;

/// A walk's place in a batch's bytes.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    /// Where the next record starts. After a long skipped block, that is past `filled`.
    pub at: usize,
    /// Records that start here or later are left for another batch.
    pub until: usize,
    /// How many bytes have been read.
    pub filled: usize,
}

/// Why a walk went no further.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// It reached the end of the window.
    End,
    /// The batch has no free descriptor.
    Full,
    /// The next record needs at least this many bytes, counted from its start.
    Short(usize),
    /// Next is a whole section, interface or secrets block of this length.
    Description(usize),
    Damaged(&'static str),
}

/// One record of a capture.
pub struct Record {
    pub len: usize,
    /// Complete but for its offset.
    pub packet: Option<Descriptor>,
}

/// Some systems wrote their own number for raw IP into files.
pub fn portable_link_type(stored: u16) -> u16 {
    if matches!(stored, 12 | 14) { LINK_RAW_IP } else { stored }
}

/// Describes packets until something halts the walk. `read` parses the record at the start of a slice.
/// `latest` is a copy of the last bytes filled, or empty.
#[inline(never)]
pub fn walk(
    batch: &mut Batch,
    window: &mut Window,
    latest: &[u8],
    read: impl Fn(&[u8]) -> Result<Record, Halt>,
) -> Halt {
    let Window { mut at, until, filled } = *window;
    let (bytes, mut filler) = batch.filler().lend_bytes();
    let copied = at.checked_sub(filled - latest.len()).and_then(|skipped| latest.get(skipped..));
    let mut ahead = copied.or(bytes.get(at..filled)).unwrap_or_default();
    let halt = loop {
        if at >= until {
            break Halt::End;
        }
        let record = match read(ahead) {
            Ok(record) => record,
            Err(halt) => break halt,
        };
        if let Some(packet) = record.packet
            && !filler.describe(Descriptor {
                offset: at as u32 + u32::from(packet.prefix_len),
                flags: flags(&packet, ahead),
                ..packet
            })
        {
            break Halt::Full;
        }
        at += record.len;
        ahead = ahead.get(record.len..).unwrap_or_default();
    };
    window.at = at;
    halt
}

/// The frame's start is in the cache now, and would not be for a kernel that reads no packets.
#[inline(always)]
fn flags(packet: &Descriptor, record: &[u8]) -> u8 {
    let start = record.get(usize::from(packet.prefix_len) + 12..).and_then(<[u8]>::first_chunk);
    let kind = start.map_or(0, |start| u32::from_be_bytes(*start) >> 12);
    let is_plain =
        (packet.link_type == LINK_ETHERNET) & (packet.cap_len >= 54) & ((kind == 0x08004) | (kind == 0x86dd6));
    packet.flags | (u8::from(is_plain) * Descriptor::IS_PLAIN_IP)
}

/// The first offset where a chain of likely records starts. `likely` gives such a record's length
/// in constant time, so no bytes can make this slow; a wrong guess costs only a second walk.
pub fn guess(bytes: &[u8], likely: impl Fn(&[u8]) -> Option<usize>) -> Option<usize> {
    let chain_from = |start| (0..GUESS_CHAIN).try_fold(start, |at, _| Some(at + likely(bytes.get(at..)?)?));
    (0..bytes.len().min(GUESS_WITHIN)).find(|&start| chain_from(start).is_some())
}
