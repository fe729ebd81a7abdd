//! Filling a batch past the caches, with a small copy of the latest bytes for the walk to read.

use std::ops::Range;
use std::sync::Arc;

use super::mapping::{LINE, Mapping};

/// How much is copied before it is walked.
const PIECE: usize = 32 << 10;
/// The most that is kept of a record that is not yet whole. Longer ones are walked in the batch.
const MOST_KEPT: usize = 96 << 10;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

pub struct Mirror {
    mapping: Arc<Mapping>,
    /// Of the file. It starts where the batch does.
    part: Range<u64>,
    lines: Vec<Line>,
    /// What those hold of the batch's bytes.
    held: Range<usize>,
}

impl Mirror {
    pub fn new(mapping: Arc<Mapping>, part: Range<u64>) -> Option<Self> {
        let mirror = Self { mapping, part, lines: Vec::new(), held: 0..0 };
        mirror.mapping.bring_in(&mirror.part).then_some(mirror)
    }

    /// Goes on filling `batch` by a piece, and keeps what it has from `wanted` on. Returns how far the batch is filled.
    pub fn fill(&mut self, batch: &mut [u8], wanted: usize) -> usize {
        let end = self.held.end;
        let start = wanted.min(end) / LINE * LINE;
        let start = if start >= self.held.start && end - start <= MOST_KEPT { start } else { end };
        self.lines.resize(self.lines.len().max((end - start + PIECE) / LINE), Line([0; LINE]));
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.lines);
        bytes.copy_within(start - self.held.start..self.held.len(), 0);
        let (rest, room) = (self.part.start + end as u64..self.part.end, &mut bytes[end - start..][..PIECE]);
        self.held = start..end + self.mapping.copy(&rest, &mut batch[end..], room);
        self.held.end
    }

    /// The last of the batch's first `filled` bytes, as far as it has them.
    pub fn latest(&self, filled: usize) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..if self.held.end == filled { self.held.len() } else { 0 }]
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.mapping.let_go(&self.part);
    }
}
