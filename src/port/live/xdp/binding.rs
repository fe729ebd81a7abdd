//! A port's hold on one interface: the program, promiscuous mode, and a socket on every queue.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::ethtool::Queues;
use super::program::{HandedRedirect, Hook, Redirect, setup_error, while_busy};
use super::queue::Wanted;
use super::rx_queue::{HandedRx, RxQueue};
use super::socket::{Attachment, Socket};
use super::tx_queue::{self, HandedTx, TxQueue};
use super::umem::{self, Umem};
use crate::error::{Error, Result};
use crate::port::live::{Interface, ethernet};
use crate::process::{Passed, lock};
use crate::text::{printable, quote};

/// The frames for an interface's receive queues, unless that gives each too few or too many.
const RECEIVE_FRAMES: usize = 16_384;
const FEWEST_PER_QUEUE: usize = 512;
const MOST_PER_QUEUE: usize = 4096;
/// An interface that gains queues has to divide the same frames among them, down to this many each.
const LEAST_USABLE: usize = 64;

/// What a frame holds beside the MTU: the kernel's headroom, the Ethernet header and VLAN tags.
const FRAME_OVERHEAD: usize = umem::HEADROOM + ethernet::HEADER_LEN + ethernet::FREE_TAGS * ethernet::TAG_LEN;

/// What Intel's drivers use of a large frame. Of a small one, they use too little.
const DRIVERS_BUFFER: usize = 3072;
/// A packet has at most 17 frames.
const LARGEST_MTU: u32 = 16_384;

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

/// How an interface's longest packets fit the frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fit {
    /// In one, whoever fills it.
    Easily,
    /// In one, if the kernel copies them. A driver that is given the frames may use less of each.
    Copied,
    /// In several.
    Jumbo,
}

impl Fit {
    pub fn of(mtu: u32, frame_len: usize) -> Self {
        match mtu as usize + FRAME_OVERHEAD {
            needed if needed > frame_len => Self::Jumbo,
            needed if needed > umem::HEADROOM + DRIVERS_BUFFER || frame_len < umem::LARGE_FRAME => Self::Copied,
            _ => Self::Easily,
        }
    }
}

pub struct Binding {
    index: u32,
    queues: Queues,
    pub fit: Fit,
    frame_len: usize,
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
    fit: Fit,
    receive: Vec<HandedRx>,
    transmit: Vec<HandedTx>,
    first: Passed,
    redirect: Option<HandedRedirect>,
}

impl Binding {
    /// `receive` has the queues that capture threads have claimed.
    pub fn hand_over(&self, mut receive: Vec<HandedRx>) -> io::Result<HandedBinding> {
        receive.extend(lock(&self.receive).iter().map(RxQueue::hand_over).collect::<io::Result<Vec<_>>>()?);
        let transmit = self.transmit.iter().map(|queue| lock(queue).hand_over()).collect::<io::Result<_>>()?;
        let (first, redirect) =
            (Passed::copy_of(&self.first)?, self.redirect.as_ref().map(Redirect::hand_over).transpose()?);
        Ok(HandedBinding { index: self.index, queues: self.queues, fit: self.fit, receive, transmit, first, redirect })
    }

    pub fn adopt(handed: HandedBinding, port: u8, umem: &Arc<Umem>) -> nix::Result<Self> {
        let HandedBinding { index, queues, fit, receive, transmit, first, redirect } = handed;
        let receive: Vec<_> =
            receive.into_iter().map(|queue| RxQueue::adopt(queue, port, umem)).collect::<nix::Result<_>>()?;
        let transmit = transmit.into_iter().map(|queue| TxQueue::adopt(queue, port, umem).map(Mutex::new));
        let redirect = redirect.map(|handed| Redirect::adopt(handed, index, fit == Fit::Jumbo)).transpose()?;
        if let Some(redirect) = &redirect {
            receive.iter().try_for_each(|queue| redirect.direct(queue.number, Some(&queue.socket)))?;
        }
        let (receive, first, frame_len) = (Mutex::new(receive), Arc::new(Socket(first.0)), umem.frame_len());
        Ok(Self {
            index,
            queues,
            fit,
            frame_len,
            receive,
            transmit: transmit.collect::<nix::Result<_>>()?,
            first,
            redirect,
        })
    }

