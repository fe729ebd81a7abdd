//! The parts' results, in a folder that shards share. Each appears whole or not at all, under a digest of all that it
//! depends on, so a hunt that is run again finds what is done, and two that run at once do no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::archive::Archive;
use super::feeder::{Judged, Run};
use super::marks::{Key, Mark};
use crate::batch::Descriptor;
use crate::error::{Error, Result};
use crate::port::file::MAX_RECORD;
use crate::signatures::Ends;

/// The name has the format's version.
const FOLDER: &str = "parts-1";
/// A result's files: its own [`Caught`] packets, those of the next part's start, its [`Stretch`]es, and a [`PartResult`].
pub const PACKETS: &str = "packets";
pub const LEAD_OUT: &str = "lead-out";
pub const INDEX: &str = "index";
pub const RESULT: &str = "result";
/// How the name of a finished shard's note starts.
const NOTE: &str = "shard-";
const BUFFER: usize = 256 << 10;

/// What has matched, as the reports name it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub text: String,
    pub kind: String,
    /// Where it was written.
    pub source: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hit {
    /// Among its part's labels, until the merge numbers all of them.
    pub label: usize,
    pub name: Option<String>,
    pub ends: Option<Ends>,
}

/// A packet of a conversation that may be wanted.
#[derive(Serialize, Deserialize)]
pub struct Caught {
    /// The file's position in its part, and the packet's in the file.
    pub place: (usize, u64),
    pub mark: Mark,
    pub time: u64,
    pub wire_len: u32,
    link: (u16, u8),
    pub hits: Vec<Hit>,
    cap_len: u32,
    /// They follow the record, so that they can be passed over.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Caught {
    pub fn descriptor(&self) -> Descriptor {
        let &Self { time: timestamp, cap_len, wire_len, link: (link_type, flags), .. } = self;
        Descriptor { timestamp, cap_len, wire_len, link_type, flags, ..Descriptor::default() }
    }
}

/// The conversations that were left behind in some of a file's packets.
#[derive(Serialize, Deserialize)]
pub struct Stretch {
    pub file: usize,
    /// How many of the file's packets reach to its end.
    pub end: u64,
    #[serde(with = "serde_bytes")]
    pub keys: Vec<u8>,
}

/// Of the packets within the period.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct FileResult {
    pub packets: u64,
    pub bytes: u64,
    pub without_ip: u64,
    pub cut: u64,
    pub times: Option<(u64, u64)>,
    pub fault: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PartResult {
    pub labels: Vec<Label>,
    pub wanted: Vec<Key>,
    /// Those that no packet stands for, each with its time.
    pub late_hits: Vec<(u64, Hit)>,
    pub files: Vec<FileResult>,
}

pub fn cannot_write(error: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot write the hunt's results: {error}; free some space, or name another folder"))
}

pub struct Records(BufWriter<File>);

impl Records {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self(BufWriter::with_capacity(BUFFER, File::create(path).map_err(cannot_write)?)))
    }

    pub fn add(&mut self, record: &impl Serialize) -> Result<()> {
        rmp_serde::encode::write(&mut self.0, record).map_err(cannot_write)
    }

    pub fn add_packet(
        &mut self,
        Judged { batch, .. }: &Judged,
        run: &Run,
        index: usize,
        mark: Mark,
        hits: Vec<Hit>,
    ) -> Result<()> {
        let packet @ &Descriptor { timestamp: time, cap_len, wire_len, link_type, flags, .. } =
            &batch.descriptors()[index];
        let (place, link) = ((run.file, run.number(index)), (link_type, flags));
        self.add(&Caught { place, mark, time, wire_len, link, hits, cap_len, bytes: Vec::new() })?;
        self.0.write_all(batch.packet(packet)).map_err(cannot_write)
    }

    pub fn finish(mut self) -> Result<()> {
        self.0.flush().and_then(|()| self.0.get_ref().sync_data()).map_err(cannot_write)
    }
}

pub fn records<T: DeserializeOwned>(path: &Path) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    records_with(path, |_, _| Ok(()))
}

pub fn packets(path: &Path, with_bytes: bool) -> Result<impl Iterator<Item = Result<Caught>> + use<>> {
    records_with(path, move |packet: &mut Caught, input| match with_bytes {
        true => {
            packet.bytes = vec![0; MAX_RECORD.min(packet.cap_len as usize)];
            input.read_exact(&mut packet.bytes)
        }
        false => input.seek_relative(packet.cap_len.into()),
    })
}

fn records_with<T: DeserializeOwned, F: Fn(&mut T, &mut BufReader<File>) -> io::Result<()>>(
    path: &Path,
    finish: F,
) -> Result<impl Iterator<Item = Result<T>> + use<T, F>> {
    let name = path.display().to_string();
    let damaged =
        move |why: io::Error| Error::failed(format!("cannot read {name}: {why}; remove its folder, and hunt again"));
    let mut input = BufReader::with_capacity(BUFFER, File::open(path).map_err(&damaged)?);
    Ok(std::iter::from_fn(move || {
        let record = (!input.fill_buf().is_ok_and(<[u8]>::is_empty)).then(|| rmp_serde::from_read(&mut input))?;
        let whole = record.map_err(io::Error::other).and_then(|mut it| finish(&mut it, &mut input).map(|()| it));
        Some(whole.map_err(&damaged))
    }))
}

