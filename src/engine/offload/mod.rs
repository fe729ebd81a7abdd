//! `offload`: leaves to the kernel what needs no more judging, and keeps the counts and the filters' flows up to date.
//!
//! | Files | Job |
//! |---|---|
//! | `offers` | in each lane: what its batches tell of their flows |
//! | `keeper` | beside the lanes: a chain's coming and going, interfaces, and sweeps |
//! | `ledger` | what both use: the table, the marks, and counting |
//! | `stand_ins` | tells the filters of the packets that they have missed |
//! | `drops` | the leading address lists |

mod drops;
mod keeper;
mod ledger;
mod offers;
mod stand_ins;

pub use keeper::Keeper;
pub use ledger::Ledger;
pub use offers::Offers;