    pub fn take_over(&self) -> nix::Result<()> {
        self.redirect.iter().try_for_each(Redirect::take_over)
    }

    /// Any earlier binding of this port must be closed.
    pub fn open(interface: &Interface, layout: Layout, umem: &Arc<Umem>) -> Result<Self> {
        check_mtu(interface)?;
        let (frame_len, fit) = (umem.frame_len(), Fit::of(interface.mtu, umem.frame_len()));
        let is_jumbo = fit == Fit::Jumbo;
        let redirect = (layout.threads > 0).then(|| Redirect::attach(interface, is_jumbo)).transpose()?;
        // Only now, as some drivers add queues for a program.
        let queues = Queues::of(&interface.name)?;
        let receive_queues = if layout.threads > 0 { queues.receive } else { 0 };
        let per_queue = (layout.receive_frames / queues.receive).min(MOST_PER_QUEUE);
        if receive_queues > 0 && per_queue < LEAST_USABLE {
            let name = quote(&interface.name);
            return Err(Error::failed(format!("{name} has far more queues than at the start; restart pktsieve")));
        }
        // Zero-copy needs the driver's hook, and takes over a queue's reception too.
        let may_share_memory = redirect.as_ref().is_some_and(|redirect| redirect.hook == Hook::Native)
            && frame_len == umem::LARGE_FRAME
            && fit != Fit::Copied;
        let transmit_queues = layout.transmit_queues.min(queues.transmit);
        let transmit_queues = if receive_queues > 0 { transmit_queues.min(receive_queues) } else { transmit_queues };

        let (mut receive, mut transmit, mut first) = (Vec::new(), Vec::new(), None::<Arc<Socket>>);
        for number in 0..receive_queues.max(transmit_queues) {
            let attachment = first.as_deref().map_or(Attachment::Own { may_share_memory, is_jumbo }, Attachment::Like);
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
        if let Some(redirect) = &redirect {
            for queue in &mut receive {
                queue.refill();
                redirect
                    .direct(queue.number, Some(&queue.socket))
                    .map_err(|errno| setup_error("start receiving", interface, errno))?;
            }
        }
        let binding = Self {
            index: interface.index,
            queues,
            fit,
            frame_len,
            receive: Mutex::new(receive),
            transmit,
            first,
            redirect,
        };
        log::info!("{}: AF_XDP {}", printable(&interface.name), binding.describe());
        Ok(binding)
    }

    fn describe(&self) -> String {
        let mode = if self.first.is_zero_copy() { "zero-copy" } else { "copy" };
        match &self.redirect {
            Some(Redirect { hook, .. }) => {
                let hook = if *hook == Hook::Native { "native" } else { "generic" };
                let pieces = if self.fit == Fit::Jumbo { ", several frames a packet" } else { "" };
                format!("in {mode} mode, with a {hook} program (receive queues: {}{pieces})", self.queues.receive)
            }
            None => format!("in {mode} mode, sending only"),
        }
    }

    /// False once the name belongs to another interface, or the interface has other queues or outgrows its frames.
    pub fn still_fits(&self, interface: &Interface) -> bool {
        self.index == interface.index
            && (self.fit == Fit::Jumbo || self.fit == Fit::of(interface.mtu, self.frame_len))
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
            let _ = redirect.direct(queue.number, None);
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

pub fn check_mtu(Interface { name, mtu, .. }: &Interface) -> Result<()> {
    if *mtu <= LARGEST_MTU {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} has MTU {mtu}, but an AF_XDP port takes at most {LARGEST_MTU}; run `ip link set {name} mtu {LARGEST_MTU}`, \
         or use mode = \"packet\"",
        quote(name)
    )))
}
