//! Filters' arguments on the device: scalars, inputs, tables, state and hit counts.

use std::sync::Arc;

use super::cl::{Buffer, Kernel, Queue};
use super::devices::Engine;
use super::flows::FlowBuffers;
use crate::batch::Capacity;
use crate::error::Result;
use crate::filter::{Binding, Bound, Link};

/// Bytes before a buffer's first element, enough for any alignment. The last eight are what `LEN` reads.
pub const PREAMBLE: usize = 128;

/// The size of a `pks_ballot` in `batch.h`.
const BALLOT: usize = 16;

/// A buffer that a filter's parameter points into.
pub struct UserBuffer {
    pub(super) buffer: Buffer,
    pub size: usize,
    pub element_size: usize,
}

impl UserBuffer {
    pub fn read(&self, queue: &Queue, bytes: std::ops::Range<usize>) -> Result<Vec<u8>> {
        let mut read = vec![0; bytes.len()];
        queue.read(&self.buffer, PREAMBLE + bytes.start, &mut read)?;
        Ok(read)
    }

    pub fn write(&self, queue: &Queue, offset: usize, bytes: &[u8]) -> Result<()> {
        queue.write(&self.buffer, PREAMBLE + offset, bytes)
    }

    pub fn clear(&self, queue: &Queue) -> Result<()> {
        queue.clear(&self.buffer, PREAMBLE, self.size)
    }
}

/// What is on a device for one value.
#[derive(Clone)]
struct Upload {
    of: u64,
    buffer: Arc<UserBuffer>,
    rules: Option<Rules>,
}

/// The buffers on one device, by the identity of the values that they were made from.
#[derive(Clone, Default)]
pub struct Uploads {
    values: Vec<Upload>,
    pub(super) flows: FlowBuffers,
}

impl Uploads {
    fn find(&self, value: &crate::filter::BoundValue) -> Option<Upload> {
        self.values.iter().find(|upload| upload.of == value.id).cloned()
    }
}

/// The entries of the table that a filter declares `RULES`.
#[derive(Clone)]
pub struct Rules {
    /// A 64-bit count for each.
    pub hits: Arc<UserBuffer>,
    /// Each one's line in its list.
    pub lines: Arc<[u32]>,
}

enum Argument {
    Scalar(Vec<u8>),
    Buffer(Arc<UserBuffer>),
    /// This many bytes for each work-group.
    Local(usize),
}

/// Everything that one filter's kernels take beside the batch.
pub struct Arguments {
    values: Vec<Argument>,
    pub rules: Option<Rules>,
    /// For a raw kernel: which packets it sees, and its verdicts.
    ballots: Option<Arc<UserBuffer>>,
}

/// Puts values on a device, unless they are there already.
pub struct Uploader<'a> {
    pub engine: &'a Engine,
    pub queue: &'a Queue,
    pub capacity: Capacity,
    /// Those of the chain that this one replaces.
    pub earlier: &'a Uploads,
    pub done: Uploads,
}

impl Uploader<'_> {
    pub fn load(&mut self, link: &Link, binding: &Binding) -> Result<Arguments> {
        let packets = self.capacity.packets as u64;
        let ballots = link.definition.raw.as_ref().map(|_| self.create(link, "verdicts", &[], packets, BALLOT));
        let mut arguments = Arguments { values: Vec::new(), rules: None, ballots: ballots.transpose()? };
        for (index, (value, parameter)) in binding.values.iter().zip(&link.definition.parameters).enumerate() {
            let create = |initial: &[u8], elements, size| self.create(link, &parameter.name, initial, elements, size);
            let fresh = |buffer, rules| Upload { of: value.id, buffer, rules };
            let upload = match (&**value, self.done.find(value).or_else(|| self.earlier.find(value))) {
                (Bound::Scalar(bytes), _) => {
                    arguments.values.push(Argument::Scalar(bytes.clone()));
                    continue;
                }
                (Bound::Local { bytes }, _) => {
                    arguments.values.push(Argument::Local(*bytes));
                    continue;
                }
                (_, Some(upload)) if upload.rules.is_some() == (link.definition.rules == Some(index)) => upload,
                (Bound::Buffer { initial, elements, element_size }, _) => {
                    fresh(create(initial, *elements, *element_size)?, None)
                }
                (Bound::Scratch { element_size }, _) => fresh(create(&[], packets, *element_size)?, None),
                (Bound::Table(bound), _) => {
                    let (image, lines) = (&bound.table.image, bound.table.lines.as_slice());
                    let hits = (link.definition.rules == Some(index)).then(|| create(&[], lines.len() as u64, 8));
                    let rules = hits.transpose()?.map(|hits| Rules { hits, lines: lines.into() });
                    fresh(create(image, image.len() as u64, 1)?, rules)
                }
            };
            arguments.values.push(Argument::Buffer(Arc::clone(&upload.buffer)));
            arguments.rules = arguments.rules.or(upload.rules.clone());
            self.done.values.push(upload);
        }
        Ok(arguments)
    }

    pub(super) fn create(
        &self,
        link: &Link,
        name: &str,
        initial: &[u8],
        elements: u64,
        element_size: usize,
    ) -> Result<Arc<UserBuffer>> {
        let size = elements.saturating_mul(element_size as u64);
        let largest = self.engine.device.largest_buffer.saturating_sub(2 * PREAMBLE as u64);
        if size > largest || elements > u32::MAX.into() {
            let most = (largest / element_size.max(1) as u64).min(u32::MAX.into());
            let complaint = format!("{name}: {elements} elements are too many for this device; use at most {most}");
            return Err(link.settings.place.invalid(complaint));
        }
        let buffer = self.queue.zeroed(&self.engine.context, PREAMBLE + size as usize)?;
        self.queue.write(&buffer, PREAMBLE - size_of::<u64>(), &elements.to_le_bytes())?;
        self.queue.write(&buffer, PREAMBLE, initial)?;
        Ok(Arc::new(UserBuffer { buffer, size: size as usize, element_size }))
    }
}

impl Arguments {
    /// The buffer behind the parameter with this index.
    pub fn buffer(&self, parameter: usize) -> Option<&Arc<UserBuffer>> {
        match self.values.get(parameter)? {
            Argument::Buffer(buffer) => Some(buffer),
            Argument::Scalar(_) | Argument::Local(_) => None,
        }
    }

    /// Sets a kernel's arguments from `index` on, and returns the next free index.
    pub fn set(&self, kernel: &mut Kernel, mut index: u32) -> Result<u32> {
        for value in &self.values {
            match value {
                Argument::Scalar(bytes) => kernel.set_scalar(index, bytes)?,
                Argument::Local(bytes) => kernel.set_local(index, *bytes)?,
                Argument::Buffer(user) => kernel.set_buffer(index, &user.buffer)?,
            }
            index += 1;
        }
        for hidden in self.rules.iter().map(|rules| &rules.hits).chain(&self.ballots) {
            kernel.set_buffer(index, &hidden.buffer)?;
            index += 1;
        }
        Ok(index)
    }
}
