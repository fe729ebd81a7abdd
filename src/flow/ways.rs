//! The keys of one bucket of a table that never grows, and when they time out.

use bytemuck::{Pod, Zeroable};

use crate::config::Flows;
use crate::filter::FLOWS_PER_BUCKET as WAYS;

/// `hash_add` in `helpers.h`.
pub fn mix(hash: u64, value: u64) -> u64 {
    let stir = |mixed: u64| (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let mixed = stir(stir((hash ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15)));
    mixed ^ mixed >> 32
}

pub fn bucket_of(key: u64, buckets: usize) -> usize {
    (((key >> 32) * buckets as u64) >> 32) as usize
}

/// In nanoseconds.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub plain: u64,
    pub tcp: u64,
}

impl From<&Flows> for Timeouts {
    fn from(settings: &Flows) -> Self {
        Self { plain: settings.timeout.as_nanos() as u64, tcp: settings.tcp_timeout.as_nanos() as u64 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Found,
    Vacant,
    Evicted,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Way {
    /// 0 until first used.
    key: u64,
    /// Odd for an entry that should be evicted last.
    deadline: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ways([Way; WAYS]);

impl Ways {
    /// The key's way, else a vacant one, else that of the entry which would time out first. The caller sets the deadline.
    #[inline]
    pub fn claim(&mut self, key: u64, now: u64, timeouts: Timeouts) -> (usize, Claim) {
        // A deadline further off than this was set by another capture's clock.
        let longest = timeouts.plain.max(timeouts.tcp) + 60_000_000_000;
        let (mut chosen, mut least) = (0, u64::MAX);
        for step in 0..WAYS {
            let way = ((key / 2) as usize).wrapping_add(step) % WAYS;
            let Way { key: theirs, deadline } = self.0[way];
            let is_live = theirs != 0 && deadline >= now && deadline - now <= longest;
            if theirs == key {
                return (way, if is_live { Claim::Found } else { Claim::Vacant });
            }
            let worth = if is_live { deadline.rotate_right(1) | 1 } else { 0 };
            if worth < least {
                (chosen, least) = (way, worth);
            }
            // Ways never become unused again, so the key is no further on.
            if theirs == 0 {
                break;
            }
        }
        self.0[chosen].key = key;
        (chosen, if least == 0 { Claim::Vacant } else { Claim::Evicted })
    }

    pub fn set_deadline(&mut self, way: usize, now: u64, timeout: u64, is_precious: bool) {
        self.0[way].deadline = now.saturating_add(timeout + 1) & !1 | u64::from(is_precious);
    }

    pub fn precious_until(&self, way: usize) -> Option<u64> {
        Some(self.0[way].deadline).filter(|deadline| deadline & 1 != 0)
    }
}
