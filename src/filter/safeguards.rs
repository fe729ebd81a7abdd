//! What the daemon does around a filter's lists, so that none can end it or keep it from starting.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::value::{Bound, BoundValue};
use crate::error::{Place, Result};
use crate::process::memory_left;
use crate::table::{Edits, List, ListFile, Standing};

/// With more memory left than this, and so much for each byte of a list, there is no need for a trial.
const AMPLE_MEMORY: u64 = 1 << 30;
const AMPLE_MEMORY_PER_BYTE: u64 = 64;

#[derive(Default, Clone)]
pub struct Safeguards {
    /// Binds the filter in another process, and fails if that runs out of memory.
    pub trial: Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>,
    /// Has copies of lists, to stand in for those that are refused.
    pub last_good: Option<LastGood>,
    /// By argument, what `ctl list` had changed when the daemon last ran.
    pub stored_edits: Arc<HashMap<String, Edits>>,
    /// Whether a filter bans to one of its lists, which may then be empty.
    pub takes_bans: bool,
}

impl Safeguards {
    pub(super) fn before_reading(&self, path: &Path, place: &Place) -> Result<()> {
        // Its text is held twice for a moment.
        match path.metadata().map(|file| file.len()) {
            Ok(len) if self.trial.is_some() && len.saturating_mul(2) > memory_left() => Err(place.invalid(format!(
                "the list {} does not fit in the memory that is left; shorten it, or raise the limit",
                path.display()
            ))),
            _ => Ok(()),
        }
    }

    /// Before so many bytes of a list or of rules are compiled.
    pub(super) fn before_compiling(&self, bytes: impl Fn() -> usize) -> Result<()> {
        let is_tight = || memory_left() < AMPLE_MEMORY + AMPLE_MEMORY_PER_BYTE * bytes() as u64;
        self.trial.as_ref().filter(|_| is_tight()).map_or(Ok(()), |trial| trial())
    }
}

/// A folder with a plain copy of each list file, as it was last in use, and the names in each folder of them.
#[derive(Clone)]
pub struct LastGood(PathBuf);

impl LastGood {
    /// The name has the format's version.
    pub fn within(state: &Path) -> Self {
        Self(std::path::absolute(state).unwrap_or_default().join("lists-1"))
    }

    fn copy_of(&self, list: &Path) -> PathBuf {
        let list = std::path::absolute(list).unwrap_or_default();
        self.0.join(hex::encode(&Sha256::digest(list.as_os_str().as_bytes())[..16]))
    }

    fn index_of(&self, folder: &Path) -> PathBuf {
        self.copy_of(folder).with_extension("names")
    }

    pub(super) fn read(&self, list: &Path) -> Option<ListFile> {
        let mut copy = ListFile::read(&self.copy_of(list), &Place::flag("a copy")).ok()?;
        list.clone_into(&mut copy.path);
        copy.set_standing(Standing { is_held_back: true, ..copy.standing() });
        Some(copy)
    }

    pub(super) fn files_in(&self, folder: &Path) -> Option<Vec<PathBuf>> {
        let index = fs::read(self.index_of(folder)).ok()?;
        let names = index.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Some(names.map(|name| folder.join(OsStr::from_bytes(name))).collect())
    }

    /// Copies the lists that `earlier` lacks, and removes the copies of those that are no longer used.
    pub fn keep(&self, values: &[&BoundValue], earlier: &[&BoundValue]) {
        let mut wanted = HashSet::new();
        for value in values {
            let Bound::Table(table) = &***value else { continue };
            let mut keep = |path: &Path, copy: PathBuf, text: &[u8], modified| {
                if !(earlier.contains(value) && copy.exists())
                    && let Err(error) = self.write(&copy, text, modified)
                {
                    log::warn!("cannot keep a copy of {} in {}: {error}", path.display(), self.0.display());
                }
                wanted.insert(copy);
            };
            for list in [Some(&*table.list), table.list.except()] {
                let Some(List::Files(list)) = list else { continue };
                for file in &list.files {
                    keep(&file.path, self.copy_of(&file.path), &file.text, file.standing().modified);
                }
                for folder in &list.folders {
                    let within = list.files.iter().filter(|file| file.path.parent() == Some(folder));
                    let names: Vec<_> = within.filter_map(|file| Some(file.path.file_name()?.as_bytes())).collect();
                    keep(folder, self.index_of(folder), &names.join(&0), SystemTime::now());
                }
            }
        }
        let present = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|file| file.path());
        present.filter(|path| !wanted.contains(path)).for_each(|path| _ = fs::remove_file(path));
    }

    fn write(&self, copy: &Path, text: &[u8], modified: SystemTime) -> std::io::Result<()> {
        // Most of a folder's files are as they were, and syncing each is slow.
        if copy.metadata().is_ok_and(|file| file.len() == text.len() as u64) && fs::read(copy)? == text {
            return fs::File::open(copy)?.set_modified(modified);
        }
        fs::create_dir_all(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(text)?;
        draft.as_file().set_modified(modified).and_then(|()| draft.as_file().sync_data())?;
        Ok(draft.persist(copy).map(drop)?)
    }
}
