//! The keys of one bucket of a table that never grows, and when they time out.

use bytemuck::{Pod, Zeroable};

use crate::batch::prefetch;
use crate::config::Flows;
use crate::filter::FLOWS_PER_BUCKET;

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
    /// With the rank of the entry that is there.
    Evicted(u8),
}

/// An entry of a lower rank is evicted first.
const RANKS: u64 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Way {
    /// 0 until first used.
    key: u64,
    /// Its lowest bits are its rank.
    deadline: u64,
}

impl Way {
    fn is_live(self, now: u64, timeouts: Timeouts) -> bool {
        // A deadline further off than this was set by another capture's clock.
        let longest = timeouts.plain.max(timeouts.tcp).saturating_add(60_000_000_000);
        self.key != 0 && self.deadline >= now && self.deadline - now <= longest
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Ways<const WAYS: usize = FLOWS_PER_BUCKET>([Way; WAYS]);

impl<const WAYS: usize> Ways<WAYS> {
    /// Where the search for a key starts, and mostly ends.
    pub fn home(key: u64) -> usize {
        (key / 2) as usize % WAYS
    }

    pub fn prefetch(&self, key: u64) {
        prefetch(&self.0[Self::home(key)].key);
    }

    /// The key's way, else a vacant one, else that of the lowest entry which would time out first.
    pub fn choose(&self, key: u64, now: u64, timeouts: Timeouts) -> (usize, Claim) {
        let (mut chosen, mut least) = (0, u64::MAX);
        for way in (0..WAYS).map(|step| (Self::home(key) + step) % WAYS) {
            let (theirs, is_live) = (self.0[way], self.0[way].is_live(now, timeouts));
            if theirs.key == key {
                return (way, if is_live { Claim::Found } else { Claim::Vacant });
            }
            let worth = if is_live { theirs.deadline.rotate_right(RANKS.ilog2()) | 1 } else { 0 };
            if worth < least {
                (chosen, least) = (way, worth);
            }
            // Ways never become unused again, so the key is no further on.
            if theirs.key == 0 {
                break;
            }
        }
        (chosen, if least == 0 { Claim::Vacant } else { Claim::Evicted((self.deadline(chosen) % RANKS) as u8) })
    }

    /// Gives the key the way that [`Self::choose`] does. The caller sets the deadline.
    #[inline(always)]
    pub fn claim(&mut self, key: u64, now: u64, timeouts: Timeouts) -> (usize, Claim) {
        if self.0[Self::home(key)].key == key && self.0[Self::home(key)].is_live(now, timeouts) {
            return (Self::home(key), Claim::Found);
        }
        let (way, claim) = self.choose(key, now, timeouts);
        self.set_key(way, key);
        (way, claim)
    }

    /// Live or not.
    #[inline(always)]
    pub fn has(&self, key: u64) -> bool {
        self.0.iter().fold(false, |has, way| has | (way.key == key))
    }

    /// The live ways that have this key.
    #[inline]
    pub fn find(&self, key: u64, now: u64, timeouts: Timeouts) -> impl Iterator<Item = usize> {
        let used = (0..WAYS).map(move |step| (Self::home(key) + step) % WAYS).take_while(|&way| self.0[way].key != 0);
        used.filter(move |&way| self.0[way].key == key && self.0[way].is_live(now, timeouts))
    }

    /// With the earlier ones, whose keys are even.
    pub fn forget(&mut self, key: u64) {
        self.0.iter_mut().filter(|way| way.key | 1 == key).for_each(|way| way.deadline = 0);
    }

    pub fn set_key(&mut self, way: usize, key: u64) {
        self.0[way].key = key;
    }

    pub fn deadline(&self, way: usize) -> u64 {
        self.0[way].deadline
    }

    pub fn set_deadline(&mut self, way: usize, now: u64, timeout: u64, rank: u8) {
        self.0[way].deadline = now.saturating_add(timeout).saturating_add(RANKS - 1) & !(RANKS - 1) | u64::from(rank);
    }
}
