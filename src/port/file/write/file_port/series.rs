//! A file port's files. Packets go to `NAME.pcapng`, which rotation renames to `NAME.part000001.pcapng` and so on.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::encode::{Chunk, ORDER};
use crate::batch::LINK_ETHERNET;
use crate::config::Rotation;
use crate::error::{Error, Result};
use crate::port::file::format::pcapng_blocks as blocks;
use crate::port::file::write::plan::name;
use crate::port::file::write::writer::cannot_write;

/// Rotation deletes files by name, so the name must not be one that people give, such as a date.
const PART: &str = ".part";
const NUMBER_DIGITS: usize = 6;

struct Current {
    file: File,
    /// Where the last whole block ends.
    len: u64,
    interfaces_written: usize,
    first_timestamp: Option<u64>,
}

impl Current {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all(bytes) {
            // Half a block would make the file end in damage. If this fails too, nothing more can be done.
            let _ = self.file.set_len(self.len).and_then(|()| self.file.seek(SeekFrom::Start(self.len)));
            return Err(error);
        }
        self.len += bytes.len() as u64;
        Ok(())
    }
}

pub struct Series {
    path: PathBuf,
    rotation: Rotation,
    current: Option<Current>,
    keeps_old_file: bool,
    /// Oldest first.
    rotated: VecDeque<(u64, PathBuf)>,
}

impl Series {
    pub fn new(path: &Path, rotation: Rotation) -> Self {
        // Rotation happens where a link leads, and never to a pipe or a device.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let rotation = if path.metadata().is_ok_and(|file| !file.is_file()) { Rotation::default() } else { rotation };
        Self { rotated: rotated_files(&path).into(), path, rotation, current: None, keeps_old_file: false }
    }

    /// Starts the file afresh, unless it is open.
    pub fn open(&mut self) -> Result<()> {
        self.current().map(drop).map_err(|error| self.failure(&error))
    }

    /// For the daemon, whose restart must destroy nothing. A full disk is tried again with each chunk, and returned as
    /// `Ok(Some(..))`.
    pub fn resume(&mut self) -> Result<Option<Error>> {
        self.keeps_old_file = true;
        refuse_if_in_use(&self.path)?;
        // Opening a named pipe waits for its reader.
        let is_pipe = self.path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        let Some(error) = (!is_pipe).then(|| self.current().err()).flatten() else { return Ok(None) };
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        if is_full { Ok(Some(self.failure(&error))) } else { Err(self.failure(&error)) }
    }

    /// Rotates a file that has packets from before.
    fn set_aside_old_file(&mut self) -> io::Result<()> {
        let empty = [section(), placeholder_interface()].concat().len() as u64;
        if self.path.metadata().is_ok_and(|old| old.is_file() && old.len() > empty) {
            File::open(&self.path).map_or(Ok(()), |file| lock(&file))?;
            self.rotate()?;
        }
        Ok(())
    }

    /// On failure, also says how many of the chunk's packets were not written.
    pub fn append(&mut self, chunk: &Chunk) -> std::result::Result<(), (u64, Error)> {
        let mut written = 0;
        self.try_append(chunk, &mut written).map_err(|error| {
            // A pipe's next reader needs the headers again.
            self.current.take_if(|_| error.kind() == io::ErrorKind::BrokenPipe);
            (chunk.packets - written, self.failure(&error))
        })
    }

    fn try_append(&mut self, chunk: &Chunk, written: &mut u64) -> io::Result<()> {
        let Rotation { size, time, .. } = self.rotation;
        let (mut packets, mut at) = (chunk.packets().peekable(), 0);
        while let Some(&(_, next_timestamp)) = packets.peek() {
            let current = self.current()?;
            let new_interfaces = &chunk.interfaces[current.interfaces_written..];
            let room = size.map_or(u64::MAX, |size| size.saturating_sub(current.len + new_interfaces.len() as u64));
            let first = current.first_timestamp.unwrap_or(next_timestamp);
            let (mut len, mut count) = (0, 0);
            while let Some((block, _)) = packets.next_if(|&(block, timestamp)| {
                let is_due = time.is_some_and(|time| Duration::from_nanos(timestamp.saturating_sub(first)) >= time);
                // A file takes its first packet however large that is.
                (count == 0 && current.first_timestamp.is_none()) || (!is_due && (len + block) as u64 <= room)
            }) {
                (len, count) = (len + block, count + 1);
            }
            if count == 0 {
                self.rotate()?;
                continue;
            }
            current.write(new_interfaces)?;
            current.interfaces_written = chunk.interfaces.len();
            current.write(&chunk.blocks[at..at + len])?;
            current.first_timestamp = Some(first);
            at += len;
            *written += count;
        }
        Ok(())
    }

