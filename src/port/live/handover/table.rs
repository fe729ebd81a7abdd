//! The flows that need no more judging. `bpf/c/flows.h` is the twin, and explains the handover.
//!
//! Lanes, the sweeper and the kernel all use it with no lock. A place is given up a whole sweep before it is used again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use nix::errno::Errno;

use super::sighting::{Key, Sighting};
use crate::port::live::bpf::{Programs, Setting, Words};

const BUCKETS: usize = 8192;
const WAYS: usize = 8;
const FLOW_WORDS: usize = 24;
const BUCKET_WORDS: usize = WAYS + WAYS * FLOW_WORDS;

/// Tags that are no flow's.
const FREE: u64 = 0;
const CLAIMED: u64 = 1;
const GIVEN_UP: u64 = 2;

// A flow's words, after its key. These three are only ours.
const UNSHOWN: usize = 5;
const IDLE_SWEEPS: usize = 7;
const DIRECTIONS: [usize; 2] = [8, 16];

// A direction's.
const DONE: usize = 1;
const ORDER: usize = 2;
const PACKETS: usize = 3;
const BYTES: usize = 4;
const NUMBERS: usize = 5;
const MISSES: usize = 6;

/// From so many packets on, a direction is worth emptying a queue for.
const PRESSING_MISSES: u64 = 4;

/// What is to become of a direction's packets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Order {
    pub epoch: u64,
    /// The one that they come in by.
    pub port: u8,
    /// An outcome's.
    pub fate: u8,
}

pub struct Table {
    words: Words,
    seed: u64,
}

#[derive(Clone, Copy)]
pub struct Flow<'a> {
    tag: &'a AtomicU64,
    words: &'a [AtomicU64],
    seed: u64,
}

fn digest(seed: u64, words: &[u64; 5]) -> u64 {
    let mix = |hash: u64, word: &u64| {
        let hash = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash ^ hash >> 32
    };
    words.iter().fold(seed, mix) | 4
}

impl Table {
    /// Without `programs`, only we see it.
    pub fn new(programs: Option<&Programs>) -> nix::Result<Self> {
        let (len, seed) = (BUCKETS * BUCKET_WORDS, fastrand::u64(..));
        programs.inspect(|programs| programs.setting(Setting::Seed).store(seed, Relaxed));
        let words = programs.map_or_else(|| Words::private(len).map_err(|_| Errno::ENOMEM), |ours| ours.flows(len))?;
        Ok(Self { words, seed })
    }

    fn bucket(&self, number: usize) -> impl Iterator<Item = Flow<'_>> + Clone {
        let (tags, flows) = self.words[number * BUCKET_WORDS..][..BUCKET_WORDS].split_at(WAYS);
        tags.iter().zip(flows.chunks_exact(FLOW_WORDS)).map(|(tag, words)| Flow { tag, words, seed: self.seed })
    }

    fn home(&self, key: &Key) -> (u64, impl Iterator<Item = Flow<'_>> + use<'_>) {
        let tag = digest(self.seed, &key.0);
        (tag, self.bucket((tag >> 32) as usize % BUCKETS))
    }

    pub fn find(&self, key: &Key) -> Option<Flow<'_>> {
        let (tag, mut bucket) = self.home(key);
        bucket.find(|flow| flow.tag.load(Acquire) == tag).filter(|flow| flow.key() == *key)
    }

    /// `None` if there is no room.
    pub fn add(&self, key: &Key) -> Option<Flow<'_>> {
        let (tag, mut bucket) = self.home(key);
        let is_free = |flow: &Flow| flow.tag.load(Relaxed) == FREE;
        let flow =
            bucket.find(|flow| is_free(flow) && flow.tag.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok())?;
        let contents = key.0.into_iter().chain(std::iter::repeat(0));
        flow.words.iter().zip(contents).for_each(|(place, word)| place.store(word, Relaxed));
        flow.tag.store(tag, Release);
        Some(flow)
    }

    /// With those that have been given up, which may still have counts.
    pub fn flows(&self) -> impl Iterator<Item = Flow<'_>> {
        (0..BUCKETS).flat_map(|number| self.bucket(number)).filter(|flow| flow.tag.load(Acquire) >= GIVEN_UP)
    }
}

