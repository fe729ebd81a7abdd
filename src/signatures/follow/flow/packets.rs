//! Tries the rules on one packet.

use super::state::{Flow, Placed};
use crate::signatures::follow::examiner::{Examiner, Subject};
use crate::signatures::index::{Context, Outline, RuleSet, situation};
use crate::signatures::model::{App, Packet, Side, TCP, UDP};
use crate::signatures::rule::Scope;

impl Flow {
    /// Tries the rules on a packet, and on what it has added to its flow.
    pub(super) fn examine(&mut self, side: Side, packet: &Packet, placed: Placed, examiner: &mut Examiner) {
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
}
