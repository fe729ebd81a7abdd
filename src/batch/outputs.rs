//! What filters put out for a batch, beside their verdicts.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One output of a chain.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutputLabel {
    /// The indices of the filter and of its parameter.
    pub filter: usize,
    pub parameter: usize,
    /// Bytes for each packet, or else for the batch.
    pub size: usize,
    pub is_per_packet: bool,
}

impl OutputLabel {
    /// Where each output lies when they follow each other, for a batch of this many packets.
    pub fn lay_out(labels: &[Self], packets: usize) -> impl Iterator<Item = (&Self, Range<usize>)> {
        labels.iter().scan(0, move |end, label| {
            let start = *end;
            *end += label.size * if label.is_per_packet { packets } else { packets.min(1) };
            Some((label, start..*end))
        })
    }

    pub fn total(labels: &[Self], packets: usize) -> usize {
        Self::lay_out(labels, packets).last().map_or(0, |(_, part)| part.end)
    }
}

#[derive(Default)]
pub(super) struct Outputs {
    labels: Option<Arc<[OutputLabel]>>,
    bytes: Vec<u8>,
}

impl Outputs {
    pub fn clear(&mut self) {
        self.labels = None;
    }

    pub fn each(&self, packets: usize) -> impl Iterator<Item = (&OutputLabel, &[u8])> {
        OutputLabel::lay_out(self.labels.as_deref().unwrap_or_default(), packets)
            .map(|(label, part)| (label, &self.bytes[part]))
    }

    pub fn make(&mut self, labels: &Arc<[OutputLabel]>, most_packets: usize) -> &mut [u8] {
        let most = OutputLabel::total(labels, most_packets);
        if self.bytes.len() < most {
            self.bytes = vec![0; most];
        }
        self.labels = Some(Arc::clone(labels));
        &mut self.bytes
    }

    /// Takes the `chosen` packets' elements from a copy that the same chain has judged, or all if there are none yet.
    pub fn merge(&mut self, copy: &Self, packets: usize, chosen: impl Iterator<Item = usize> + Clone) {
        let Some(labels) = &copy.labels else { return };
        if self.labels.is_none() {
            let len = OutputLabel::total(labels, packets);
            return self.make(labels, packets)[..len].copy_from_slice(&copy.bytes[..len]);
        }
        for (label, part) in OutputLabel::lay_out(labels, packets).filter(|(label, _)| label.is_per_packet) {
            for start in chosen.clone().map(|index| part.start + index * label.size) {
                self.bytes[start..][..label.size].copy_from_slice(&copy.bytes[start..][..label.size]);
            }
        }
    }
}
