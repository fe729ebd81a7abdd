//! How packets are handed over to the kernel, for `offload`. `engine/offload` decides which.
//!
//! | Files | Job |
//! |---|---|
//! | `sighting`, `table` | flows, as the kernel's programs know them |
//! | `lists` | addresses that those drop |
//! | `routes` | the interfaces that they work on |
//! | `marks` | the same for NFQUEUE, by connection marks |

mod lists;
mod marks;
mod routes;
mod sighting;
mod table;

pub use super::bpf::{MOST_LISTS, Setting};
pub use lists::{List, Lists};
pub use marks::Marks;
pub use routes::{Route, Routes, To};
pub use sighting::Sighting;
pub use table::{Flow, Order, Table};
