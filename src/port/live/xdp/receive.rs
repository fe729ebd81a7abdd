//! One capture thread's intake: describes its queues' packets to batches, which hold their frames meanwhile.

use std::sync::Arc;
use std::time::Duration;

use super::binding::{Binding, Fit};
use super::link_monitor::LinkMonitor;
use super::offloads::has_unfinished_checksum;
use super::ring::Packet;
use super::rx_queue::RxQueue;
use super::umem::{Holder, Umem};
use crate::batch::{Batch, Descriptor, Filler, Framing, LINK_ETHERNET, Origin};
use crate::port::live::intake::{Fill, Intake, timestamp_now};
use crate::port::live::sockets::PollList;
use crate::port::live::warnings::Warnings;
use crate::port::{Lender, Loss, Losses};

/// The most frames that a batch holds, which bounds how many there must be.
pub const BATCH_FRAMES: usize = 2048;
/// The most packets from one queue before the next has its turn.
const BURST_FRAMES: usize = 256;

/// The address of a packet's frame, if the batch still holds that frame.
pub fn own_frame(batch: &Batch, descriptor: &Descriptor, umem: &Umem) -> Option<u64> {
    let Framing::Umem = batch.origin.framing else { return None };
    let address = match batch.origin.frames {
        Some(_) => descriptor.offset.into(),
        None => u64::from_ne_bytes(batch.prefix(descriptor).try_into().ok()?),
    };
    umem.is_held_by(address, Holder::Batch(batch.id())).then_some(address)
}

pub struct Receiver {
    // Dropped in this order: the monitor waits for the binding, which outlives its queues.
    pub queues: Vec<RxQueue>,
    binding: Option<Arc<Binding>>,
    monitor: Arc<LinkMonitor>,
    member: usize,
    sockets: PollList,
    /// The queue that was read last.
    turn: usize,
    sample: Vec<u8>,
    losses: Losses,
    warnings: Warnings,
}

impl Receiver {
    pub fn new(monitor: Arc<LinkMonitor>, member: usize) -> Self {
        let mut receiver = Self {
            queues: Vec::new(),
            binding: None,
            warnings: Warnings::new(&monitor.shared.name),
            monitor,
            member,
            sockets: PollList::default(),
            turn: 0,
            sample: Vec::new(),
            losses: Losses::default(),
        };
        receiver.follow_binding();
        receiver
    }

    /// Moves to the monitor's binding, if that has changed.
    fn follow_binding(&mut self) {
        let binding = self.monitor.shared.binding();
        if binding.as_ref().map(Arc::as_ptr) == self.binding.as_ref().map(Arc::as_ptr) {
            return;
        }
        self.shut_queues();
        self.close_queues(Loss::LinkDown);
        if let Some(binding) = &binding {
            self.queues = binding.claim(self.member, self.monitor.shared.layout.threads);
            self.queues.iter().for_each(|queue| self.sockets.add(&*queue.socket));
        }
        self.binding = binding;
    }

    /// Filters need each packet in one piece, and descriptors' offsets have 32 bits.
    fn leaves_packets_in_frames(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.fit != Fit::Jumbo)
            && u32::try_from(self.monitor.shared.umem.memory.size()).is_ok()
    }

    fn shut_queues(&self) {
        if let Some(binding) = &self.binding {
            self.queues.iter().for_each(|queue| binding.shut(queue));
        }
    }

    /// The frames that they hold are reclaimed when the port is next bound.
    fn close_queues(&mut self, cause: Loss) {
        self.sockets = PollList::default();
        for mut queue in self.queues.drain(..) {
            self.losses.add(cause, queue.packets_waiting() as u64);
            self.losses.add(Loss::RingFull, queue.take_drops());
        }
    }
}

/// A packet in pieces has no frame to leave from.
fn copy(pieces: &[Packet], descriptor: Descriptor, filler: &mut Filler, umem: &Umem) -> bool {
    let address = if let [only] = pieces { only.address } else { u64::MAX };
    let Some(mut room) = filler.reserve(&address.to_ne_bytes(), descriptor) else { return false };
    for piece in pieces {
        room.split_off_mut(..piece.len as usize).into_iter().for_each(|part| umem.read(piece.address, part));
    }
    true
}

