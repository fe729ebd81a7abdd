//! The folder where PoCL keeps compiled kernels, and runs them from. It writes there even for those that it has.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, Statvfs, statvfs};

/// Room to compile a few chains.
pub const LEAST_FREE_BYTES: u64 = 16 << 20;
const FULL_BYTES: u64 = 1 << 20;

pub fn folder() -> PathBuf {
    let under = |variable, rest| Some(Path::new(&env::var_os(variable).filter(|path| !path.is_empty())?).join(rest));
    env::var_os("POCL_CACHE_DIR")
        .map(PathBuf::from)
        .or_else(|| under("XDG_CACHE_HOME", "pocl/kcache"))
        .or_else(|| under("HOME", ".cache/pocl/kcache"))
        .unwrap_or("/tmp/pocl/kcache".into())
}

pub fn free_bytes(volume: &Statvfs) -> u64 {
    volume.blocks_available().saturating_mul(volume.fragment_size())
}

/// A folder to take its place, if its disk is full and another is not.
pub fn stand_in() -> Option<PathBuf> {
    let (usual, user) = (folder(), nix::unistd::geteuid().as_raw());
    usual.ancestors().find_map(|path| statvfs(path).ok()).filter(|volume| free_bytes(volume) < FULL_BYTES)?;
    let has_room = |parent: &PathBuf| {
        statvfs(parent).is_ok_and(|it| free_bytes(&it) >= LEAST_FREE_BYTES && !it.flags().contains(FsFlags::ST_NOEXEC))
    };
    // Code runs from it, so nobody else may have made it.
    let is_private = |folder: &PathBuf| {
        let _ = DirBuilder::new().mode(0o700).create(folder);
        folder.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
    };
    let parents = [env::temp_dir(), "/dev/shm".into()].into_iter().filter(has_room);
    parents.map(|parent| parent.join(format!("pktsieve-cache-{user}"))).find(is_private).inspect(|stand_in| {
        log::warn!("the disk under {} is full, so kernels are compiled into {}", usual.display(), stand_in.display());
    })
}
