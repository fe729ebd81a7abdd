//! Packets in memory, their outcomes, and the pool.

mod fields;
mod findings;
mod framing;
mod labels;
mod memory;
mod outputs;
mod packets;
mod pool;
mod records;
mod sharing;

pub use fields::{FieldValue, Fields};
pub use findings::{Alert, Findings};
pub use framing::*;
pub use labels::*;
pub use memory::{Anchor, Memory, prefetch};
pub use outputs::OutputLabel;
pub use packets::*;
pub use pool::Pool;
pub use records::*;
