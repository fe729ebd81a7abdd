//! Writing packets to capture files.

mod commented;
mod file_port;
mod output;
mod pcap;
mod pcapng;
mod plan;
mod writer;

pub use commented::CommentedWriter;
pub use file_port::{FilePort, SpooledFilePort, refuse_if_in_use, rotated_files};
pub use plan::check_writable;
pub use writer::CaptureWriter;
