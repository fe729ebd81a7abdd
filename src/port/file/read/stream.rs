//! A file or pipe as a stream of decompressed bytes.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use crate::decompress;
use crate::port::Stop;
use crate::port::file::is_standard;

const STOP_CHECK_MS: u8 = 100;
/// The most that Linux grants anyone by default.
const PIPE_SIZE: i32 = 1 << 20;

/// Opens an input. A FIFO that has no writer yet does not block this.
pub fn open_file(path: &Path) -> io::Result<File> {
    if is_standard(path) {
        Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
    } else {
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    }
}

/// The size of a file that can be read at any offset. Standard input that was partly read is not one.
pub fn regular_size(mut file: &File) -> io::Result<Option<u64>> {
    let metadata = file.metadata()?;
    Ok((metadata.is_file() && file.stream_position()? == 0).then_some(metadata.len()))
}

/// The bytes as stored.
struct Stored {
    file: File,
    size: Option<u64>,
    position: AtomicU64,
    stop: OnceLock<Stop>,
}

impl Stored {
    fn is_ready_within(&self, milliseconds: u8) -> io::Result<bool> {
        match poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], milliseconds) {
            Err(Errno::EINTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }
}

/// Reads a [`Stored`] from under a decompressor.
struct StoredReader(Arc<Stored>);

impl Read for StoredReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stored = &*self.0;
        while !stored.stop.get().is_some_and(Stop::is_requested) {
            let outcome = match stored.size {
                Some(_) => stored.file.read_at(buffer, stored.position.load(Ordering::Relaxed)),
                None if stored.is_ready_within(STOP_CHECK_MS)? => (&stored.file).read(buffer),
                None => continue,
            };
            match outcome {
                Ok(count) => {
                    stored.position.fetch_add(count as u64, Ordering::Relaxed);
                    return Ok(count);
                }
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other("stopped"))
    }
}

/// A capture's bytes, decompressed. After an error, every read gives that error.
pub struct Stream {
    stored: Arc<Stored>,
    decoded: Box<dyn Read + Send>,
    compressed: bool,
    failure: Option<(io::ErrorKind, String)>,
}

impl Stream {
    /// Waits for the first four bytes, which name the compression.
    pub fn open(path: &Path, stop: Option<&Stop>) -> io::Result<Self> {
        let file = open_file(path)?;
        let size = regular_size(&file)?;
        if size.is_none() {
            // A larger pipe only makes for larger batches, so a refusal does not matter.
            let _ = fcntl(&file, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE));
        }
        let stop = stop.cloned().map(OnceLock::from).unwrap_or_default();
        let stored = Arc::new(Stored { file, size, position: AtomicU64::new(0), stop });
        let mut reader = StoredReader(Arc::clone(&stored));
        let mut magic = Vec::new();
        reader.by_ref().take(4).read_to_end(&mut magic)?;
        let compression = decompress::recognise(&magic);
        let decoded = decompress::decoder(compression, io::Cursor::new(magic).chain(reader))?;
        Ok(Self { stored, decoded, compressed: compression.is_some(), failure: None })
    }

    /// Makes the reads of a stream that was opened without a `stop` fail once it is requested.
    pub fn obey(&self, stop: &Stop) {
        self.stored.stop.get_or_init(|| stop.clone());
    }

    pub fn file(&self) -> &File {
        &self.stored.file
    }

    /// The size, if this is a regular file with no compression.
    pub fn plain_size(&self) -> Option<u64> {
        self.stored.size.filter(|_| !self.compressed)
    }

    /// How many bytes, as stored, have been read.
    pub fn stored_position(&self) -> u64 {
        self.stored.position.load(Ordering::Relaxed)
    }

    /// Whether a read might wait, after giving a pipe this long to get ready. A decompressor
    /// always might: the bytes in its pipe can end in the middle of a block.
    pub fn may_block(&self, milliseconds: u8) -> bool {
        self.stored.size.is_none() && (self.compressed || !self.stored.is_ready_within(milliseconds).unwrap_or(false))
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some((kind, message)) = &self.failure {
            return Err(io::Error::new(*kind, message.as_str()));
        }
        self.decoded.read(buffer).inspect_err(|error| self.failure = Some((error.kind(), error.to_string())))
    }
}
