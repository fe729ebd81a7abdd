//! Finds the few rules that are worth trying on a packet or a field.
//!
//! | File | Job |
//! |---|---|
//! | `set`, `order` | all of a filter's rules, in the order in which they are tried |
//! | `keys` | the pattern by which each is looked for |
//! | `sieve`, `screen` | the search for those, which the device does too |
//! | `gates` | the rules that have none |

mod gates;
mod keys;
mod order;
mod screen;
mod set;
mod sieve;

pub use gates::{Outline, situation};
pub use set::RuleSet;
pub use sieve::{Context, WINDOW};
