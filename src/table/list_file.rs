//! One file of a list.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use crate::decompress::{decoder, recognise};
use crate::error::{Place, Result};
use crate::process::lock;
use crate::text;

/// Also for all of a list's files together, as tables have 32 bits for an offset.
pub const MAX_LIST_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct ListFile {
    pub path: PathBuf,
    pub text: Arc<Vec<u8>>,
    /// The bad lines that are left out, in order.
    pub skipped: Vec<u32>,
    /// How many of the stored file's lines mean nothing to a packet filter.
    pub passed_over: usize,
    /// Where the text is a translation: by line, the stored file's.
    pub origins: Arc<Vec<u32>>,
    pub(super) line_count: u32,
    /// Where each line starts, once one has been asked for.
    starts: Arc<OnceLock<Vec<u32>>>,
    /// Clones share it, since a table outlasts the reloads that find its text unchanged.
    standing: Arc<Mutex<Standing>>,
}

#[derive(Clone, Copy)]
pub struct Standing {
    pub modified: SystemTime,
    /// Whether the text stands in for a later one that was not taken.
    pub is_held_back: bool,
}

impl ListFile {
    pub fn new(path: PathBuf, text: Vec<u8>, modified: SystemTime) -> Self {
        let (line_count, standing) = (split_lines(&text).count() as u32, Standing { modified, is_held_back: false });
        Self {
            path,
            text: text.into(),
            skipped: Vec::new(),
            passed_over: 0,
            origins: Arc::default(),
            line_count,
            starts: Arc::default(),
            standing: Arc::new(standing.into()),
        }
    }

    /// Reads the file that the argument at `place` names.
    pub fn read(path: &Path, place: &Place) -> Result<Self> {
        let refuse = |error: io::Error| {
            place.invalid(format!(
                "cannot read the list {}: {error}; name a file, or give the entries as a list: [\"...\"]",
                path.display()
            ))
        };
        let text = text::read_bytes(path, MAX_LIST_BYTES).map_err(refuse)?;
        let text = unpack(text).map_err(|why| {
            Place::line(path, 1)
                .invalid(format!("cannot unpack this compressed file: {why}; download it again, or unpack it first"))
        })?;
        Ok(Self::new(path.to_owned(), text, path.metadata().and_then(|file| file.modified()).map_err(refuse)?))
    }

    pub fn standing(&self) -> Standing {
        *lock(&self.standing)
    }

    pub fn set_standing(&self, standing: Standing) {
        *lock(&self.standing) = standing;
    }

    /// By its number from 1.
    pub(super) fn line(&self, number: u32) -> Option<&[u8]> {
        let start = |line: &[u8]| (line.as_ptr().addr() - self.text.as_ptr().addr()) as u32;
        let starts = self.starts.get_or_init(|| split_lines(&self.text).map(start).collect());
        split_lines(&self.text[*starts.get(number.checked_sub(1)? as usize)? as usize..]).next()
    }

    /// Those that count, each with its number from 1.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u32, &[u8])> {
        (1..).zip(split_lines(&self.text)).filter(|(number, _)| self.skipped.binary_search(number).is_err())
    }
}

fn unpack(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    let decode = |reader: &mut dyn Read| text::decode_within(reader, MAX_LIST_BYTES);
    match (recognise(bytes.get(..4).unwrap_or_default()), &bytes[..]) {
        (Some(compression), _) => decode(&mut decoder(Some(compression), Cursor::new(bytes))?),
        (_, [0xfd, b'7', b'z', b'X', b'Z', 0, ..]) => decode(&mut lzma_rust2::XzReader::new(&bytes[..], true)),
        (_, [b'B', b'Z', b'h', _, rest @ ..]) if rest.starts_with(b"1AY&SY") => {
            decode(&mut bzip2::read::MultiBzDecoder::new(&bytes[..]))
        }
        (_, [b'P', b'K', 3, 4, ..]) => {
            let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
            let is_file = |index: &usize| {
                archive.name_for_index(*index).is_some_and(|name| name.is_ok_and(|name| !name.ends_with('/')))
            };
            match (0..archive.len()).filter(is_file).collect::<Vec<_>>()[..] {
                [only] => decode(&mut archive.by_index(only)?),
                ref files => Err(io::Error::other(format!("it holds {} files, and not one", files.len()))),
            }
        }
        _ => Ok(bytes),
    }
}

/// Splits at LF, CRLF or CR.
pub fn split_lines(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (line, end) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
        rest = end.strip_prefix(b"\r\n").or(end.get(1..)).unwrap_or_default();
        Some(line)
    })
}
