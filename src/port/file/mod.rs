//! Capture files. `format` knows the bytes of pcap and pcapng, `read` fills batches from files
//! and pipes, and `write` empties batches into them.

mod format;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::path::Path;

pub use format::MAX_RECORD;
pub use read::{CaptureSource, Inputs, LoopedSource, batches_held};
pub use write::{
    CaptureWriter, FilePort, Labels, Rotation, SpooledFilePort, check_writable, refuse_if_in_use, rotated_files,
};

/// What may be wrapped around a capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Compression {
    Gzip,
    Zstd,
    Lz4,
}

/// Whether the path stands for standard input or output.
fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// A file's name in messages; `standard` is the name of `-`.
fn shown(path: &Path, standard: &str) -> String {
    if is_standard(path) { standard.to_owned() } else { crate::text::printable(&path.to_string_lossy()) }
}
