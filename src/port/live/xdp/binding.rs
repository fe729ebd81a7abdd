//! A port's hold on one interface: the program, promiscuous mode, and a socket on every queue.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use serde::{Deserialize, Serialize};

use super::ethtool::Queues;
use super::program::{Hook, Program};
use super::queue::Wanted;
use super::rx_queue::{HandedRx, RxQueue};
use super::socket::{Attachment, Socket};
use super::tx_queue::{self, HandedTx, TxQueue};
use super::umem::{self, Umem};
use crate::error::{Error, Result};
use crate::port::live::warnings::Warnings;
use crate::port::live::{Interface, Lease, ethernet, packet};
use crate::process::{Passed, lock};
use crate::text::{printable, quote};

/// The kernel frees a queue some time after its last socket is closed, so a restart may find it busy.
const BUSY_LIMIT: Duration = Duration::from_secs(3);
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// The frames for an interface's receive queues, unless that gives each too few or too many.
const RECEIVE_FRAMES: usize = 16_384;
const FEWEST_PER_QUEUE: usize = 512;
const MOST_PER_QUEUE: usize = 4096;
/// An interface that gains queues has to divide the same frames among them, down to this many each.
const LEAST_USABLE: usize = 64;

/// What a frame holds beside the MTU: the kernel's headroom, the Ethernet header and VLAN tags.
const FRAME_OVERHEAD: usize = umem::HEADROOM + ethernet::HEADER_LEN + ethernet::FREE_TAGS * ethernet::TAG_LEN;

/// A port's threads and its share of the frames. It outlasts any one interface.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Layout {
    pub port: u8,
    pub threads: usize,
    receive_frames: usize,
    transmit_queues: usize,
}

impl Layout {
    pub fn new(port: u8, queues: Queues, threads: usize, senders: usize) -> Self {
        let per_queue = (RECEIVE_FRAMES / queues.receive).clamp(FEWEST_PER_QUEUE, MOST_PER_QUEUE);
        let receive_frames = if threads > 0 { per_queue * queues.receive } else { 0 };
        Self { port, threads, receive_frames, transmit_queues: senders.min(queues.transmit) }
    }

    /// The most frames that its rings hold.
    pub fn frames(&self) -> usize {
        self.receive_frames + self.transmit_queues * tx_queue::MOST_HELD
    }
}

/// The program, where it runs, and what keeps frames coming to it.
struct Redirect {
    program: Program,
    hook: Hook,
    link: OwnedFd,
    promiscuous: OwnedFd,
}

pub struct Binding {
    index: u32,
    queues: Queues,
    /// Those that no capture thread has claimed yet.
    receive: Mutex<Vec<RxQueue>>,
    transmit: Vec<Mutex<TxQueue>>,
    /// The first socket, which the others are bound like.
    first: Arc<Socket>,
    /// `None` for a port that only sends.
    redirect: Option<Redirect>,
}

/// One, on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct HandedBinding {
    index: u32,
    queues: Queues,
    receive: Vec<HandedRx>,
    transmit: Vec<HandedTx>,
    first: Passed,
    /// With the map, the program, its link, and the socket for promiscuous mode.
    redirect: Option<(Hook, [Passed; 4])>,
}

impl Binding {
    /// `receive` has the queues that capture threads have claimed.
    pub fn hand_over(&self, mut receive: Vec<HandedRx>) -> io::Result<HandedBinding> {
        receive.extend(lock(&self.receive).iter().map(RxQueue::hand_over).collect::<io::Result<Vec<_>>>()?);
        let transmit = self.transmit.iter().map(|queue| lock(queue).hand_over()).collect::<io::Result<_>>()?;
        let redirect = |Redirect { program, hook, link, promiscuous }: &Redirect| {
            let [code, link, promiscuous] = [&program.code, link, promiscuous].map(Passed::copy_of);
            io::Result::Ok((*hook, [Passed::copy_of(&program.sockets)?, code?, link?, promiscuous?]))
        };
        let (first, redirect) = (Passed::copy_of(&self.first)?, self.redirect.as_ref().map(redirect).transpose()?);
        Ok(HandedBinding { index: self.index, queues: self.queues, receive, transmit, first, redirect })
    }

