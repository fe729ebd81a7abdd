//! A small file system that a test can fill.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// Unmounted on drop.
pub struct SmallDisk(TempDir);

impl SmallDisk {
    pub fn new(size: &str) -> Self {
        let (folder, size) = (TempDir::new().unwrap(), format!("size={size}"));
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(folder.path()).status();
        assert!(mounted.unwrap().success());
        Self(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Returns the file `ballast`, which has taken all the room.
    pub fn fill(&self) -> File {
        let mut ballast = File::create(self.path("ballast")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(0), &mut ballast).unwrap_err().kind(), io::ErrorKind::StorageFull);
        ballast
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}
