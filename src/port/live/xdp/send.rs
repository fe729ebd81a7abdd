//! The sink: sends each packet from the frame that it arrived in, or else from a free one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::binding::Fit;
use super::link_monitor::LinkMonitor;
use super::offloads;
use super::receive::own_frame;
use super::tx_queue::{BURST, Kicked, TxQueue};
use super::umem::{HEADROOM, Umem};
use crate::batch::{Batch, Descriptor, Framing, LINK_ETHERNET};
use crate::error::Result;
use crate::port::live::backoff::Backoff;
use crate::port::live::ethernet;
use crate::port::live::offload::Offload;
use crate::port::live::segment::Segments;
use crate::port::live::warnings::Warnings;
use crate::port::{Loss, Losses, Sink};

/// How long a stop waits for the transmit rings to empty.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
const DRAIN_PAUSE: Duration = Duration::from_millis(1);

pub struct Sender {
    monitor: Arc<LinkMonitor>,
    /// Picks its transmit queue.
    number: usize,
    rewrites: bool,
    backoff: Backoff,
    /// Where a packet's offloads are finished.
    scratch: Vec<u8>,
    warnings: Warnings,
}

impl Sender {
    pub fn new(monitor: Arc<LinkMonitor>, rewrites: bool) -> Self {
        let number = monitor.shared.senders.fetch_add(1, Ordering::Relaxed);
        let warnings = Warnings::new(&monitor.shared.name);
        Self { monitor, number, rewrites, backoff: Backoff::default(), scratch: Vec::new(), warnings }
    }
}

impl Sink for Sender {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        let shared = &*self.monitor.shared;
        let binding = shared.binding();
        let queue = binding.as_ref().and_then(|binding| binding.transmit_queue(self.number));
        let is_jumbo = binding.as_ref().is_some_and(|binding| binding.fit == Fit::Jumbo);
        let (Some(mut queue), Some(mtu)) = (queue, shared.usable_mtu()) else {
            return Ok(Losses::of(Loss::LinkDown, picks.len() as u64));
        };
        self.backoff.begin_batch();
        let mut pass = Pass {
            queue: &mut queue,
            umem: &shared.umem,
            backoff: &mut self.backoff,
            full_len: mtu as usize + ethernet::HEADER_LEN,
            is_jumbo,
            rewrites: self.rewrites,
            stall: None,
            has_uncut: false,
            losses: Losses::default(),
        };
        pass.send_all(batch, picks, &mut self.scratch);
        let Pass { stall, has_uncut, losses, .. } = pass;
        if stall.is_some() {
            self.monitor.report_stall();
        }
        self.backoff.end_batch(&losses);
        for (cause, _) in losses.by_cause().filter(|(_, count)| *count > 0) {
            match cause {
                Loss::TooBig if has_uncut => self.warnings.explain_uncut(),
                _ => self.warnings.explain_unsent(cause, mtu, stall.unwrap_or(Errno::EPROTOTYPE)),
            }
        }
        Ok(losses)
    }

    fn twin(&self) -> Option<Box<dyn Sink>> {
        Some(Box::new(Self::new(Arc::clone(&self.monitor), self.rewrites)))
    }

    fn finish(&mut self) -> Result<()> {
        let (shared, started) = (&self.monitor.shared, Instant::now());
        while shared.binding().is_some_and(|binding| !binding.is_drained()) {
            if started.elapsed() >= DRAIN_LIMIT {
                self.warnings.once("drain", || "the device never took the last frames that count as sent".to_owned());
                break;
            }
            std::thread::sleep(DRAIN_PAUSE);
        }
        Ok(())
    }
}

/// One batch's way through a transmit queue.
struct Pass<'a> {
    queue: &'a mut TxQueue,
    umem: &'a Umem,
    backoff: &'a mut Backoff,
    /// The length of an untagged frame that fills the MTU. The kernel does not check it.
    full_len: usize,
    /// Whether a packet may take several frames.
    is_jumbo: bool,
    rewrites: bool,
    /// Why the kernel takes no more. A frame cannot be taken back out of the ring, so none is added after this.
    stall: Option<Errno>,
    has_uncut: bool,
    losses: Losses,
}

