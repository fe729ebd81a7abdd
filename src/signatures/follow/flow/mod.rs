//! One flow.

mod contents;
mod course;
mod packets;
mod placing;
mod state;

pub use state::Flow;
