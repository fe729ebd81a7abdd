//! Turns the shards' notes into verdicts and alerts, in the packets' order.
//!
//! | File | Job |
//! |---|---|
//! | `arbiter` | the rules' actions |
//! | `trackers` | thresholds and `xbits`, which span flows |
//! | `eve` | the log |

mod arbiter;
mod eve;
pub mod eve_parts;
mod trackers;

pub use arbiter::{Arbiter, Decision, Verdict};
pub use eve::Log;
