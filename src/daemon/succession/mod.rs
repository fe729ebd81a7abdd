//! A restart without a gap. The daemon starts its successor, and judges on until that has loaded its chain.
//!
//! | From | Message | Then |
//! |---|---|---|
//! | old | `Will` | the new one loads |
//! | new | ready, or why not | the old one pauses |
//! | old | `Estate` | the new one takes it in, and changes nothing of it |
//! | new | ready, or why not | after any failure so far, the old one goes on |
//! | old | go | |
//! | old | its ports are closed | the new one opens those that it could not take over |
//! | new | running, or why not | after a failure, the old one opens its ports again |
//! | old | systemd knows | the old one exits |

mod predecessor;
mod protocol;
mod successor;

pub use predecessor::{Heir, SUCCEEDS};
pub use protocol::{Estate, Listeners, Will};
pub use successor::Forerunner;
