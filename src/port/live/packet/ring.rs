//! A TPACKET_V2 ring: slots shared with the kernel, each owned by the side that its status word names.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;

use serde::{Deserialize, Serialize};

use super::socket::Socket;

/// What a slot holds beside a full untagged frame: the kernel's headers, the offload header and two VLAN tags.
const SLOT_OVERHEAD: usize = 128;
const CACHE_LINE: usize = 64;
/// A multiple of every page size.
const SMALLEST_BLOCK: usize = 64 << 10;
const LARGEST_RING: usize = 32 << 20;

const STATUS_LEN: usize = size_of::<u32>();
const TP_STATUS_TX_BUSY: u32 = libc::TP_STATUS_SEND_REQUEST | libc::TP_STATUS_SENDING | libc::TP_STATUS_WRONG_FORMAT;

/// A `tpacket2_hdr` after its status word.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, Pod, Zeroable)]
pub struct SlotHeader {
    pub len: u32,
    pub snaplen: u32,
    /// Where the frame starts, counted from the status word.
    pub mac: u16,
    pub net: u16,
    pub sec: u32,
    pub nsec: u32,
    pub vlan_tci: u16,
    pub vlan_tpid: u16,
    pub padding: [u8; 4],
}

const _: () = assert!(STATUS_LEN + size_of::<SlotHeader>() == size_of::<libc::tpacket2_hdr>());

impl SlotHeader {
    /// Where the frame starts in [`Slot::body`].
    pub fn frame_offset(&self) -> usize {
        usize::from(self.mac).saturating_sub(size_of::<libc::tpacket2_hdr>())
    }
}

/// A slot that is ours for now.
pub struct Slot<'a> {
    pub status: u32,
    pub header: &'a mut SlotHeader,
    pub body: &'a mut [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Receive,
    Transmit,
}

/// How a ring is cut into blocks, and those into slots.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Geometry {
    slot_len: usize,
    block_len: usize,
    blocks: usize,
}

impl Geometry {
    fn new(frame_len: usize, slots: usize) -> Self {
        // Some virtual interfaces allow any MTU. Frames past 64 KiB can take the super-frames' path.
        let slot_len = (frame_len.min(1 << 16) + SLOT_OVERHEAD).next_multiple_of(CACHE_LINE);
        // No slot straddles two blocks, so eight or more to a block keeps the waste small.
        let block_len = (slot_len * 8).next_power_of_two().max(SMALLEST_BLOCK);
        let blocks = slots.div_ceil(block_len / slot_len).min(LARGEST_RING / block_len);
        Self { slot_len, block_len, blocks }
    }

    fn slots(&self) -> usize {
        self.blocks * (self.block_len / self.slot_len)
    }

    /// The offset of the slot after the one at `offset`.
    fn after(&self, offset: usize) -> usize {
        let block_end = (offset | (self.block_len - 1)) + 1;
        match offset + self.slot_len {
            next if next + self.slot_len <= block_end => next,
            _ if block_end == self.blocks * self.block_len => 0,
            _ => block_end,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Position {
    geometry: Geometry,
    offset: usize,
}

/// A mapped ring, and our place in it.
pub struct Ring {
    memory: MmapRaw,
    geometry: Geometry,
    direction: Direction,
    offset: usize,
}

impl Ring {
    /// Gives the socket a ring of about `slots` slots, each with room for an untagged frame of `frame_len` bytes.
    pub fn map(socket: &Socket, direction: Direction, frame_len: usize, slots: usize) -> nix::Result<Self> {
        let geometry = Geometry::new(frame_len, slots);
        let request = libc::tpacket_req {
            tp_block_size: geometry.block_len as u32,
            tp_block_nr: geometry.blocks as u32,
            tp_frame_size: geometry.slot_len as u32,
            tp_frame_nr: geometry.slots() as u32,
        };
        let option = if direction == Direction::Receive { libc::PACKET_RX_RING } else { libc::PACKET_TX_RING };
        socket.set_option(libc::PACKET_VERSION, libc::tpacket_versions::TPACKET_V2 as libc::c_int)?;
        socket.set_option(option, request)?;
        Self::map_at(socket, direction, Position { geometry, offset: 0 })
    }

    /// The ring that the socket has already.
    pub fn map_at(socket: &Socket, direction: Direction, Position { geometry, offset }: Position) -> nix::Result<Self> {
        let memory = MmapOptions::new()
            .len(geometry.blocks * geometry.block_len)
            .map_raw(socket.as_fd().as_raw_fd())
            .map_err(|error| Errno::try_from(error).unwrap_or(Errno::ENOMEM))?;
        Ok(Self { memory, geometry, direction, offset })
    }

    pub fn position(&self) -> Position {
        Position { geometry: self.geometry, offset: self.offset }
    }

    pub fn slots(&self) -> usize {
        self.geometry.slots()
    }

    /// The current slot's status word.
    pub fn status(&self) -> u32 {
        self.status_word().load(Ordering::Acquire)
    }

    /// Writes the current slot's status word, which may hand the slot to the kernel.
    pub fn set_status(&mut self, status: u32) {
        self.status_word().store(status, Ordering::Release);
    }

    /// Whether the kernel is done with the current slot.
    pub fn is_ours(&self) -> bool {
        match self.direction {
            Direction::Receive => self.status() & libc::TP_STATUS_USER != 0,
            Direction::Transmit => self.status() & TP_STATUS_TX_BUSY == 0,
        }
    }

    /// The current slot, unless it is the kernel's.
    pub fn slot(&mut self) -> Option<Slot<'_>> {
        if !self.is_ours() {
            return None;
        }
        let (start, len) = (self.offset + STATUS_LEN, self.geometry.slot_len - STATUS_LEN);
        // SAFETY: the slot lies within the mapping. The kernel leaves it alone until `set_status`,
        // which cannot be called while this borrow lasts.
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr().add(start), len) };
        let (header, body) = bytes.split_at_mut(size_of::<SlotHeader>());
        Some(Slot { status: self.status(), header: bytemuck::from_bytes_mut(header), body })
    }

    pub fn advance(&mut self) {
        self.offset = self.geometry.after(self.offset);
    }

    fn status_word(&self) -> &AtomicU32 {
        // SAFETY: `offset` is the aligned start of a slot in the mapping, and both sides only ever
        // read or write this word whole.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(self.offset).cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_walk_visits_the_slots_where_the_kernel_puts_them() {
        for frame_len in [82, 590, 1294, 1514, 1920, 9014, 65_550, i32::MAX as usize] {
            let geometry = Geometry::new(frame_len, 4096);
            let Geometry { slot_len, block_len, blocks } = geometry;
            assert_eq!(slot_len % libc::TPACKET_ALIGNMENT, 0);
            assert!(geometry.slots() >= 256 && blocks * block_len <= LARGEST_RING, "{geometry:?}");
            let per_block = block_len / slot_len;
            let mut offset = 0;
            for slot in 0..geometry.slots() {
                assert_eq!(offset, slot / per_block * block_len + slot % per_block * slot_len, "{geometry:?}");
                offset = geometry.after(offset);
            }
            assert_eq!(offset, 0);
        }
    }
}
