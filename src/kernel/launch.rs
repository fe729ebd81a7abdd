//! A program, and how each of its kernels is launched over a batch.

use serde::{Deserialize, Serialize};

use super::buffers::BufferId;
use super::lines::LINES;
use super::tasks::Question;
use crate::filter::Amount;

/// Work that is worth a work-item of its own on a CPU.
const BYTES_PER_RUN: usize = 32 << 10;
/// What one lane of a scan covers in a step.
const BYTES_PER_LANE: usize = 16;
/// So that a `uint` can number them.
pub const MOST_ITEMS: usize = u32::MAX as usize;

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub source: String,
    /// For the compiler.
    pub options: String,
    pub launches: Vec<Launch>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: String,
    /// The first that it is for.
    pub filter: usize,
    pub arguments: Vec<Argument>,
    pub group: Group,
    pub(super) items: Items,
    /// The host answers this just before it.
    pub question: Option<Question>,
    /// Whether it is launched again, with the one before it, for each further round of answers.
    pub is_in_rounds: bool,
    /// Only one lane at a time may be between the first such launch of a chain and the last.
    pub takes_turns: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Argument {
    Bytes,
    Descriptors,
    Report,
    Events,
    PacketCount,
    Port,
    /// See [`BatchSize::lanes`].
    Lanes,
    /// The index of its first filter.
    First(usize),
    /// What the device asks the host, what it is told, and how many packets that is about.
    Questions,
    Answers,
    Answered,
    Buffer(BufferId),
    Scalar(Vec<u8>),
    /// This many bytes for each work-group.
    Local(usize),
}

impl Argument {
    /// Whether it is the same for every batch.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::First(_) | Self::Buffer(_) | Self::Scalar(_) | Self::Local(_))
    }
}

/// The work-items in a group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Group {
    AtMost(usize),
    /// A raw kernel's, by dimension.
    Exactly(Vec<usize>),
}

/// The work-items in a launch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Items {
    #[default]
    One,
    /// A few for each core.
    Runs,
    /// One for each.
    Cores,
    /// A group for each that can have a packet.
    Lines,
    PerPacket,
    PerLane,
    /// A raw kernel's, by dimension.
    Range(Vec<Amount>),
}

/// What decides the size of a launch.
#[derive(Debug, Default, Clone, Copy)]
pub struct BatchSize {
    pub packets: usize,
    pub bytes: usize,
    /// Those that will share it.
    pub compute_units: usize,
}

impl BatchSize {
    /// Work-items for each packet of a scan: a power of two, and more when few packets leave the device idle.
    pub fn lanes(self) -> usize {
        let packets = self.packets.max(1);
        let useful = (self.bytes / packets / BYTES_PER_LANE).next_power_of_two();
        let to_fill_device = (self.compute_units * 1024 / packets).next_power_of_two();
        useful.min(to_fill_device.clamp(32, 256))
    }
}

/// What a device allows one compiled kernel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KernelLimits {
    pub largest_group: usize,
    /// Of a group, by dimension.
    pub longest_sides: Vec<usize>,
    pub local_memory: usize,
    /// By the kernel's own arrays.
    pub local_memory_used: usize,
}

impl Launch {
    /// The sides of its groups.
    pub fn group_within(&self, largest: usize) -> Vec<usize> {
        match &self.group {
            Group::AtMost(most) => vec![largest.min(*most).max(1)],
            Group::Exactly(sides) => sides.clone(),
        }
    }

    /// In each dimension, in whole groups and at least one.
    pub fn items(&self, size: BatchSize, group: &[usize]) -> [usize; 3] {
        let BatchSize { packets, bytes, compute_units } = size;
        let wanted = |dimension: usize| match &self.items {
            Items::One => 1,
            Items::Runs if compute_units == 1 => 1,
            // Several runs for each core even out their lengths.
            Items::Runs => bytes.div_ceil(BYTES_PER_RUN).min(4 * compute_units).min(packets),
            Items::Cores => bytes.div_ceil(BYTES_PER_RUN).min(compute_units),
            Items::Lines => packets.min(LINES) * group[0],
            Items::PerPacket => packets,
            Items::PerLane => packets * size.lanes(),
            Items::Range(_) if packets == 0 => 0,
            Items::Range(range) => range[dimension].value(packets, bytes),
        };
        std::array::from_fn(|at| {
            group.get(at).map_or(1, |side| wanted(at).clamp(1, MOST_ITEMS + 1).next_multiple_of(*side))
        })
    }

    /// Why a raw kernel cannot be launched as it asks.
    pub fn misfit(&self, limits: &KernelLimits) -> Option<String> {
        let Group::Exactly(group) = &self.group else { return None };
        let KernelLimits { largest_group: largest, longest_sides: sides, local_memory: room, .. } = limits;
        if product(group) > *largest || group.iter().zip(sides).any(|(ours, most)| ours > most) {
            return Some(format!(
                "a WORK_GROUP of {group:?} is too large for this device; use at most {largest} in all, and {sides:?}"
            ));
        }
        let local = |argument: &Argument| if let Argument::Local(bytes) = argument { *bytes } else { 0 };
        let needed = self.arguments.iter().map(local).fold(limits.local_memory_used, usize::saturating_add);
        (needed > *room).then(|| format!("it takes {needed} bytes of local memory; this device has {room}"))
    }
}

pub fn product(sides: &[usize]) -> usize {
    sides.iter().copied().fold(1, usize::saturating_mul)
}
