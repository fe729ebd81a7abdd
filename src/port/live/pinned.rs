//! Keeps a capture thread on one CPU.

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::error::{Error, Result};
use crate::port::{Feed, Lender, Source, Stop};

struct Pinned {
    source: Box<dyn Source>,
    cpu: usize,
}

/// Makes the source run on this CPU only.
pub fn pin(source: Box<dyn Source>, cpu: usize) -> Result<Box<dyn Source>> {
    // Only trying tells: an isolated CPU is allowed, although it is outside the inherited mask.
    let trial = std::thread::Builder::new().spawn(move || move_to(cpu));
    let trial = trial.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
    trial.join().unwrap_or(Ok(()))?;
    Ok(Box::new(Pinned { source, cpu }))
}

fn move_to(cpu: usize) -> Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus)).map_err(|_| {
        Error::invalid(format!("cpus: CPU {cpu} is absent or closed to this process; use one that `lscpu -e` lists"))
    })
}

impl Source for Pinned {
    fn lender(&self) -> Option<Box<dyn Lender>> {
        self.source.lender()
    }

    fn standby(&self) -> Option<Box<dyn Source>> {
        // Unpinned, since the stuck thread may be spinning on that CPU.
        self.source.standby()
    }

    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        move_to(self.cpu)?;
        self.source.run(feed, stop)
    }
}
