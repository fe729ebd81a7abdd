//! Where the log's records go: a file, the journal or syslog.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::config::Log;

/// A disk that takes some records and refuses others has not recovered.
const RECOVERY: Duration = Duration::from_secs(10);
const SOCKET_PATIENCE: Duration = Duration::from_secs(1);
/// What stands before a record, and after it. 30 is the facility daemon at the level info.
const FOR_JOURNAL: [&str; 2] = ["SYSLOG_IDENTIFIER=pktsieve-eve\nPRIORITY=6\nMESSAGE=", "\n"];
const FOR_SYSLOG: [&str; 2] = ["<30>pktsieve-eve: ", ""];

enum Kind {
    /// With its rotation.
    File(Option<File>, Option<(u64, usize)>),
    Socket([&'static str; 2]),
}

pub struct Outlet {
    path: PathBuf,
    kind: Kind,
    last_failure: Option<Instant>,
}

impl Outlet {
    /// None is opened yet.
    pub fn all_of(log: &Log) -> Vec<Self> {
        let all = [
            (log.eve.clone().map(|(path, _)| path), Kind::File(None, log.rotation)),
            (log.journal.clone(), Kind::Socket(FOR_JOURNAL)),
            (log.syslog.clone(), Kind::Socket(FOR_SYSLOG)),
        ];
        all.into_iter().filter_map(|(path, kind)| Some(Self { path: path?, kind, last_failure: None })).collect()
    }

    /// Closes its file until the next record.
    pub fn close(&mut self) {
        if let Kind::File(file, _) = &mut self.kind {
            *file = None;
        }
    }

    /// Takes whole lines, and returns those that it could not write. After a failure, it tries the path afresh each time.
    pub fn write<'a>(&mut self, mut lines: &'a [u8]) -> &'a [u8] {
        let written = match &mut self.kind {
            Kind::Socket(frame) => send(&self.path, *frame, &mut lines),
            Kind::File(kept, rotation) => kept.take().map_or_else(|| open(&self.path), Ok).and_then(|mut file| {
                if let Some((_, most)) = rotation.filter(|(size, _)| file.metadata().is_ok_and(|it| it.len() >= *size))
                {
                    file = rotate(&self.path, most).and_then(|()| open(&self.path))?;
                }
                append(&file, &mut lines).map(|()| *kept = Some(file))
            }),
        };
        let path = self.path.display();
        match written {
            Ok(()) if self.last_failure.take_if(|last| last.elapsed() > RECOVERY).is_some() => {
                log::info!("{path}: it can be written again")
            }
            Err(error) if self.last_failure.replace(Instant::now()).is_none() => {
                log::warn!("cannot write alerts to {path}: {error}; they are lost until it has room and can be written")
            }
            _ => {}
        }
        lines
    }
}

/// As logrotate numbers them: the higher, the older.
fn rotate(path: &Path, most: usize) -> io::Result<()> {
    let numbered = |number: usize| path.with_added_extension(number.to_string());
    (1..most - 1).rev().for_each(|number| _ = fs::rename(numbered(number), numbered(number + 1)));
    fs::rename(path, numbered(1)).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
}

fn send(path: &Path, [before, after]: [&str; 2], rest: &mut &[u8]) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SOCKET_PATIENCE))?;
    socket.connect(path)?;
    while let Some(end) = memchr::memchr(b'\n', rest) {
        socket.send(&[before.as_bytes(), &rest[..end], after.as_bytes()].concat())?;
        *rest = &rest[end + 1..];
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    // A named pipe with no reader then fails, where it would keep a reload from naming another file.
    let file = File::options().append(true).create(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file)
}

/// Leaves in `rest` what it could not write.
fn append(mut file: &File, rest: &mut &[u8]) -> io::Result<()> {
    let lines = *rest;
    while !rest.is_empty() {
        let error = match file.write(rest) {
            Ok(0) => io::ErrorKind::WriteZero.into(),
            Ok(taken) => {
                *rest = &rest[taken..];
                continue;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => error,
        };
        // Half a record would spoil the next one too.
        let cut = lines[..lines.len() - rest.len()].iter().rev().take_while(|byte| **byte != b'\n').count() as u64;
        if cut > 0 {
            let _ = file.metadata().and_then(|now| file.set_len(now.len().saturating_sub(cut)));
        }
        return Err(error);
    }
    Ok(())
}
