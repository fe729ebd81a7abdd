//! `while_down`: which relays a config wants in the kernel, and keeping them there.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, bridges};
use crate::error::Result;
use crate::port::live::relay::{Relay, failure};
use crate::port::live::{Interface, Lease, RENEWAL_INTERVAL};
use crate::process::{Stop, start_thread};
use crate::text::printable;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// One direction of a bridge.
struct Way {
    port: u8,
    from: String,
    to: String,
}

impl Way {
    /// The relay that is there, and the one that would be made. `None` while either interface is gone.
    fn look(&self) -> Result<Option<(Option<Relay>, Relay)>> {
        let (Ok(from), Ok(to)) = (Interface::find(&self.from), Interface::find(&self.to)) else { return Ok(None) };
        let found = Relay::on(&from.name, from.index)?;
        let fresh =
            found.as_ref().map_or_else(|| Relay::new(&from.name, from.index, to.index), |found| found.afresh(to.index));
        Ok(Some((found, fresh)))
    }
}

pub struct Relays {
    ways: Vec<Way>,
    lease: Arc<Lease>,
}

impl Relays {
    /// `None` for a config that wants none. It changes nothing yet.
    pub fn new(config: &Config) -> Result<Option<Self>> {
        let way = |(port, [from, to]): (usize, [&str; 2])| Way { port: port as u8, from: from.into(), to: to.into() };
        let ways: Vec<Way> = bridges(&config.ports).filter(|_| config.is_relayed).map(way).collect();
        let Some(first) = ways.first() else { return Ok(None) };
        let lease = Lease::new().map_err(|errno| failure("load the programs of while_down for", &first.from, errno))?;
        Ok(Some(Self { ways, lease: Arc::new(lease) }))
    }

    /// What a port's sockets must heed.
    pub fn lease_for(&self, port: usize) -> Option<Arc<Lease>> {
        self.ways.iter().any(|way| usize::from(way.port) == port).then(|| Arc::clone(&self.lease))
    }

    /// Carries the bridge during the start, where no earlier run has left a relay that does.
    pub fn add_missing(&self) -> Result<()> {
        self.ways.iter().try_for_each(|way| match way.look()? {
            Some((found, fresh)) if found.as_ref().is_none_or(|found| found.to != fresh.to) => {
                fresh.install(&self.lease)
            }
            _ => Ok(()),
        })
    }

    /// Takes the frames from the kernel, until `stop`. `count` gets each port's packets and bytes that it has carried.
    pub fn take_over(self, stop: Stop, count: impl Fn(u8, u64, u64) + Send + 'static) -> Result<()> {
        for way in &self.ways {
            // An earlier one keeps its counts, which go on growing until the lease holds.
            way.look()?.map(|(found, fresh)| found.unwrap_or(fresh).install(&self.lease)).transpose()?;
        }
        self.lease.renew().map_err(|errno| failure("take over", &self.ways[0].from, errno))?;
        let (lease, ends) = (Arc::clone(&self.lease), stop.clone());
        // This thread does nothing else, as netlink can block for longer than a lease lasts.
        start_thread("lease", move || {
            while !ends.is_requested() && lease.renew().is_ok() {
                std::thread::sleep(RENEWAL_INTERVAL);
            }
            lease.give_up()
        })?;
        self.keep_up(&count)?;
        let keep_up = move || {
            let mut latest = Ok(());
            loop {
                std::thread::sleep(UPKEEP_INTERVAL);
                if stop.is_requested() {
                    return;
                }
                let outcome = self.keep_up(&count);
                outcome
                    .as_ref()
                    .err()
                    .filter(|_| outcome != latest)
                    .inspect(|error| log::warn!("{error}; still trying"));
                latest = outcome;
            }
        };
        start_thread("relays", keep_up).map(drop)
    }

    /// Counts what has been carried, and follows interfaces that were made anew.
    fn keep_up(&self, count: &impl Fn(u8, u64, u64)) -> Result<()> {
        let keep_up = |way: &Way| {
            let Some((found, fresh)) = way.look()? else { return Ok(()) };
            if found.as_ref().is_none_or(|found| found.packets > 0 || found.to != fresh.to) {
                fresh.install(&self.lease)?;
            }
            if let Some(Relay { packets: packets @ 1.., bytes, .. }) = found {
                count(way.port, packets, bytes);
                log::warn!(
                    "{}: the kernel has carried {packets} packets unjudged, by while_down",
                    printable(&way.from)
                );
            }
            Ok(())
        };
        // One that fails does not hold up the others.
        self.ways.iter().map(keep_up).fold(Ok(()), Result::and)
    }
}
