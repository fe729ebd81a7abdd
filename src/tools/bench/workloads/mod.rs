//! The standard workloads, and their files.

mod block;
mod firewall;
mod folder;
mod headers;
mod list;
mod payloads;
mod signatures;

pub use block::Expected;
pub use folder::Folder;
pub use list::{USUAL, Workload};
