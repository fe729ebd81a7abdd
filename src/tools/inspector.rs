//! Judges packets one at a time, and keeps all that the chain did with each.

use std::io::{Read, Seek};
use std::time::Duration;

use crate::batch::{Batch, Descriptor, FilterLabel, FilterTally, Outcome, OutputLabel};
use crate::config::Port;
use crate::engine::{Engine, Pipeline, Plan, Ports, Purpose};
use crate::error::{Error, Result};
use crate::filter::Slot;
use crate::port::memory::{Packets, add_packet};
use crate::process::with_stdout_on;

/// The most that is kept of what filters print for one packet.
const MOST_PRINTED: u64 = 64 << 10;

/// What happened to one packet.
pub struct Judged {
    pub outcome: Outcome,
    /// By filter.
    pub steps: Vec<Step>,
    /// As the chain left them.
    pub bytes: Vec<u8>,
    pub printed: String,
    /// What was fetched of each output.
    pub outputs: Vec<(Slot, Vec<u8>)>,
}

/// What one filter did with it.
pub struct Step {
    pub tally: FilterTally,
    pub rule: Option<u32>,
    /// That rule's, in its list.
    pub line: Option<u32>,
    /// The sids of the signatures that alerted on it.
    pub alerts: Vec<u32>,
    /// What became of the signature that is being explained.
    pub explanations: Vec<String>,
}

impl Judged {
    /// From a batch of one packet, whose tallies are therefore that packet's.
    fn of(batch: &Batch) -> Self {
        let step = |(filter, (label, &tally)): (usize, (&FilterLabel, _))| {
            let event = batch.events.iter().find(|event| usize::from(event.filter) == filter);
            let alerts =
                batch.findings.alerts.iter().filter(|it| it.packet.is_some() && usize::from(it.event.filter) == filter);
            let explanations = batch.findings.explanations.iter().filter(|(_, ours, _)| *ours == filter);
            Step {
                tally,
                rule: event.and_then(|event| event.rule()),
                line: event.and_then(|event| Some(label.origin(event)?.line)),
                alerts: alerts.map(|alert| alert.sid).collect(),
                explanations: explanations.map(|(.., text)| text.clone()).collect(),
            }
        };
        let output = |(label, bytes): (&OutputLabel, &[u8])| {
            (Slot { filter: label.filter, parameter: label.parameter }, bytes.to_vec())
        };
        Self {
            outcome: batch.outcomes()[0],
            steps: batch.filters.iter().zip(&batch.tally().filters).enumerate().map(step).collect(),
            bytes: batch.packet(&batch.descriptors()[0]).to_vec(),
            printed: String::new(),
            outputs: batch.outputs().map(output).collect(),
        }
    }

    /// "forward", "drop" or "to:PORT".
    pub fn verdict(&self, ports: &[Port]) -> String {
        match (self.outcome.fate, ports.get(usize::from(self.outcome.port))) {
            (Outcome::DROP, _) => "drop".to_owned(),
            (Outcome::STEER, Some(port)) => format!("to:{}", port.name),
            _ => "forward".to_owned(),
        }
    }

    pub fn copies(&self, ports: &[Port]) -> Vec<String> {
        let gets_one = |(index, _): &(usize, &Port)| self.outcome.copies >> index & 1 == 1;
        ports.iter().enumerate().filter(gets_one).map(|(_, port)| port.name.clone()).collect()
    }
}

/// A chain on a device, with state that starts afresh and lasts as long as this does.
pub struct Inspector(pub Pipeline);

impl Inspector {
    pub fn start(engine: &mut Engine, plan: Plan, link_types: Vec<u16>) -> Result<Self> {
        engine.start(plan, Purpose::Inspect, Ports { link_types, ..Ports::default() }).map(Self)
    }

    /// Lets the filters see packets, for the sake of their state.
    pub fn pass(&self, packets: &Packets, port: u8) -> Result<()> {
        self.run(packets, port, |_| {}).map(drop)
    }

    pub fn judge(&self, packet: (Descriptor, &[u8]), port: u8) -> Result<Judged> {
        let mut judged = None;
        let printed = self.run(&Packets::from_iter([packet]), port, |batch| judged = Some(Judged::of(batch)))?;
        Ok(Judged { printed, ..judged.ok_or_else(|| Error::failed("a packet got no verdict"))? })
    }

    pub fn read(&self, slot: Slot) -> Result<Vec<u8>> {
        self.0.with_buffers(|buffers| buffers.read(slot))
    }

    /// Returns what the filters printed.
    fn run(&self, packets: &Packets, port: u8, mut look: impl FnMut(&Batch)) -> Result<String> {
        let mut rest = packets.iter().peekable();
        let next = |_| {
            let mut batch = rest.peek().and_then(|_| self.0.pool().take(Duration::MAX))?;
            batch.origin.port = port;
            // An empty batch has room for any record.
            while rest.next_if(|packet| add_packet(&mut batch, packet)).is_some() {}
            Some(batch).filter(|batch| !batch.is_empty())
        };
        let cannot =
            |error| Error::failed(format!("cannot keep the filters' output: {error}; set TMPDIR to a writable folder"));
        let (mut file, mut printed) = (tempfile::tempfile().map_err(cannot)?, Vec::new());
        with_stdout_on(&file, || self.0.judge(next, |batch| batch.map(&mut look)))?;
        file.rewind().and_then(|()| file.take(MOST_PRINTED).read_to_end(&mut printed)).map_err(cannot)?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }
}
