//! The device's side of following flows. It asks the host about a batch's packets, and acts on the answers.
//!
//! | File | Job |
//! |---|---|
//! | `records.h` | what passes between the two; `kernel/records.rs` has the twins |
//! | `ask.h` | describes packets |
//! | `take.h` | files the answers by packet, and joins streams' bytes |
//! | `notes.h` | verdicts that hold for the rest of a flow |
//! | `openings.h` | calls a filter that reads only how connections open |
//! | `stage.h` | describes packets to a filter's stage on the host |
//! | `code.rs`, `layout.rs`, `plan.rs` | the kernels, their buffers, and the host's tables |

mod code;
mod layout;
mod plan;

pub use code::{BATCH_PARAMETERS, OPEN, body, headers};
pub use layout::FlowLayout;
#[cfg(test)]
pub use plan::OpeningRules;
pub use plan::{FlowPlan, StagePlan, StreamRules, flow_seed};
