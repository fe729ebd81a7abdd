//! Tries the rules on a flow's streams and transactions as they grow, after a gap, and at their end.

use super::state::Flow;
use crate::config::Fallback;
use crate::signatures::follow::chunk;
use crate::signatures::follow::examiner::{Contents, Examiner, Subject};
use crate::signatures::follow::fields;
use crate::signatures::index::{Context, Outline, WINDOW, situation};
use crate::signatures::model::{App, Count, Packet, Side, TCP, UDP};
use crate::signatures::protocols::Progress;
use crate::signatures::rule::Scope;

/// Copies of so many acknowledged bytes are still compared.
const ACKED_KEPT: u64 = 2 << 10;

impl Flow {
    /// After a reload, searches what is held for the new rules' patterns.
    pub(super) fn take_up_rules(&mut self, Examiner { set, desk, .. }: &mut Examiner) {
        let is_stale = std::mem::replace(&mut self.generation, set.generation) != set.generation;
        self.quiet = Default::default();
        let Some(contents) = self.contents.as_deref_mut().filter(|_| is_stale) else { return };
        for (side, (chunk, stream)) in contents.chunks.iter_mut().zip(&contents.streams).enumerate() {
            let (text, context) = (stream.from(0), Context::new(self.ends.on(side).ports, Some(side)));
            chunk.forget_rules();
            desk.hits.clear();
            set.for_payloads(TCP).sieve.search(
                text,
                0..text.len(),
                &Context { is_start: false, ..context },
                &mut desk.hits,
            );
            // What has been reported must not be reported again, but a drop must not be missed.
            let urgent = desk.hits.iter().filter(|rule| {
                set.rules[**rule as usize].is_urgent && set.rules[**rule as usize].scope != Scope::Packets
            });
            urgent.for_each(|rule| chunk.add(*rule, stream.end()));
        }
        contents
            .session
            .found
            .open
            .iter_mut()
            .flat_map(|ours| &mut ours.parts)
            .for_each(|part| part.progress = Progress::default());
    }

    pub(super) fn ends_now(&self, side: Side) -> bool {
        self.contents.as_deref().is_some_and(|ours| self.tcp.ends_by(side, ours.streams[side].end()))
    }

    /// Shows the protocol's reader the stream's bytes from `before` on.
    pub(super) fn read(&mut self, side: Side, before: u64, Examiner { set, desk, .. }: &mut Examiner) {
        let Some(Contents { session, streams, .. }) = self.contents.as_deref_mut() else { return };
        if streams[side].end() > before {
            session.read_stream(side, streams[side].from(before), self.ends.ports, &set.needs, &mut desk.counts);
            self.state.app = session.app;
        }
    }

    /// Tries the rules on a stream that has grown from `before`. `is_alone` says that the desk has the new bytes' hits.
    pub(super) fn advance(
        &mut self,
        side: Side,
        packet: Option<&Packet>,
        before: u64,
        is_alone: bool,
        is_last: bool,
        examiner: &mut Examiner,
    ) {
        let (set, carry, ends, has_fin) = (examiner.set, examiner.carry(), self.ends.on(side), self.ends_now(side));
        let Some(Contents { session, streams, chunks, .. }) = self.contents.as_deref_mut() else { return };
        let (stream, chunk, desk, end) = (&streams[side], &mut chunks[side], &mut *examiner.desk, streams[side].end());
        if end > before {
            let (index, context) =
                (set.for_payloads(TCP), Context { is_start: false, ..Context::new(ends.ports, Some(side)) });
            let text = stream.from(before.saturating_sub(WINDOW as u64 - 1));
            let seam = text.len() - (end - before) as usize;
            if seam > 0 || !is_alone {
                index.sieve.search(
                    text,
                    0..if is_alone { seam + WINDOW - 1 } else { text.len() },
                    &context,
                    &mut desk.hits,
                );
            }
            if !is_alone || (1..Outline::REACH as u64).contains(&(before - chunk.start)) {
                index.gates.search(
                    &Outline::new(&ends, side, &self.state, situation::IS_IN_STREAM, stream.from(chunk.start)),
                    &[],
                    &mut desk.hits,
                );
            }
            let is_for_streams = |number: &&u32| set.rules[**number as usize].searches_streams();
            desk.hits.iter().filter(is_for_streams).for_each(|rule| chunk.add(*rule, end));
        }
        let is_deep = end >= set.settings.stream_depth;
        desk.counts.add_if(is_deep && !std::mem::replace(&mut self.is_deep[side], is_deep), Count::StreamsPastDepth);
        if is_deep || (has_fin && !set.enforces) {
            session.end(side, &set.needs, &mut desk.counts);
        }
        let is_encrypted = session.found.is_encrypted && !set.settings.inspects_encrypted;
        let ends_message = std::mem::take(&mut session.found.has_ended[side]) || is_last || is_deep || has_fin;
        let size = if self.state.app == Some(App::Http) { chunk::HTTP_SIZE } else { chunk::SIZE };
        let is_closing = ends_message || is_encrypted || end - chunk.start >= size;
        desk.tries.extend(chunk.due(&set.rules, end, is_closing).map(|rule| (rule, Subject::Stream)));
        desk.hits.clear();
        desk.hits.extend(chunk.rules());
        self.run(side, packet, examiner);

        let Some(Contents { streams, chunks, .. }) = self.contents.as_deref_mut() else { return };
        if is_closing {
            chunks[side].close(&set.rules, end, carry, ends_message);
            let needed = chunks[side].needs_from(carry, set.has_urgent).min(end.saturating_sub(WINDOW as u64));
            let unacked = self
                .tcp
                .acked(side)
                .saturating_sub(ACKED_KEPT)
                .max(end.saturating_sub(set.settings.flows.memory_per_flow / 2));
            streams[side].forget_before(if set.enforces { needed.min(unacked) } else { needed });
        }
        if is_encrypted && !std::mem::replace(&mut self.is_encrypted, true) {
            self.wind_up(examiner);
        }
    }

