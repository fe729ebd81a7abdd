//! Flows on the device. The headers in this folder do the work; docs/flows.md says what it comes to.
//!
//! | Header | Job |
//! |---|---|
//! | `tables.h` | buckets, and the lines that put each bucket's packets in order |
//! | `datagrams.h` | fragments |
//! | `tracking.h` | the flow table |
//! | `pages.h`, `held.h` | copies of bytes |
//! | `streams.h`, `texts.h` | what a stream filter scans |

mod code;
mod layout;

pub use code::{BATCH_PARAMETERS, EACH_IN_TURN, OPEN, body, headers};
pub use layout::FlowTables;
