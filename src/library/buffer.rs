//! Buffers that the caller owns. One lies on the device while the running chain uses it, and on the host otherwise.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{self, Range, RangeBounds};

use bytemuck::Pod;

use super::chain::Running;
use crate::error::{Error, Result};
use crate::filter::Bound;

/// Elements that filters take as a `global T *` or a `global const T *`, and that last across batches and chains.
///
/// [`Processor::allocate`](super::Processor::allocate) makes one, and that processor reads and writes it. Clones are
/// the same buffer, which is freed once no clone and no filter has it.
#[derive(Clone)]
pub struct Buffer<T> {
    pub(super) value: crate::filter::BoundValue,
    element: PhantomData<fn() -> T>,
}

impl<T> Buffer<T> {
    /// Its number of elements.
    #[expect(clippy::len_without_is_empty, reason = "no buffer is empty")]
    pub fn len(&self) -> usize {
        shape(&self.value).0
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

/// The number of elements and the size of one, or zeroes for a value that is no buffer.
pub(super) fn shape(value: &Bound) -> (usize, usize) {
    if let Bound::Buffer { elements, element_size, .. } = value { (*elements as usize, *element_size) } else { (0, 0) }
}

struct Stored {
    value: crate::filter::BoundValue,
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
        let value =
            crate::filter::BoundValue::new(Bound::Buffer { initial: Vec::new(), elements: len as u64, element_size });
        self.0.push(Stored { value: value.clone(), host: Some(vec![0; len * element_size]) });
        Ok(Buffer { value, element: PhantomData })
    }

    pub fn position(&self, value: &crate::filter::BoundValue) -> Result<usize> {
        let found = self.0.iter().position(|stored| stored.value == *value);
        found.ok_or_else(|| Error::invalid("the buffer is another processor's; allocate one from this"))
    }

    /// Where some elements are in the store, and in bytes.
    fn locate(
        &self,
        value: &crate::filter::BoundValue,
        Range { start, end }: Range<usize>,
    ) -> Result<(usize, Range<usize>)> {
        let (len, size) = shape(value);
        if start > end || end > len {
            return Err(Error::invalid(format!(
                "{start}..{end} is outside the buffer; stay within its {len} elements"
            )));
        }
        Ok((self.position(value)?, start * size..end * size))
    }

    pub fn read(
        &self,
        value: &crate::filter::BoundValue,
        elements: Range<usize>,
        running: Option<&Running>,
    ) -> Result<Vec<u8>> {
        let (index, bytes) = self.locate(value, elements.clone())?;
        match &self.0[index].host {
            Some(host) => Ok(host[bytes].to_vec()),
            None => Running::reach(running, value, |contents, slot| contents.read_elements(slot, elements)),
        }
    }

    pub fn write(
        &mut self,
        value: &crate::filter::BoundValue,
        first: usize,
        bytes: &[u8],
        running: Option<&Running>,
    ) -> Result<()> {
        let (index, part) = self.locate(value, first..first.saturating_add(bytes.len() / shape(value).1))?;
        let Some(host) = &mut self.0[index].host else {
            return Running::reach(running, value, |contents, slot| contents.write(slot, first, bytes));
        };
        host[part].copy_from_slice(bytes);
        Ok(())
    }

    pub fn clear(&mut self, value: &crate::filter::BoundValue, running: Option<&Running>) -> Result<()> {
        let index = self.position(value)?;
        let Some(host) = &mut self.0[index].host else {
            return Running::reach(running, value, |contents, slot| contents.clear(slot));
        };
        host.fill(0);
        Ok(())
    }

    /// Brings each buffer to the new chain, or to the host if that does not use it. `is_shared` says whether the two
    /// chains have the same device buffers for the same values.
    pub fn hand_over(&mut self, old: Option<&Running>, new: &Running, is_shared: bool) -> Result<()> {
        for Stored { value, host } in &mut self.0 {
            let is_used = new.slot_of(value).is_some();
            if host.is_none() && !(is_used && is_shared) {
                *host = Some(Running::reach(old, value, |contents, slot| contents.read(slot))?);
            }
            if let Some(bytes) = host.as_ref().filter(|_| is_used) {
                Running::reach(Some(new), value, |contents, slot| contents.write(slot, 0, bytes))?;
            }
        }
        self.0.iter_mut().filter(|stored| new.slot_of(&stored.value).is_some()).for_each(|stored| stored.host = None);
        Ok(())
    }
}
