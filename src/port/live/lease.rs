//! The time until which this process has a bridge's frames. After it, the kernel's relay has them.
//!
//! Sockets and the relay each read it for every frame, so no frame goes both ways, even if the process is frozen.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nix::time::ClockId;

use super::bpf::{Programs, Setting};

/// How long a renewal lasts.
const TERM: Duration = Duration::from_millis(40);
pub const RENEWAL_INTERVAL: Duration = Duration::from_millis(5);

/// It begins as lapsed.
pub struct Lease {
    programs: &'static Programs,
    /// How many nanoseconds our clock is ahead of the kernel's, in a time namespace.
    lead: i64,
    /// Matches frames once it has lapsed.
    pub classifier: OwnedFd,
}

fn clock_lead() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers = offsets.strip_prefix("monotonic")?.split_whitespace().map(|word| word.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}

impl Lease {
    pub fn new(offloads: bool) -> nix::Result<Self> {
        let programs = Programs::load(offloads)?;
        Ok(Self { programs, lead: clock_lead().unwrap_or(0), classifier: programs.relay()? })
    }

    /// Whether our sockets take an interface's frames only while it holds.
    pub fn cover(&self, interface: u32, is_covered: bool) -> nix::Result<()> {
        self.programs.change_port(interface, |port| port.is_leased = is_covered)
    }

    pub fn renew(&self) -> nix::Result<()> {
        self.end_in(TERM)
    }

    pub fn give_up(&self) -> nix::Result<()> {
        self.end_in(Duration::ZERO)
    }

    fn end_in(&self, term: Duration) -> nix::Result<()> {
        let end = Duration::from(ClockId::CLOCK_MONOTONIC.now()?) + term;
        let end = (end.as_nanos() as i64 - self.lead).cast_unsigned();
        self.programs.setting(Setting::LeaseEnd).store(end, Ordering::Relaxed);
        Ok(())
    }
}
