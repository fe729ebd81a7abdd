//! The output stage: hands each judged packet to the sinks that its outcome names, and counts it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::answerer::Answerer;
use super::counters::{Answers, Counters, PortCounters};
use crate::batch::{Batch, Outcome};
use crate::config::{Port, PortKind};
use crate::error::Result;
use crate::port::answers::Way;
use crate::port::{LateLoss, Loss, Losses, Sink};
use crate::process::lock;

pub type SharedSink = Arc<Mutex<Box<dyn Sink>>>;

/// Which packets a sink that is no port gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tap {
    /// Wherever they are forwarded to.
    Forwarded,
    Dropped,
    /// What is sent in place of dropped ones.
    Answers,
    /// No packets, but every batch.
    Batches,
}

/// The packets of one batch that leave by a port.
#[derive(Clone, Default)]
struct Egress {
    /// Without a sink, packets count as sent: replay opens no interface.
    sink: Option<SharedSink>,
    /// A group has these instead of a sink.
    members: Vec<u8>,
    late_losses: Vec<LateLoss>,
    /// Whether some thread has sent through the original sink. `None` once this clone has chosen its own.
    is_claimed: Option<Arc<AtomicBool>>,
    needs_flush: bool,
    picks: Vec<u32>,
    /// For each pick.
    is_copy: Vec<bool>,
    counted: PortCounters,
}

/// Each thread that delivers has a clone. Clones share the sinks that have no twins.
#[derive(Clone)]
pub struct Output {
    /// By ingress port.
    to: Vec<Option<u8>>,
    egresses: Vec<Egress>,
    taps: Vec<(Tap, SharedSink)>,
    picks: Vec<u32>,
    answerer: Option<Answerer>,
    /// By ingress port, where its packets' receivers are answered. `None` if they only listen.
    onward: Vec<Option<u8>>,
}

impl Output {
    pub fn new(ports: &[Port]) -> Self {
        let to = ports.iter().map(|port| port.to).collect();
        let egresses =
            ports.iter().map(|port| Egress { members: port.members().to_vec(), ..Egress::default() }).collect();
        let is_link = |to: &u8| !matches!(ports[usize::from(*to)].kind, PortKind::File { .. });
        let onward = (0..).zip(ports).map(|(index, port)| match port.kind {
            PortKind::Nfqueue { .. } => Some(index),
            _ => port.to.filter(is_link),
        });
        Self { to, egresses, taps: Vec::new(), picks: Vec::new(), answerer: None, onward: onward.collect() }
    }

    /// From now on, dropped packets are answered where their filters ask for it.
    pub fn send_answers(&mut self) {
        self.answerer = Some(Answerer::default());
    }

    fn answer(&mut self, batch: &Batch) -> Result<Vec<Answers>> {
        let (Self { answerer: Some(answerer), egresses, taps, onward, .. }, port) = (self, batch.origin.port) else {
            return Ok(Vec::new());
        };
        let onward = onward.get(usize::from(port)).copied();
        answerer.answer(batch, onward != Some(None), |outbox, pick, way, dropped| {
            let port = if way == Way::Back { port } else { onward.flatten().unwrap_or(port) };
            let port = member_of(egresses, port.into(), &batch.outcomes()[dropped]);
            let is_sent = egresses.get_mut(port).map_or(Ok(true), |egress| egress.send_answer(outbox, pick))?;
            let mut taps = taps.iter().filter(|(tap, _)| *tap == Tap::Answers);
            taps.try_for_each(|(_, sink)| lock(sink).send(outbox, &[pick]).map(drop)).map(|()| is_sent)
        })
    }

    pub fn connect(&mut self, port: usize, sink: Box<dyn Sink>) {
        self.share(port, Arc::new(Mutex::new(sink)));
    }

    /// Connects one that outlasts this output.
    pub fn share(&mut self, port: usize, sink: SharedSink) {
        self.egresses[port].sink = Some(sink);
        self.egresses[port].is_claimed = Some(Arc::default());
    }

