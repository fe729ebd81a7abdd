//! Puts any segment in its stream's pages, and finds its neighbours there.
//!
//! The first copy of every byte is held, and a segment is sound only if it agrees with all that is held. It is scanned
//! with the held bytes on both sides, as far as a match can reach. So of the sound segments that make up a match, the
//! last to arrive shows all of it, in whatever order they come.

use std::ops::Range;

use super::held::Held;
use super::pages::{PAGE, Pages};
use super::stream::{Limits, Stream};
use super::tracked::Tracked;
use crate::kernel::records::Fault;

/// No TCP has more in flight.
pub const LARGEST_WINDOW: u64 = 1 << 30;
/// Close to 2^31 from `next`, two neighbours could be taken to lie on opposite sides.
const FURTHEST: u64 = (1 << 31) - (1 << 20);

/// Whether a byte that still matters was held here, and has gone. The caller has not found it.
pub fn is_lost(held: &mut Held, stream: &Stream, at: u64) -> bool {
    let (start, end) = (at / PAGE * PAGE, (at / PAGE + 1) * PAGE);
    let is_outside = (end > stream.next && stream.top > stream.next) || (start < stream.first && stream.has_early != 0);
    (stream.settled..stream.next).contains(&at)
        || (is_outside && start < stream.top && held.pages.may_have_lost(stream.gaps_since) && held.find(at).is_none())
}

/// The receiver has bytes that never came this way, so the gap before them will not be filled. Its
/// acknowledgement counts only if bytes that far on have come, or are coming at `from`.
pub fn skip_acknowledged(stream: &mut Stream, ack: u32, from: u64, pages: &mut Pages, limits: &Limits) {
    let acked = stream.position(ack);
    if acked > stream.next && acked <= stream.top.max(from) {
        (stream.settled, stream.scattered, stream.top) = (acked, 0, stream.top.max(acked));
        stream.advance(acked, pages, limits);
    }
}

/// The held bytes that adjoin the segment's own, which lie at `from`; and its fault.
pub fn inspect(
    stream: &Stream,
    packet: &Tracked,
    from: u64,
    bytes: &[u8],
    held: &mut Held,
    limits: &Limits,
) -> (Range<u64>, Fault) {
    let (reach, to) = (limits.rules.reach, from + bytes.len() as u64);
    let start = if from <= stream.top { held.since(from - reach..from) } else { from };
    let end = if to < stream.top { held.until(to..to + reach) } else { to };
    let (shared, in_run) = (from..to.min(stream.top), from.max(stream.settled)..to.min(stream.next));
    // No byte may join on to the front of a stream, which would hide where it starts.
    let hides_start = packet.start.is_some() && from < stream.first && to >= stream.first && to > from;
    if hides_start || (!shared.is_empty() && held.differs(from, &bytes[..(shared.end - from) as usize])) {
        return (start..end, Fault::Conflict);
    }
    let outside = (shared.start / PAGE..shared.end.div_ceil(PAGE)).map(|page| from.max(page * PAGE));
    let is_lost = (from - start < reach && is_lost(held, stream, start - 1))
        || (to < stream.top && end - to < reach && is_lost(held, stream, end))
        || (!in_run.is_empty() && held.until(in_run.clone()) < in_run.end)
        || outside.filter(|at| shared.contains(at) && !in_run.contains(at)).any(|at| is_lost(held, stream, at));
    let is_in_order = (from..=to).contains(&stream.next);
    let is_past_cap = is_lost
        || from.abs_diff(stream.next) > FURTHEST
        || (packet.acked.is_some() && is_in_order && to > stream.settled + reach + LARGEST_WINDOW)
        || (is_outside(stream, from) && to > from && u64::from(stream.scattered) >= limits.flow_pages);
    (start..end, if is_past_cap { Fault::PastCap } else { Fault::None })
}

fn is_outside(stream: &Stream, from: u64) -> bool {
    from > stream.next || from < stream.first
}

/// For a segment that is sound.
pub fn hold(stream: &mut Stream, from: u64, bytes: &[u8], pages: &mut Pages, limits: &Limits) {
    if bytes.is_empty() {
        return;
    }
    let (to, since) = (from + bytes.len() as u64, pages.clock());
    let mut held = stream.held(pages, limits);
    // No page that it overlaps may make room for another of them.
    held.review(from..to.min(stream.top), stream.needs(limits));
    let added = held.write(from, bytes, stream.top, stream.needs(limits));
    (stream.directory, stream.top) = (held.directory, stream.top.max(to));
    if is_outside(stream, from) {
        stream.scattered += added;
        if from < stream.first {
            (stream.has_early, stream.early) = (1, stream.early.saturating_add(added));
        }
        stream.gaps_since = if stream.gaps_since == 0 { since } else { stream.gaps_since };
    }
    if (from..to).contains(&stream.next) {
        stream.advance(to, pages, limits);
    }
}