fn warn_of_checksums(warnings: &mut Warnings) {
    warnings.once("checksums", || {
        "packets arrive with unfinished checksums, which AF_XDP cannot pass on as such, so their receivers discard \
         them; run `ethtool -K PEER tx off` on the veth or virtio peer that sends them, or use mode = \"packet\""
            .to_owned()
    });
}

impl Intake for Receiver {
    fn describe(&self, origin: &mut Origin) {
        origin.link_types.push(LINK_ETHERNET);
        origin.framing = Framing::Umem;
        origin.frames = self.leaves_packets_in_frames().then(|| self.monitor.shared.umem.memory.clone());
    }

    fn lender(&self) -> Option<Box<dyn Lender>> {
        Some(Box::new(Recycler(Arc::clone(&self.monitor.shared.umem))))
    }

    fn has_packets(&self) -> bool {
        self.queues.iter().any(|queue| queue.waiting() > 0)
    }

    fn fill(&mut self, filler: &mut Filler) -> Fill {
        let count = self.queues.len();
        let mut turns = (1..=count).map(|step| (self.turn + step) % count);
        let Some(turn) = turns.find(|&turn| self.queues[turn].waiting() > 0) else { return Fill::Dry };
        self.turn = turn;
        let (umem, holder) = (&*self.monitor.shared.umem, Holder::Batch(filler.batch_id));
        let template = Descriptor { timestamp: timestamp_now(), link_type: LINK_ETHERNET, ..Descriptor::default() };
        let (mut is_first, stays) = (true, self.leaves_packets_in_frames());
        let kept = self.queues[turn].receive(BURST_FRAMES.min(BATCH_FRAMES - filler.packets()), |pieces| {
            let len = pieces.iter().map(|piece| piece.len).sum();
            let (first, descriptor) = (pieces[0], Descriptor { cap_len: len, wire_len: len, ..template });
            let is_added = match stays {
                true => filler.describe_frame(Descriptor { offset: first.address as u32, ..descriptor }),
                false => copy(pieces, descriptor, filler, umem),
            };
            match pieces {
                _ if !is_added => return false,
                [only] => umem.hand_to(only.address, holder),
                _ => umem.release(pieces.iter().map(|piece| piece.address)),
            }
            // A peer that leaves one checksum unfinished leaves them all, so a sample will do.
            if std::mem::take(&mut is_first) && pieces.len() == 1 {
                self.sample.resize(len as usize, 0);
                umem.read(first.address, &mut self.sample);
                if has_unfinished_checksum(&self.sample) {
                    warn_of_checksums(&mut self.warnings);
                }
            }
            true
        });
        if kept == 0 { Fill::Full } else { Fill::More }
    }

    fn wait(&mut self, timeout: Duration) {
        self.sockets.await_input(timeout);
    }

    fn list_sockets(&self, list: &mut PollList) {
        self.queues.iter().for_each(|queue| list.add(&*queue.socket));
    }

    fn upkeep(&mut self) -> Losses {
        self.follow_binding();
        for queue in &mut self.queues {
            self.losses.add(Loss::RingFull, queue.take_drops());
        }
        std::mem::take(&mut self.losses)
    }

    fn take_over(&mut self) -> nix::Result<()> {
        self.binding.iter().filter(|_| self.member == 0).try_for_each(|binding| binding.take_over())
    }

    fn shut(&mut self) {
        self.follow_binding();
        self.shut_queues();
    }

    fn abandon(&mut self) -> Losses {
        self.close_queues(Loss::RingFull);
        self.binding = None;
        std::mem::take(&mut self.losses)
    }
}

/// Frees the frames that no transmit ring has taken from a batch.
struct Recycler(Arc<Umem>);

impl Lender for Recycler {
    fn take_back(&mut self, batch: &Batch, _: bool) -> Losses {
        self.0.release(batch.descriptors().iter().filter_map(|descriptor| own_frame(batch, descriptor, &self.0)));
        Losses::default()
    }
}
