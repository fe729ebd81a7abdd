//! How much memory this process may still take, and which process the kernel ends when there is none.

use std::fs;
use std::path::Path;

const OOM_SCORE: &str = "/proc/self/oom_score_adj";
/// For both versions of cgroups: the controller's name and folder, its files for the limit and the use, and the key
/// in `memory.stat` for page cache that can be freed.
const CGROUPS: [[&str; 5]; 2] = [
    ["", "/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"],
    ["memory", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
];

/// The kernel then ends this process before one with a lower score, up to 1000. Returns the score that it had.
pub fn offer_to_oom_killer(score: i16) -> i16 {
    let earlier = fs::read_to_string(OOM_SCORE).ok().and_then(|text| text.trim().parse().ok());
    let _ = fs::write(OOM_SCORE, score.to_string());
    earlier.unwrap_or(0)
}

/// In bytes, within the machine's memory and its cgroups' limits.
pub fn memory_left() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut left = number(Path::new("/proc/meminfo"), "MemAvailable:").map_or(u64::MAX, |kib| kib << 10);
    for [controller, root, limit, used, cache] in CGROUPS {
        let ours = groups.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller)?.strip_prefix(":/"));
        for folder in ours.iter().flat_map(|ours| Path::new(ours).ancestors()).map(|ours| Path::new(root).join(ours)) {
            if let Some((limit, used)) = number(&folder.join(limit), "").zip(number(&folder.join(used), "")) {
                left = left.min(limit.saturating_sub(used) + number(&folder.join("memory.stat"), cache).unwrap_or(0));
            }
        }
    }
    left
}

fn number(file: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(file)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}
