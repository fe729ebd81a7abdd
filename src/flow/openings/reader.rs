//! Puts a connection's bytes in order, and tells the filter of them.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::Zeroable;

use super::connections::{Connection, state};
use super::hellos::{Gathered, Hellos};
use crate::flow::answers::Answers;
use crate::flow::pages::Pages;
use crate::flow::placing::{self, LARGEST_WINDOW};
use crate::flow::stream::{Limits, Stream};
use crate::flow::tracked::{Kind, Sources, TCP, Tracked, UDP};
use crate::kernel::records::{Answer, Fault, NONE, Text, flag, hint};

/// What the filter is to be told of one packet.
#[derive(Default)]
pub struct Call {
    pub flags: u16,
    pub fault: Fault,
    /// Where the packet's own bytes lie in the stream.
    pub own: Range<u64>,
    /// The bytes that are next to be read, which end at the stream's `read`: in the batch, or else with `IS_HELD`.
    at: u32,
    len: u32,
}

impl Call {
    pub fn with_fault(fault: Fault) -> Self {
        Self { fault, ..Self::default() }
    }

    pub fn with_flags(flags: u16) -> Self {
        Self { flags, ..Self::default() }
    }

    pub fn with_eviction(has_evicted: bool) -> Self {
        Self::with_flags(if has_evicted { flag::EVICTED_FLOW } else { 0 })
    }
}

/// Of bytes that belong at `from`, those that lie at most `window` past a gap.
pub fn within_window<'a>(stream: &Stream, from: u64, bytes: &'a [u8], window: u32) -> &'a [u8] {
    let room = if from > stream.next { (stream.next + u64::from(window)).saturating_sub(from) } else { u64::MAX };
    &bytes[..room.min(bytes.len() as u64) as usize]
}

pub struct Reader<'a> {
    pub limits: Limits,
    pub sources: Sources<'a>,
    pub pages: &'a mut Pages,
    pub out: &'a mut Answers,
    /// For a filter that gets only whole ones.
    pub hellos: Option<&'a mut Hellos>,
    /// For the packets of connections that have no name left to show.
    pub lasting: Option<&'a mut Vec<u32>>,
}

