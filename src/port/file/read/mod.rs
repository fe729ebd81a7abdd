//! Filling batches from captures, file after file.

mod capture;
mod delivery;
mod inputs;
mod looped;
mod mapping;
mod mirror;
mod parallel;
mod range;
mod serial;
mod source;
mod stream;
mod survey;

pub use inputs::Inputs;
pub(super) use inputs::Summary;
pub use looped::looped;
pub use parallel::batches_held;
pub use source::{CaptureSource, read_file};
pub use survey::{Survey, Surveyor};
