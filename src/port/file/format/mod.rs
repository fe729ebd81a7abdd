//! The bytes of pcap and pcapng, with no I/O of their own.

mod clock;
mod order;
pub mod pcap;
pub mod pcapng;
pub mod pcapng_blocks;
mod walk;

pub use walk::{Halt, MAX_RECORD, Record, Window};

use crate::batch::{Batch, ByteOrder, Framing};

/// All that must be known to read the next record of a capture. Cheap to clone.
#[derive(Clone)]
pub enum Parser {
    Pcap(pcap::Header),
    Pcapng(pcapng::SectionReader),
}

impl Parser {
    /// Adds the window's packets to the batch, taking in section and interface blocks on the way.
    pub fn walk(&mut self, batch: &mut Batch, window: &mut Window) -> Halt {
        loop {
            let halt = self.walk_packets(batch, window, &[]);
            let (Halt::Description(len), Self::Pcapng(reader)) = (halt, &mut *self) else {
                return halt;
            };
            if pcapng::starts_section(&batch.bytes()[window.at..]) {
                reader.claim(batch);
            } else {
                reader.end_span(batch);
            }
            if let Err(why) = reader.take_in(&batch.bytes()[window.at..][..len]) {
                return Halt::Damaged(why);
            }
            window.at += len;
        }
    }

    /// Like [`Self::walk`], but halts at any block that would change the parser.
    /// `latest` is a copy of the last bytes filled, which is quicker to read than the batch.
    pub fn walk_packets(&self, batch: &mut Batch, window: &mut Window, latest: &[u8]) -> Halt {
        // Each arm compiles to a loop of its own, with the byte order fixed.
        match self {
            Self::Pcap(header) => match header.layout.order {
                ByteOrder::Little => walk::walk(batch, window, latest, header.records::<false>()),
                ByteOrder::Big => walk::walk(batch, window, latest, header.records::<true>()),
            },
            Self::Pcapng(reader) => match reader.order() {
                ByteOrder::Little => walk::walk(batch, window, latest, reader.records::<false>()),
                ByteOrder::Big => walk::walk(batch, window, latest, reader.records::<true>()),
            },
        }
    }

    /// Those that have been described so far.
    pub fn link_types(&self) -> Vec<u16> {
        match self {
            Self::Pcap(header) => vec![header.link_type],
            Self::Pcapng(reader) => reader.link_types().iter().copied().collect(),
        }
    }

    /// Where the first record seems to start in bytes from the middle of a capture.
    pub fn guess(&self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Pcap(header) => walk::guess(bytes, |bytes| header.likely_record(bytes)),
            Self::Pcapng(reader) => walk::guess(bytes, |bytes| reader.likely_record(bytes)),
        }
    }

    /// Whether the packets that an earlier clone of this parser accepted mean the same to this one.
    pub fn agrees_with(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Pcapng(now), Self::Pcapng(earlier)) => now.is_in_section_of(earlier),
            _ => true,
        }
    }

    /// Sets the framing and the link types of a batch that will get no more packets.
    pub fn seal(&mut self, batch: &mut Batch) {
        match self {
            Self::Pcap(header) => {
                batch.origin.framing = Framing::Pcap(header.layout);
                batch.origin.link_types.push(header.link_type);
            }
            Self::Pcapng(reader) => {
                reader.claim(batch);
                batch.origin.link_types.sort_unstable();
                batch.origin.link_types.dedup();
            }
        }
    }
}
