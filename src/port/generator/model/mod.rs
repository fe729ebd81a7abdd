//! A seeded model of real traffic: many conversations of very unequal sizes, which take turns in bursts.

mod content;
mod conversation;
mod dns;
mod http;
mod quic;
mod scripts;
mod tls;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use fastrand::Rng;

use super::prose::Prose;
use content::Content;
pub use conversation::Packet;

/// Conversations under way at any time.
const OPEN: usize = 400;
/// A conversation's speed grows with this power of its size, so large ones are both faster and longer.
const SPEED_POWER: f64 = 0.65;
const LONGEST_BURST: usize = 8;

pub struct Model {
    content: Content,
    open: Vec<Open>,
    /// When each of `open` has its next burst, on a clock that only orders them.
    turns: BinaryHeap<Reverse<(u64, usize)>>,
    burst: VecDeque<Packet>,
}

#[derive(Default)]
struct Open {
    rest: VecDeque<Packet>,
    size: usize,
}

impl Model {
    pub fn new(prose: Prose, rng: Rng) -> Self {
        Self {
            content: Content { prose, rng },
            open: (0..OPEN).map(|_| Open::default()).collect(),
            turns: (0..OPEN).map(|index| Reverse((0, index))).collect(),
            burst: VecDeque::new(),
        }
    }
}

/// It never ends.
impl Iterator for Model {
    type Item = Packet;

    fn next(&mut self) -> Option<Packet> {
        while self.burst.is_empty() {
            let Reverse((now, index)) = self.turns.pop()?;
            let (Open { rest, size }, content) = (&mut self.open[index], &mut self.content);
            let len = content.rng.usize(1..=LONGEST_BURST.min(1 + *size / 8));
            self.burst.extend(rest.drain(..len.min(rest.len())));
            if rest.is_empty() {
                *rest = scripts::any(content).into();
                *size = rest.len();
            }
            let wait = len as f64 * content.rng.f64() * 1e6 / (*size as f64).powf(SPEED_POWER);
            self.turns.push(Reverse((now + wait as u64, index)));
        }
        self.burst.pop_front()
    }
}
