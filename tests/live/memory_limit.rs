//! A memory cgroup within the test's own.

use std::fs;
use std::path::PathBuf;

use crate::support::needs;

/// Removed on drop, with the file that has its limit.
pub struct MemoryLimit(PathBuf, &'static str);

impl MemoryLimit {
    pub fn new() -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let make = |(controller, root, file): (&str, &str, &'static str)| {
            let ours = groups.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller))?;
            let folder = PathBuf::from(format!("{root}/{ours}/pktsieve-test-{}", std::process::id()));
            fs::create_dir(&folder).ok()?;
            Some(Self(folder, file)).filter(|made| made.0.join(file).exists())
        };
        let versions =
            [("memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"), (":", "/sys/fs/cgroup", "memory.max")];
        needs("a memory cgroup", versions.into_iter().find_map(make))
    }

    /// It counts only what the process takes from now on.
    pub fn impose(&self, process: u32, bytes: usize) {
        fs::write(self.0.join(self.1), bytes.to_string()).unwrap();
        fs::write(self.0.join("cgroup.procs"), process.to_string()).unwrap();
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
