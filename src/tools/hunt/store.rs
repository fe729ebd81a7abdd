//! The parts' results, in a folder that shards share. Each appears whole or not at all, under a digest of all that it
//! depends on, so a hunt that is run again finds what is done, and two that run at once do no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use flate2::CrcWriter;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::archive::Archive;
use super::records::{BUFFER, PartResult, bytes_path, cannot_write, records};
use crate::error::{Error, Result};

/// The name has the format's version.
const FOLDER: &str = "parts-2";
/// A result's files: its own packets, those of the next part's start, its stretches, and a [`PartResult`].
pub const PACKETS: &str = "packets";
pub const LEAD_OUT: &str = "lead-out";
pub const INDEX: &str = "index";
pub const RESULT: &str = "result";
/// A checksum of each of those. It finds what a crash of the machine has left of them, and costs less than syncing.
const SUMS: &str = "sums";
/// How the name of a finished shard's note starts.
const NOTE: &str = "shard-";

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

fn sums_of(result: &Path) -> io::Result<String> {
    let packets = [PACKETS, LEAD_OUT].map(|name| result.join(name));
    let bytes = packets.each_ref().map(|path| bytes_path(path));
    let sum = |path: PathBuf| {
        let mut summer = CrcWriter::new(io::sink());
        let length = io::copy(&mut BufReader::with_capacity(BUFFER, File::open(path)?), &mut summer)?;
        Ok(format!("{length} {:08x}\n", summer.crc().sum()))
    };
    packets.into_iter().chain(bytes).chain([INDEX, RESULT].map(|name| result.join(name))).map(sum).collect()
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
        let noted = fs::read_to_string(self.path(part, SUMS));
        noted.is_ok_and(|noted| sums_of(&self.parts[part]).is_ok_and(|sums| sums == noted))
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
        let (draft, place) = (draft.path(), &self.parts[part]);
        sums_of(draft).and_then(|sums| fs::write(draft.join(SUMS), sums)).map_err(cannot_write)?;
        if place.exists() && !self.has(part) {
            // Moved first, so that another shard's rename never meets half of it.
            _ = fs::rename(place, self.scratch()?.path());
        }
        fs::rename(draft, place).or_else(|error| self.has(part).then_some(()).ok_or(error)).map_err(cannot_write)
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
                let causes = [
                    (false, "shards are missing"),
                    (true, "results are damaged, or the files or --part-size have changed for the shards"),
                ];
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