impl Flow<'_> {
    fn word(&self, direction: usize, word: usize) -> &AtomicU64 {
        &self.words[DIRECTIONS[direction] + word]
    }

    pub fn key(&self) -> Key {
        Key(std::array::from_fn(|at| self.words[at].load(Relaxed)))
    }

    /// The latest, whether it still holds or not.
    pub fn order(&self, direction: usize) -> Order {
        let word = self.word(direction, ORDER).load(Relaxed);
        Order { epoch: word >> 16, port: (word >> 8) as u8, fate: word as u8 }
    }

    pub fn is_offered(&self, direction: usize, epoch: u64) -> bool {
        self.word(direction, DONE).load(Acquire) != 0 && self.order(direction).epoch == epoch
    }

    /// Says that this packet has left, and that the order holds for all after it.
    pub fn offer(&self, sighting: &Sighting, Order { epoch, port, fate }: Order) {
        let word = |word| self.word(sighting.direction, word);
        self.words[IDLE_SWEEPS].store(0, Relaxed);
        word(NUMBERS).store(bytemuck::cast(sighting.numbers), Relaxed);
        word(ORDER).store(epoch << 16 | u64::from(port) << 8 | u64::from(fate), Relaxed);
        word(DONE).store(digest(self.seed, &sighting.printed), Release);
    }

    /// Whether the kernel has been waiting for the daemon to catch up.
    pub fn is_pressing(&self, direction: usize) -> bool {
        self.word(direction, MISSES).load(Relaxed) >= PRESSING_MISSES
    }

    /// For a queue's flow, whose packets no program sees: true once [`Self::count_miss`] has counted so many more.
    pub fn is_due(&self, direction: usize, misses: u64) -> bool {
        let is_due = self.word(direction, MISSES).load(Relaxed) >= misses;
        is_due.then(|| self.word(direction, MISSES).store(0, Relaxed)).is_some()
    }

    pub fn count_miss(&self, direction: usize) {
        self.word(direction, MISSES).fetch_add(1, Relaxed);
    }

    pub fn withdraw(&self, direction: usize) {
        self.word(direction, DONE).store(0, Release);
    }

    /// The packets and bytes since the last call.
    pub fn take_count(&self, direction: usize) -> [u64; 2] {
        if self.word(direction, PACKETS).load(Relaxed) == 0 {
            return [0; 2];
        }
        [PACKETS, BYTES].map(|word| self.word(direction, word).swap(0, Relaxed))
    }

    /// Notes packets that the filters have yet to be told of.
    pub fn add_unshown(&self, direction: usize, packets: u64) {
        self.words[UNSHOWN + direction].fetch_add(packets, Relaxed);
        self.words[IDLE_SWEEPS].store(0, Relaxed);
    }

    /// With [`Sighting::numbers`] for the latest of them.
    pub fn take_unshown(&self, direction: usize) -> (u64, [u32; 2]) {
        (self.words[UNSHOWN + direction].swap(0, Relaxed), bytemuck::cast(self.word(direction, NUMBERS).load(Relaxed)))
    }

    /// Ends a sweep's look at it, after its counts have been taken. Returns whether it has just been given up.
    pub fn age(&self, most_idle_sweeps: u64) -> bool {
        let was_given_up = self.tag.load(Relaxed) == GIVEN_UP;
        let is_idle = self.words[IDLE_SWEEPS].fetch_add(1, Relaxed) >= most_idle_sweeps;
        if was_given_up || is_idle {
            self.tag.store(if was_given_up { FREE } else { GIVEN_UP }, Release);
        }
        is_idle && !was_given_up
    }
}
