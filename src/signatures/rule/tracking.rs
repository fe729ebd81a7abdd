//! The options whose state spans flows, and the actions that they can change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::conditions::BitChange;
use super::ranges::Ranges;

/// In the order in which rules are tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Action {
    Pass,
    #[strum(serialize = "drop", serialize = "block", serialize = "sdrop")]
    Drop,
    #[strum(serialize = "reject", serialize = "rejectsrc", serialize = "rejectdst", serialize = "rejectboth")]
    Reject,
    Alert,
}

impl Action {
    pub fn drops(self) -> bool {
        matches!(self, Self::Drop | Self::Reject)
    }
}

/// What has a count or a bit of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Track {
    #[strum(serialize = "by_src", serialize = "ip_src", serialize = "src")]
    Source,
    #[strum(serialize = "by_dst", serialize = "ip_dst", serialize = "dst")]
    Destination,
    #[strum(serialize = "by_both", serialize = "ip_pair", serialize = "by_either")]
    Both,
    #[strum(serialize = "by_rule")]
    Rule,
    #[strum(serialize = "by_flow")]
    Flow,
}

#[derive(Clone)]
pub struct Threshold {
    pub kind: Pace,
    pub track: Track,
    pub count: u32,
    pub nanoseconds: u64,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Pace {
    /// The first so many.
    Limit,
    /// Each so-manieth.
    Every,
    /// Only the so-manieth.
    Both,
    /// All after so many.
    Beyond,
    /// The so-manieth, and then at gaps that grow by this factor.
    Backoff(u32),
    /// All, and after so many with this action for so long.
    Rate(Action, u64),
    /// None, if these have the tracked address.
    Suppress(Option<Arc<Ranges>>),
}

/// `xbits`
pub struct HostBit {
    pub name: u64,
    pub track: Track,
    pub usage: BitUse,
}

#[derive(Clone, Copy)]
pub enum BitUse {
    /// With what it must be.
    Test(bool),
    /// With how long it then stays set.
    Change(BitChange, u64),
}
