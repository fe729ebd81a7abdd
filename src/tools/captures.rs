//! Reads a capture's packets in the calling thread, with no pipeline.

use crate::batch::{Batch, Capacity, Descriptor, Pool};
use crate::engine::NO_PORT;
use crate::error::Result;
use crate::port::Stop;
use crate::port::file::{CaptureSource, Inputs, MAX_RECORD};

const CAPACITY: Capacity = Capacity { bytes: 2 * MAX_RECORD, packets: 1 << 14 };

/// Hands `visit` each packet up to the one numbered `last`, with its number from 1. Returns how many there were.
pub fn read_packets(
    inputs: Inputs,
    last: u64,
    mut visit: impl FnMut(u64, Descriptor, &[u8]) -> Result<()>,
) -> Result<u64> {
    let (mut read, mut visited) = (0, Ok(()));
    let ended =
        CaptureSource::new(inputs, NO_PORT, 1).visit(Pool::new(1, CAPACITY)?, &Stop::default(), |batch: &Batch| {
            visited = batch.descriptors().iter().zip(read..last).try_for_each(|(packet, before)| {
                read = before + 1;
                visit(read, *packet, batch.packet(packet))
            });
            read < last && visited.is_ok()
        });
    // Damage past the last packet wanted does not matter.
    visited.and(if read == last { Ok(last) } else { ended.map(|()| read) })
}
