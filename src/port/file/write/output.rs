//! The buffered, perhaps compressed, bytes of an output file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use crate::decompress::Compression;

/// Longer runs of records bypass the buffer.
const BUFFER: usize = 256 << 10;

pub type Output = BufWriter<Box<dyn Encoder>>;

/// A writer that may have a trailer to write.
pub trait Encoder: Write + Send {
    fn end(&mut self) -> io::Result<()>;
}

impl Encoder for File {
    fn end(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Encoder for GzEncoder<File> {
    fn end(&mut self) -> io::Result<()> {
        self.try_finish()
    }
}

impl Encoder for zstd::Encoder<'static, File> {
    fn end(&mut self) -> io::Result<()> {
        self.do_finish()
    }
}

impl Encoder for FrameEncoder<File> {
    fn end(&mut self) -> io::Result<()> {
        Ok(self.try_finish()?)
    }
}

pub fn open(file: File, compression: Option<Compression>) -> io::Result<Output> {
    let encoder: Box<dyn Encoder> = match compression {
        None => Box::new(file),
        Some(Compression::Gzip) => Box::new(GzEncoder::new(file, flate2::Compression::fast())),
        Some(Compression::Zstd) => {
            let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            Box::new(encoder)
        }
        Some(Compression::Lz4) => {
            let frame = FrameInfo::new().block_size(BlockSize::Max64KB).content_checksum(true);
            Box::new(FrameEncoder::with_frame_info(frame, file))
        }
    };
    Ok(BufWriter::with_capacity(BUFFER, encoder))
}

pub fn close(output: Output) -> io::Result<()> {
    output.into_inner()?.end()
}

/// Copies records out of a batch's bytes, with one write for each run of neighbours.
pub fn copy_records(out: &mut impl Write, bytes: &[u8], records: impl Iterator<Item = Range<usize>>) -> io::Result<()> {
    // A pcapng record's length comes from bytes that a faulty filter could have overwritten.
    let mut write = |run| out.write_all(bytes.get(run).ok_or_else(|| io::Error::other("a record was overwritten"))?);
    let mut run = 0..0;
    for record in records {
        if record.start == run.end {
            run.end = record.end;
        } else {
            write(std::mem::replace(&mut run, record))?;
        }
    }
    write(run)
}
