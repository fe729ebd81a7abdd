//! Where packets come from and go to. Nothing here knows about filters or threads of the pipeline.

pub mod answers;
mod closures;
pub mod file;
pub mod generator;
pub mod live;
mod loss;
pub mod memory;
mod paced;
mod traits;

pub use crate::process::Stop;
pub use closures::OnTheWay;
pub use loss::{LateLoss, Loss, Losses};
pub use paced::{Pace, Paced};
pub use traits::{Feed, Lender, Sink, Source};
