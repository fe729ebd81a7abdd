//! The one way from a config to a running pipeline: see [`Engine::start`].
//!
//! | Files | Job |
//! |---|---|
//! | `plan`, `sizing`, `ports` | what to run, how large its batches are, and where packets come and go |
//! | `compile`, `processor`, `submitted`, `buffers` | a chain on its devices |
//! | `stages`, `feed`, `threads`, `delivery`, `output`, `answerer` | a batch's way from a source to the sinks |
//! | `watchdog`, `quarantine`, `blame`, `pace` | a device that fails or hangs, and one that is only slow |
//! | `counters`, `measures`, `unread`, `summary`, `events` | what is reported |
//! | `offload` | what the kernel takes over |
//! | `homes`, `legacy` | state for a later device or process |
//! | `pipeline`, `start` | what callers hold |

mod answerer;
mod blame;
mod buffers;
mod compile;
mod counters;
mod delivery;
pub mod events;
mod feed;
mod homes;
pub mod legacy;
pub mod lists;
mod measures;
mod offload;
mod output;
mod pace;
mod pipeline;
mod plan;
pub mod ports;
mod processor;
mod quarantine;
mod sizing;
mod stages;
mod start;
mod submitted;
pub mod summary;
#[cfg(test)]
pub mod tests;
mod threads;
mod unread;
mod watchdog;

pub use blame::suspects;
pub use buffers::Buffers;
pub use counters::{Answers, FilterCounters};
pub use measures::Histogram;
pub use output::{Output, Tap};
pub use pipeline::Pipeline;
pub use plan::{NO_PORT, Plan, Ports, Purpose};
pub use sizing::Sizing;
pub use start::Engine;
pub use watchdog::{Health, Watchdog};
