//! The buffers that a chain needs on a device: inputs, tables, state and hit counts.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::target::Target;
use crate::batch::Anchor;
use crate::error::Result;
use crate::filter::{ADDITIONS_BYTES, Binding, Bound, BoundTable, BoundValue, Link, MOST_ADDITIONS};
use crate::process::lock;

/// Bytes before a buffer's first element, enough for any alignment. The last eight are what `LEN` reads,
/// and the eight before them say where a table has its additions.
pub const PREAMBLE: usize = 128;

/// A chain takes over each buffer that the chain before it has under the same id, unless each lane has its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BufferId {
    /// With the id of the value that it holds.
    Value(u64),
    /// A 64-bit count for each entry of the table with this id.
    Hits(u64),
    /// A value that lasts for one batch.
    Transient(u64),
    Private(usize),
}

impl BufferId {
    pub fn is_handed_on(self) -> bool {
        matches!(self, Self::Value(_) | Self::Hits(_))
    }
}

/// A buffer as it starts: zeroes, but for `contents`.
pub struct Buffer<'a> {
    pub id: BufferId,
    pub size: usize,
    /// Each with its offset.
    pub contents: Vec<(usize, Cow<'a, [u8]>)>,
    /// Memory that the device is to use for it as it is.
    pub home: Option<Anchor>,
}

impl Buffer<'_> {
    fn make_room_for(&mut self, table: &BoundTable) {
        let start = additions_start(table.table.image.len());
        self.size = start + ADDITIONS_BYTES;
        self.contents
            .push((PREAMBLE - 2 * size_of::<u64>(), ((start - PREAMBLE) as u64).to_le_bytes().to_vec().into()));
        self.contents.push((start, lock(&table.additions).image.clone().into()));
    }
}

/// In the buffer of a table of so many bytes.
pub fn additions_start(table_bytes: usize) -> usize {
    (PREAMBLE + table_bytes).next_multiple_of(PREAMBLE)
}

/// The elements of a buffer that has a preamble.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Elements {
    pub buffer: BufferId,
    pub count: usize,
    /// Of one.
    pub size: usize,
}

impl Elements {
    /// Where some of them lie in the buffer.
    pub fn bytes(&self, elements: Range<usize>) -> Range<usize> {
        PREAMBLE + elements.start * self.size..PREAMBLE + elements.end * self.size
    }
}

/// One filter's buffers.
#[derive(Clone, Default)]
pub struct FilterBuffers {
    /// By parameter.
    pub parameters: Vec<Option<Elements>>,
    /// For the table that it declares `RULES`.
    pub hits: Option<Elements>,
    /// That table, or its signatures.
    pub rules: Option<BoundValue>,
}

/// A chain's buffers so far, each once.
pub struct BufferList<'a> {
    pub target: Target,
    pub buffers: Vec<Buffer<'a>>,
}

impl<'a> BufferList<'a> {
    pub fn add_filter(&mut self, link: &Link, binding: &'a Binding) -> Result<FilterBuffers> {
        let (mut ours, packets) = (FilterBuffers::default(), self.target.capacity.packets as u64);
        let is_live = self.target.is_live;
        for (index, (value, parameter)) in binding.values.iter().zip(&link.definition.parameters).enumerate() {
            let mut add =
                |id, initial: &'a [u8], count, size| self.add(id, link, &parameter.name, initial.into(), count, size);
            let id = if parameter.is_transient() { BufferId::Transient(value.id) } else { BufferId::Value(value.id) };
            ours.parameters.push(match &**value {
                Bound::Scalar(_) | Bound::Local { .. } => None,
                Bound::Buffer { initial, elements, element_size } => Some(add(id, initial, *elements, *element_size)?),
                Bound::Scratch { element_size } => Some(add(id, &[], packets, *element_size)?),
                Bound::Signatures(bound) => {
                    ours.rules = Some(value.clone());
                    Some(add(id, &bound.image, bound.image.len() as u64, 1)?)
                }
                Bound::Table(bound) => {
                    let (image, mut rules) = (&bound.table.image, bound.table.lines.len());
                    rules += if is_live { MOST_ADDITIONS } else { 0 };
                    if link.definition.rules == Some(index) {
                        ours.hits = Some(add(BufferId::Hits(value.id), &[], rules as u64, size_of::<u64>())?);
                        ours.rules = Some(value.clone());
                    }
                    let elements = add(id, image, image.len() as u64, 1)?;
                    self.buffers.last_mut().filter(|_| is_live).into_iter().for_each(|it| it.make_room_for(bound));
                    Some(elements)
                }
            });
        }
        Ok(ours)
    }

    /// Adds a buffer with a preamble. `link` and `name` get the blame if it is too large.
    pub fn add(
        &mut self,
        id: BufferId,
        link: &Link,
        name: &str,
        initial: Cow<'a, [u8]>,
        count: u64,
        size: usize,
    ) -> Result<Elements> {
        let largest = self.target.largest_buffer.saturating_sub(2 * PREAMBLE as u64);
        if count.saturating_mul(size as u64) > largest || count > u32::MAX.into() {
            let most = (largest / size.max(1) as u64).min(u32::MAX.into());
            let complaint = format!("{name}: {count} elements are too many for this device; use at most {most}");
            return Err(link.settings.place.invalid(complaint));
        }
        if self.buffers.iter().all(|other| other.id != id) {
            let contents =
                vec![(PREAMBLE - size_of::<u64>(), count.to_le_bytes().to_vec().into()), (PREAMBLE, initial)];
            self.buffers.push(Buffer { id, size: PREAMBLE + count as usize * size, contents, home: None });
        }
        Ok(Elements { buffer: id, count: count as usize, size })
    }

    /// Adds a buffer with no preamble.
    pub fn add_private(&mut self, size: usize, initial: &'a [u8]) -> BufferId {
        let id = self.private_id();
        self.buffers.push(Buffer { id, size, contents: vec![(0, initial.into())], home: None });
        id
    }

    /// For the next buffer.
    pub fn private_id(&self) -> BufferId {
        BufferId::Private(self.buffers.len())
    }
}
