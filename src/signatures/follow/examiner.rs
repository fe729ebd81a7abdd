//! Tries rules in their order, and notes those that match.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::chunk::{self, Chunk};
use super::note::{Fate, Hit, Note, Remark};
use super::stream::Stream;
use super::trial::{Miss, Trial};
use crate::signatures::index::RuleSet;
use crate::signatures::model::{App, Apps, Count, Counts, Ends, FlowState, ICMP, ICMPV6, Packet, Side};
use crate::signatures::protocols::Session;
use crate::signatures::rule::{Id, Search};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Packet,
    Stream,
    /// By its place among the open ones.
    Transaction(u32),
}

#[derive(Default, Clone, Copy, derive_more::AddAssign, Serialize, Deserialize)]
pub struct Cost {
    pub tries: u64,
    pub matches: u64,
    pub nanoseconds: u64,
}

/// What a shard keeps from one packet to the next, beside its flows.
#[derive(Default)]
pub struct Desk {
    pub counts: Counts,
    pub costs: HashMap<Id, Cost>,
    pub notes: Vec<Note>,
    /// The rules whose patterns a payload has, and room for those of a field.
    pub hits: Vec<u32>,
    pub field_hits: Vec<u32>,
    pub tries: Vec<(u32, Subject)>,
    /// The best that has become of the explained rule on this packet.
    outcome: Option<Result<(), Miss>>,
}

/// What the flow has of its payloads.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    pub session: Session,
    /// These two are by side.
    pub streams: [Stream; 2],
    pub chunks: [Chunk; 2],
}

/// One side of a flow, at one moment.
pub struct Scene<'a> {
    pub packet: Option<&'a Packet<'a>>,
    pub ends: Ends,
    pub side: Side,
    pub flow: &'a mut FlowState,
    pub contents: Option<&'a mut Contents>,
    pub fate: &'a mut Option<Fate>,
}

pub struct Examiner<'a> {
    pub set: &'a RuleSet,
    pub desk: &'a mut Desk,
    /// The packet that notes are filed under, and whether they are about another flow, which has ended.
    pub index: u32,
    pub is_late: bool,
    pub is_logged: bool,
}

impl Examiner<'_> {
    /// How far back a rule looks into the chunks before.
    pub fn carry(&self) -> u64 {
        chunk::SIZE.max(self.set.settings.flows.context.into())
    }

    pub fn note(&mut self, remark: Remark) {
        self.desk.notes.push(Note { packet: self.index, remark });
    }

    /// Runs the desk's tries.
    pub fn run(&mut self, mut scene: Scene) {
        let (mut tries, mut latest) = (std::mem::take(&mut self.desk.tries), None);
        tries.sort_unstable();
        tries.dedup();
        for (number, subject) in tries.drain(..) {
            // What has matched the packet would match its stream too.
            let is_repeat = subject == Subject::Stream && latest == Some(number);
            let outcome = if is_repeat { Ok(()) } else { self.try_rule(number, subject, &scene) };
            if outcome.is_ok() && !is_repeat {
                latest = Some(number);
                self.take_match(number, subject, &mut scene);
            }
            match (subject, scene.contents.as_deref_mut()) {
                (Subject::Transaction(at), Some(contents)) if outcome.err().is_none_or(Miss::is_final) => {
                    contents.session.found.open[at as usize].parts[scene.side].progress.finish(number);
                }
                (Subject::Packet | Subject::Stream, Some(Contents { streams, chunks, .. })) if outcome.is_ok() => {
                    chunks[scene.side].note_match(number, streams[scene.side].end());
                }
                _ => {}
            }
            if self.set.explained == Some(number) {
                self.desk.outcome = [self.desk.outcome, Some(outcome)]
                    .into_iter()
                    .flatten()
                    .max_by_key(|ours| (ours.is_ok(), ours.err()));
            }
        }
        self.desk.tries = tries;
    }

    fn try_rule(&mut self, number: u32, subject: Subject, scene: &Scene) -> Result<(), Miss> {
        let (rule, side, contents) = (&self.set.rules[number as usize], scene.side, scene.contents.as_deref());
        let texts = match contents.filter(|ours| subject != Subject::Packet && ours.streams[side].end() > 0) {
            _ if rule.payload.is_empty() => [None; 2],
            Some(ours) => ours.chunks[side].texts(number, rule, &ours.streams[side], self.carry()),
            None => [scene.packet.map(|packet| packet.payload), None],
        };
        let transaction = match subject {
            Subject::Transaction(at) => contents.and_then(|ours| ours.session.found.open.get(at as usize)),
            _ => None,
        };
        let trial = Trial { packet: scene.packet, ends: &scene.ends, side, flow: scene.flow, texts, transaction };
        let (mut search, started) = (Search::default(), self.set.settings.is_profiled.then(Instant::now));
        let outcome = trial.run(rule, &mut search);
        self.desk.counts.add_if(search.is_capped, Count::BacktrackingCapped);
        if let Some(nanoseconds) = started.map(|started| started.elapsed().as_nanos() as u64) {
            *self.desk.costs.entry(rule.id).or_default() +=
                Cost { tries: 1, matches: outcome.is_ok().into(), nanoseconds };
        }
        outcome
    }

    fn take_match(&mut self, number: u32, subject: Subject, scene: &mut Scene) {
        let (rule, flow, side) = (&self.set.rules[number as usize], &mut *scene.flow, scene.side);
        rule.effects.iter().for_each(|effect| effect.apply(flow));
        if rule.decides() {
            scene.fate.get_or_insert_default().raised.fetch_add(rule.action.drops().into(), Ordering::Relaxed);
        } else if rule.is_silent && rule.host_bits.is_empty() {
            return;
        }
        let session = scene.contents.as_deref().map(|ours| &ours.session).filter(|_| self.is_logged);
        let transaction = session.and_then(|session| {
            let ours = match subject {
                Subject::Transaction(at) => session.found.open.get(at as usize),
                _ if flow.app == Some(App::Http) => {
                    session.found.open.iter().rfind(|ours| !ours.parts[side].is_empty())
                }
                _ => session.found.open.back(),
            };
            ours.map(|ours| (ours.id, session.log(ours, side)))
        });
        let icmp = scene.packet.filter(|packet| matches!(packet.protocol, ICMP | ICMPV6));
        let hit = Hit {
            rule: number,
            is_late: self.is_late,
            is_about_flow: subject != Subject::Packet || rule.is_once || rule.apps != Apps::MAX,
            fate: scene.fate.clone(),
            time: flow.latest,
            ends: scene.ends,
            icmp: icmp.and_then(|packet| packet.transport.first_chunk().copied()),
            side,
            started: flow.started,
            packets: flow.packets,
            bytes: flow.bytes,
            app: flow.app,
            transaction,
        };
        self.note(Remark::Hit(Box::new(hit)));
    }

    /// Says what has become of the explained rule. `untried` is why it was not tried, if it was not.
    pub fn explain(&mut self, untried: &str) {
        let Some(rule) = self.set.explained.map(|number| &self.set.rules[number as usize]) else { return };
        let text = match self.desk.outcome.take() {
            Some(Ok(())) => "it matches".into(),
            Some(Err(miss)) => format!("no match: {}", miss.explain(rule)),
            None => format!("not tried: {untried}"),
        };
        self.note(Remark::Explained(text));
    }
}
