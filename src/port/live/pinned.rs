//! Keeps a capture thread on one CPU.

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::error::{Error, Result};
use crate::process::start_thread;

/// Only trying tells: an isolated CPU is allowed, although it is outside the inherited mask.
pub fn try_cpu(cpu: usize) -> Result<()> {
    start_thread("capture", move || move_to(cpu))?.join().unwrap_or(Ok(()))
}

pub fn move_to(cpu: usize) -> Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus)).map_err(|_| {
        Error::invalid(format!("cpus: CPU {cpu} is absent or closed to this process; use one that `lscpu -e` lists"))
    })
}
