//! The device's side of following flows. It asks the host about a batch's packets, and acts on the answers.
//!
//! | File | Job |
//! |---|---|
//! | `records.h` | what passes between the two; `kernel/records.rs` has the twins |
//! | `ask.h` | describes packets |
//! | `take.h` | files the answers by packet, and joins streams' bytes |
//! | `notes.h` | verdicts that hold for the rest of a flow |
//! | `code.rs`, `layout.rs` | the kernels, and their buffers |

mod code;
mod layout;

pub use code::{BATCH_PARAMETERS, OPEN, body, headers};
pub use layout::{FlowLayout, FlowPlan, StreamRules};