impl Pass<'_> {
    fn send_all(&mut self, batch: &Batch, picks: &[u32], scratch: &mut Vec<u8>) {
        // What an earlier batch has left pending was counted with that batch.
        self.kick();
        let descriptors = batch.descriptors();
        for &pick in picks {
            if let Err(cause) = self.send(batch, &descriptors[pick as usize], scratch) {
                self.losses.add(cause, 1);
            }
            if self.is_due() {
                self.kick_and_count();
            }
        }
        self.kick_and_count();
        self.queue.collect();
    }

    fn send(&mut self, batch: &Batch, descriptor: &Descriptor, scratch: &mut Vec<u8>) -> std::result::Result<(), Loss> {
        let packet = batch.packet(descriptor);
        if descriptor.cap_len < descriptor.wire_len {
            return Err(Loss::Truncated);
        }
        if descriptor.link_type != LINK_ETHERNET {
            return Err(Loss::SendFailed);
        }
        if let Some(address) = own_frame(batch, descriptor, self.umem) {
            self.make_room(packet)?;
            if self.rewrites {
                self.umem.write(address, packet);
            }
            self.queue.push(address, packet.len());
            return Ok(());
        }
        let offload = match batch.origin.framing {
            Framing::Offload => Offload::read(batch.prefix(descriptor)),
            _ => Offload::default(),
        };
        if offload.is_super_frame() {
            let segments = Segments::of(packet, offload);
            self.has_uncut |= segments.is_none();
            return self.send_segments(segments.ok_or(Loss::TooBig)?, scratch);
        }
        self.check_len(packet)?;
        self.send_copy(offloads::finished(packet, offload, scratch))
    }

    /// A super-frame is one packet, and is lost if any of its segments is.
    fn send_segments(&mut self, mut segments: Segments, scratch: &mut Vec<u8>) -> std::result::Result<(), Loss> {
        self.kick_and_count();
        let (mut sent, mut refused) = (Ok(()), 0);
        while sent.is_ok() && segments.write_next(scratch) {
            sent = self.send_copy(scratch);
            if self.is_due() {
                refused += self.kick();
            }
        }
        refused += self.kick();
        sent.and(if refused == 0 { Ok(()) } else { Err(Loss::SendQueueFull) })
    }

    fn send_copy(&mut self, packet: &[u8]) -> std::result::Result<(), Loss> {
        self.make_room(packet)?;
        if self.queue.push_copy(packet) { Ok(()) } else { Err(Loss::SendQueueFull) }
    }

    fn frames_for(&self, len: usize) -> usize {
        len.div_ceil(self.umem.frame_len() - HEADROOM).max(1)
    }

    /// Whether another packet might be more than one call sends.
    fn is_due(&self) -> bool {
        self.queue.pending() + if self.is_jumbo { self.frames_for(self.full_len) + 1 } else { 1 } > BURST
    }

    fn check_len(&self, packet: &[u8]) -> std::result::Result<(), Loss> {
        let len = packet.len();
        let fits_link = len <= self.full_len || len <= self.full_len + ethernet::tag_allowance(packet);
        if fits_link && (self.is_jumbo || self.frames_for(len) == 1) { Ok(()) } else { Err(Loss::TooBig) }
    }

    fn make_room(&mut self, packet: &[u8]) -> std::result::Result<(), Loss> {
        self.check_len(packet)?;
        if let Some(errno) = self.stall {
            return Err(cause_of(errno));
        }
        let frames = self.frames_for(packet.len());
        while !self.queue.has_room(frames) {
            if !self.backoff.pause() {
                return Err(Loss::SendQueueFull);
            }
        }
        Ok(())
    }

    /// Offers the kernel the pending frames, waiting briefly for a full device. Returns how many it discarded.
    fn kick(&mut self) -> u64 {
        let mut all_refused = 0;
        while self.stall.is_none() && self.queue.pending() > 0 {
            let Kicked { refused, stall } = self.queue.kick();
            all_refused += refused;
            self.stall = stall.filter(|&errno| !(cause_of(errno) == Loss::SendQueueFull && self.backoff.pause()));
        }
        all_refused
    }

    fn kick_and_count(&mut self) {
        let refused = self.kick();
        self.losses.add(Loss::SendQueueFull, refused);
    }
}

fn cause_of(errno: Errno) -> Loss {
    match errno {
        Errno::EAGAIN | Errno::ENOBUFS | Errno::EBUSY => Loss::SendQueueFull,
        Errno::ENETDOWN | Errno::ENXIO => Loss::LinkDown,
        _ => Loss::SendFailed,
    }
}
