//! The types in `pktsieve.h` whose buffers the host understands.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// In the table of a filter that reads openings. It has few, as most searches there find nothing.
pub const OPENINGS_PER_BUCKET: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Record {
    ByteHash,
    MapEntry,
    MapRequest,
    PksHello,
    Talker,
    Statistic,
}

impl Record {
    pub fn named(spelling: &str) -> Option<Self> {
        spelling.parse().ok()
    }

    pub fn size(self) -> usize {
        match self {
            Self::MapEntry | Self::MapRequest | Self::Talker => 32,
            Self::PksHello => 320,
            Self::ByteHash => 16,
            Self::Statistic => 8,
        }
    }

    /// The fewest that the header's functions can work on: a table has at least one bucket.
    pub fn least_length(self) -> u64 {
        match self {
            Self::MapEntry => 16,
            Self::PksHello => OPENINGS_PER_BUCKET as u64,
            _ => 1,
        }
    }
}

/// An address or prefix, and what it sent or received.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Talker {
    pub address: String,
    pub count: u64,
}

impl Talker {
    /// Each address in a buffer once, heaviest first.
    pub fn ranked(buffer: &[u8]) -> Vec<Self> {
        let mut records: Vec<[u64; 4]> = bytemuck::pod_collect_to_vec(buffer);
        records.retain(|[_, _, count, _]| *count > 0);
        records.sort_unstable_by_key(|&[high, low, count, host_bits]| (Reverse(count), high, low, host_bits));
        let mut listed = HashSet::new();
        records.retain(|&[high, low, _, host_bits]| listed.insert([high, low, host_bits]));
        let talker = |[high, low, count, host_bits]: [u64; 4]| {
            let address = IpAddr::V6(Ipv6Addr::from(u128::from(high) << 64 | u128::from(low))).to_canonical();
            let bits: u64 = if address.is_ipv4() { 32 } else { 128 };
            let length = if host_bits == 0 { String::new() } else { format!("/{}", bits.saturating_sub(host_bits)) };
            Self { address: format!("{address}{length}"), count }
        };
        records.into_iter().map(talker).collect()
    }
}

/// The sum of a buffer of `statistic`.
pub fn statistic(buffer: &[u8]) -> u64 {
    bytemuck::pod_collect_to_vec(buffer).into_iter().fold(0, u64::wrapping_add)
}
