//! The standard workloads, and their files.

mod block;
mod corpus;
mod firewall;
mod folder;
mod headers;
mod list;
mod lists;
mod payloads;
mod signatures;
mod single;

pub use corpus::Corpus;
pub use folder::{Folder, Prepared};
pub use list::{USUAL, Workload};
