//! The files that a part's result consists of, and how outputs are written.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use crossbeam_channel::{Sender, bounded};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::feeder::{Judged, Run};
use super::marks::{Key, Mark};
use crate::batch::Descriptor;
use crate::error::{Error, Result};
use crate::port::file::MAX_RECORD;
use crate::signatures::Ends;

pub const BUFFER: usize = 256 << 10;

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
pub struct Caught {
    /// The file's position in its part, and the packet's in the file.
    pub place: (usize, u64),
    pub mark: Mark,
    pub packet: Descriptor,
    pub hits: Vec<Hit>,
    pub bytes: Vec<u8>,
}

/// How a [`Caught`] is stored. Its hits follow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Head {
    file: u32,
    hits: u32,
    number: u64,
    mark: Mark,
    packet: Descriptor,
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

    pub fn finish(mut self) -> Result<()> {
        self.0.flush().map_err(cannot_write)
    }
}

/// Of the file that has the packets' own bytes, which most passes do not need.
pub fn bytes_path(packets: &Path) -> PathBuf {
    packets.with_extension("bytes")
}

pub struct Packets {
    heads: Records,
    bytes: Records,
}

impl Packets {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { heads: Records::create(path)?, bytes: Records::create(&bytes_path(path))? })
    }

    pub fn add(
        &mut self,
        Judged { batch, .. }: &Judged,
        run: &Run,
        index: usize,
        mark: Mark,
        hits: &[Hit],
    ) -> Result<()> {
        let packet = batch.descriptors()[index];
        let head = Head { file: run.file as u32, hits: hits.len() as u32, number: run.number(index), mark, packet };
        self.heads.0.write_all(bytemuck::bytes_of(&head)).map_err(cannot_write)?;
        hits.iter().try_for_each(|hit| self.heads.add(hit))?;
        self.bytes.0.write_all(batch.packet(&packet)).map_err(cannot_write)
    }

    pub fn finish(self) -> Result<()> {
        self.heads.finish().and(self.bytes.finish())
    }
}

type Input = BufReader<File>;

fn damaged(path: &Path, why: io::Error) -> Error {
    Error::failed(format!("cannot read {}: {why}; remove its folder, and hunt again", path.display()))
}

fn open(path: &Path) -> Result<Input> {
    File::open(path).map(|file| BufReader::with_capacity(BUFFER, file)).map_err(|why| damaged(path, why))
}

fn decode<T: DeserializeOwned>(input: &mut Input) -> io::Result<T> {
    rmp_serde::from_read(input).map_err(io::Error::other)
}

fn read_all<T, F: FnMut(&mut Input) -> io::Result<T>>(
    path: &Path,
    mut read: F,
) -> Result<impl Iterator<Item = Result<T>> + use<T, F>> {
    let (mut input, path) = (open(path)?, path.to_owned());
    Ok(std::iter::from_fn(move || {
        (!input.fill_buf().is_ok_and(<[u8]>::is_empty)).then(|| read(&mut input).map_err(|why| damaged(&path, why)))
    }))
}

pub fn records<T: DeserializeOwned>(path: &Path) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    read_all(path, decode)
}

pub fn packets(path: &Path, with_bytes: bool) -> Result<impl Iterator<Item = Result<Caught>> + use<>> {
    let mut all_bytes = with_bytes.then(|| open(&bytes_path(path))).transpose()?;
    read_all(path, move |input| {
        let (mut head, mut bytes) = (Head::zeroed(), Vec::new());
        input.read_exact(bytemuck::bytes_of_mut(&mut head))?;
        let Head { file, hits, number, mark, packet } = head;
        let hits = (0..hits).map(|_| decode(input)).collect::<io::Result<_>>()?;
        if let Some(all_bytes) = &mut all_bytes {
            bytes.resize(MAX_RECORD.min(packet.cap_len as usize), 0);
            all_bytes.read_exact(&mut bytes)?;
        }
        Ok(Caught { place: (file as usize, number), mark, packet, hits, bytes })
    })
}

/// Hands bytes to the thread that writes them.
struct Handover(Sender<Vec<u8>>);

impl Write for Handover {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The file appears only if `write` succeeds. The kernel takes as long over the bytes as `write`, so it has a thread.
pub fn write_whole<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let mut drafts = tempfile::Builder::new();
    let draft = drafts.permissions(Permissions::from_mode(0o666)).tempfile_in(path.parent().unwrap_or(path));
    let (draft, (handover, pieces)) = (draft.map_err(cannot_write)?, bounded::<Vec<u8>>(8));
    let written = std::thread::scope(|scope| {
        let store = || pieces.into_iter().try_for_each(|piece| draft.as_file().write_all(&piece));
        let thread = std::thread::Builder::new().spawn_scoped(scope, store).map_err(cannot_write)?;
        let mut out = BufWriter::with_capacity(BUFFER, Handover(handover));
        let written = write(&mut out).and_then(|written| out.flush().map(|()| written).map_err(cannot_write));
        drop(out);
        thread.join().map_err(|_| Error::internal())?.map_err(cannot_write).and(written)
    })?;
    draft.persist(path).map_err(cannot_write).map(|_| written)
}
