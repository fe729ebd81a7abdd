//! Decides what a stream filter is shown of each packet.
//!
//! Most segments simply follow the one before. Those form a run, whose bytes the device lays end to end, and which is
//! copied to the pages only when the round ends, if the receiver has not acknowledged it by then. For any other
//! segment the host puts the text together.

use std::ops::Range;

use bytemuck::Zeroable;

use super::answers::Answers;
use super::pages::{PAGE, Pages};
use super::placing::{self, LARGEST_WINDOW};
use super::stream::{Limits, Stream};
use super::tracked::{FIN, Kind, RST, SYN, Sources, Tracked};
use crate::batch::prefetch;
use crate::kernel::records::{Fault, Text, flag};

/// Segments of one stream that follow each other.
struct Run {
    /// Its stream, among the shard's.
    slot: usize,
    side: usize,
    from: u64,
    /// Its first and last text.
    first: usize,
    last: usize,
    /// With the bytes before it.
    len: u32,
}

/// A round's runs.
#[derive(Default)]
pub struct Runs {
    runs: Vec<Run>,
    /// By text: the next of its run, or 0.
    links: Vec<u32>,
}

impl Runs {
    fn texts_of(&self, run: &Run) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(run.first), |&text| Some(self.links[text] as usize).filter(|next| *next != 0))
    }
}

/// A packet's text, with its answer's flags.
struct Shown(Text, u16, Fault);

pub struct Planner<'a> {
    pub limits: &'a Limits,
    pub sources: Sources<'a>,
    pub pages: &'a mut Pages,
    pub runs: &'a mut Runs,
    pub out: &'a mut Answers,
}

/// Starts loading the held bytes that a segment will be shown with, if it opens a run.
#[inline(always)]
pub fn look_ahead(packet: &Tracked, both: &[Stream; 2], pages: &mut Pages, limits: &Limits) {
    let stream = &both[usize::from(packet.side & 1)];
    if packet.piece.len > 0 && stream.run == 0 && stream.generation == packet.answer.generation {
        stream.held(pages, limits).prefetch(stream.next.saturating_sub(limits.rules.reach.min(PAGE))..stream.next);
    }
}

