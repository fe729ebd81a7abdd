//! Which capture thread reads which port.

use std::sync::Arc;

use crate::config::{Config, Port, PortKind};
use crate::error::Result;
use crate::port::Source;
use crate::port::live::{Batcher, Inlet, Pause, Timing};

/// With no more CPUs than this, a second capture thread would only compete with the kernel's work on the packets.
const FEW_CPUS: usize = 2;

/// Makes a source for each thread. `inlets` is by port, and `in_thread` says whether capture threads also judge.
///
/// With few CPUs, the interfaces that ask for nothing else share one thread, so that a reply finds it awake.
pub fn assign(
    config: &Config,
    inlets: Vec<Vec<Inlet>>,
    in_thread: bool,
    pause: &Arc<Pause>,
) -> Result<Vec<Box<dyn Source>>> {
    let timing = Timing { max_delay: config.processor.max_delay, busy_poll: config.processor.busy_poll };

    let shares = in_thread && std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() <= FEW_CPUS);
    let (mut sources, mut shared) = (Vec::<Box<dyn Source>>::new(), Vec::new());
    for (port, inlets) in config.ports.iter().zip(inlets) {
        if shares && can_share(port) {
            shared.extend(inlets);
            continue;
        }
        let mut cpus = port.cpus.iter().cycle();
        for batcher in inlets.into_iter().map(|inlet| Batcher::new(vec![inlet], timing).with_pause(pause)) {
            let pinned = if let Some(&cpu) = cpus.next() { batcher.pinned_to(cpu) } else { Ok(batcher) };
            sources.push(Box::new(pinned.map_err(|error| error.within(&port.place))?));
        }
    }
    // With no thread at all, the run would end.
    if !shared.is_empty() || sources.is_empty() {
        sources.push(Box::new(Batcher::new(shared, timing).with_pause(pause)));
    }
    Ok(sources)
}

fn can_share(port: &Port) -> bool {
    matches!(port.kind, PortKind::Interface { threads: 1, .. }) && port.cpus.is_empty()
}