    /// Adds the tries for one side's changed transactions to the desk's, and runs them all.
    pub(super) fn run(&mut self, side: Side, packet: Option<&Packet>, examiner: &mut Examiner) {
        let (set, desk, context) =
            (examiner.set, &mut *examiner.desk, Context::new(self.ends.on(side).ports, Some(side)));
        desk.hits.retain(|rule| {
            !set.rules[*rule as usize].inspections.is_empty() && !set.rules[*rule as usize].payload.is_empty()
        });
        let open = self.contents.iter_mut().flat_map(|ours| &mut ours.session.found.open);
        for (part, at) in open.map(|ours| &mut ours.parts[side]).zip(0..) {
            if part.is_changed || (!desk.hits.is_empty() && !part.is_empty() && !part.is_done()) {
                desk.field_hits.clone_from(&desk.hits);
                fields::due(set, part, &context, &mut desk.field_hits);
                desk.tries.extend(desk.field_hits.iter().map(|rule| (*rule, Subject::Transaction(at))));
            }
        }
        if !desk.tries.is_empty() {
            examiner.run(self.scene(side, packet));
        }
        self.contents.iter_mut().for_each(|ours| ours.session.tidy(&mut examiner.desk.counts));
        // The commonest flows of all need nothing between their datagrams.
        if self.ends.protocol == UDP && self.state.app != Some(App::Quic) {
            self.contents
                .take_if(|_| self.state.app != Some(App::Dns) || self.state.packets[0] == self.state.packets[1]);
        }
    }

    /// Goes on with the bytes that were behind a gap: one that is filled, that ends by `acked`, or that leaves no room.
    pub(super) fn pass_gaps(&mut self, side: Side, acked: u64, examiner: &mut Examiner) {
        let (set, flows) = (examiner.set, &examiner.set.settings.flows);
        let yields = !(set.enforces && flows.past_cap == Fallback::Drop);
        while let Some(stream) = self.contents.as_deref().map(|ours| &ours.streams[side])
            && let Some(place) = stream.resumes_at()
            && (place <= acked.max(stream.end()) || (stream.held() as u64 > flows.memory_per_flow && yields))
        {
            let missing = place - stream.end();
            if missing > 0 {
                self.advance(side, None, u64::MAX, false, true, examiner);
            }
            let Some(Contents { session, streams, chunks, .. }) = self.contents.as_deref_mut() else { return };
            if missing > 0 {
                examiner.desk.counts.add(Count::Gaps);
                session.skip(side, missing, &set.needs, &mut examiner.desk.counts);
                streams[side].skip_gap();
                chunks[side].forget_rules();
                chunks[side].close(&set.rules, place, 0, true);
            }
            streams[side].take_up();
            self.read(side, place, examiner);
            examiner.desk.hits.clear();
            self.advance(side, None, place, false, false, examiner);
        }
    }

    /// Tries the rules that have been waiting for more, and lets go of the bytes.
    pub(super) fn wind_up(&mut self, examiner: &mut Examiner) {
        self.take_up_rules(examiner);
        (0..2).for_each(|side| self.pass_gaps(side, u64::MAX, examiner));
        for side in 0..2 {
            let Some(contents) = self.contents.as_deref_mut() else { break };
            contents.session.end(side, &examiner.set.needs, &mut examiner.desk.counts);
            self.advance(side, None, u64::MAX, false, true, examiner);
        }
        (self.contents, self.memory) = (None, 0);
    }
}