impl Planner<'_> {
    /// Adds the text of the latest answer's packet. `streams` are the shard's, and `slot` is the packet's among them,
    /// or `None` if the filter does not see it.
    #[inline(always)]
    pub fn add(&mut self, packet: &Tracked, streams: &mut [[Stream; 2]], slot: Option<usize>) {
        self.runs.links.push(0);
        let Some(slot) = slot else { return self.show(Shown(Text::zeroed(), 0, Fault::None)) };
        match streams.get_mut(slot).filter(|_| packet.piece.kind == Kind::Segment) {
            Some(both) => self.segment(packet, both, slot),
            None => self.show_alone(packet, packet.fault),
        }
    }

    /// Each way to a text has its own copy of this, so that the text stays in registers.
    #[inline(always)]
    fn show(&mut self, Shown(text, flags, fault): Shown) {
        self.out.texts.push(text);
        if let Some(answer) = self.out.answers.last_mut() {
            (answer.flags, answer.fault) = (answer.flags | flags, fault as u8);
        }
    }

    #[inline(always)]
    fn show_alone(&mut self, packet: &Tracked, fault: Fault) {
        let shown = self.alone(packet, fault);
        self.show(shown);
    }

    /// Copies what is still needed of every run, and gives each its place among the joined texts.
    pub fn finish(&mut self, streams: &mut [[Stream; 2]]) {
        for number in 0..self.runs.runs.len() {
            if let Some(later) = self.runs.runs.get(number + 2) {
                prefetch(own_bytes(&self.out.texts[later.first], self.sources));
            }
            let run = &self.runs.runs[number];
            self.runs.texts_of(run).for_each(|text| self.out.texts[text].at += self.out.joined_len as u32);
            self.out.joined_len += run.len as usize;
            self.close_run(&mut streams[run.slot][run.side]);
        }
        self.runs.runs.clear();
        self.runs.links.clear();
    }

    /// For a packet that joins no stream.
    #[inline(always)]
    fn alone(&mut self, packet: &Tracked, fault: Fault) -> Shown {
        let piece = &packet.piece;
        let is_placed = piece.kind == Kind::Datagram;
        let offset = if is_placed { piece.seq.into() } else { Text::ADRIFT };
        let unread = if is_placed && piece.is_whole { piece.len } else { 0 };
        let mut text = Text { offset, at: piece.source, len: piece.len, unread, ..Text::zeroed() };
        let mut flags = flag_if(piece.len > 0 || is_placed, flag::IS_SCANNED);
        flags |= flag_if(piece.continues || piece.kind == Kind::Segment, flag::CONTINUES);
        if piece.is_spilled {
            (text.at, flags) = (self.out.held.len() as u32, flags | flag::IS_HELD);
            self.out.held.extend_from_slice(self.sources.bytes(piece));
        }
        Shown(text, flags, fault)
    }

    #[inline(always)]
    fn segment(&mut self, packet: &Tracked, both: &mut [Stream; 2], slot: usize) {
        let (piece, side, limits) = (&packet.piece, usize::from(packet.side & 1), self.limits);
        let is_ours = |stream: &&mut Stream| stream.generation == packet.answer.generation;
        if piece.has(RST) {
            for stream in both.iter_mut().filter(is_ours) {
                self.close_run(stream);
                stream.wind_down(self.pages, limits);
            }
        }
        if piece.has(RST) || packet.fault != Fault::None {
            return self.show_alone(packet, packet.fault);
        }
        both.iter_mut().filter(is_ours).for_each(|stream| stream.refresh(self.pages, limits));
        if let Some(peer) = Some(&mut both[side ^ 1]).filter(is_ours).filter(|_| packet.acks) {
            peer.settle(piece.ack, limits);
            if peer.run == 0 {
                peer.release(peer.next, self.pages, limits);
            }
        }
        let has_data = piece.len > 0 || piece.has(FIN);
        let is_midstream = packet.start.is_none() && (has_data || !piece.has(SYN));
        let midstream = if is_midstream { Fault::Midstream } else { Fault::None };
        if !has_data || (is_midstream && limits.bars_midstream) {
            return self.show_alone(packet, midstream);
        }

        let stream = &mut both[side];
        if stream.generation != packet.answer.generation {
            *stream = Stream::new(packet, &limits.rules, self.pages);
        }
        let is_first = stream.read == stream.first;
        let note_midstream = |Shown(text, flags, fault)| {
            let flags = flags | flag_if(is_midstream && is_first && text.unread > 0, flag::FOLLOWS_GAP);
            Shown(text, flags, if fault == Fault::None { midstream } else { fault })
        };
        if let Some(shown) = self.extend_run(packet, stream, slot, side) {
            return self.show(note_midstream(shown));
        }
        let shown = self.place(packet, stream);
        self.show(note_midstream(shown));
    }

    /// `None` unless the segment simply follows all that its stream has had.
    #[inline(always)]
    fn extend_run(&mut self, packet: &Tracked, stream: &mut Stream, slot: usize, side: usize) -> Option<Shown> {
        let (piece, from, reach) = (&packet.piece, stream.next, self.limits.rules.reach);
        let to = from + u64::from(piece.len);
        packet.acked.into_iter().for_each(|ack| stream.settle(ack, self.limits));
        let is_plain = piece.first_seq() == from as u32 && !piece.has(FIN) && !piece.is_spilled;
        let is_whole = stream.top == from && stream.has_early == 0 && stream.has_fin == 0;
        let is_read = stream.read == from || self.limits.rules.most_unread == 0;
        let is_in_window = packet.acked.is_none() || to <= stream.settled + reach + LARGEST_WINDOW;
        if !(is_plain && is_whole && is_read && is_in_window) || from < stream.first {
            return None;
        }
        let (number, lead) = (self.out.texts.len(), self.out.held.len() as u32);
        let mut flags = flag::IS_SCANNED | flag::IS_JOINED | flag::CONTINUES;
        if stream.run == 0 {
            let mut held = stream.held(self.pages, self.limits);
            let start = held.since(from - reach..from);
            if from - start < reach && placing::is_lost(&mut held, stream, start - 1) {
                return None;
            }
            held.read(start..from, &mut self.out.held);
            self.runs.runs.push(Run { slot, side, from, first: number, last: number, len: (from - start) as u32 });
            (stream.run, flags) = (self.runs.runs.len() as u32, flags | flag::OPENS_RUN);
        }
        let run = &mut self.runs.runs[stream.run as usize - 1];
        self.runs.links[run.last] = if run.last == number { 0 } else { number as u32 };
        let before = run.len.min(reach as u32);
        let offset = (from - stream.first) as i64 - i64::from(before);
        let (at, len, source, unread) = (run.len - before, before + piece.len, piece.source, piece.len);
        (run.last, run.len) = (number, run.len + piece.len);
        (stream.next, stream.top, stream.read) = (to, to, to);
        Some(Shown(Text { offset, at, len, before, source, lead, unread }, flags, Fault::None))
    }

    /// Copies its open run's bytes to the pages.
    fn close_run(&mut self, stream: &mut Stream) {
        let Some(number) = std::mem::take(&mut stream.run).checked_sub(1) else { return };
        let (run, needs) = (&self.runs.runs[number as usize], stream.needs(self.limits));
        stream.leave(run.from, self.pages, self.limits);
        let mut held = stream.held(self.pages, self.limits);
        let (mut from, mut top) = (run.from, run.from);
        for text in self.runs.texts_of(run) {
            let bytes = own_bytes(&self.out.texts[text], self.sources);
            let skipped = held.forgotten.end.saturating_sub(from);
            if let Some(needed) = bytes.get(skipped as usize..).filter(|needed| !needed.is_empty()) {
                if self.runs.links[text] != 0 {
                    prefetch(own_bytes(&self.out.texts[self.runs.links[text] as usize], self.sources));
                }
                held.write(from + skipped, needed, top, needs);
                top = from + bytes.len() as u64;
            }
            from += bytes.len() as u64;
        }
        stream.directory = held.directory;
    }

    #[inline(never)]
    fn place(&mut self, packet: &Tracked, stream: &mut Stream) -> Shown {
        let (piece, limits) = (&packet.piece, self.limits);
        let (from, bytes) = (stream.position(piece.first_seq()), self.sources.bytes(piece));
        // A keep-alive probe may have any value in place of the last byte that the receiver has.
        let is_probe = piece.len == 1 && !piece.has(SYN | FIN) && from < stream.next;
        if is_probe && packet.acked == Some(piece.end_seq()) {
            return Shown(Text::zeroed(), 0, Fault::None);
        } else if Stream::is_out_of_range(from) {
            return self.alone(packet, Fault::PastCap);
        }
        self.close_run(stream);
        if let Some(ack) = packet.acked {
            placing::skip_acknowledged(stream, ack, from, self.pages, limits);
            stream.settle(ack, limits);
        }
        let own = from..from + u64::from(piece.len);
        let (mut around, mut fault) =
            placing::inspect(stream, packet, from, bytes, &mut stream.held(self.pages, limits), limits);
        // A match among bytes that its filter is not given would get through.
        let most = limits.rules.most_unread;
        if fault == Fault::None && most > 0 && !limits.resumes && own.contains(&stream.next) {
            let (too_far, mut held) = (own.end + most + 1, stream.held(self.pages, limits));
            let end = held.until(own.end..too_far);
            if end == too_far || (end < stream.top && placing::is_lost(&mut held, stream, end)) {
                fault = Fault::PastCap;
            }
        }
        let resumes = fault == Fault::PastCap && limits.resumes && !(from >= stream.first && own.end <= stream.next);
        if resumes {
            stream.resume(from, self.pages);
            around = own.clone();
        }
        let is_sound = fault == Fault::None || resumes;
        let unread = if is_sound { self.widen(stream, &own, &mut around) } else { 0..0 };

        let (before, len) = ((from - around.start) as u32, (around.end - around.start) as u32);
        let (offset, at) = (around.start.wrapping_sub(stream.first) as i64, self.out.held.len() as u32);
        let mut held = stream.held(self.pages, limits);
        held.read(around.start..from, &mut self.out.held);
        self.out.held.extend_from_slice(bytes);
        held.read(own.end..around.end, &mut self.out.held);
        let mut flags = flag::IS_SCANNED | flag::IS_HELD | flag_if(unread.start > stream.read, flag::FOLLOWS_GAP);
        stream.read = stream.read.max(unread.end);
        if is_sound {
            placing::hold(stream, from, bytes, self.pages, limits);
        }
        if piece.has(FIN) && fault == Fault::None {
            (stream.has_fin, stream.fin) = (1, own.end as u32);
        }
        if stream.has_fin != 0 && stream.fin == around.end as u32 {
            stream.wind_down(self.pages, limits);
        } else {
            flags |= flag::CONTINUES;
        }
        Shown(
            Text { offset, at, len, before, unread: (unread.end - unread.start) as u32, ..Text::zeroed() },
            flags,
            fault,
        )
    }

    /// For a filter that reads in order, takes in the bytes that have waited for this segment. Returns those that are
    /// new to it, which end the text.
    fn widen(&mut self, stream: &Stream, own: &Range<u64>, around: &mut Range<u64>) -> Range<u64> {
        let most = self.limits.rules.most_unread;
        if most == 0 || own.start > stream.next || own.end < stream.read {
            return 0..0;
        }
        let mut held = stream.held(self.pages, self.limits);
        around.start = around.start.min(held.since(stream.read.max(own.start - most).min(own.start)..own.start));
        around.end = around.end.max(held.until(own.end..own.end + most));
        Some(around.start.max(stream.read)..around.end).filter(|unread| !unread.is_empty()).unwrap_or(0..0)
    }
}

/// Those of a text in a run.
fn own_bytes<'a>(text: &Text, sources: Sources<'a>) -> &'a [u8] {
    &sources.batch[text.source as usize..][..(text.len - text.before) as usize]
}

fn flag_if(condition: bool, flag: u16) -> u16 {
    if condition { flag } else { 0 }
}
