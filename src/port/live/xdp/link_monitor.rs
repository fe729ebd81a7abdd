//! A port's own thread, for what must not hold up packets or wait for them: it binds the interface again after a
//! change, and retries frames that a full device has left in a transmit ring.

use std::io::{Read, Write};
use std::net::Shutdown;

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::net::UnixStream;

use super::binding::{Binding, Layout};
use super::ethtool;
use super::umem::Umem;
use crate::error::{Error, Result};
use crate::port::live::watch::Watch;
use crate::port::live::{Interface, State, sockets};
use crate::process::{lock, start_thread};
use crate::text::printable;

/// No notice tells of a change in the number of queues.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// What a port's threads share.
pub struct Shared {
    pub name: String,
    pub layout: Layout,
    pub umem: Arc<Umem>,
    /// How many senders have been made.
    pub senders: AtomicUsize,
    /// 0 while the link is down.
    mtu: AtomicU32,
    binding: Mutex<Option<Arc<Binding>>>,
}

impl Shared {
    /// Whoever keeps the binding must look again now and then, as it cannot be replaced meanwhile.
    pub fn binding(&self) -> Option<Arc<Binding>> {
        lock(&self.binding).clone()
    }

    /// `None` while the link cannot carry frames.
    pub fn usable_mtu(&self) -> Option<u32> {
        Some(self.mtu.load(Ordering::Relaxed)).filter(|&mtu| mtu > 0)
    }
}

/// The thread ends, and the interface is let go, when this is dropped.
pub struct LinkMonitor {
    pub shared: Arc<Shared>,
    waker: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl LinkMonitor {
    /// It binds the interface, unless a `binding` is given.
    pub fn start(interface: &Interface, layout: Layout, umem: Arc<Umem>, binding: Option<Binding>) -> Result<Self> {
        let mut watch = Watch::new(interface)?;
        let binding = binding.map_or_else(|| Binding::open(interface, layout, &umem), Ok)?;
        let binding = Mutex::new(Some(Arc::new(binding)));
        let (name, senders, mtu) = (interface.name.clone(), AtomicUsize::new(0), AtomicU32::new(0));
        let shared = Arc::new(Shared { name, layout, umem, senders, mtu, binding });
        watch.refresh();
        shared.follow_interface(&mut watch);
        let (waker, wakeups) =
            UnixStream::pair().map_err(|error| Error::failed(format!("cannot open a socket: {error}")))?;
        let theirs = Arc::clone(&shared);
        Ok(Self { shared, waker, thread: Some(start_thread("xdp monitor", move || theirs.monitor(watch, &wakeups))?) })
    }

    /// Says that frames are stalled in a transmit ring.
    pub fn report_stall(&self) {
        // A full socket will wake the thread just as well.
        let _ = (&self.waker).write(&[0]);
    }
}

impl Drop for LinkMonitor {
    fn drop(&mut self) {
        let _ = self.waker.shutdown(Shutdown::Write);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's own work.
impl Shared {
    fn monitor(&self, mut watch: Watch, mut wakeups: &UnixStream) {
        let (mut is_stalled, mut last_check) = (false, Instant::now());
        loop {
            sockets::await_input([&watch, wakeups], if is_stalled { RETRY_INTERVAL } else { CHECK_INTERVAL });
            if matches!(wakeups.read(&mut [0; 256]), Ok(0)) {
                return;
            }
            if watch.refresh() || last_check.elapsed() >= CHECK_INTERVAL {
                self.follow_interface(&mut watch);
                last_check = Instant::now();
            }
            let binding = self.usable_mtu().and_then(|_| self.binding());
            is_stalled = binding.is_some_and(|binding| !binding.retry_pending());
        }
    }

    fn follow_interface(&self, watch: &mut Watch) {
        let interface = watch.interface().cloned();
        let mtu = interface.as_ref().filter(|interface| interface.state == State::Up).map(|interface| interface.mtu);
        self.mtu.store(mtu.unwrap_or(0), Ordering::Relaxed);
        if !self.binding().zip(interface.as_ref()).is_some_and(|(binding, now)| binding.still_fits(now)) {
            self.unbind();
            // Drivers offer zero-copy only on an interface that is up.
            if let Some(interface) = interface.as_ref().filter(|interface| interface.state != State::Down) {
                match Binding::open(interface, self.layout, &self.umem) {
                    Ok(binding) => *lock(&self.binding) = Some(Arc::new(binding)),
                    Err(error) => return watch.warnings.once("rebind", || format!("{error}; still trying")),
                }
            }
        }
        if let Some(interface) = interface {
            self.warn_of_settings(&interface, watch);
        }
    }

    /// Closes the sockets, once the other threads have let go of them.
    fn unbind(&self) {
        let Some(mut binding) = lock(&self.binding).take() else { return };
        while let Err(still_shared) = Arc::try_unwrap(binding) {
            binding = still_shared;
            thread::sleep(RETRY_INTERVAL);
        }
    }

    fn warn_of_settings(&self, interface: &Interface, watch: &mut Watch) {
        if self.layout.threads > 0 && ethtool::strips_vlan_tags(&interface.name) {
            watch.warnings.once("vlan offload", || {
                format!(
                    "VLAN offload hides tags from AF_XDP, so tagged frames are judged and forwarded without them; \
                     run `ethtool -K {} rxvlan off`, and on a veth's peer `ethtool -K PEER txvlan off`",
                    printable(&interface.name)
                )
            });
        }
    }
}
