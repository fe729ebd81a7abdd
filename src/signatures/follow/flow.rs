//! A packet's way through its flow.

use super::chunk;
use super::examiner::{Contents, Examiner, Scene, Subject};
use super::fields;
use super::note::{Fate, Remark};
use super::tcp::{Segment, Tcp};
use crate::config::Fallback;
use crate::signatures::index::{Context, Outline, RuleSet, WINDOW, situation};
use crate::signatures::model::{ACK, App, Count, Ends, FlowState, Packet, RST, SYN, Side, TCP, UDP};
use crate::signatures::protocols::{Progress, is_reply};
use crate::signatures::rule::Scope;

/// Copies of so many acknowledged bytes are still compared.
const ACKED_KEPT: u64 = 2 << 10;

#[derive(Default)]
pub struct Flow {
    /// From the client to the server.
    ends: Ends,
    /// Which of its packets' two `end`s is the client.
    client: u8,
    pub state: FlowState,
    tcp: Tcp,
    fate: Option<Fate>,
    contents: Option<Box<Contents>>,
    /// Of the rules that the contents' candidates belong to.
    generation: u32,
    /// By side, with a payload and without: the latest [`Outline::changing`] that no rule for headers has fitted.
    quiet: [[Option<[u8; 4]>; 2]; 2],
    /// Whether a segment has ever come ahead of its turn. It spares most packets a look at the contents.
    has_had_gap: bool,
    /// By side: whether the rules about its protocol alone have been tried, and whether its stream is past the depth.
    has_told_app: [bool; 2],
    is_deep: [bool; 2],
    /// Whether its contents were given up for lack of room.
    is_shed: bool,
    is_encrypted: bool,
    pub memory: usize,
}

/// What a segment has done to its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Placed {
    /// It is no part of one.
    Outside,
    /// With where the stream ended before, and whether the segment alone has come since.
    Inside(u64, bool),
    Refused,
}

impl Flow {
    pub fn new(packet: &Packet, picks_up: bool) -> Self {
        let is_reply = match packet.protocol {
            TCP => picks_up && packet.tcp_flags & (SYN | ACK) == SYN | ACK,
            UDP => is_reply(packet.payload, packet.ports),
            _ => false,
        };
        Self::between(packet.ends().on(is_reply.into()), packet.end ^ u8::from(is_reply), packet.time)
    }

    fn between(ends: Ends, client: u8, time: u64) -> Self {
        Self {
            ends,
            client,
            state: FlowState { started: time, latest: time, ..FlowState::default() },
            ..Self::default()
        }
    }

    /// Whether it has the longer of the two timeouts.
    pub fn is_open_connection(&self) -> bool {
        self.tcp.is_open()
    }

    pub fn holds_bytes(&self) -> bool {
        self.contents.is_some()
    }

    pub fn take(&mut self, packet: &Packet, examiner: &mut Examiner) {
        let (side, set) = (usize::from(packet.end ^ self.client), examiner.set);
        let segment = packet.is_segment().then(|| self.tcp.follow(side, packet, set.settings.picks_up));
        if let Some(Segment::Restart(tcp)) = segment {
            self.end(examiner);
            *self = Self { tcp, ..Self::between(self.ends.on(1 - side), packet.end ^ 1, packet.time) };
            return self.take(packet, examiner);
        }
        let state = &mut self.state;
        (state.packets[side], state.latest) = (state.packets[side] + 1, packet.time);
        state.bytes[side] += u64::from(packet.wire_len);
        match segment {
            Some(_) => (state.is_established, state.stream_sizes) = (self.tcp.is_established, self.tcp.sizes()),
            None => state.is_established = packet.protocol != TCP && state.packets[1 - side] > 0,
        }
        // A SYN may begin another connection between the same ports.
        let is_bare_syn = matches!(segment, Some(Segment::Rival)) && !packet.has(ACK) && packet.payload.is_empty();
        if let Some(fate) = self.fate.clone().filter(|_| !is_bare_syn) {
            let is_settled = fate.get().is_some();
            examiner.note(Remark::Follows(fate));
            if is_settled {
                (self.contents, self.memory) = (None, 0);
                return examiner.explain("a rule has dropped or passed the flow");
            }
        }
        if self.generation != set.generation {
            self.take_up_rules(examiner);
        }
        if self.has_had_gap && segment.is_some() {
            self.pass_gaps(1 - side, self.tcp.acked(1 - side), examiner);
        }
        match self.place(side, packet, segment.as_ref(), examiner) {
            Placed::Refused => examiner.note(Remark::Refused),
            placed => self.examine(side, packet, placed, examiner),
        }
        if self.contents.is_some() && segment.is_some() {
            if self.has_had_gap {
                self.pass_gaps(side, self.tcp.acked(side), examiner);
            }
            // A forged RST or FIN must not end the search.
            if self.tcp.is_closed() && !set.enforces {
                self.wind_up(examiner);
            }
        }
        if !packet.payload.is_empty() || self.contents.is_none() {
            self.memory = self.contents.as_deref().map_or(0, memory_of);
        }
        if set.explained.is_some() {
            let idle = "the packet brings nothing that it looks at, or it waits for more";
            examiner.explain(match self.state.app {
                _ if self.is_encrypted => "the flow is encrypted",
                Some(App::Failed) => {
                    "the flow's protocol is not recognised, and nothing else that it looks at has come"
                }
                _ => idle,
            });
        }
    }

