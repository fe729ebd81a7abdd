//! The daemon's hold on the judge's process.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use super::protocol::Order;
use crate::device::opencl::cache;
use crate::error::{Error, Result};
use crate::process::{Channel, count_time_of, lock, own_command, start_thread};

/// For a driver to start, or to move a buffer.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const COMPILER_PATIENCE: Duration = Duration::from_secs(900);
/// A driver can hold up a killed process's end, though none of its code runs by then.
const LAST_WAIT: Duration = Duration::from_millis(200);

/// It is killed on drop.
pub struct Judge {
    process: Mutex<Option<Child>>,
    orders: Mutex<Channel>,
    /// Why it has ended.
    end: OnceLock<Error>,
}

pub fn cannot_start(error: io::Error) -> Error {
    Error::failed(format!("cannot set up the process that judges packets: {error}"))
}

impl Judge {
    pub fn start() -> Result<Self> {
        let (orders, theirs) = Channel::pair(PATIENCE).map_err(cannot_start)?;
        let cache = cache::stand_in().map(|folder| ("POCL_CACHE_DIR", folder));
        let process = own_command()
            .arg("judge")
            .envs(cache)
            .stdin(theirs.0)
            .stdout(io::stderr())
            .spawn()
            .map_err(cannot_start)?;
        count_time_of(&process);
        Ok(Self { process: Mutex::new(Some(process)), orders: Mutex::new(orders), end: OnceLock::new() })
    }

    /// `bytes` follow the order.
    pub fn order<T: DeserializeOwned>(&self, order: Order, bytes: &[&[u8]], patience: Duration) -> Result<T> {
        let mut channel = &*lock(&self.orders);
        let told = channel.set_patience(Some(patience)).and_then(|()| channel.tell(&order));
        // While we have the judge's ends too, no channel would tell of its death.
        drop(order);
        let told = told.and_then(|()| bytes.iter().try_for_each(|bytes| io::Write::write_all(&mut channel, bytes)));
        told.and_then(|()| channel.hear()).map_err(|error| self.lose(&error))?
    }

    /// Ends it, after a channel has failed, and says what has happened.
    pub fn lose(&self, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::WouldBlock => self.kill(Error::failed("the process that judges packets does not answer")),
            io::ErrorKind::InvalidData => self.kill(Error::failed("the process that judges packets is corrupt")),
            _ => self.end.get_or_init(|| describe(self.reap())).clone(),
        }
    }

    pub fn kill(&self, why: Error) -> Error {
        let killed = || {
            self.reap();
            why
        };
        self.end.get_or_init(killed).clone()
    }

    /// Fails once it has ended.
    pub fn check(&self) -> Result<()> {
        let status = lock(&self.process).as_mut().and_then(|process| process.try_wait().ok()?);
        status.inspect(|status| _ = self.end.get_or_init(|| describe(Some(*status))));
        self.end.get().cloned().map_or(Ok(()), Err)
    }

    /// One that is dying already keeps its own status.
    fn reap(&self) -> Option<ExitStatus> {
        let (mut process, started) = (lock(&self.process), Instant::now());
        let process = process.as_mut()?;
        let _ = process.kill();
        loop {
            match process.try_wait() {
                Ok(None) if started.elapsed() < LAST_WAIT => std::thread::sleep(Duration::from_micros(500)),
                status => return status.ok()?,
            }
        }
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        if let Some(mut process) = lock(&self.process).take() {
            let _ = process.kill();
            let _ = start_thread("reaper", move || process.wait());
        }
    }
}

fn describe(status: Option<ExitStatus>) -> Error {
    let ended = |how: &str| Error::failed(format!("the process that judges packets {how}"));
    match status.map(|status| status.signal().and_then(|signal| Signal::try_from(signal).ok())) {
        Some(Some(Signal::SIGKILL)) => {
            ended("was killed, perhaps for lack of memory").caused_by(&io::ErrorKind::Interrupted.into())
        }
        Some(Some(signal)) => ended(&format!("has crashed with {signal}")),
        Some(None) => ended("has exited, as its compiler does when the kernel cache's disk is full"),
        None => ended("has crashed"),
    }
}
