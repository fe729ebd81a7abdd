//! Keeps a capture thread on one CPU.

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::error::{Error, Result};

pub fn move_to(cpu: usize) -> Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus)).map_err(|_| {
        Error::invalid(format!("cpus: CPU {cpu} is absent or closed to this process; use one that `lscpu -e` lists"))
    })
}
