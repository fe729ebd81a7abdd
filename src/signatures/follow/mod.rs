//! Follows one shard's flows, and finds the rules that match them.
//!
//! | Files | Job |
//! |---|---|
//! | `shard` | the table of flows, and its limits |
//! | `flow` | a packet's way through its flow |
//! | `tcp`, `stream` | the handshake, and each direction's bytes in order |
//! | `chunk`, `fields` | which rules to try on a stream and on a transaction, and when |
//! | `trial`, `examiner` | trying one rule, and trying many in order |
//! | `note` | what comes of it |

mod chunk;
mod examiner;
mod fields;
mod flow;
mod note;
mod shard;
mod stream;
mod tcp;
mod trial;

pub use examiner::Cost;
pub use note::{Fate, Hit, Note, Remark};
pub use shard::Shard;