impl Reader<'_> {
    /// Has the connection's client be the packet's sender, and its stream start at this sequence number.
    pub fn start(&mut self, connection: &mut Connection, packet: &Tracked, client: u8, start: u32) {
        let generation = connection.stream.generation.wrapping_add(1);
        connection.stream = Stream::starting(packet, generation, start, &self.limits.rules, self.pages);
        (connection.client, connection.start, connection.end) = (client, start, u64::MAX);
        connection.state &= state::IS_TOLD | state::IS_UNANSWERED | state::HAS_MATCHED;
    }

    /// Holds bytes that belong at `from`, and adds those to the call that are then next to be read. The first copy of
    /// each byte counts. `source` is their place in the batch, if they have one.
    pub fn take(&mut self, stream: &mut Stream, from: u64, bytes: &[u8], source: Option<u32>, call: &mut Call) {
        let (limits, to, mut bytes) = (self.limits, from + bytes.len() as u64, Cow::Borrowed(bytes));
        let mut held = stream.held(self.pages, &limits);
        if from < stream.top && held.differs(from, &bytes) {
            held.overlay(from, bytes.to_mut());
            call.fault = Fault::Conflict;
        }
        let is_next = from <= stream.next && to > stream.read;
        let end = if is_next { held.until(to..stream.top.min(to + limits.rules.most_unread)).max(to) } else { to };
        let may_have_lost = stream.top > stream.next && held.pages.may_have_lost(stream.gaps_since);
        let is_too_far = u64::from(stream.scattered) >= limits.flow_pages || to > stream.next + LARGEST_WINDOW;
        if (from > stream.next && is_too_far) || (may_have_lost && !limits.resumes) {
            call.fault = if call.fault == Fault::None { Fault::PastCap } else { call.fault };
            return;
        }
        let follows_loss = is_next && end < stream.top && placing::is_lost(&mut held, stream, end);
        call.flags |= if follows_loss { flag::EVICTED_FLOW } else { 0 };
        if is_next {
            // Bytes before its own are unread only where a gap has been skipped.
            let start = held.since(stream.read.max(from - limits.rules.most_unread).min(from)..from).max(stream.read);
            let skipped = start.saturating_sub(from) as usize;
            match source.filter(|_| start >= from && end == to && call.fault == Fault::None) {
                Some(source) => call.at = source + skipped as u32,
                None => {
                    call.at = if call.len == 0 { self.out.held.len() as u32 } else { call.at };
                    call.flags |= flag::IS_HELD;
                    held.read(start..from, &mut self.out.held);
                    self.out.held.extend_from_slice(&bytes[skipped..]);
                    held.read(to..end, &mut self.out.held);
                }
            }
            call.len += (end - start) as u32;
        }
        // A copy of what has been read and is no longer held must not take its place.
        if to > stream.read {
            let old = stream.read.saturating_sub(from);
            placing::hold(stream, from + old, &bytes[old as usize..], self.pages, &limits);
            stream.read = if is_next { end } else { stream.read };
            stream.wind_down(self.pages, &limits);
        }
    }

    /// Steps over bytes that need no reading. Those before them are no longer compared.
    pub fn skip_to(&mut self, stream: &mut Stream, position: u64) {
        if position > stream.read {
            stream.resume(position, self.pages);
            stream.read = position;
        }
    }

    /// The latest answer of this round that calls the filter for a slot.
    fn latest(&mut self, slot: u32, connection: &Connection) -> Option<&mut Answer> {
        let answer = self.out.answers.get_mut(connection.latest as usize);
        answer.filter(|answer| answer.slot == slot && answer.flags & flag::IS_SCANNED != 0)
    }

    /// Has the filter called for the packet, behind the calls for its slot so far.
    pub fn tell(&mut self, packet: &Tracked, slot: u32, connection: &mut Connection, mut call: Call) {
        let place = self.out.answers.len() as u32;
        match self.latest(slot, connection) {
            Some(latest) => latest.step = place - connection.latest,
            None => call.flags |= flag::HEADS_LINE,
        }
        call.flags |= if connection.is(state::IS_TOLD) { 0 } else { flag::IS_NEW };
        call.flags |= if connection.is(state::SAW_SYN) { flag::IS_FROM_START } else { 0 };
        connection.state |= state::IS_TOLD | if packet.is(hint::MATCHES) { state::HAS_MATCHED } else { 0 };
        connection.state |= if call.own.is_empty() { 0 } else { state::IS_UNANSWERED };
        connection.latest = place;
        let start = connection.stream.read - u64::from(call.len);
        self.gather_hello(packet, slot, connection, &mut call);
        let distance = |at: u64| (at.wrapping_sub(start) as i64).clamp(i32::MIN.into(), i32::MAX.into()) as u32;
        let (before, source) =
            if call.own.is_empty() { (0, 0) } else { (distance(call.own.start), distance(call.own.end)) };
        self.push(
            packet,
            slot,
            &call,
            Text { offset: (start - connection.stream.first) as i64, before, source, ..Text::zeroed() },
        );
    }

    /// Puts the hello that they complete, or else nothing, in the place of the call's bytes.
    fn gather_hello(&mut self, packet: &Tracked, slot: u32, connection: &mut Connection, call: &mut Call) {
        let Some(hellos) = &mut self.hellos else { return };
        let (len, is_over) = (std::mem::take(&mut call.len) as usize, connection.is(state::IS_FINISHED));
        let from = if call.flags & flag::IS_HELD != 0 { &self.out.held } else { self.sources.batch };
        let bytes = from.get(call.at as usize..).and_then(|rest| rest.get(..len)).filter(|_| len > 0 && !is_over);
        let (stream, has_records) = (&connection.stream, packet.piece.kind == Kind::Segment);
        match bytes.map(|bytes| hellos.add(slot, stream.read - stream.first - len as u64, has_records, bytes)) {
            Some(Gathered::Whole(hello)) => {
                (call.at, call.len) = (self.out.held.len() as u32, hello.len() as u32);
                call.flags |= flag::IS_HELD;
                self.out.held.extend(hello);
                connection.state |= state::HAS_HELLO;
            }
            Some(Gathered::Foreign) => {}
            None | Some(Gathered::NotYet) if is_over || !packet.is(hint::IS_TRUNCATED) || call.own.is_empty() => return,
            _ => call.fault = Fault::Unreadable,
        }
        (connection.end, connection.state) = (connection.stream.read, connection.state | state::IS_FINISHED);
    }

    /// Has it called for a packet that has no connection.
    pub fn tell_alone(&mut self, packet: &Tracked, call: Call) {
        self.push(packet, NONE, &Call { flags: call.flags | flag::HEADS_LINE, ..call }, Text::zeroed());
    }

    /// The same, with the whole of a datagram that came in fragments.
    pub fn show_datagram(&mut self, packet: &Tracked) {
        let call =
            Call { flags: flag::IS_HELD, at: self.out.held.len() as u32, len: packet.piece.len, ..Call::default() };
        self.out.held.extend_from_slice(self.sources.bytes(&packet.piece));
        self.tell_alone(packet, call);
    }

    /// For a packet that brings nothing to read: it gets its connection's verdict, if that may have one.
    #[inline]
    pub fn pass_on(&mut self, packet: &Tracked, slot: u32, connection: &mut Connection, call: Call) {
        if !connection.is(state::IS_TOLD) && !packet.is(hint::MATCHES) {
            return if call.flags & flag::EVICTED_FLOW != 0 {
                self.tell_alone(packet, call)
            };
        }
        let is_plain = call.flags == 0 && !packet.is(hint::MATCHES);
        match self.latest(slot, connection).filter(|_| is_plain).map(|latest| latest.packet) {
            Some(leader) => {
                self.out.answers.push(Answer { leader, ..Answer::about(packet.answer.packet) });
                self.out.texts.push(Text::zeroed());
            }
            None => self.tell(packet, slot, connection, call),
        }
    }

    fn push(&mut self, packet: &Tracked, slot: u32, call: &Call, text: Text) {
        let protocol = if packet.piece.kind == Kind::Segment { TCP } else { UDP };
        let (flags, fault) = (call.flags | flag::IS_SCANNED, call.fault as u8);
        self.out.answers.push(Answer { slot, flags, fault, protocol, ..packet.answer });
        self.out.texts.push(Text { at: call.at, len: call.len, unread: call.len, ..text });
    }
}
