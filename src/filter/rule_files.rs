//! Which files hold signatures, going by their names.

use std::path::{Path, PathBuf};

const DEEPEST_FOLDER: usize = 8;
/// They are read from beside a file of rules too.
const CONFIGS: [&str; 3] = ["classification.config", "threshold.config", "threshold.conf"];

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let name = [".gz", ".zst", ".lz4"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name);
    endings.iter().any(|ending| name.ends_with(ending))
}

/// Whether it is named like a file or an archive of rules.
pub fn is_rule_file(path: &Path) -> bool {
    ends_in(path, &[".rules", ".tar", ".tgz"])
}

/// The other files that are read where the argument `rules` has this path.
pub(super) fn read_with(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() { within(path, 0) } else { CONFIGS.map(|name| path.with_file_name(name)).into() }
}

fn within(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files = |path: PathBuf| match path.is_dir() && !path.is_symlink() && depth < DEEPEST_FOLDER {
        true => within(&path, depth + 1),
        false => Vec::from_iter((is_rule_file(&path) || ends_in(&path, &CONFIGS)).then_some(path)),
    };
    paths.flat_map(files).collect()
}
