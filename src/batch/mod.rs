//! Packets in memory, their outcomes, and the pool.

mod findings;
mod framing;
mod memory;
mod origins;
mod outputs;
mod packets;
mod pool;
mod records;
mod sharing;

pub use findings::Findings;
pub use framing::*;
pub use memory::{Anchor, Memory, prefetch};
pub use origins::Origins;
pub use outputs::OutputLabel;
pub use packets::*;
pub use pool::Pool;
pub use records::*;
