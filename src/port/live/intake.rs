//! What a live port gives a capture thread to read.

use std::any::Any;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use super::sockets::PollList;
use crate::batch::{Filler, Origin};
use crate::port::{Lender, Losses};
use crate::process::lock;

/// The most room that one received frame needs in a batch: the kernel's largest super-frame
/// (512 KiB, with BIG TCP) and its headers.
pub const MAX_FRAME: usize = (512 << 10) + 256;

/// An intake, and the port that it belongs to. Clones share it, though only one thread uses it at a time.
#[derive(Clone)]
pub struct Inlet {
    intake: Arc<Mutex<dyn Intake>>,
    is_retired: Arc<AtomicBool>,
    pub port: u8,
}

impl Inlet {
    pub(super) fn new(intake: impl Intake) -> Self {
        Self { intake: Arc::new(Mutex::new(intake)), is_retired: Arc::default(), port: 0 }
    }

    /// Let go of it before a batch is sent.
    pub(super) fn intake(&self) -> MutexGuard<'_, dyn Intake + 'static> {
        lock(&self.intake)
    }

    /// For the kind of port that has made it.
    pub(super) fn inspect<T: Intake, R>(&self, look: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        (&*self.intake() as &dyn Any).downcast_ref().map_or_else(|| Err(io::ErrorKind::InvalidInput.into()), look)
    }

    /// See [`Intake::take_over`].
    pub fn take_over(&self) -> nix::Result<()> {
        self.intake().take_over()
    }

    /// The next pause shuts and empties it, as a stop would.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }
}

/// Why [`Intake::fill`] returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fill {
    /// The next packet does not fit.
    Full,
    /// No packet is waiting.
    Dry,
    /// A burst is done, and more may be waiting.
    More,
}

/// One queue of packets from the kernel.
pub trait Intake: Any + Send {
    /// Sets the link types and the framing of the packets that it gives.
    fn describe(&self, origin: &mut Origin);

    /// See [`crate::port::Source::lender`].
    fn lender(&self) -> Option<Box<dyn Lender>> {
        None
    }

    fn has_packets(&self) -> bool;

    /// Brings [`Self::has_packets`] up to date without sleeping, where that takes a system call.
    fn look(&mut self) {}

    /// Moves a short burst of packets into a batch without blocking. Any packet fits an empty batch.
    fn fill(&mut self, filler: &mut Filler) -> Fill;

    /// Like [`Self::fill`], for only the packets that have left the kernel already.
    fn fill_with_held(&mut self, _filler: &mut Filler) {}

    /// Sleeps until a packet may be waiting, for at most `timeout`.
    fn wait(&mut self, timeout: Duration);

    /// Adds the sockets that would end a [`Self::wait`].
    fn list_sockets(&self, list: &mut PollList);

    /// Called a few times a second, busy or idle. Returns what was lost since the last call.
    fn upkeep(&mut self) -> Losses;

    /// How many packets the kernel has let pass unjudged since the last call.
    fn take_passed(&mut self) -> u64 {
        0
    }

    /// For one that another process has handed over: puts our programs in the place of that one's.
    fn take_over(&mut self) -> nix::Result<()> {
        Ok(())
    }

    /// Lets no more packets into the queue.
    fn shut(&mut self);

    /// Returns the last losses, with every packet that is still waiting.
    fn abandon(&mut self) -> Losses;
}

/// Nanoseconds since 1970, for packets that the kernel gives no time.
pub fn timestamp_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
