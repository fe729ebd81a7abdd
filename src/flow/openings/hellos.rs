//! Gathers whole ClientHellos, for a filter that declares `READS_HELLO`.

use indexmap::IndexMap;

/// A record of it comes before a second hello.
const CHANGE_CIPHER_SPEC: u8 = 20;
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const RECORD_HEADER: usize = 5;
const LONGEST_HELLO: usize = 32 << 10;
/// For one shard's unfinished ones, each of which counts as at least so long.
const MOST_BYTES: usize = 8 << 20;
const LEAST_BYTES: usize = 256;

pub enum Gathered {
    NotYet,
    /// From its type on.
    Whole(Vec<u8>),
    /// The bytes are something else.
    Foreign,
    Unreadable,
}

#[derive(Default)]
struct Unfinished {
    message: Vec<u8>,
    /// How many of the stream's bytes it has taken.
    taken: u64,
    /// What has come of a record's header, and what is left of the record.
    header: Vec<u8>,
    left: usize,
}

/// One shard's, by slot.
#[derive(Default)]
pub struct Hellos {
    unfinished: IndexMap<u32, Unfinished>,
    bytes: usize,
}

impl Hellos {
    /// Takes the bytes that lie at `position` of a client's stream.
    pub fn add(&mut self, slot: u32, position: u64, has_records: bool, bytes: &[u8]) -> Gathered {
        let earlier = self.unfinished.swap_remove(&slot).inspect(|hello| self.bytes -= hello.size());
        let Some(mut hello) =
            if position == 0 { Some(Unfinished::default()) } else { earlier }.filter(|it| it.taken == position)
        else {
            return Gathered::Unreadable;
        };
        let gathered = hello.add(has_records, bytes);
        if matches!(gathered, Gathered::NotYet) {
            self.bytes += hello.size();
            while self.bytes > MOST_BYTES
                && let Some((_, other)) =
                    self.unfinished.swap_remove_index(slot as usize % self.unfinished.len().max(1))
            {
                self.bytes -= other.size();
            }
            self.unfinished.insert(slot, hello);
        }
        gathered
    }
}

impl Unfinished {
    fn size(&self) -> usize {
        self.message.capacity().max(LEAST_BYTES)
    }

    fn add(&mut self, has_records: bool, mut bytes: &[u8]) -> Gathered {
        self.taken += bytes.len() as u64;
        while !bytes.is_empty() {
            if has_records && self.left == 0 {
                self.header.extend(bytes.split_off_first());
                match self.header[..] {
                    [HANDSHAKE, 3, _, high, low] => {
                        (self.left, self.header) = (u16::from_be_bytes([high, low]).into(), Vec::new())
                    }
                    [CHANGE_CIPHER_SPEC, ..] if self.message.is_empty() => {
                        self.header.truncate(self.header.len() % (RECORD_HEADER + 1))
                    }
                    _ if self.header.len() < RECORD_HEADER => {}
                    _ if self.message.is_empty() => return Gathered::Foreign,
                    _ => return Gathered::Unreadable,
                }
                continue;
            }
            let len = if has_records { self.left.min(bytes.len()) } else { bytes.len() };
            self.message.extend(bytes.split_off(..len).unwrap_or_default());
            self.left = self.left.saturating_sub(len);
            // An encrypted handshake message can have the type, but hardly the version too.
            let Some(&[kind, high, middle, low, major]) = self.message.first_chunk() else { continue };
            match 4 + u32::from_be_bytes([0, high, middle, low]) as usize {
                _ if [kind, major] != [CLIENT_HELLO, 3] => return Gathered::Foreign,
                len if len > LONGEST_HELLO => return Gathered::Unreadable,
                len if len <= self.message.len() => return Gathered::Whole(self.message[..len].to_vec()),
                _ => {}
            }
        }
        Gathered::NotYet
    }
}
