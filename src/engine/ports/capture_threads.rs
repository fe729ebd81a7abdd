//! Which capture thread reads which port.

use crate::config::{Config, Port, PortKind};
use crate::error::Result;
use crate::port::Source;
use crate::port::live::{self, Batcher, Inlet, Timing};

/// With no more CPUs than this, a second capture thread would only compete with the kernel's work on the packets.
const FEW_CPUS: usize = 2;

/// Makes a source for each thread. `inlets` is by port, and `in_thread` says whether capture threads also judge.
///
/// With few CPUs, the interfaces that ask for nothing else share one thread, so that a reply finds it awake.
pub fn assign(config: &Config, inlets: Vec<Vec<Inlet>>, in_thread: bool) -> Result<Vec<Box<dyn Source>>> {
    let timing = Timing { max_delay: config.processor.max_delay, busy_poll: config.processor.busy_poll };
    let source = |inlets| Box::new(Batcher::new(inlets, timing)) as Box<dyn Source>;
    let shares = in_thread && std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() <= FEW_CPUS);
    let (mut sources, mut shared) = (Vec::new(), Vec::new());
    for (port, inlets) in config.ports.iter().zip(inlets) {
        if shares && can_share(port) {
            shared.extend(inlets);
            continue;
        }
        let mut cpus = port.cpus.iter().cycle();
        for inlet in inlets {
            sources.push(match cpus.next() {
                Some(&cpu) => live::pin(source(vec![inlet]), cpu).map_err(|error| error.within(&port.place))?,
                None => source(vec![inlet]),
            });
        }
    }
    if !shared.is_empty() {
        sources.push(source(shared));
    }
    Ok(sources)
}

fn can_share(port: &Port) -> bool {
    matches!(port.kind, PortKind::Interface { threads: 1, .. }) && port.cpus.is_empty()
}
