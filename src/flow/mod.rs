//! Follows flows on the host's cores, and leaves the searching to the device. docs/flows.md says what it comes to.
//!
//! What a packet does to its flow depends on the packet before it. A core takes such a step in tens of nanoseconds, and
//! a GPU's lane in microseconds, so here one flow can fill a batch without holding it up.
//!
//! | Files | Job |
//! |---|---|
//! | `trackers`, `tracker`, `turns`, `crew`, `crowd`, `round`, `shard`, `answers` | the device's questions, dealt out to threads, and the way back |
//! | `tables`, `array`, `parts`, `forget` | what outlasts a chain |
//! | `ways`, `table`, `tcp`, `tracked` | which flow a packet belongs to, and what TCP's headers say about it |
//! | `datagrams` | fragments |
//! | `pages`, `held` | copies of bytes |
//! | `stream`, `placing`, `texts` | each packet's place in its stream, and what a filter is shown of it |
//! | `openings/` | the same for a filter that reads only how connections open, over TCP or QUIC |
//! | `stage` | a filter whose verdicts the host gives |

mod answers;
mod array;
mod crew;
mod crowd;
mod datagrams;
mod forget;
mod held;
mod openings;
mod pages;
mod parts;
mod placing;
mod round;
mod saved;
mod shard;
mod stage;
mod stream;
mod table;
mod tables;
mod tcp;
#[cfg(test)]
mod tests;
mod texts;
mod tracked;
mod tracker;
mod trackers;
mod turns;
mod ways;

pub use array::share_tables;
pub use crowd::expect_pipelines;
pub use saved::SavedTables;
pub use stage::finish;
pub use tables::{Staged, Tables};
pub use trackers::Trackers;
pub use ways::mix;
