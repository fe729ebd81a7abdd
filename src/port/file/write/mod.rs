//! Writing packets to capture files.

mod file_port;
mod output;
mod pcap;
mod pcapng;
mod plan;
mod writer;

pub use file_port::{FilePort, SpooledFilePort, refuse_if_in_use, rotated_files};
pub use plan::check_writable;
pub use writer::CaptureWriter;