    pub fn tap(&mut self, tap: Tap, sink: Box<dyn Sink>) {
        self.taps.push((tap, Arc::new(Mutex::new(sink))));
    }

    /// Taps with a closure that adds up what it sees. The sum starts as its default.
    pub fn gather<T>(&mut self, tap: Tap, mut add: impl FnMut(&mut T, &Batch, &[u32]) + Send + 'static) -> Arc<Mutex<T>>
    where
        T: Default + Send + 'static,
    {
        let sum = Arc::<Mutex<T>>::default();
        let ours = Arc::clone(&sum);
        self.tap(
            tap,
            Box::new(move |batch: &Batch, picks: &[u32]| {
                add(&mut lock(&ours), batch, picks);
                Ok(())
            }),
        );
        sum
    }

    /// Acts on a judged batch. Its packets are counted even where a sink fails.
    pub(super) fn deliver(&mut self, batch: &Batch, counters: &Mutex<Counters>) -> Result<()> {
        let (received, dropped) = (batch.len() as u64, u64::from(batch.tally().dropped));
        self.route(batch);
        let mut lost = Losses::default();
        let sent = self.egresses.iter_mut().try_for_each(|egress| egress.send(batch, &mut lost));
        let mut answers = Vec::new();
        let sent = sent.and_then(|()| self.answer(batch).map(|counts| answers = counts));
        let sent = sent.and_then(|()| self.feed_taps(batch));
        match &sent {
            // A packet is lost once, though both a file port and a tap failed it.
            Ok(by_taps) if lost.total() + by_taps.total() <= received - dropped => lost += *by_taps,
            Ok(_) => {}
            Err(_) => lost = Losses::of(Loss::DiskFailed, received - dropped),
        }

        let mut counters = lock(counters);
        let (bytes, forwarded) = (batch.wire_bytes(), received - dropped - lost.total());
        *counters.port(batch.origin.port) +=
            PortCounters { received, bytes, forwarded, dropped, lost, ..Default::default() };
        counters.add_tally(batch.tally());
        counters.filters.iter_mut().zip(answers).for_each(|(filter, answers)| filter.answers += answers);
        for (sum, egress) in counters.ports.iter_mut().zip(&mut self.egresses) {
            *sum += std::mem::take(&mut egress.counted);
            egress.picks.clear();
            egress.is_copy.clear();
        }
        self.count_late_losses(&mut counters);
        sent.map(drop)
    }

    fn count_late_losses(&mut self, counters: &mut Counters) {
        for (port, egress) in (0..).zip(&mut self.egresses) {
            egress.late_losses.drain(..).for_each(|late| counters.correct(port, late));
        }
    }

    fn route(&mut self, batch: &Batch) {
        let to = self.to.get(usize::from(batch.origin.port)).copied().flatten();
        if to.is_none() && batch.tally().rerouted == 0 {
            return;
        }
        for (index, outcome) in (0..).zip(batch.outcomes()) {
            let mut pick = |port: usize, is_copy| {
                let port = member_of(&self.egresses, port, outcome);
                if let Some(egress) = self.egresses.get_mut(port) {
                    egress.picks.push(index);
                    egress.is_copy.push(is_copy);
                }
            };
            match (outcome.fate, to) {
                (Outcome::STEER, _) => pick(outcome.port.into(), false),
                (Outcome::FORWARD, Some(to)) => pick(to.into(), false),
                _ => {}
            }
            let mut copies = outcome.copies;
            while copies != 0 {
                pick(copies.trailing_zeros() as usize, true);
                copies &= copies - 1;
            }
        }
    }

    fn feed_taps(&mut self, batch: &Batch) -> Result<Losses> {
        let mut lost = Losses::default();
        for (tap, sink) in self.taps.iter().filter(|(tap, _)| *tap != Tap::Answers) {
            self.picks.clear();
            if *tap != Tap::Batches {
                let wanted = |outcome: &Outcome| (outcome.fate == Outcome::DROP) == (*tap == Tap::Dropped);
                self.picks
                    .extend((0..).zip(batch.outcomes()).filter(|(_, outcome)| wanted(outcome)).map(|(index, _)| index));
            }
            lost += lock(sink).send(batch, &self.picks)?;
        }
        Ok(lost)
    }

    fn sinks(&self) -> impl Iterator<Item = &SharedSink> {
        self.egresses.iter().filter_map(|egress| egress.sink.as_ref()).chain(self.taps.iter().map(|(_, sink)| sink))
    }

    pub fn name_ports(&mut self, names: &[String]) {
        self.sinks().for_each(|sink| lock(sink).name_ports(names));
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        // Another thread may be in the middle of a batch on a sink that this one has not used.
        let used = self.egresses.iter_mut().filter_map(|egress| {
            let needs_flush = std::mem::take(&mut egress.needs_flush);
            egress.sink.as_ref().filter(|_| needs_flush)
        });
        used.chain(self.taps.iter().map(|(_, sink)| sink)).try_for_each(|sink| lock(sink).flush())
    }

    /// Finishes every sink, even after one fails.
    pub(super) fn finish(&mut self, counters: &Mutex<Counters>) -> Result<()> {
        let results: Vec<Result<()>> = self.sinks().map(|sink| lock(sink).finish()).collect();
        for egress in &mut self.egresses {
            egress.late_losses.extend(egress.sink.iter().flat_map(|sink| lock(sink).late_losses()));
        }
        self.count_late_losses(&mut lock(counters));
        results.into_iter().collect()
    }
}

/// The port itself, unless it is a group.
fn member_of(egresses: &[Egress], port: usize, outcome: &Outcome) -> usize {
    let members = egresses.get(port).map_or(&[][..], |egress| &egress.members);
    members.get((usize::from(outcome.balance_hash) * members.len()) >> u16::BITS).map_or(port, |&member| member.into())
}

impl Egress {
    /// Returns whether it has left.
    fn send_answer(&mut self, outbox: &Batch, pick: u32) -> Result<bool> {
        self.choose_sink();
        self.needs_flush = true;
        let lost = self.sink.as_deref().map(|sink| lock(sink).send(outbox, &[pick])).transpose()?;
        Ok(lost.is_none_or(|lost| lost.total() == 0))
    }

