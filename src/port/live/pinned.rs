//! Keeps a thread on some CPUs.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::error::{Error, Result};
use crate::process::start_thread;

/// Only trying tells: an isolated CPU is allowed, although it is outside the inherited mask.
pub fn try_cpu(cpu: usize) -> Result<()> {
    let moved = start_thread("capture", move || move_to(&[cpu]))?.join().unwrap_or(Ok(()));
    moved.map_err(|_| {
        Error::invalid(format!("cpus: CPU {cpu} is absent or closed to this process; use one that `lscpu -e` lists"))
    })
}

pub fn move_to(cpus: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu)).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set))
}

/// Those of our CPUs that are on an interface's NUMA node. `None` if none is, or it has no node.
pub fn cpus_near(interface: &str) -> Option<Vec<usize>> {
    let list = std::fs::read_to_string(format!("/sys/class/net/{interface}/device/local_cpulist")).ok()?;
    let ours = sched_getaffinity(Pid::this()).ok()?;
    let near: Vec<usize> = parse_list(&list)?.into_iter().filter(|cpu| ours.is_set(*cpu) == Ok(true)).collect();
    Some(near).filter(|near| !near.is_empty())
}

fn parse_list(list: &str) -> Option<Vec<usize>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(list.trim().split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

#[test]
fn reads_the_kernels_lists_of_cpus() {
    assert_eq!(parse_list("0-2,8,10-11\n"), Some(vec![0, 1, 2, 8, 10, 11]));
    assert_eq!(parse_list("\n"), None);
}
