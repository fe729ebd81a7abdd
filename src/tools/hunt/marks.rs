//! What the first filter of every hunt's chain says of each packet. `marks.cl` is that filter.

use bytemuck::{Pod, Zeroable};

use crate::batch::Batch;
use crate::config::{Config, Filter, FilterFile};
use crate::error::Place;
use crate::flow::mix;
use crate::signatures::Ends;

/// Stands for a protocol and two ends, in either direction. 0 is no conversation's.
pub type Key = u64;

#[repr(transparent)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Mark(u64);

impl Mark {
    const BITS: u32 = 4;
    /// For a packet outside the period.
    pub const NONE: Self = Self(0);

    pub fn all_of(batch: &Batch) -> Vec<Self> {
        let bytes = batch.outputs().find(|(label, _)| label.filter == 0).map_or(&[][..], |(_, bytes)| bytes);
        bytes.as_chunks().0.iter().map(|word| Self(u64::from_le_bytes(*word))).collect()
    }

    pub fn key(self) -> Key {
        self.0 >> Self::BITS
    }

    /// See [`is_swapped`].
    pub fn is_swapped(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn is_tcp(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn is_cut(self) -> bool {
        self.0 & 4 != 0
    }

    pub fn has_no_ip(self) -> bool {
        self.0 & 8 != 0
    }

    /// Makes a packet without IP a conversation by itself.
    pub fn alone(self, time: u64, number: u64) -> Self {
        if self.has_no_ip() { Self(mix(time, number) << Self::BITS | self.0 & 15) } else { self }
    }
}

/// Whether the source is the greater end.
pub fn is_swapped(ends: &Ends) -> bool {
    (ends.addresses[1], ends.ports[1]) < (ends.addresses[0], ends.ports[0])
}

pub fn key_of(ends: &Ends) -> Key {
    let end = |side: usize| {
        let address = ends.addresses[side];
        mix(mix(mix(0, (address >> 64) as u64), address as u64), ends.ports[side].into())
    };
    Mark(mix(end(0).wrapping_add(end(1)), ends.protocol.into()) << Mark::BITS).key()
}

/// One that only reports its matches, if it is asked to.
pub fn own_filter(name: &str, source: Option<&str>) -> Filter {
    let mut filter = Filter::new(name, "".as_ref(), Place::flag("hunt"));
    filter.file = source.map_or(filter.file, |text| FilterFile::Text(format!("{name}.cl").into(), text.into()));
    Filter { action: Default::default(), is_action_given: true, ..filter }
}

pub fn add_to(config: &mut Config) {
    config.filters.insert(0, own_filter("hunt_marks", Some(include_str!("marks.cl"))));
}
