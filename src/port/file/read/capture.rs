//! Opening a capture: its header, and the pcapng blocks before its first packet.

use std::io::{self, Read};
use std::path::Path;

use super::stream::Stream;
use crate::decompress;
use crate::port::Stop;
use crate::port::file::format::pcapng::{self, SectionReader};
use crate::port::file::format::{Halt, Parser, Record, pcap};

/// The least that is asked for at a time. With a whole record, it still fits the smallest batch.
const PEEK: usize = 4096;
/// Leading blocks are read twice, once to plan and once to replay, so only this many bytes of them count.
const LEADING_BYTES: u64 = 32 << 20;

/// Why a capture cannot be read any further.
#[derive(Debug)]
pub enum Fault {
    /// It cannot be opened, or is not a capture.
    Refused(String),
    CutOff,
    Damaged(String),
}

impl Fault {
    /// Words for a fault that came after this many packets.
    pub fn after(&self, packets: u64) -> String {
        let plural = if packets == 1 { "" } else { "s" };
        match self {
            Self::Refused(why) => why.clone(),
            Self::CutOff => format!("it is cut off after {packets} whole packet{plural}"),
            Self::Damaged(why) => format!("it is damaged after {packets} whole packet{plural} ({why})"),
        }
    }

    pub fn cannot_open(error: io::Error) -> Self {
        Self::Refused(format!("cannot open it: {error}"))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutOff } else { Self::Damaged(error.to_string()) }
    }
}

impl From<&str> for Fault {
    fn from(why: &str) -> Self {
        Self::Damaged(why.to_owned())
    }
}

/// An open capture, at the start of a record.
pub struct Capture {
    pub stream: Stream,
    pub parser: Parser,
    /// Bytes that have left the stream and are in no batch yet.
    pub pending: Vec<u8>,
    /// Where the header and the leading blocks end, in the decompressed bytes.
    pub first_record: u64,
}

impl Capture {
    pub fn open(path: &Path, stop: Option<&Stop>) -> Result<Self, Fault> {
        let stream = Stream::open(path, stop).map_err(Fault::cannot_open)?;
        let mut start = Start { stream, buffer: Vec::new(), at: 0, consumed: 0 };
        let parser = start.parser()?;
        start.buffer.drain(..start.at);
        Ok(Self { stream: start.stream, parser, pending: start.buffer, first_record: start.consumed })
    }
}

/// The start of a stream, with a way to look ahead.
struct Start {
    stream: Stream,
    buffer: Vec<u8>,
    at: usize,
    consumed: u64,
}

impl Start {
    fn parser(&mut self) -> Result<Parser, Fault> {
        self.look_ahead(4)?;
        if let Some(layout) = pcap::layout(self.ahead()) {
            self.require(pcap::HEADER_LEN)?;
            let header = pcap::Header::parse(layout, self.ahead()).ok_or_else(|| {
                Fault::Refused("its version of pcap is not 2.3 or 2.4; convert it with editcap".into())
            })?;
            self.consume(pcap::HEADER_LEN)?;
            Ok(Parser::Pcap(header))
        } else if pcapng::starts_section(self.ahead()) {
            let mut reader = self.section()?;
            self.leading_blocks(&mut reader)?;
            Ok(Parser::Pcapng(reader))
        } else if self.ahead().is_empty() {
            Err(Fault::Refused("it is empty, with not even a capture's header".into()))
        } else {
            Err(Fault::Refused("it is not a pcap or pcapng capture, plain or in gzip, zstd or lz4".into()))
        }
    }

    fn section(&mut self) -> Result<SectionReader, Fault> {
        let len = loop {
            match pcapng::section_len(self.ahead()) {
                Ok(len) => break len,
                Err(Halt::Short(need)) => self.require(need)?,
                Err(Halt::Damaged(why)) => return Err(why.into()),
                Err(_) => return Err(Fault::CutOff),
            }
        };
        let reader = SectionReader::new(&self.ahead()[..len])?;
        self.consume(len)?;
        Ok(reader)
    }

    /// Takes in the blocks before the first packet. Damage is left for the walk to meet again.
    fn leading_blocks(&mut self, reader: &mut SectionReader) -> Result<(), Fault> {
        while self.consumed < LEADING_BYTES {
            if let Some(len) = reader.secrets_len(self.ahead()).filter(|len| self.require(*len).is_ok()) {
                reader.take_in(&self.ahead()[..len])?;
                self.consume(len)?;
                continue;
            }
            match reader.record(self.ahead()) {
                Ok(Record { len, packet: None }) => self.consume(len)?,
                Err(Halt::Description(len)) if reader.take_in(&self.ahead()[..len]).is_ok() => self.consume(len)?,
                // A sniffer describes its interfaces and may then be silent for hours.
                Err(Halt::Short(_)) if !reader.link_types().is_empty() && self.stream.may_block(0) => break,
                Err(Halt::Short(need)) if self.require(need).is_ok() => {}
                _ => break,
            }
        }
        Ok(())
    }

    fn ahead(&self) -> &[u8] {
        &self.buffer[self.at..]
    }

    /// Reads until `len` bytes lie ahead or the stream ends.
    fn look_ahead(&mut self, len: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let mut piece = [0; PEEK];
        while self.buffer.len() < len {
            match self.stream.read(&mut piece)? {
                0 => break,
                count => self.buffer.extend_from_slice(&piece[..count]),
            }
        }
        Ok(())
    }

    fn require(&mut self, len: usize) -> Result<(), Fault> {
        self.look_ahead(len)?;
        if self.ahead().len() < len { Err(Fault::CutOff) } else { Ok(()) }
    }

    fn consume(&mut self, len: usize) -> io::Result<()> {
        let held = len.min(self.ahead().len());
        self.at += held;
        self.consumed += len as u64;
        if held < len { decompress::skip(&mut self.stream, (len - held) as u64) } else { Ok(()) }
    }
}
