//! Devices in a child process, the judge, which has no capabilities and can be killed. Batches are shared memory.
//!
//! | Files | Side |
//! |---|---|
//! | `judge`, `devices`, `chain`, `lane`, `desk` | the daemon's |
//! | `serve`, `asking` | the judge's |
//! | `protocol`, `hatch` | both |

mod asking;
mod chain;
mod desk;
mod devices;
mod hatch;
mod judge;
mod lane;
mod protocol;
mod serve;

pub use devices::open_isolated;
pub use serve::serve;
