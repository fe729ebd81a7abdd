//! Keeps the flows from a clean stop to the next start, so that what was blocked stays blocked.
//!
//! The file is [`MAGIC`], a [`Header`] in MessagePack, and then the pages that it lists.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::systemd;
use crate::batch::Memory;
use crate::engine::Pipeline;
use crate::engine::legacy::{Extent, Sealed, State, Traits, warn_of_loss};

const MAGIC: &[u8; 17] = b"pktsieve flows 1\n";
const PAGE: usize = 4096;
/// After longer, connections have moved on too far.
const LONGEST_BREAK: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
struct Header {
    traits: Sealed,
    /// How many of the memories come with those, and not with the manifest.
    traits_memories: usize,
    manifest: Sealed,
    /// Each one's length, and its pages that are not all zeroes.
    memories: Vec<(usize, Vec<usize>)>,
}

pub struct FlowsFile(PathBuf);

impl FlowsFile {
    /// It is in systemd's runtime folder, or else beside the control socket.
    pub fn find(socket: Option<&Path>) -> Option<Self> {
        let path = systemd::runtime_folder().map(|folder| folder.join("flows"));
        path.or_else(|| Some(socket?.with_added_extension("flows"))).map(Self)
    }

    /// After the last packet.
    pub fn save(&self, pipeline: &Pipeline) {
        if pipeline.plan().chain.asks_host()
            && let Err(error) = self.write(pipeline)
        {
            log::warn!("cannot keep the flows in {}: {error}; they will start afresh", self.0.display());
            self.remove();
        }
    }

    fn write(&self, pipeline: &Pipeline) -> io::Result<()> {
        let State { manifest, memories } = pipeline.save(Extent::Flows).map_err(io::Error::other)?;
        let State { manifest: traits, memories: homes } = Traits::of(pipeline, Extent::Flows)?;
        let traits_memories = homes.len();
        let memories: Vec<Memory> = homes.into_iter().chain(memories).map(Memory::map).collect::<io::Result<_>>()?;
        let used = |memory: &Memory| {
            let pages = memory.bytes().chunks(PAGE).enumerate();
            (
                memory.bytes().len(),
                pages.filter(|(_, page)| **page != [0; PAGE][..page.len()]).map(|(at, _)| at).collect(),
            )
        };
        let header = Header { traits, traits_memories, manifest, memories: memories.iter().map(used).collect() };
        self.remove();
        // It holds bytes of the traffic.
        let file = File::options().write(true).create_new(true).mode(0o600).open(&self.0)?;
        let mut file = BufWriter::with_capacity(1 << 20, file);
        file.write_all(MAGIC)?;
        rmp_serde::encode::write(&mut file, &header).map_err(io::Error::other)?;
        for (memory, (len, pages)) in memories.iter().zip(&header.memories) {
            pages
                .iter()
                .try_for_each(|page| file.write_all(&memory.bytes()[page * PAGE..*len.min(&(page * PAGE + PAGE))]))?;
        }
        file.flush()
    }

    /// The traits, and the rest.
    pub fn load(&self) -> Option<(State, State)> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.0).ok()?;
        // Its tables are trusted, so nobody else may have written them.
        let about =
            file.metadata().ok().filter(|about| about.is_file() && about.uid() == nix::unistd::geteuid().as_raw())?;
        about.modified().ok()?.elapsed().ok().filter(|age| *age < LONGEST_BREAK)?;
        read(BufReader::new(file)).inspect_err(|error| warn_of_loss(&format!("{}: {error}", self.0.display()))).ok()
    }

    /// Once packets flow, it is out of date.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn read(mut file: impl Read) -> io::Result<(State, State)> {
    let mut magic = [0; MAGIC.len()];
    file.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(io::Error::other("it is not of this version"));
    }
    let Header { traits, traits_memories, manifest, memories: lists } =
        rmp_serde::from_read(&mut file).map_err(io::Error::other)?;
    let (mut memories, mut room) = (Vec::new(), [0; PAGE]);
    for (len, pages) in lists {
        let memory = Memory::shared(len)?.anchor().pass()?;
        let filled = File::from(memory.0.try_clone()?);
        for start in pages.into_iter().map(|page| page.saturating_mul(PAGE)) {
            let page = &mut room[..len.saturating_sub(start).min(PAGE)];
            file.read_exact(page).and_then(|()| filled.write_all_at(page, start as u64))?;
        }
        memories.push(memory);
    }
    let rest = memories.split_off(traits_memories.min(memories.len()));
    Ok((State { manifest: traits, memories }, State { manifest, memories: rest }))
}
