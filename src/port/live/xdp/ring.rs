//! One of an AF_XDP socket's four rings: a queue shared with the kernel, which one side fills and the other empties.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;

use serde::{Deserialize, Serialize};

use super::socket::Socket;
use crate::port::live::sockets;

/// An `xdp_desc`: where a packet lies in the UMEM.
#[repr(C)]
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
pub struct Packet {
    pub address: u64,
    pub len: u32,
    pub options: u32,
}

impl Packet {
    /// The option of each piece of a packet but its last.
    pub const CONTINUES: u32 = 1;
}

/// An `xdp_ring_offset`: where a ring's parts lie in its mapping.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Offsets {
    producer: u64,
    consumer: u64,
    entries: u64,
    flags: u64,
}

/// In the order of `xdp_mmap_offsets`.
#[derive(Clone, Copy)]
pub enum Kind {
    Receive,
    Transmit,
    Fill,
    Completion,
}

impl Kind {
    fn option_and_place(self) -> (libc::c_int, u64) {
        match self {
            Self::Receive => (libc::XDP_RX_RING, libc::XDP_PGOFF_RX_RING as u64),
            Self::Transmit => (libc::XDP_TX_RING, libc::XDP_PGOFF_TX_RING as u64),
            Self::Fill => (libc::XDP_UMEM_FILL_RING, libc::XDP_UMEM_PGOFF_FILL_RING),
            Self::Completion => (libc::XDP_UMEM_COMPLETION_RING, libc::XDP_UMEM_PGOFF_COMPLETION_RING),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Position {
    len: u32,
    next: u32,
}

/// The mapping, which keeps its socket open. Each ring is used for either pushing or popping.
pub struct Ring<T> {
    memory: MmapRaw,
    offsets: Offsets,
    len: u32,
    /// Our own index, which the kernel sees once it is published.
    next: u32,
    entries: PhantomData<T>,
}

impl<T: Pod> Ring<T> {
    /// Gives an unbound socket a ring with room for at least `len` entries.
    pub fn map(socket: &Socket, kind: Kind, len: usize) -> nix::Result<Self> {
        let len = len.next_power_of_two() as u32;
        sockets::set_option(socket, libc::SOL_XDP, kind.option_and_place().0, &len)?;
        Self::map_at(socket, kind, Position { len, next: 0 })
    }

    /// The ring that the socket has already. Once it is bound, that takes Linux 6.4.
    pub fn map_at(socket: &Socket, kind: Kind, Position { len, next }: Position) -> nix::Result<Self> {
        let offsets = sockets::option::<[Offsets; 4]>(socket, libc::SOL_XDP, libc::XDP_MMAP_OFFSETS)?[kind as usize];
        let memory = MmapOptions::new()
            .offset(kind.option_and_place().1)
            .len(offsets.entries as usize + len as usize * size_of::<T>())
            .map_raw(socket.as_fd().as_raw_fd())
            .map_err(|error| Errno::try_from(error).unwrap_or(Errno::ENOMEM))?;
        Ok(Self { memory, offsets, len, next, entries: PhantomData })
    }

    pub fn position(&self) -> Position {
        Position { len: self.len, next: self.next }
    }

    /// How many entries the kernel has added that are not popped yet.
    pub fn waiting(&self) -> usize {
        self.word(self.offsets.producer).load(Ordering::Acquire).wrapping_sub(self.next) as usize
    }

    /// The entry after so many. The caller has seen that it is [`Self::waiting`].
    pub fn peek(&self, skipped: usize) -> T {
        // SAFETY: the entry lies in the mapping, and the kernel leaves it alone until it is popped and released.
        unsafe { self.entry(skipped).read() }
    }

    pub fn pop(&mut self) -> T {
        let entry = self.peek(0);
        self.next = self.next.wrapping_add(1);
        entry
    }

    /// Gives the kernel the room of the popped entries.
    pub fn release(&mut self) {
        self.word(self.offsets.consumer).store(self.next, Ordering::Release);
    }

    /// How many pushed entries the kernel has yet to take.
    pub fn untaken(&self) -> usize {
        self.next.wrapping_sub(self.word(self.offsets.consumer).load(Ordering::Acquire)) as usize
    }

    /// The caller makes sure that there is room.
    pub fn push(&mut self, entry: T) {
        // SAFETY: the entry lies in the mapping, and the kernel does not read it until it is published.
        unsafe { self.entry(0).write(entry) };
        self.next = self.next.wrapping_add(1);
    }

    /// Shows the kernel the pushed entries.
    pub fn publish(&mut self) {
        // Sequential consistency keeps a later look at `needs_wakeup` from overtaking this.
        self.word(self.offsets.producer).store(self.next, Ordering::SeqCst);
    }

    /// Whether the driver has stopped looking at this ring until it gets a system call.
    pub fn needs_wakeup(&self) -> bool {
        self.word(self.offsets.flags).load(Ordering::SeqCst) & libc::XDP_RING_NEED_WAKEUP != 0
    }

    fn entry(&self, skipped: usize) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.offsets.entries as usize);
        entries.cast::<T>().wrapping_add((self.next.wrapping_add(skipped as u32) & (self.len - 1)) as usize)
    }

    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel's offsets are those of aligned words before the entries, which both sides only ever
        // read or write whole.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset as usize).cast()) }
    }
}
