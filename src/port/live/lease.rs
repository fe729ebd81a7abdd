//! The time until which this process has a bridge's frames. After it, the kernel's relay has them.
//!
//! Sockets and the relay each read it for every frame, so no frame goes both ways, even if the process is frozen.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::time::ClockId;

use super::bpf::{self, Instruction, Map, MapKind, ProgramKind, code, give, instruction};
use crate::process::Passed;

/// How long a renewal lasts.
const TERM: Duration = Duration::from_millis(40);
pub const RENEWAL_INTERVAL: Duration = Duration::from_millis(5);
/// The relay reads the clock a moment after a socket does, so it waits this much longer.
const MARGIN: Duration = Duration::from_millis(3);
const MONOTONIC_NANOSECONDS: i32 = 5;

/// It begins as lapsed.
pub struct Lease {
    end: Map<u64>,
    /// How many nanoseconds our clock is ahead of the kernel's, in a time namespace.
    lead: i64,
    /// Takes frames while it holds.
    pub socket_filter: OwnedFd,
    /// Matches frames once it has lapsed.
    pub classifier: OwnedFd,
}

/// `if (now >= *end + margin) return lapsed;`
fn guard(end: &Map<u64>, margin: Duration, lapsed: i32) -> Vec<Instruction> {
    let mut steps = vec![instruction(code::COPY, 6, 1, 0, 0), instruction(code::CALL, 0, 0, 0, MONOTONIC_NANOSECONDS)];
    steps.extend(end.load_value_address_into(1));
    steps.extend([instruction(code::LOAD_LONG, 1, 1, 0, 0), instruction(code::ADD, 1, 0, 0, margin.as_nanos() as i32)]);
    steps.push(instruction(code::JUMP_IF_LESS, 0, 1, 2, 0));
    steps.extend(give(lapsed));
    steps.push(instruction(code::COPY, 1, 6, 0, 0));
    steps
}

fn clock_lead() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers = offsets.strip_prefix("monotonic")?.split_whitespace().map(|word| word.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}

impl Lease {
    pub fn new() -> nix::Result<Self> {
        const ALL: i32 = -1;
        let end = Map::new(MapKind::Array, 1)?;
        let socket_filter =
            bpf::load(ProgramKind::SocketFilter, guard(&end, Duration::ZERO, 0).into_iter().chain(give(ALL)))?;
        let classifier = bpf::load(ProgramKind::Classifier, guard(&end, MARGIN, ALL).into_iter().chain(give(0)))?;
        Ok(Self { end, lead: clock_lead().unwrap_or(0), socket_filter, classifier })
    }

    pub fn hand_over(&self) -> io::Result<[Passed; 3]> {
        Ok([Passed::copy_of(&self.end)?, Passed::copy_of(&self.socket_filter)?, Passed::copy_of(&self.classifier)?])
    }

    /// Both processes can then renew it.
    pub fn adopt([end, socket_filter, classifier]: [Passed; 3]) -> Self {
        let lead = clock_lead().unwrap_or(0);
        Self { end: end.0.into(), lead, socket_filter: socket_filter.0, classifier: classifier.0 }
    }

    /// The start of a program that receives, and returns `lapsed` where it must not.
    pub(super) fn guard(&self, lapsed: i32) -> Vec<Instruction> {
        guard(&self.end, Duration::ZERO, lapsed)
    }

    pub fn renew(&self) -> nix::Result<()> {
        self.end_in(TERM)
    }

    pub fn give_up(&self) -> nix::Result<()> {
        self.end_in(Duration::ZERO)
    }

    fn end_in(&self, term: Duration) -> nix::Result<()> {
        let end = Duration::from(ClockId::CLOCK_MONOTONIC.now()?) + term;
        self.end.set(0, Some(&(end.as_nanos() as i64 - self.lead).cast_unsigned()))
    }
}
