//! One direction of a TCP flow, as one filter has seen it. Positions are sequence numbers that do not wrap.

use bytemuck::{Pod, Zeroable};

use super::held::{Directory, Held, Needs};
use super::pages::{PAGE, Pages};
use super::tracked::Tracked;
use super::ways::mix;
use crate::kernel::StreamRules;

/// Acknowledged bytes are compared with later copies for this much more than a reach. So most bytes of a fast flow are
/// of no use by the end of their batch, and are never copied.
const COMPARED_BEHIND: u64 = 2048;
/// Room below every stream, for bytes that come before its first.
const BASE: u64 = 1 << 40;

/// A filter's rules, with those of `[flows]`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rules: StreamRules,
    /// The cap on one direction.
    pub flow_pages: u64,
    /// Whether a stream that has lost its bytes is picked up again.
    pub resumes: bool,
    pub bars_midstream: bool,
    /// In nanoseconds.
    pub tcp_timeout: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stream {
    pub generation: u32,
    /// One more than the number of its open run in this round, or 0. A run's bytes are not in the pages yet.
    pub run: u32,
    pub directory: Directory,
    pub first: u64,
    /// Where it was picked up, or picked up again.
    pub origin: u64,
    /// The receiver has what lies before it, and a reach more.
    pub settled: u64,
    /// Every byte from `settled` to `next` has been held, and none from `top` on.
    pub next: u64,
    pub top: u64,
    /// The clock when bytes were first held outside that run, or 0.
    pub gaps_since: u64,
    /// Its pages before this are marked as spare.
    released: u64,
    /// The clock when its end was last marked as needed.
    marked: u64,
    /// A filter that reads it in order has had, or missed, what lies before this.
    pub read: u64,
    pub fin: u32,
    /// Pages outside the run, and those of them before `first`.
    pub scattered: u32,
    pub early: u32,
    pub has_fin: u8,
    pub has_early: u8,
    unused: u16,
}

impl Stream {
    /// For the first packet with data that the filter sees in this direction.
    pub fn new(packet: &Tracked, rules: &StreamRules, pages: &Pages) -> Self {
        let seq = packet.piece.first_seq();
        let mut stream = Self::starting(packet, packet.answer.generation, packet.start.unwrap_or(seq), rules, pages);
        // A filter that has missed the start would wait for it for ever.
        let missed =
            packet.start.filter(|_| packet.had_data).map_or(0, |start| packet.acked.unwrap_or(seq).wrapping_sub(start));
        stream.resume(stream.first + u64::from(missed), pages);
        stream
    }

    /// An empty one in the packet's direction, from the sequence number `start` on.
    pub fn starting(packet: &Tracked, generation: u32, start: u32, rules: &StreamRules, pages: &Pages) -> Self {
        let first = BASE + u64::from(start);
        let id = mix(mix(packet.key, rules.id), u64::from(generation) << 1 | u64::from(packet.side));
        let (directory, marked) = (Directory::new(id), pages.clock());
        let mut stream = Self { generation, directory, first, read: first, marked, ..Zeroable::zeroed() };
        stream.resume(first, pages);
        stream
    }

    /// Forgets what is held, and goes on from this position.
    pub fn resume(&mut self, at: u64, pages: &Pages) {
        self.directory = Directory::new(mix(self.directory.id, pages.clock()));
        (self.origin, self.settled, self.released, self.next, self.top) = (at, at, at, at, at);
        (self.gaps_since, self.scattered, self.early, self.has_early) = (0, 0, 0, 0);
    }

    pub fn position(&self, seq: u32) -> u64 {
        self.next.wrapping_add_signed((seq.wrapping_sub(self.next as u32) as i32).into())
    }

    /// Whether the position is so far from where streams start that the next ones could wrap.
    pub fn is_out_of_range(at: u64) -> bool {
        !(BASE / 2..1 << 62).contains(&at)
    }

    #[inline]
    pub fn held<'a>(&self, pages: &'a mut Pages, limits: &Limits) -> Held<'a> {
        let mut held = Held::new(pages, self.directory);
        let unread = if limits.rules.most_unread > 0 { self.read } else { u64::MAX };
        held.forgotten = self.origin..(self.settled - COMPARED_BEHIND).min(unread);
        held
    }

    pub fn needs(&self, limits: &Limits) -> Needs {
        let reach = limits.rules.reach;
        let spare_to = self.settled.max(self.next - reach.max(limits.flow_pages * PAGE));
        Needs { solid_from: self.first, spare_to, history_to: self.next - reach }
    }

    /// Takes an acknowledgement of bytes that have come this way.
    #[inline]
    pub fn settle(&mut self, ack: u32, limits: &Limits) {
        let acked = self.position(ack);
        if acked <= self.next {
            self.settled = self.settled.max(acked - limits.rules.reach);
        }
    }

    /// Marks the pages before `end` that have become spare.
    #[inline]
    pub fn release(&mut self, end: u64, pages: &mut Pages, limits: &Limits) {
        let needs = self.needs(limits);
        let spare_to = needs.spare_to / PAGE * PAGE;
        if spare_to > self.released {
            self.held(pages, limits).review(self.released..spare_to.min(end), needs);
            self.released = spare_to;
        }
    }

    /// Marks the pages around what was its end, now that it has moved on.
    pub fn leave(&mut self, end: u64, pages: &mut Pages, limits: &Limits) {
        self.held(pages, limits).review(end - limits.rules.reach..end, self.needs(limits));
        self.release(end, pages, limits);
    }

    /// Moves `next` to `to`, and on over what is held there.
    pub fn advance(&mut self, to: u64, pages: &mut Pages, limits: &Limits) {
        let (was_next, end) = (self.next, self.held(pages, limits).until(to..self.top));
        // A page that both sides of a gap share is counted in, but not out.
        let most = ((self.top - end) / PAGE + 2).saturating_add(self.early.into());
        self.scattered = u64::from(self.scattered).saturating_sub(end / PAGE - to / PAGE).min(most) as u32;
        self.next = end;
        self.leave(was_next, pages, limits);
        self.held(pages, limits)
            .review(was_next.max(to - (to - was_next).min(limits.flow_pages * PAGE))..end, self.needs(limits));
        if end == self.top && self.has_early == 0 {
            (self.gaps_since, self.scattered) = (0, 0);
        }
    }

    /// A stream that seems to be over gives up its last bytes early. If it goes on after all, that is its own loss.
    pub fn wind_down(&self, pages: &mut Pages, limits: &Limits) {
        if self.top == self.next {
            let needs = Needs { history_to: u64::MAX, ..self.needs(limits) };
            self.held(pages, limits).review(self.next - limits.rules.reach.max(1)..self.next, needs);
        }
    }

    /// While its flow has any packets, a silent direction's last bytes must not go stale.
    #[inline]
    pub fn refresh(&mut self, pages: &mut Pages, limits: &Limits) {
        if pages.is_due_for_marking(self.marked) && self.has_fin == 0 {
            self.marked = pages.clock();
            self.held(pages, limits).review(self.next - limits.rules.reach..self.next, self.needs(limits));
        }
    }
}
