//! What the filter counts for itself.

use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoEnumIterator};

#[derive(Clone, Copy, strum::EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Count {
    Alerts,
    Flows,
    FlowEvictions,
    DatagramEvictions,
    TransactionEvictions,
    Conflicts,
    PastCap,
    Midstream,
    Gaps,
    StreamsPastDepth,
    BodiesPastLimit,
    DecompressionCapped,
    BacktrackingCapped,
    Unreadable,
    TrackerEvictions,
}

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub struct Counts([u64; Count::COUNT]);

impl Counts {
    pub fn add(&mut self, count: Count) {
        self.0[count as usize] += 1;
    }

    pub fn add_if(&mut self, condition: bool, count: Count) {
        self.0[count as usize] += u64::from(condition);
    }

    /// Leaves `other` at zero.
    pub fn take_from(&mut self, other: &mut Self) {
        self.0.iter_mut().zip(std::mem::take(&mut other.0)).for_each(|(sum, more)| *sum += more);
    }

    pub fn by_name(self) -> impl Iterator<Item = (&'static str, u64)> {
        Count::iter().map(<&str>::from).zip(self.0)
    }
}
