//! What becomes of filters' matches on the host.
//!
//! | File | Job |
//! |---|---|
//! | `notices` | a batch's events, with what is needed of it after it has gone |
//! | `finding` | one event in words, and its JSON line |
//! | `flow_log` | the flows that have matched: one record for each rule, totals, and bans |
//! | `records` | those as EVE |

mod finding;
mod flow_log;
mod notices;
mod records;

pub use finding::Match;
pub use flow_log::{FlowLog, ListedFlow};
pub use notices::{Notices, ends_of};
