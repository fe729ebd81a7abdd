//! The folder where PoCL keeps compiled kernels, and runs them from.

use std::env;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, eaccess};

use super::findings::{Finding, Status};

/// Room to compile a few chains.
const LEAST_FREE_BYTES: u64 = 16 << 20;

pub fn check() -> Finding {
    let folder = folder();
    let fault = |status, fault: &str| {
        let fix = "export POCL_CACHE_DIR=$(mktemp -d -p /var/tmp), or name a lasting folder that allows both \
                   writing and running programs";
        Finding::new(status, "cache", format!("PoCL's cache {} {fault}", folder.display()), fix)
    };
    // PoCL makes the rest of the path.
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !existing.is_dir() {
        return fault(Status::Problem, &format!("cannot be made, as {} is no folder", existing.display()));
    }
    let volume = match eaccess(existing, AccessFlags::W_OK | AccessFlags::X_OK).and_then(|()| statvfs(existing)) {
        Ok(volume) => volume,
        Err(errno) => return fault(Status::Problem, &format!("cannot be written: {}", errno.desc())),
    };
    if volume.flags().contains(FsFlags::ST_NOEXEC) {
        return fault(Status::Problem, "is mounted noexec, so PoCL aborts when it launches a kernel");
    }
    match (volume.blocks_available() as u64).saturating_mul(volume.fragment_size() as u64) {
        free @ ..LEAST_FREE_BYTES => fault(Status::Warning, &format!("has only {} free", HumanBytes(free))),
        _ => Finding::ok("cache", folder.to_string_lossy()),
    }
}

fn folder() -> PathBuf {
    let under = |variable, rest| Some(Path::new(&env::var_os(variable).filter(|path| !path.is_empty())?).join(rest));
    env::var_os("POCL_CACHE_DIR")
        .map(PathBuf::from)
        .or_else(|| under("XDG_CACHE_HOME", "pocl/kcache"))
        .or_else(|| under("HOME", ".cache/pocl/kcache"))
        .unwrap_or("/tmp/pocl/kcache".into())
}
