//! Asks capture threads to end at once, and to leave their sockets as they are for others to go on with.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::error::{Error, Result};

pub struct Pause {
    is_requested: AtomicBool,
    /// Readable meanwhile.
    bell: EventFd,
}

impl Pause {
    pub fn new() -> Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let bell = bell.map_err(|errno| Error::failed(format!("cannot open an eventfd: {errno}")))?;
        Ok(Self { is_requested: AtomicBool::new(false), bell })
    }

    pub fn set(&self, is_requested: bool) {
        self.is_requested.store(is_requested, Ordering::Release);
        let _ = if is_requested { self.bell.write(1).map(drop) } else { self.bell.read().map(drop) };
    }

    /// Ends every capture thread's sleep for good, for a stop.
    pub fn wake_all(&self) {
        let _ = self.bell.write(1);
    }

    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Ordering::Acquire)
    }
}

impl AsFd for Pause {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
