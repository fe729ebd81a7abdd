//! Whether PoCL's cache can be used.

use std::path::Path;

use indicatif::HumanBytes;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, eaccess};

use super::findings::{Finding, Status};
use crate::device::cache::{LEAST_FREE_BYTES, folder, free_bytes};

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
    match free_bytes(&volume) {
        free @ ..LEAST_FREE_BYTES => fault(Status::Warning, &format!("has only {} free", HumanBytes(free))),
        _ => Finding::ok("cache", folder.to_string_lossy()),
    }
}
