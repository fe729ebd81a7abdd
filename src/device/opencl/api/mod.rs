//! The OpenCL calls that pktsieve makes, with errors that name the step.

mod context;
mod handle;
mod objects;
mod queue;

pub use context::{Context, Pin};
pub use objects::{Buffer, Event, Kernel, Program, failure};
pub use queue::Queue;
