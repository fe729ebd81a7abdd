//! The named causes for which a packet is neither forwarded nor dropped by a verdict.

use std::fmt;
use std::ops::AddAssign;

use strum::{IntoStaticStr, VariantArray};

/// Why a packet, or a copy of one, was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Loss {
    /// The kernel's receive ring or queue had no room.
    RingFull,
    /// The kernel handed over only part of the frame.
    Truncated,
    /// The frame exceeds the egress interface's MTU.
    TooBig,
    /// The egress queue stayed full.
    SendQueueFull,
    /// The egress interface is down or gone.
    LinkDown,
    /// The kernel refused the frame for another reason.
    SendFailed,
    /// The OpenCL device could not judge it, and `on_failure` is "drop".
    DeviceFailed,
    /// A file's write queue was full.
    DiskSlow,
    /// A file could not be written.
    DiskFailed,
    /// A stop came while it waited for its turn to be sent.
    Stopped,
}

/// A count for each cause.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Losses([u64; Loss::VARIANTS.len()]);

impl Losses {
    pub fn of(cause: Loss, packets: u64) -> Self {
        let mut losses = Self::default();
        losses.add(cause, packets);
        losses
    }

    pub fn add(&mut self, cause: Loss, packets: u64) {
        self.0[cause as usize] += packets;
    }

    pub fn get(&self, cause: Loss) -> u64 {
        self.0[cause as usize]
    }

    pub fn by_cause(&self) -> impl Iterator<Item = (Loss, u64)> {
        Loss::VARIANTS.iter().copied().zip(self.0)
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            *mine += theirs;
        }
    }
}

/// The total, and its causes if there are any.
impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let met = self.by_cause().filter(|(_, count)| *count > 0);
        let causes: Vec<String> = met.map(|(cause, count)| format!("{cause} {count}")).collect();
        if causes.is_empty() { f.write_str("0") } else { write!(f, "{} ({})", self.total(), causes.join(", ")) }
    }
}

/// Packets that a sink took, and lost afterwards.
#[derive(Debug, Clone, Copy)]
pub struct LateLoss {
    pub ingress: u8,
    pub are_copies: bool,
    pub losses: Losses,
}
