//! `pktsieve hunt`: finds the conversations in an archive of captures that hold a match.
//!
//! The archive is cut into parts, whatever the number of shards. Each part is judged from a fresh state, and leaves a
//! result in the store. The merge makes the outputs from those results alone, so they do not depend on who made which.
//!
//! | Files | Job |
//! |---|---|
//! | `archive` | the files, their order, and the parts |
//! | `indicators`, `attribution`, `quarry` | what is looked for, and the chain that finds it |
//! | `workers`, `feeder`, `marks` | files through pipelines, with each packet's conversation |
//! | `scan`, `records`, `store` | one part's result |
//! | `repair`, `conversations` | the merge |
//! | `table`, `page` | the reports |

mod archive;
mod attribution;
mod conversations;
mod feeder;
mod indicators;
mod marks;
mod page;
mod quarry;
mod records;
mod repair;
mod scan;
mod store;
mod table;
mod workers;

use std::path::Path;

pub use archive::{Archive, OUTPUTS};
pub use conversations::Found;
pub use indicators::Indicators;
pub use quarry::Quarry;
pub use records::FileResult;
pub use store::Shard;

use self::records::{cannot_write, write_whole};
use self::store::Store;
use self::workers::Workers;
use crate::error::Result;
use crate::process::Stop;

pub struct Hunt {
    pub archive: Archive,
    quarry: Quarry,
    store: Store,
    workers: Workers,
}

impl Hunt {
    /// Parts' results go into `folder`. `jobs` is how many parts are read at once.
    pub fn new(archive: Archive, quarry: Quarry, folder: &Path, jobs: Option<usize>, stop: &Stop) -> Self {
        let (store, workers) = (Store::new(folder, &quarry.digest, &archive), Workers::new(&archive, jobs, stop));
        Self { archive, quarry, store, workers }
    }

    /// The shard's parts that have no result yet.
    pub fn pending(&self, shard: Shard) -> Vec<usize> {
        shard.parts(self.archive.parts.len()).filter(|part| !self.store.has(*part)).collect()
    }

    /// `advance` is told of the bytes that have been read, as stored.
    pub fn scan(&mut self, parts: &[usize], advance: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let Self { archive, quarry, store, workers } = self;
        workers.for_each(quarry.plan.clone(), quarry.port, true, parts, |feeder, part| {
            store.keep(*part, |folder| scan::scan(feeder, archive, *part, quarry, folder, advance))
        })
    }

    pub fn note_shard(&self, shard: Shard, is_finished: bool) -> Result<()> {
        self.store.note_shard(shard, is_finished)
    }

    pub fn check_shards(&self) -> Result<()> {
        self.store.check_shards()
    }

    /// Writes the conversations to `capture`, and with `reads_names` finds the name that each has asked for.
    pub fn merge(&mut self, capture: &Path, reads_names: bool) -> Result<Found> {
        let Self { archive, quarry, store, workers } = self;
        let (results, scratch) = (store.results()?, store.scratch()?);
        repair::repair(workers, archive, quarry, store, &results, scratch.path())?;
        let sources = conversations::Sources { archive, store, scratch: scratch.path(), stop: &workers.stop.clone() };
        let mut found = sources.gather(results)?;
        let openings = write_whole(capture, |out| sources.write(&found, out, reads_names))?;
        sources.read_names(workers, quarry, &openings, &mut found)?;
        Ok(found)
    }

    pub fn write_reports(&self, found: &Found, folder: &Path) -> Result<()> {
        write_whole(&folder.join(OUTPUTS[1]), |out| table::write(out, found, &self.archive).map_err(cannot_write))?;
        write_whole(&folder.join(OUTPUTS[2]), |out| {
            page::write(out, found, &self.archive, self.quarry.indicators()).map_err(cannot_write)
        })
    }

    /// Removes the parts' results.
    pub fn clean_up(self) -> Result<()> {
        self.store.remove()
    }
}