/// The file appears only if `write` succeeds.
pub fn write_whole<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let mut drafts = tempfile::Builder::new();
    let draft = drafts.permissions(Permissions::from_mode(0o666)).tempfile_in(path.parent().unwrap_or(path));
    let mut out = BufWriter::with_capacity(BUFFER, draft.map_err(cannot_write)?);
    let written = write(&mut out)?;
    out.into_inner().map_err(cannot_write)?.persist(path).map_err(cannot_write).map(|_| written)
}

#[derive(Debug, Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub const ALL: Self = Self { index: 0, count: 1 };
    const MOST: usize = 100_000;

    pub fn parts(self, all: usize) -> impl Iterator<Item = usize> {
        (self.index..all).step_by(self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers.map(|(index, count)| Self { index, count });
        let is_sound = |shard: &Self| shard.index < shard.count && shard.count <= Self::MOST;
        shard.filter(is_sound).ok_or_else(|| format!("write I/N, with I from 0 to N - 1 and N up to {}", Self::MOST))
    }
}

pub struct Store {
    /// This hunt's own.
    folder: PathBuf,
    parts: Vec<PathBuf>,
}

impl Store {
    pub fn new(out: &Path, quarry: &Sha256, archive: &Archive) -> Self {
        let hunt = quarry.clone().chain_update(format!("{:?}", archive.period));
        let name = |digest: Sha256| hex::encode(&digest.finalize()[..12]);
        let folder = out.join(FOLDER).join(name(hunt.clone()));
        let part = |part: usize| {
            let mut digest = hunt.clone().chain_update(archive.files_of(part).len().to_le_bytes());
            for file in archive.files_of(part).iter().chain(archive.files_of(part + 1)) {
                digest.update(format!("{:?}", (file.path.file_name(), file.size, file.modified, file.survey.first)));
            }
            folder.join(name(digest))
        };
        Self { parts: (0..archive.parts.len()).map(part).collect(), folder }
    }

    pub fn has(&self, part: usize) -> bool {
        self.parts[part].exists()
    }

    pub fn path(&self, part: usize, file: &str) -> PathBuf {
        self.parts[part].join(file)
    }

    pub fn scratch(&self) -> Result<TempDir> {
        fs::create_dir_all(&self.folder).and_then(|()| TempDir::new_in(&self.folder)).map_err(cannot_write)
    }

    /// `make` fills a folder with the part's result.
    pub fn keep(&self, part: usize, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let draft = self.scratch()?;
        make(draft.path())?;
        fs::rename(draft.path(), &self.parts[part])
            .or_else(|error| self.has(part).then_some(()).ok_or(error))
            .map_err(cannot_write)
    }

    pub fn results(&self) -> Result<Vec<PartResult>> {
        let result = |part| records(&self.path(part, RESULT))?.next().unwrap_or_else(|| Err(Error::internal()));
        (0..self.parts.len()).map(result).collect()
    }

    pub fn remove(self) -> Result<()> {
        fs::remove_dir_all(&self.folder)
            .map_err(|error| Error::failed(format!("cannot remove {}: {error}", self.folder.display())))?;
        // It stays if it has other hunts' results.
        _ = self.folder.parent().map(fs::remove_dir);
        Ok(())
    }

    pub fn note_shard(&self, Shard { index, count }: Shard, is_finished: bool) -> Result<()> {
        let note = self.folder.join(format!("{NOTE}{index}-of-{count}"));
        if !is_finished {
            _ = fs::remove_file(note);
            return Ok(());
        }
        fs::create_dir_all(&self.folder).and_then(|()| fs::write(note, "")).map_err(cannot_write)
    }

    /// Refuses unless, for some number of shards, all have finished with the archive as it is now.
    pub fn check_shards(&self) -> Result<()> {
        let mut finished = BTreeMap::<usize, BTreeSet<usize>>::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().filter_map(io::Result::ok) {
            let name = entry.file_name().to_string_lossy().replace("-of-", "/");
            if let Some(Ok(Shard { index, count })) = name.strip_prefix(NOTE).map(str::parse) {
                finished.entry(count).or_default().insert(index);
            }
        }
        let missing = |(&count, done): (&usize, &BTreeSet<usize>)| {
            let is_whole = |index| Shard { index, count }.parts(self.parts.len()).all(|part| self.has(part));
            let missing = (0..count).filter(|index| !(done.contains(index) && is_whole(*index)));
            missing.map(|index| (format!("{index}/{count}"), done.contains(&index))).collect::<Vec<_>>()
        };
        match finished.iter().map(missing).min_by_key(Vec::len) {
            Some(missing) if missing.is_empty() => Ok(()),
            Some(missing) => {
                let causes =
                    [(false, "shards are missing"), (true, "the files or --part-size have changed for the shards")];
                let causes = causes.iter().filter_map(|(has_run, cause)| {
                    let names: Vec<&str> = missing.iter().filter(|it| it.1 == *has_run).map(|it| &*it.0).collect();
                    (!names.is_empty()).then(|| format!("{cause}: {}; ", names.join(", ")))
                });
                Err(Error::failed(causes.collect::<String>() + "run each with --shard, and merge again"))
            }
            None => Err(Error::failed(format!(
                "no shard of this hunt has finished in {}; give --merge the shards' arguments, with the same lists",
                self.folder.display()
            ))),
        }
    }
}