    pub fn adopt(handed: HandedBinding, port: u8, umem: &Arc<Umem>) -> nix::Result<Self> {
        let HandedBinding { index, queues, receive, transmit, first, redirect } = handed;
        let receive = receive.into_iter().map(|queue| RxQueue::adopt(queue, port, umem)).collect::<nix::Result<_>>()?;
        let transmit = transmit.into_iter().map(|queue| TxQueue::adopt(queue, port, umem).map(Mutex::new));
        let redirect = redirect.map(|(hook, descriptors)| {
            let [sockets, code, link, promiscuous] = descriptors.map(|passed| passed.0);
            Redirect { program: Program { sockets: sockets.into(), code }, hook, link, promiscuous }
        });
        let (receive, first) = (Mutex::new(receive), Arc::new(Socket(first.0)));
        Ok(Self { index, queues, receive, transmit: transmit.collect::<nix::Result<_>>()?, first, redirect })
    }

    /// Any earlier binding of this port must be closed.
    pub fn open(interface: &Interface, layout: Layout, umem: &Arc<Umem>, lease: Option<&Lease>) -> Result<Self> {
        check_mtu(interface, umem.frame_len())?;
        let queues = Queues::of(&interface.name)?;
        let receive_queues = if layout.threads > 0 { queues.receive } else { 0 };
        let per_queue = (layout.receive_frames / queues.receive).min(MOST_PER_QUEUE);
        if receive_queues > 0 && per_queue < LEAST_USABLE {
            let name = quote(&interface.name);
            return Err(Error::failed(format!("{name} has far more queues than at the start; restart pktsieve")));
        }
        let redirect = (receive_queues > 0).then(|| Redirect::attach(interface, receive_queues, lease)).transpose()?;
        // Zero-copy needs the driver's hook, and takes over a queue's reception too.
        let may_share_memory = redirect.as_ref().is_some_and(|redirect| redirect.hook == Hook::Native);
        let transmit_queues = layout.transmit_queues.min(queues.transmit);
        let transmit_queues = if receive_queues > 0 { transmit_queues.min(receive_queues) } else { transmit_queues };

        let (mut receive, mut transmit, mut first) = (Vec::new(), Vec::new(), None::<Arc<Socket>>);
        for number in 0..receive_queues.max(transmit_queues) {
            let attachment = first.as_deref().map_or(Attachment::Own { may_share_memory }, Attachment::Like);
            let wanted = Wanted {
                number,
                receive_frames: (number < receive_queues).then_some(per_queue),
                transmits: number < transmit_queues,
            };
            let (socket, rx_queue, tx_queue) = while_busy(|| {
                wanted.open(interface.index, layout.port, umem, attachment)
            })
            .map_err(|errno| setup_error(&format!("bind an AF_XDP socket to queue {number}"), interface, errno))?;
            first.get_or_insert(socket);
            receive.extend(rx_queue);
            transmit.extend(tx_queue.map(Mutex::new));
        }
        let first = first.ok_or_else(|| Error::invalid("the port neither receives nor sends"))?;

        // Only now is it certain that no driver still writes to the earlier binding's frames.
        umem.reclaim(layout.port);
        if let Some(Redirect { program, .. }) = &redirect {
            for queue in &mut receive {
                queue.refill();
                program
                    .direct(queue.number, Some(&queue.socket))
                    .map_err(|errno| setup_error("start receiving", interface, errno))?;
            }
        }
        let binding = Self { index: interface.index, queues, receive: Mutex::new(receive), transmit, first, redirect };
        log::info!("{}: AF_XDP {}", printable(&interface.name), binding.describe());
        Ok(binding)
    }

    fn describe(&self) -> String {
        let mode = if self.first.is_zero_copy() { "zero-copy" } else { "copy" };
        match &self.redirect {
            Some(Redirect { hook, .. }) => {
                let hook = if *hook == Hook::Native { "native" } else { "generic" };
                format!("in {mode} mode, with a {hook} program (receive queues: {})", self.queues.receive)
            }
            None => format!("in {mode} mode, sending only"),
        }
    }

    /// False once the name belongs to another interface, or the interface has other queues.
    pub fn still_fits(&self, interface: &Interface) -> bool {
        self.index == interface.index
            && !self.first.take_removal()
            && Queues::of(&interface.name).ok().is_none_or(|queues| queues == self.queues)
    }

