//! Decompresses a body as it comes.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{DeflateDecoder, GzDecoder, ZlibDecoder};
use serde::{Deserialize, Serialize};

use crate::signatures::protocols::wire::find_nocase;

/// A body that has given nothing before an error within so many bytes is taken as it stands.
const MOST_IN_DOUBT: usize = 4096;

/// Takes only so much.
struct Room {
    bytes: Vec<u8>,
    left: usize,
}

impl Write for Room {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len().min(self.left);
        self.bytes.extend_from_slice(&bytes[..len]);
        self.left -= len;
        if len > 0 || bytes.is_empty() { Ok(len) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Format {
    Gzip,
    Deflate,
    Brotli,
}

enum Decoder {
    Gzip(Box<GzDecoder<Room>>),
    Zlib(ZlibDecoder<Room>),
    Deflate(DeflateDecoder<Room>),
    Brotli(Box<DecompressorWriter<Room>>),
}

impl Decoder {
    /// Servers mix up the names, so the bytes decide where they can. `None` if they are not compressed.
    fn new(named: Format, start: [u8; 2], left: usize) -> Option<Self> {
        let room = Room { bytes: Vec::new(), left };
        Some(match start {
            [0x1f, 0x8b] => Self::Gzip(Box::new(GzDecoder::new(room))),
            _ if named == Format::Brotli => Self::Brotli(Box::new(DecompressorWriter::new(room, 4096))),
            _ if start[0] & 15 == 8 && u16::from_be_bytes(start).is_multiple_of(31) => {
                Self::Zlib(ZlibDecoder::new(room))
            }
            _ if named == Format::Deflate => Self::Deflate(DeflateDecoder::new(room)),
            _ => return None,
        })
    }

    /// Returns whether it can take more.
    fn decode(&mut self, bytes: &[u8], body: &mut Vec<u8>) -> bool {
        let write = |writer: &mut dyn Write| writer.write_all(bytes).and(writer.flush()).is_ok();
        let (goes_on, room) = match self {
            Self::Gzip(ours) => (write(ours), ours.get_mut()),
            Self::Zlib(ours) => (write(ours), ours.get_mut()),
            Self::Deflate(ours) => (write(ours), ours.get_mut()),
            Self::Brotli(ours) => (write(ours), ours.get_mut()),
        };
        body.append(&mut room.bytes);
        goes_on
    }
}

#[derive(Serialize, Deserialize)]
pub struct Coding {
    named: Format,
    /// The compressed bytes, until some have been decoded.
    #[serde(with = "serde_bytes")]
    start: Vec<u8>,
    #[serde(skip)]
    decoder: Option<Decoder>,
}

pub enum Decoded {
    Fine,
    /// Nothing more can be decoded.
    Ended,
    /// It is not compressed after all.
    Plain,
}

impl Coding {
    /// From a Content-Encoding.
    pub fn named(name: &[u8]) -> Option<Self> {
        let named = match name {
            _ if name.eq_ignore_ascii_case(b"br") => Format::Brotli,
            _ if find_nocase(name, b"gzip").is_some() => Format::Gzip,
            _ => find_nocase(name, b"deflate").map(|_| Format::Deflate)?,
        };
        Some(Self { named, start: Vec::new(), decoder: None })
    }

    pub fn decode(&mut self, bytes: &[u8], body: &mut Vec<u8>, limit: usize) -> Decoded {
        let is_at_start = body.is_empty() && self.start.len() < MOST_IN_DOUBT;
        if is_at_start {
            self.start.extend_from_slice(bytes);
        }
        let goes_on = match (&mut self.decoder, self.start.first_chunk()) {
            (Some(decoder), _) => decoder.decode(bytes, body),
            // A decoder cannot be saved, and another could only begin at the start.
            (None, _) if !is_at_start => false,
            (none, Some(start)) => {
                Decoder::new(self.named, *start, limit).is_some_and(|ours| none.insert(ours).decode(&self.start, body))
            }
            (None, None) => true,
        };
        match goes_on {
            true => Decoded::Fine,
            false if !body.is_empty() => Decoded::Ended,
            false => {
                body.extend(self.start.iter().take(limit));
                Decoded::Plain
            }
        }
    }

    /// Roughly. Brotli's window is touched only as far as it is filled.
    pub fn memory(&self) -> usize {
        self.start.capacity() + if self.named == Format::Brotli { 1 << 20 } else { 96 << 10 }
    }
}
