//! `while_down`: which relays a config wants in the kernel, and keeping them there.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::config::{Config, bridges};
use crate::error::Result;
use crate::port::live::relay::{Relay, failure};
use crate::port::live::{Interface, Lease, RENEWAL_INTERVAL};
use crate::process::{Stop, lock, start_thread};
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

/// Clones share the ways.
#[derive(Clone)]
pub struct Relays {
    ways: Arc<Mutex<Vec<Way>>>,
    lease: Arc<Lease>,
}

fn ways(config: &Config) -> Vec<Way> {
    let way = |(port, [from, to]): (usize, [&str; 2])| Way { port: port as u8, from: from.into(), to: to.into() };
    bridges(&config.ports).map(way).collect()
}

impl Relays {
    /// `None` for a config that wants none. It changes nothing yet.
    pub fn new(config: &Config) -> Result<Option<Self>> {
        let ways = ways(config);
        let Some(first) = ways.first().filter(|_| config.is_relayed) else { return Ok(None) };
        let failed = |errno| failure("load the programs of while_down for", &first.from, errno);
        let lease = Arc::new(Lease::new(config.offload).map_err(failed)?);
        let relays = Self { ways: Arc::new(Mutex::new(ways)), lease };
        lock(&relays.ways).iter().try_for_each(|way| relays.cover(way, true))?;
        Ok(Some(relays))
    }

    /// Our sockets must heed the lease wherever a relay does.
    fn cover(&self, way: &Way, is_covered: bool) -> Result<()> {
        let Ok(from) = Interface::find(&way.from) else { return Ok(()) };
        self.lease.cover(from.index, is_covered).map_err(|errno| failure("set up while_down on", &way.from, errno))
    }

    /// Goes over to another config's bridges.
    pub fn follow(&self, config: &Config) {
        let (mut ours, new) = (lock(&self.ways), ways(config));
        let is_among = |way: &Way, ways: &[Way]| ways.iter().any(|other| other.from == way.from);
        let remove = |way: &Way| {
            way.look()?.and_then(|(found, _)| found).map_or(Ok(()), |relay| relay.remove())?;
            self.cover(way, false)
        };
        let removed = ours.iter().filter(|way| !is_among(way, &new)).map(remove);
        for error in removed.chain(new.iter().map(|way| self.install(way))).filter_map(Result::err) {
            log::warn!("{error}");
        }
        *ours = new;
    }

    /// Leaves them to another process. The lease is still renewed.
    pub fn let_go(&self) {
        lock(&self.ways).clear();
    }

    /// An earlier one keeps its counts, which go on growing until the lease holds.
    fn install(&self, way: &Way) -> Result<()> {
        let is_alike = |(found, fresh): &(Option<Relay>, Relay)| found.as_ref().is_some_and(|it| it.to == fresh.to);
        let relay = way.look()?.map(|both| if is_alike(&both) { both.0.unwrap_or(both.1) } else { both.1 });
        self.cover(way, true)?;
        relay.map_or(Ok(()), |relay| relay.install(&self.lease))
    }

    /// Carries the bridge during the start, where no earlier run has left a relay that does.
    pub fn add_missing(&self) -> Result<()> {
        lock(&self.ways).iter().try_for_each(|way| match way.look()? {
            Some((found, fresh)) if found.as_ref().is_none_or(|found| found.to != fresh.to) => {
                fresh.install(&self.lease)
            }
            _ => Ok(()),
        })
    }

    /// Takes the frames from the kernel, until `stop`. `count` gets each port's packets and bytes that it has carried.
    /// If the sockets `are_inherited`, they are taking frames already, so no relay of ours may.
    pub fn take_over(
        &self,
        are_inherited: bool,
        stop: Stop,
        count: impl Fn(u8, u64, u64) + Send + 'static,
    ) -> Result<()> {
        lock(&self.ways).iter().filter(|_| !are_inherited).try_for_each(|way| self.install(way))?;
        self.lease.renew().map_err(|errno| failure("take over", "the bridge", errno))?;
        let (lease, ends) = (Arc::clone(&self.lease), stop.clone());
        // This thread does nothing else, as netlink can block for longer than a lease lasts.
        start_thread("lease", move || {
            while !ends.is_requested() && lease.renew().is_ok() {
                std::thread::sleep(RENEWAL_INTERVAL);
            }
            lease.give_up()
        })?;
        let relays = self.clone();
        match are_inherited {
            true => lock(&self.ways).iter().try_for_each(|way| self.install(way))?,
            false => self.keep_up(&count)?,
        }
        let keep_up = move || {
            let mut latest = Ok(());
            loop {
                std::thread::sleep(UPKEEP_INTERVAL);
                if stop.is_requested() {
                    return;
                }
                let outcome = relays.keep_up(&count);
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
                self.cover(way, true)?;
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
        lock(&self.ways).iter().map(keep_up).fold(Ok(()), Result::and)
    }
}