    /// Takes the receive queues of one capture thread among `threads`.
    pub fn claim(&self, member: usize, threads: usize) -> Vec<RxQueue> {
        lock(&self.receive).extract_if(.., |queue| queue.number % threads == member).collect()
    }

    /// Lets no more frames into a queue's socket.
    pub fn shut(&self, queue: &RxQueue) {
        if let Some(redirect) = &self.redirect {
            // If this fails, the drain's own limits still hold.
            let _ = redirect.program.direct(queue.number, None);
        }
    }

    /// Senders have a queue each, as long as there are enough.
    pub fn transmit_queue(&self, sender: usize) -> Option<MutexGuard<'_, TxQueue>> {
        Some(lock(&self.transmit[sender.checked_rem(self.transmit.len())?]))
    }

    /// Offers the kernel the frames that it has left in the transmit rings. False if it still leaves some.
    pub fn retry_pending(&self) -> bool {
        self.transmit.iter().filter(|queue| !lock(queue).retry_pending()).count() == 0
    }

    /// Whether the kernel has taken every frame from the transmit rings.
    pub fn is_drained(&self) -> bool {
        self.retry_pending() && self.transmit.iter().all(|queue| lock(queue).is_empty())
    }
}

impl Redirect {
    fn attach(interface: &Interface, queues: usize, lease: Option<&Lease>) -> Result<Self> {
        let promiscuous = packet::hold_promiscuous(interface)?;
        let program =
            Program::load(queues, lease).map_err(|errno| setup_error("load the XDP program", interface, errno))?;
        let attach = |hook| while_busy(|| program.attach(interface.index, hook)).map(|link| (hook, link));
        let attached = match attach(Hook::Native) {
            Err(errno) if !is_busy(errno) => attach(Hook::Generic).inspect(|_| {
                if errno != Errno::EOPNOTSUPP {
                    Warnings::new(&interface.name).once("generic hook", || {
                        format!(
                            "the driver refuses XDP (error {errno:?}), so the slower generic hook is used; most \
                             drivers need an MTU under 3000 and `ethtool -K {} lro off`",
                            printable(&interface.name)
                        )
                    });
                }
            }),
            attached => attached,
        };
        let (hook, link) = attached.map_err(|errno| setup_error("attach the XDP program", interface, errno))?;
        Ok(Self { program, hook, link, promiscuous })
    }
}

pub fn check_mtu(interface: &Interface, frame_len: usize) -> Result<()> {
    let (Interface { name, mtu, .. }, limit) = (interface, frame_len - FRAME_OVERHEAD);
    if *mtu as usize <= limit {
        return Ok(());
    }
    let larger = if frame_len < umem::LARGE_FRAME { "restart pktsieve for larger frames, " } else { "" };
    Err(Error::invalid(format!(
        "{} has MTU {mtu}, but an AF_XDP frame holds at most {limit}; {larger}run `ip link set {name} mtu {limit}`, \
         or use mode = \"packet\"",
        quote(name)
    )))
}

fn is_busy(errno: Errno) -> bool {
    matches!(errno, Errno::EBUSY | Errno::EEXIST)
}

fn while_busy<T>(mut attempt: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(errno) if is_busy(errno) && started.elapsed() < BUSY_LIMIT => std::thread::sleep(BUSY_PAUSE),
            result => return result,
        }
    }
}

/// Explains why a step in setting up failed.
fn setup_error(step: &str, interface: &Interface, errno: Errno) -> Error {
    let remedy = match errno {
        Errno::EPERM | Errno::EACCES => {
            "run as root, or grant the capabilities: \
             `setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock=ep $(which pktsieve)`"
        }
        Errno::ENOBUFS => "the frames must be locked in memory, so grant CAP_IPC_LOCK or raise `ulimit -l`",
        Errno::ENOMEM | Errno::EMFILE => "give the interface fewer queues with `ethtool -L`",
        Errno::EBUSY | Errno::EEXIST => {
            "another XDP program or AF_XDP socket has the interface; stop its owner, or use mode = \"packet\""
        }
        _ => "AF_XDP ports need Linux 5.10 or later with CONFIG_XDP_SOCKETS; else use mode = \"packet\"",
    };
    Error::failed(format!("cannot {step} on interface {}: {}; {remedy}", quote(&interface.name), errno.desc()))
}
