//! What the daemon does around a filter's lists, so that none can end it or keep it from starting.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::value::{Bound, BoundValue};
use crate::error::{Place, Result};
use crate::process::memory_left;
use crate::table::List;

/// With more memory left than this, and so much for each byte of a list, there is no need for a trial.
const AMPLE_MEMORY: u64 = 1 << 30;
const AMPLE_MEMORY_PER_BYTE: u64 = 64;

#[derive(Default, Clone)]
pub struct Safeguards {
    /// Binds the filter in another process, and fails if that runs out of memory.
    pub trial: Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>,
    /// Has copies of lists, to stand in for those that are refused.
    pub last_good: Option<LastGood>,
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

/// A folder with a plain copy of each list file, as it was last in use.
#[derive(Clone)]
pub struct LastGood(PathBuf);

impl LastGood {
    /// The name has the format's version.
    pub fn within(state: &Path) -> Self {
        Self(std::path::absolute(state).unwrap_or_default().join("lists-1"))
    }

    pub(super) fn copy_of(&self, list: &Path) -> PathBuf {
        let list = std::path::absolute(list).unwrap_or_default();
        self.0.join(hex::encode(&Sha256::digest(list.as_os_str().as_bytes())[..16]))
    }

    /// Copies the lists that `earlier` lacks, and removes the copies of those that are no longer used.
    pub fn keep(&self, values: &[&BoundValue], earlier: &[&BoundValue]) {
        let mut wanted = Vec::new();
        for value in values {
            let Bound::Table(table) = &***value else { continue };
            let List::File { path, text } = &*table.list else { continue };
            let is_copy = path.starts_with(&self.0);
            let copy = if is_copy { path.clone() } else { self.copy_of(path) };
            let is_kept = earlier.contains(value);
            if !(is_copy || is_kept && copy.exists())
                && let Err(error) = self.write(&copy, text)
            {
                log::warn!("cannot keep a copy of {} in {}: {error}", path.display(), self.0.display());
            }
            wanted.push(copy);
        }
        let present = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|file| file.path());
        present.filter(|path| !wanted.contains(path)).for_each(|path| _ = fs::remove_file(path));
    }

    fn write(&self, copy: &Path, text: &[u8]) -> std::io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(text).and_then(|()| draft.as_file().sync_data())?;
        Ok(draft.persist(copy).map(drop)?)
    }
}
