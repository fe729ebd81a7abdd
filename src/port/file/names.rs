//! What a capture's path stands for, in reading and in writing.

use std::path::Path;

/// Whether the path stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// A file's name in messages; `standard` is the name of `-`.
pub fn shown(path: &Path, standard: &str) -> String {
    if is_standard(path) { standard.to_owned() } else { crate::text::printable(&path.to_string_lossy()) }
}
