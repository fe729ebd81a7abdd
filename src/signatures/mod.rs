//! Runs Suricata's and Snort's rules. docs/filters/signatures.md says what it comes to.
//!
//! The device parses packets and searches their payloads for one pattern of each rule. The host follows flows, decodes
//! protocols, and tries the few rules whose patterns have turned up. `flow/stage.rs` joins the two.
//!
//! | Folder | Job |
//! |---|---|
//! | `model/`, `rule/` | what all speak of; a rule, and how its parts are tested |
//! | `reading/` | files to rules |
//! | `index/` | which rules are worth trying on some bytes |
//! | `protocols/` | streams and datagrams to fields |
//! | `follow/` | one shard's flows, and the rules that match them |
//! | `report/` | what spans flows, the verdicts and the log |
//! | `memory`, `saved` | all that is remembered, and the form in which another process gets it |

mod follow;
mod index;
mod memory;
mod model;
mod protocols;
mod reading;
mod report;
mod rule;
mod saved;
#[cfg(test)]
mod saved_tests;

pub use follow::Note;
pub use index::RuleSet;
pub use memory::{Memory, RuleCost};
pub use model::{Count, Ends, Packet, Settings};
pub use reading::{Cause, Request, Selection, Source, Syntax, files_at, is_rule_file, load};
pub use report::{Decision, Log, Verdict, eve_parts};