    /// After a reload, searches what is held for the new rules' patterns.
    fn take_up_rules(&mut self, Examiner { set, desk, .. }: &mut Examiner) {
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

    fn place(
        &mut self,
        side: Side,
        packet: &Packet,
        segment: Option<&Segment>,
        Examiner { set, desk, .. }: &mut Examiner,
    ) -> Placed {
        let (settings, payload) = (&set.settings, packet.payload);
        let mut fault = |count: Count, is_refused: bool| {
            desk.counts.add(count);
            (is_refused && set.enforces).then_some(Placed::Refused)
        };
        let place = match segment {
            Some(Segment::Rival) if packet.has(ACK) || !payload.is_empty() => {
                return fault(Count::Conflicts, true).unwrap_or(Placed::Outside);
            }
            Some(Segment::Midstream) if !packet.has(RST) => {
                return fault(Count::Midstream, settings.flows.drops_midstream).unwrap_or(Placed::Outside);
            }
            Some(Segment::Placed(place)) if !payload.is_empty() && !packet.has(RST) && !self.is_encrypted => *place,
            _ => return Placed::Outside,
        };
        let (drops_past_cap, end, acked) =
            (settings.flows.past_cap == Fallback::Drop, place + payload.len() as i64, self.tcp.acked(side));
        if place >= settings.stream_depth as i64
            || end <= 0
            || (self.contents.is_none() && self.tcp.is_closed() && !set.enforces)
        {
            return Placed::Outside;
        } else if self.is_shed {
            return fault(Count::PastCap, drops_past_cap).unwrap_or(Placed::Outside);
        }
        let (bytes, place) = (&payload[(-place).max(0) as usize..], place.max(0) as u64);
        let bytes = &bytes[..(bytes.len() as u64).min(settings.stream_depth - place) as usize];
        let stream = &mut self.contents.get_or_insert_default().streams[side];
        let before = stream.end();
        // A keep-alive probe may carry any byte.
        if stream.contradicts(place, bytes)
            && !(bytes.len() == 1 && place < acked)
            && let Some(refused) = fault(Count::Conflicts, true)
        {
            return refused;
        }
        let is_full = stream.held() as u64 >= settings.flows.memory_per_flow;
        let is_unchecked = set.enforces && place.max(acked) < stream.base().min(end as u64);
        if (is_unchecked || (is_full && place > before))
            && let Some(refused) = fault(Count::PastCap, drops_past_cap)
        {
            return refused;
        }
        stream.add(place, bytes);
        self.has_had_gap |= place > before;
        Placed::Inside(before, place == before && stream.end() == before + payload.len() as u64)
    }

    /// Tries the rules on a packet, and on what it has added to its flow.
    fn examine(&mut self, side: Side, packet: &Packet, placed: Placed, examiner: &mut Examiner) {
        let (set, payload) = (examiner.set, packet.payload);
        match placed {
            Placed::Inside(before, _) => {
                let had_app = self.state.app.is_some();
                self.read(side, before, examiner);
                // The other side's bytes have been waiting for a reader.
                if !had_app && self.state.app.is_some() && self.state.packets[1 - side] > 1 {
                    self.advance(1 - side, None, u64::MAX, false, false, examiner);
                }
            }
            _ if packet.protocol == UDP && !payload.is_empty() && !packet.transport.is_empty() => {
                self.read_datagram(side, payload, examiner)
            }
            _ => {}
        }
        let hits = &mut examiner.desk.hits;
        hits.clear();
        self.find_rules(side, packet, placed != Placed::Outside, set, hits);
        hits.extend(
            set.explained.filter(|rule| {
                !self.is_encrypted && !set.rules[*rule as usize].is_once || self.state.packets[side] == 1
            }),
        );
        for number in hits.iter().copied() {
            let rule = &set.rules[number as usize];
            let is_for_packet = match rule.scope {
                _ if !rule.inspections.is_empty() => false,
                Scope::OnlyStreams => packet.protocol != TCP,
                Scope::Streams => placed == Placed::Outside || rule.payload.is_empty(),
                Scope::Packets | Scope::PacketsAndStreams => true,
            };
            examiner.desk.tries.extend(is_for_packet.then_some((number, Subject::Packet)));
        }
        match placed {
            Placed::Inside(before, is_alone) => self.advance(side, Some(packet), before, is_alone, false, examiner),
            _ if self.ends_now(side) => self.advance(side, Some(packet), u64::MAX, false, true, examiner),
            _ if packet.protocol == UDP => self.run(side, Some(packet), examiner),
            _ if !examiner.desk.tries.is_empty() => examiner.run(self.scene(side, Some(packet))),
            _ => {}
        }
    }

    /// Adds those that are worth trying on a packet, or on the stream that it is in.
    #[inline(always)]
    fn find_rules(&mut self, side: Side, packet: &Packet, is_in_stream: bool, set: &RuleSet, hits: &mut Vec<u32>) {
        let has_app = self.state.app.is_some();
        let situations = [
            (situation::IS_IN_STREAM, is_in_stream),
            (situation::IS_FIRST, self.state.packets[side] == 1),
            (situation::APP_IS_NEW, has_app && !std::mem::replace(&mut self.has_told_app[side], true)),
            (situation::IS_ENCRYPTED, self.is_encrypted),
        ];
        let now = situations.iter().fold(0, |all, (bit, holds)| all | if *holds { *bit } else { 0 });
        let payload = if self.is_encrypted { &[] } else { packet.payload };
        let changing = Some(Outline::changing(side, &self.state, now, payload.len()));
        let quiet = &mut self.quiet[side][usize::from(payload.is_empty())];
        if payload.is_empty() && *quiet == changing {
            return;
        }
        let (index, ends) = (set.for_payloads(packet.protocol), self.ends.on(side));
        let outline = Outline::new(&ends, side, &self.state, now, payload);
        if *quiet != changing {
            index.gates.search_headers(&outline, hits);
            *quiet = changing.filter(|_| hits.is_empty());
        }
        if !payload.is_empty() {
            let context =
                Context { size: Some(payload.len().min(0xffff) as u16), ..Context::new(ends.ports, Some(side)) };
            index.sieve.search_marked(payload, packet.marks, &context, hits);
            index.gates.search_payload(&outline, payload, hits);
        }
        // One rule may set a bit for another on the same packet.
        if self.state.bits.is_empty() && hits.iter().any(|rule| !set.rules[*rule as usize].effects.is_empty()) {
            index.gates.search(&outline.with_bits(), payload, hits);
        }
    }

    fn ends_now(&self, side: Side) -> bool {
        self.contents.as_deref().is_some_and(|ours| self.tcp.ends_by(side, ours.streams[side].end()))
    }

    fn read_datagram(&mut self, side: Side, payload: &[u8], Examiner { set, desk, .. }: &mut Examiner) {
        let known = match self.state.app {
            Some(app @ (App::Dns | App::Quic)) => Some(app),
            None => None,
            // Each side has one chance to name a protocol.
            Some(App::Failed) if self.state.packets[side] == 1 => None,
            Some(_) => return,
        };
        let session = &mut self.contents.get_or_insert_default().session;
        known.into_iter().for_each(|app| session.resume(app));
        session.read_datagram(side, payload, self.ends.ports, &set.needs, &mut desk.counts);
        self.state.app = session.app;
    }

    /// Shows the protocol's reader the stream's bytes from `before` on.
    fn read(&mut self, side: Side, before: u64, Examiner { set, desk, .. }: &mut Examiner) {
        let Some(Contents { session, streams, .. }) = self.contents.as_deref_mut() else { return };
        if streams[side].end() > before {
            session.read_stream(side, streams[side].from(before), self.ends.ports, &set.needs, &mut desk.counts);
            self.state.app = session.app;
        }
    }

    /// Tries the rules on a stream that has grown from `before`. `is_alone` says that the desk has the new bytes' hits.
    fn advance(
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
    fn run(&mut self, side: Side, packet: Option<&Packet>, examiner: &mut Examiner) {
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

    fn scene<'a>(&'a mut self, side: Side, packet: Option<&'a Packet>) -> Scene<'a> {
        Scene {
            packet,
            ends: self.ends.on(side),
            side,
            flow: &mut self.state,
            contents: self.contents.as_deref_mut(),
            fate: &mut self.fate,
        }
    }

    /// Goes on with the bytes that were behind a gap: one that is filled, that ends by `acked`, or that leaves no room.
    fn pass_gaps(&mut self, side: Side, acked: u64, examiner: &mut Examiner) {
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
    fn wind_up(&mut self, examiner: &mut Examiner) {
        self.take_up_rules(examiner);
        (0..2).for_each(|side| self.pass_gaps(side, u64::MAX, examiner));
        for side in 0..2 {
            let Some(contents) = self.contents.as_deref_mut() else { break };
            contents.session.end(side, &examiner.set.needs, &mut examiner.desk.counts);
            self.advance(side, None, u64::MAX, false, true, examiner);
        }
        (self.contents, self.memory) = (None, 0);
    }

    /// For a flow that no packet of its own has ended.
    pub fn end(&mut self, examiner: &mut Examiner) {
        let was_late = std::mem::replace(&mut examiner.is_late, true);
        self.wind_up(examiner);
        (examiner.is_late, self.is_shed) = (was_late, self.ends.protocol == TCP);
    }
}

fn memory_of(contents: &Contents) -> usize {
    size_of::<Contents>()
        + contents.session.memory()
        + contents.streams.iter().map(|stream| stream.memory()).sum::<usize>()
}
