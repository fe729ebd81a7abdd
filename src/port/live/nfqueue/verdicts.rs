//! Gives netfilter a batch's verdicts, in order: one message for each run of like verdicts or changed packet.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::message::{Requests, Verdict};
use super::queue::{Prefix, Queue};
use super::socket::SEND_BYTES;
use crate::batch::{Batch, Descriptor, Outcome};
use crate::port::live::sockets;
use crate::port::live::warnings::Warnings;
use crate::port::{Lender, Loss, Losses};

pub struct Verdicts {
    queue: Arc<Queue>,
    requests: Requests,
    /// The verdict of the packets that are in no request yet, and the last of them.
    run: Option<(Verdict, u32)>,
    /// How many packets have been accepted since the last send.
    accepted: u64,
    losses: Losses,
    warnings: Warnings,
}

impl Verdicts {
    pub fn new(queue: Arc<Queue>) -> Self {
        let (requests, warnings) = (Requests::new(queue.number), queue.warnings());
        Self { queue, requests, run: None, accepted: 0, losses: Losses::default(), warnings }
    }

    fn forward(&mut self, prefix: Prefix, descriptor: &Descriptor, packet: &[u8], mark: Option<u32>) {
        let rewritten = (self.queue.digest(packet) != prefix.digest).then_some(packet);
        if rewritten.is_none() && mark.is_none() {
            return self.decide(prefix.id, Verdict::Accept);
        }
        if rewritten.is_none() || descriptor.cap_len == descriptor.wire_len {
            self.end_run();
            self.requests.accept_changed(prefix.id, rewritten, mark);
            self.accepted += 1;
            return;
        }
        // The kernel would cut the packet down to what is written back.
        let fails_open = self.queue.policy.fails_open;
        self.warnings.once("truncated", || {
            let fate = if fails_open { "pass unchanged, as on_failure says" } else { "are lost as `truncated`" };
            format!("packets over {} bytes cannot be rewritten, and {fate}; lower the MTU", packet.len())
        });
        self.losses.add(Loss::Truncated, u64::from(!fails_open));
        self.decide(prefix.id, if fails_open { Verdict::Accept } else { Verdict::Drop });
    }

    fn decide(&mut self, id: u32, verdict: Verdict) {
        if self.run.is_some_and(|(running, _)| running != verdict) {
            self.end_run();
        }
        self.run = Some((verdict, id));
        self.accepted += u64::from(verdict == Verdict::Accept);
    }

    fn end_run(&mut self) {
        if let Some((verdict, id)) = self.run.take() {
            self.requests.verdict_up_to(id, verdict);
        }
    }

    /// Sends the verdicts up to the packet with this id.
    fn send(&mut self, id: u32) {
        self.end_run();
        let accepted = std::mem::take(&mut self.accepted);
        if let Err(errno) = self.queue.socket.send(&mut self.requests) {
            // This goes out with the next verdicts, which would otherwise cover these packets too.
            self.requests.verdict_up_to(id, Verdict::Drop);
            self.losses.add(Loss::SendFailed, accepted);
            self.warnings.once("verdicts", || {
                format!("the kernel refused verdicts, so their packets are lost as `send_failed`: {}", errno.desc())
            });
        }
    }
}

impl Lender for Verdicts {
    fn take_back(&mut self, batch: &Batch, is_delivered: bool) -> Losses {
        let mut events = batch.events.iter().filter(|_| is_delivered).peekable();
        for (index, (descriptor, outcome)) in batch.descriptors().iter().zip(batch.outcomes()).enumerate() {
            let prefix: Prefix = bytemuck::pod_read_unaligned(batch.prefix(descriptor));
            let own = std::iter::from_fn(|| events.next_if(|event| event.packet as usize == index));
            let mark = own.filter_map(|event| batch.filters[usize::from(event.filter)].fwmark).last();
            // A steered packet has left by another port.
            if is_delivered && outcome.fate == Outcome::FORWARD {
                self.forward(prefix, descriptor, batch.packet(descriptor), mark);
            } else {
                self.decide(prefix.id, Verdict::Drop);
            }
            if self.requests.bytes().len() >= SEND_BYTES || index + 1 == batch.len() {
                self.send(prefix.id);
            }
        }
        std::mem::take(&mut self.losses)
    }

    fn is_drained(&self, _: u8) -> bool {
        !self.queue.has_unread.load(Ordering::Relaxed) && !sockets::await_input([&self.queue.socket], Duration::ZERO)
    }
}
