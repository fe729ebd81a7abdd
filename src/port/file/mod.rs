//! Capture files. `format` knows the bytes of pcap and pcapng, `read` fills batches from files
//! and pipes, and `write` empties batches into them.

mod format;
mod names;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use format::MAX_RECORD;
use names::{is_standard, shown};
pub use read::{CaptureSource, Inputs, Survey, Surveyor, batches_held, looped, read_file};
pub use write::{
    CaptureWriter, CommentedWriter, FilePort, SpooledFilePort, check_writable, refuse_if_in_use, rotated_files,
};
