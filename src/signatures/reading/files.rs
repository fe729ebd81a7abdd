//! Finds and unpacks rule files, and the two configs that go with them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::decompress::{decoder, recognise};
use crate::text::{decode_within, printable};

/// Of all files together, unpacked.
const MOST_BYTES: u64 = 512 << 20;
const DEEPEST_FOLDER: usize = 8;

pub enum Source {
    Path(PathBuf),
    /// One rule, and what to call the place of such rules.
    Text(String, PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Rules,
    Classes,
    Thresholds,
}

const CONFIGS: [(&str, Kind); 3] = [
    ("classification.config", Kind::Classes),
    ("threshold.config", Kind::Thresholds),
    ("threshold.conf", Kind::Thresholds),
];

pub struct Text {
    pub kind: Kind,
    pub path: Arc<Path>,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Files {
    pub texts: Vec<Text>,
    /// So that none is read twice, by whatever name.
    seen: Vec<PathBuf>,
    size: u64,
}

/// Its name in lower case, less any ending that says how it is compressed.
pub fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    [".gz", ".zst", ".lz4"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name).to_owned()
}

fn kind_of(path: &Path) -> Option<Kind> {
    let name = plain_name(path);
    let config = CONFIGS.iter().find(|(ours, _)| name.ends_with(ours)).map(|(_, kind)| *kind);
    config.or(name.ends_with(".rules").then_some(Kind::Rules)).filter(|_| !name.starts_with('.'))
}

/// Whether it is named like a file or an archive of rules.
pub fn is_rule_file(path: &Path) -> bool {
    [".rules", ".tar", ".tgz"].iter().any(|ending| plain_name(path).ends_with(ending))
}

/// Those that are read for a path: a folder's, or a file with the configs beside it.
pub fn files_at(path: &Path) -> Result<Vec<PathBuf>, String> {
    if path.is_dir() {
        return files_within(path, 0);
    }
    let beside = CONFIGS.iter().map(|(name, _)| path.with_file_name(name)).filter(|path| path.is_file());
    Ok([path.to_owned()].into_iter().chain(beside).collect())
}

fn files_within(folder: &Path, depth: usize) -> Result<Vec<PathBuf>, String> {
    let listed = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|error| format!("cannot read {}: {error}", shown(folder)))?;
    paths.sort();
    let mut files = Vec::new();
    for path in paths.into_iter().filter(|path| !plain_name(path).starts_with('.')) {
        if path.is_dir() && !path.is_symlink() && depth < DEEPEST_FOLDER {
            files.extend(files_within(&path, depth + 1)?);
        } else if kind_of(&path).is_some() || is_rule_file(&path) {
            files.push(path);
        }
    }
    Ok(files)
}

impl Files {
    pub fn read(sources: &[Source]) -> Result<Self, String> {
        let mut files = Self::default();
        for source in sources {
            match source {
                Source::Text(rule, place) => files.add_inline(rule, place),
                Source::Path(path) => match files_at(path)?.as_slice() {
                    [] => return Err(format!("{} has no file whose name ends in .rules", shown(path))),
                    paths => paths.iter().try_for_each(|path| files.add_file(path))?,
                },
            }
        }
        Ok(files)
    }

    /// Each has a line, so that its number is its place in the list.
    fn add_inline(&mut self, rule: &str, place: &Path) {
        let line = rule.replace("\\\n", "").replace(['\r', '\n'], " ") + "\n";
        match self.texts.iter_mut().find(|text| *text.path == *place) {
            Some(text) => text.bytes.extend(line.bytes()),
            None => self.texts.push(Text { kind: Kind::Rules, path: place.into(), bytes: line.into() }),
        }
    }

    fn add_file(&mut self, path: &Path) -> Result<(), String> {
        self.unpack(path, kind_of(path).unwrap_or(Kind::Rules))
            .map_err(|error| format!("cannot read {}: {error}", shown(path)))
    }

    fn unpack(&mut self, path: &Path, kind: Kind) -> io::Result<()> {
        let real = path.canonicalize()?;
        if self.seen.contains(&real) {
            return Ok(());
        } else if !real.is_file() {
            return Err(io::Error::other("it is no regular file; save the rules in one"));
        }
        self.seen.push(real);
        let mut stored = BufReader::new(File::open(path)?);
        let mut unpacked =
            decoder(recognise(stored.fill_buf()?.get(..4).unwrap_or_default()), stored)?.take(4 * MOST_BYTES);
        let mut start = Vec::new();
        unpacked.by_ref().take(512).read_to_end(&mut start)?;
        if [&b"PK\x03\x04"[..], b"\xfd7zXZ", b"BZh9"].iter().any(|magic| start.starts_with(magic)) {
            return Err(io::Error::other(
                "it is packed with zip, xz or bzip2; unpack it, or use tar, gzip, zstd or lz4",
            ));
        } else if start.get(257..262) != Some(b"ustar") {
            return self.add_text(path, kind, start.as_slice().chain(unpacked));
        }
        for member in tar::Archive::new(start.as_slice().chain(unpacked)).entries()? {
            let member = member?;
            let path = path.join(member.path()?);
            if let Some(kind) = kind_of(&path).filter(|_| member.header().entry_type().is_file()) {
                self.add_text(&path, kind, member)?;
            }
        }
        Ok(())
    }

    fn add_text(&mut self, path: &Path, kind: Kind, reader: impl Read) -> io::Result<()> {
        let bytes = decode_within(reader, MOST_BYTES)?;
        self.size += bytes.len() as u64;
        if self.size > MOST_BYTES {
            return Err(io::Error::other(format!(
                "the rule files are larger than the limit of {} MiB",
                MOST_BYTES >> 20
            )));
        }
        self.texts.push(Text { kind, path: path.into(), bytes });
        Ok(())
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
