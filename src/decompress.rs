//! Decompressors that hand over what precedes any damage, and tell a cut-off stream from a whole one.
//!
//! The crates' own readers fall short of that: gzip's and zstd's discard what a read decoded before
//! it met the damage, and lz4's takes both a frame's end and a cut between blocks for the end.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;
use flate2::{Crc, Decompress, FlushDecompress, Status};
use lz4_flex::frame::{Error as Lz4Error, FrameDecoder};
use zstd::stream::raw::{Decoder as ZstdDecoder, Operation};

/// What may be wrapped around a capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Lz4,
}

const INPUT_BUFFER: usize = 64 << 10;
/// Inflating runs ahead of a small read, and what lies ahead is lost on an error.
const SMALLEST_INFLATE: usize = 256 << 10;

/// The compression that a file's first four bytes announce.
pub fn recognise(magic: &[u8]) -> Option<Compression> {
    match magic {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        // pzstd starts with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Compression::Zstd),
        [0x04, 0x22, 0x4d, 0x18] => Some(Compression::Lz4),
        _ => None,
    }
}

/// Decodes all members or frames. Its error is `UnexpectedEof` where the stream is cut off.
pub fn decoder(
    compression: Option<Compression>,
    stored: impl Read + Send + 'static,
) -> io::Result<Box<dyn Read + Send>> {
    let Some(compression) = compression else { return Ok(Box::new(stored)) };
    let input = BufReader::with_capacity(INPUT_BUFFER, stored);
    Ok(match compression {
        Compression::Gzip => {
            Box::new(BufReader::with_capacity(SMALLEST_INFLATE, Gzip { input, member: None, failure: None }))
        }
        Compression::Zstd => Box::new(Zstd { input, decoder: ZstdDecoder::new()?, in_frame: false }),
        Compression::Lz4 => Box::new(Lz4 { frame: Some(FrameDecoder::new(Endless(input))) }),
    })
}

fn cut_off() -> io::Error {
    io::ErrorKind::UnexpectedEof.into()
}

struct Gzip<R> {
    input: R,
    member: Option<Member>,
    /// Held back until the bytes before it have been handed over.
    failure: Option<io::Error>,
}

struct Member {
    inflater: Decompress,
    crc: Crc,
    ended: bool,
}

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            let Some(member) = &mut self.member else {
                if self.input.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                // Making a decoder consumes exactly the header; reading gives the reason if that failed.
                let mut header = GzDecoder::new(&mut self.input);
                if header.header().is_none() {
                    return Err(header.read(buffer).err().unwrap_or_else(cut_off));
                }
                self.member = Some(Member { inflater: Decompress::new(false), crc: Crc::new(), ended: false });
                continue;
            };
            if member.ended {
                let mut trailer = [[0; 4]; 2];
                self.input.read_exact(trailer.as_flattened_mut())?;
                if trailer.map(u32::from_le_bytes) != [member.crc.sum(), member.crc.amount()] {
                    return Err(io::Error::other("the gzip checksum does not match"));
                }
                self.member = None;
                continue;
            }
            let input = self.input.fill_buf()?;
            let (read_before, written_before) = (member.inflater.total_in(), member.inflater.total_out());
            let status = member.inflater.decompress(input, buffer, FlushDecompress::None);
            let written = (member.inflater.total_out() - written_before) as usize;
            match status {
                Ok(Status::StreamEnd) => member.ended = true,
                Ok(_) if input.is_empty() && written == 0 => return Err(cut_off()),
                Ok(_) => {}
                Err(error) => self.failure = Some(error.into()),
            }
            self.input.consume((member.inflater.total_in() - read_before) as usize);
            if written > 0 {
                member.crc.update(&buffer[..written]);
                return Ok(written);
            }
        }
    }
}

struct Zstd<R> {
    input: R,
    decoder: ZstdDecoder<'static>,
    in_frame: bool,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // One call decodes a block and another hands it over, so a call that fails has no output to lose.
        loop {
            if self.in_frame {
                let status = self.decoder.run_on_buffers(&[], buffer)?;
                self.in_frame = status.remaining != 0;
                if status.bytes_written > 0 {
                    return Ok(status.bytes_written);
                }
            }
            let input = self.input.fill_buf()?;
            if input.is_empty() {
                return if self.in_frame { Err(cut_off()) } else { Ok(0) };
            }
            let status = self.decoder.run_on_buffers(input, &mut [])?;
            self.in_frame = status.remaining != 0;
            self.input.consume(status.bytes_read);
        }
    }
}

struct Lz4<R: Read> {
    /// `None` after the last frame.
    frame: Option<FrameDecoder<Endless<R>>>,
}

/// A reader whose end is an error that the lz4 decoder does not swallow.
struct Endless<R>(R);

/// Stands in for `UnexpectedEof` on its way through the lz4 decoder.
const ENDED: io::ErrorKind = io::ErrorKind::BrokenPipe;

impl<R: Read> Read for Endless<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(ENDED.into()),
            count => Ok(count),
        }
    }
}

impl<R: BufRead> Read for Lz4<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = &mut self.frame {
            match frame.read(buffer) {
                Ok(0) => {}
                Ok(count) => return Ok(count),
                Err(error) if error.kind() == ENDED => return Err(cut_off()),
                Err(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                    Some(&Lz4Error::SkippableFrame(len)) => skip(&mut frame.get_mut().0, len.into())?,
                    _ => return Err(error),
                },
            }
            let more = !frame.get_mut().0.fill_buf()?.is_empty();
            // The next frame may have another block size, so it gets a decoder of its own.
            self.frame = self.frame.take().filter(|_| more).map(|ended| FrameDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Reads and forgets exactly `len` bytes.
pub fn skip(input: &mut impl Read, len: u64) -> io::Result<()> {
    if io::copy(&mut input.take(len), &mut io::sink())? == len { Ok(()) } else { Err(cut_off()) }
}