    /// The first thread to send keeps the original sink. Each later one opens a twin when it first needs it.
    fn choose_sink(&mut self) {
        if self.is_claimed.take().is_some_and(|is_claimed| is_claimed.swap(true, Ordering::Relaxed))
            && let Some(twin) = self.sink.as_ref().and_then(|sink| lock(sink).twin())
        {
            self.sink = Some(Arc::new(Mutex::new(twin)));
        }
    }

    /// Sends forwarded packets and copies in their order, in runs of one kind so that losses can be told apart.
    fn send(&mut self, batch: &Batch, lost: &mut Losses) -> Result<()> {
        if self.picks.is_empty() {
            return Ok(());
        }
        self.choose_sink();
        self.needs_flush = true;
        let mut rest = self.picks.as_slice();
        for kinds in self.is_copy.chunk_by(|first, second| first == second) {
            let run;
            (run, rest) = rest.split_at(kinds.len());
            let mut losses = Losses::default();
            if let Some(mut sink) = self.sink.as_deref().map(lock) {
                losses = if kinds[0] { sink.send_copies(batch, run)? } else { sink.send(batch, run)? };
                self.late_losses.append(&mut sink.late_losses());
            }
            let delivered = run.len() as u64 - losses.total();
            if kinds[0] {
                self.counted.copies += delivered;
                self.counted.copies_lost += losses;
            } else {
                self.counted.sent += delivered;
                *lost += losses;
            }
        }
        Ok(())
    }
}
