//! Buffers that the caller owns. One lies on the device while the running chain uses it, and on the host otherwise.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{self, Range, RangeBounds};

use bytemuck::Pod;

use crate::engine::{Buffers, Pipeline};
use crate::error::{Error, Result};
use crate::filter::{Bound, BoundValue, Slot};

/// Elements that filters take as a `global T *` or a `global const T *`, and that last across batches and chains.
///
/// [`Processor::allocate`](super::Processor::allocate) makes one, and that processor reads and writes it. Clones are
/// the same buffer, which is freed once no clone and no filter has it.
#[derive(Clone)]
pub struct Buffer<T> {
    pub(super) value: BoundValue,
    element: PhantomData<fn() -> T>,
}

impl<T> Buffer<T> {
    /// Its number of elements.
    #[expect(clippy::len_without_is_empty, reason = "no buffer is empty")]
    pub fn len(&self) -> usize {
        self.value.shape().0
    }

    pub(super) fn range(&self, elements: impl RangeBounds<usize>) -> Range<usize> {
        let start = match elements.start_bound() {
            ops::Bound::Included(&first) => first,
            ops::Bound::Excluded(before) => before.saturating_add(1),
            ops::Bound::Unbounded => 0,
        };
        let end = match elements.end_bound() {
            ops::Bound::Included(last) => last.saturating_add(1),
            ops::Bound::Excluded(&end) => end,
            ops::Bound::Unbounded => self.len(),
        };
        start..end
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).finish()
    }
}

struct Stored {
    value: BoundValue,
    /// `None` while the device has the contents.
    host: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Store(Vec<Stored>);

impl Store {
    /// `largest` is the device's limit, in bytes.
    pub fn allocate<T: Pod>(&mut self, len: usize, largest: u64) -> Result<Buffer<T>> {
        let element_size = size_of::<T>();
        let most = (largest / element_size.max(1) as u64).min(u32::MAX.into());
        if element_size == 0 || !(1..=most).contains(&(len as u64)) {
            return Err(Error::invalid(format!(
                "cannot allocate {len} elements of {element_size} bytes; use 1 to {most}"
            )));
        }
        self.0.retain(|stored| stored.value.has_clones());
        let value = BoundValue::new(Bound::Buffer { initial: Vec::new(), elements: len as u64, element_size });
        self.0.push(Stored { value: value.clone(), host: Some(vec![0; len * element_size]) });
        Ok(Buffer { value, element: PhantomData })
    }

    pub fn position(&self, value: &BoundValue) -> Result<usize> {
        let found = self.0.iter().position(|stored| stored.value == *value);
        found.ok_or_else(|| Error::invalid("the buffer is another processor's; allocate one from this"))
    }

    /// Where some elements are in the store, and in bytes.
    fn locate(&self, value: &BoundValue, Range { start, end }: Range<usize>) -> Result<(usize, Range<usize>)> {
        let (len, size) = value.shape();
        if start > end || end > len {
            return Err(Error::invalid(format!(
                "{start}..{end} is outside the buffer; stay within its {len} elements"
            )));
        }
        Ok((self.position(value)?, start * size..end * size))
    }

    pub fn read(&self, value: &BoundValue, elements: Range<usize>, running: Option<&Pipeline>) -> Result<Vec<u8>> {
        let (index, bytes) = self.locate(value, elements.clone())?;
        match &self.0[index].host {
            Some(host) => Ok(host[bytes].to_vec()),
            None => on_device(running, value, |buffers, slot| buffers.read_elements(slot, elements)),
        }
    }

    pub fn write(&mut self, value: &BoundValue, first: usize, bytes: &[u8], running: Option<&Pipeline>) -> Result<()> {
        let (index, part) = self.locate(value, first..first.saturating_add(bytes.len() / value.shape().1))?;
        let Some(host) = &mut self.0[index].host else {
            return on_device(running, value, |buffers, slot| buffers.write(slot, first, bytes));
        };
        host[part].copy_from_slice(bytes);
        Ok(())
    }

    pub fn clear(&mut self, value: &BoundValue, running: Option<&Pipeline>) -> Result<()> {
        let index = self.position(value)?;
        let Some(host) = &mut self.0[index].host else {
            return on_device(running, value, |buffers, slot| buffers.clear(slot));
        };
        host.fill(0);
        Ok(())
    }

    /// Brings to the host each buffer that the next chain will not find on the device.
    pub fn fetch(&mut self, old: &Pipeline, is_kept: impl Fn(&BoundValue) -> bool) -> Result<()> {
        for Stored { value, host } in
            self.0.iter_mut().filter(|stored| stored.host.is_none() && !is_kept(&stored.value))
        {
            *host = Some(on_device(Some(old), value, Buffers::read)?);
        }
        Ok(())
    }

    /// Brings to the device each buffer that its chain uses.
    pub fn send(&mut self, new: &Pipeline) -> Result<()> {
        for Stored { value, host } in self.0.iter_mut().filter(|stored| new.plan().slot_of(&stored.value).is_some()) {
            host.iter()
                .try_for_each(|bytes| on_device(Some(new), value, |buffers, slot| buffers.write(slot, 0, bytes)))?;
            *host = None;
        }
        Ok(())
    }
}

fn on_device<T>(
    pipeline: Option<&Pipeline>,
    value: &BoundValue,
    work: impl FnOnce(&Buffers, Slot) -> Result<T>,
) -> Result<T> {
    let found = pipeline.and_then(|pipeline| Some((pipeline, pipeline.plan().slot_of(value)?)));
    let (pipeline, slot) =
        found.ok_or_else(|| Error::failed("a buffer is not on the device; please report this bug"))?;
    pipeline.with_buffers(|buffers| work(buffers, slot))
}
