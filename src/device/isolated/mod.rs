//! Devices in a child process, the judge, which has no capabilities and can be killed. Batches are shared memory.
//!
//! | Files | Side |
//! |---|---|
//! | `judge`, `devices`, `chain`, `desks` | the daemon's |
//! | `serve`, `asking` | the judge's |
//! | `protocol`, `hatch` | both |

mod asking;
mod chain;
mod desks;
mod devices;
mod hatch;
mod judge;
mod protocol;
mod serve;

pub use devices::open_isolated;
pub use serve::serve;
