//! The main thread's event loop. It turns signals into a clean stop, and leaves all that may block to other threads.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::crash;
use super::environment::status_field;
use super::threads::{Stop, start_thread};
use crate::error::{Error, Result};

/// How long a stop may take before the process gives up on it.
const STOP_LIMIT: Duration = Duration::from_secs(10);
/// Each turn looks at everything, so nothing needs a token of its own.
const ANY: Token = Token(0);

/// How a signal reaches the work on other threads.
#[derive(Default)]
pub struct Interrupt {
    pub stop: Stop,
    has_packets: AtomicBool,
    signalled: AtomicBool,
}

impl Interrupt {
    /// From now on a signal asks the work to stop. Until now it ends the process, as nothing needs draining.
    pub fn begin_work(&self) {
        self.has_packets.store(true, Ordering::SeqCst);
    }

    pub fn is_signalled(&self) -> bool {
        self.signalled.load(Ordering::SeqCst)
    }

    /// A task's result once it has drained.
    pub fn unless_cut_short(&self) -> Result<()> {
        if self.is_signalled() { Err(Error::failed("stopped by a signal before the end")) } else { Ok(()) }
    }
}

/// Runs work that ends by itself, and that a signal cuts short. If it returns before the work, the process must exit.
pub fn run_task(work: impl FnOnce(&Interrupt) -> Result<()> + Send + 'static) -> Result<()> {
    MainLoop::new(false)?.attend(work)?.ok_or_else(|| Error::failed("stopped by a signal"))
}

pub struct MainLoop {
    pub interrupt: Arc<Interrupt>,
    pub waker: Arc<Waker>,
    /// Set by SIGHUP, in a service.
    pub wants_reload: bool,
    is_service: bool,
    is_under_nohup: bool,
    poll: Poll,
    events: Events,
    signals: SignalFd,
    stop_deadline: Option<Instant>,
}

impl MainLoop {
    /// Call it before OpenCL is loaded: drivers' compilers install signal handlers, and their threads must inherit
    /// the blocked signals.
    pub fn new(is_service: bool) -> Result<Self> {
        crash::explain_faults();
        // A blocked signal reaches the signalfd even if the parent set it to be ignored.
        let ignored = status_field("SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
        let open = || {
            let mask: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
            mask.thread_block()?;
            let (signals, poll) =
                (SignalFd::with_flags(&mask, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?, Poll::new()?);
            poll.registry().register(&mut SourceFd(&signals.as_raw_fd()), ANY, Interest::READABLE)?;
            Ok(Self {
                interrupt: Arc::default(),
                waker: Arc::new(Waker::new(poll.registry(), ANY)?),
                wants_reload: false,
                is_service,
                is_under_nohup: ignored >> (Signal::SIGHUP as u32 - 1) & 1 == 1,
                poll,
                events: Events::with_capacity(256),
                signals,
                stop_deadline: None,
            })
        };
        open().map_err(cannot_watch)
    }

    /// Ends a turn whenever more can be read from a socket, or written to it.
    pub fn watch(&self, socket: RawFd) -> io::Result<()> {
        self.poll.registry().register(&mut SourceFd(&socket), ANY, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Worker<T>> {
        Worker::start(Arc::clone(&self.waker), name, work)
    }

    /// Waits for `work`, on a thread of its own. `None` if a signal comes before [`Interrupt::begin_work`].
    pub fn attend<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Interrupt) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let interrupt = Arc::clone(&self.interrupt);
        let worker = self.spawn("work", move || work(&interrupt))?;
        while !worker.has_ended() {
            if self.stop_deadline.is_some() && !self.interrupt.has_packets.load(Ordering::SeqCst) {
                return Ok(None);
            }
            self.turn(None)?;
        }
        worker.join().map(Some)
    }

    /// Waits for a signal, a socket, a wake or this time. Fails once a stop has taken too long.
    pub fn turn(&mut self, until: Option<Instant>) -> Result<()> {
        let patience =
            until.into_iter().chain(self.stop_deadline).min().map(|at| at.saturating_duration_since(Instant::now()));
        if patience == Some(Duration::ZERO) && self.stop_deadline.is_some_and(|at| Instant::now() >= at) {
            return Err(Error::failed(
                "gave up waiting for the last packets; a filter may loop, or an output is stuck",
            ));
        }
        match self.poll.poll(&mut self.events, patience) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            polled => polled.map_err(cannot_watch)?,
        }
        while let Some(signal) = self.signals.read_signal().map_err(|error| cannot_watch(error.into()))? {
            if signal.ssi_signo == Signal::SIGHUP as u32 && (self.is_service || self.is_under_nohup) {
                self.wants_reload = true;
            } else {
                self.interrupt.signalled.store(true, Ordering::SeqCst);
                self.stop();
            }
        }
        Ok(())
    }

    /// Asks the work to stop, and bounds how long that takes.
    pub fn stop(&mut self) {
        self.interrupt.stop.request();
        self.stop_deadline.get_or_insert_with(|| Instant::now() + STOP_LIMIT);
    }
}

fn cannot_watch(error: io::Error) -> Error {
    Error::failed(format!("cannot watch for signals: {error}"))
}

pub struct Worker<T> {
    thread: JoinHandle<Result<T>>,
    has_ended: Arc<AtomicBool>,
}

impl<T: Send + 'static> Worker<T> {
    /// Starts a thread that wakes the loop as it ends.
    pub fn start(waker: Arc<Waker>, name: &str, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        let has_ended = Arc::<AtomicBool>::default();
        let notice = EndNotice(Arc::clone(&has_ended), waker);
        let thread = start_thread(name, move || {
            let _notice = notice;
            work()
        });
        thread.map(|thread| Self { thread, has_ended })
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::SeqCst)
    }

    pub fn join(self) -> Result<T> {
        self.thread.join().unwrap_or_else(|_| Err(Error::internal()))
    }
}

/// Tells the loop even of a panic.
struct EndNotice(Arc<AtomicBool>, Arc<Waker>);

impl Drop for EndNotice {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
        let _ = self.1.wake();
    }
}