    /// Rotates by the clock, for when no packet comes to do it. `now` is in nanoseconds since 1970.
    pub fn rotate_if_due(&mut self, now: u64) -> Result<()> {
        let first = self.current.as_ref().and_then(|current| current.first_timestamp);
        match first.zip(self.rotation.time) {
            Some((first, time)) if Duration::from_nanos(now.saturating_sub(first)) >= time => {
                self.rotate().map_err(|error| self.failure(&error))?;
                self.open()
            }
            _ => Ok(()),
        }
    }

    /// Begins a new file if someone has moved or deleted the one being written.
    pub fn follow_name(&mut self) -> Result<()> {
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        if self.current.take_if(|current| identity(current.file.metadata()) != identity(self.path.metadata())).is_none()
        {
            return Ok(());
        }
        log::warn!("{}: it was moved or deleted, so a new one begins", name(&self.path));
        self.open()
    }

    pub fn finish(&mut self) -> Result<()> {
        match self.current.take() {
            Some(mut current) if current.interfaces_written == 0 => {
                current.write(&placeholder_interface()).map_err(|error| self.failure(&error))
            }
            _ => Ok(()),
        }
    }

    fn current(&mut self) -> io::Result<&mut Current> {
        let current = match self.current.take() {
            Some(current) => current,
            None => {
                if self.keeps_old_file {
                    self.set_aside_old_file()?;
                }
                let file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
                if file.metadata()?.is_file() {
                    lock(&file)?;
                    file.set_len(0)?;
                }
                let mut current = Current { file, len: 0, interfaces_written: 0, first_timestamp: None };
                current.write(&section())?;
                current
            }
        };
        Ok(self.current.insert(current))
    }

    fn rotate(&mut self) -> io::Result<()> {
        let first = self.rotated.back().map_or(1, |(last, _)| last.saturating_add(1));
        let (stem, extension) = split_name(&self.path);
        let named =
            |number| (number, self.path.with_file_name(format!("{stem}{PART}{number:0NUMBER_DIGITS$}.{extension}")));
        let free = (first..u64::MAX).map(named).find(|(_, path)| !path.exists());
        let free = free.ok_or_else(|| io::Error::other("its numbers are used up; move the old files away"))?;
        unless_missing(fs::rename(&self.path, &free.1).map(|()| self.rotated.push_back(free)))?;
        self.current = None;
        while self.rotation.most_files.is_some_and(|most| self.rotated.len() >= most) {
            let Some((_, oldest)) = self.rotated.pop_front() else { break };
            unless_missing(fs::remove_file(oldest))?;
        }
        Ok(())
    }

    fn failure(&self, error: &io::Error) -> Error {
        cannot_write(&name(&self.path), error)
    }
}

/// Touches nothing.
pub fn refuse_if_in_use(path: &Path) -> Result<()> {
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.map_or(Ok(()), |file| lock(&file)).map_err(|error| cannot_write(&name(path), &error))
}

fn lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => {
            Err(io::Error::other("another pktsieve is writing it; stop that one, or name another file"))
        }
        // Some file systems have no locks.
        _ => Ok(()),
    }
}

/// Operators move files away.
fn unless_missing(done: io::Result<()>) -> io::Result<()> {
    done.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn section() -> Vec<u8> {
    let mut block = Vec::new();
    blocks::section(&mut block, ORDER);
    block
}

/// tcpdump refuses a file that has no interface.
fn placeholder_interface() -> Vec<u8> {
    let mut block = Vec::new();
    blocks::interface(&mut block, ORDER, LINK_ETHERNET, None);
    block
}

fn split_name(path: &Path) -> (String, String) {
    let text = |part: Option<&std::ffi::OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
    (text(path.file_stem()), text(path.extension()))
}

/// The files that rotation has made of `path`, with their numbers, oldest first.
pub fn rotated_files(path: &Path) -> Vec<(u64, PathBuf)> {
    let (stem, extension) = split_name(path);
    let (prefix, suffix) = (format!("{stem}{PART}"), format!(".{extension}"));
    let numbered = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let digits = name.to_str()?.strip_prefix(&prefix)?.strip_suffix(&suffix)?;
        let number: u64 = digits.parse().ok()?;
        (format!("{number:0NUMBER_DIGITS$}") == digits).then(|| (number, entry.path()))
    };
    let entries = fs::read_dir(path.with_file_name(".")).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.filter_map(numbered).collect();
    files.sort();
    files
}
