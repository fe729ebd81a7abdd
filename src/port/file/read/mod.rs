//! Filling batches from captures, file after file.

mod capture;
mod decompress;
mod delivery;
mod inputs;
mod looped;
mod parallel;
mod serial;
mod source;
mod stream;

pub use inputs::Inputs;
pub(super) use inputs::Summary;
pub use looped::looped;
pub use parallel::batches_held;
pub use source::CaptureSource;
