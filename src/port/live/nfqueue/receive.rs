//! One queue's intake: copies packets into batches, and counts those that the kernel had no room for.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::message::{Packet, Requests, Verdict};
use super::queue::{ANSWER_MARK, Policy, Prefix, Queue};
use super::socket::{Inbox, SEND_BYTES, Socket};
use super::verdicts::Verdicts;
use crate::batch::{Descriptor, Filler, LINK_RAW_IP, Origin};
use crate::port::live::intake::{Fill, Intake, timestamp_now};
use crate::port::live::ip::{Layers, TCP};
use crate::port::live::sockets::{self, PollList};
use crate::port::live::warnings::Warnings;
use crate::port::{Lender, Loss, Losses};
use crate::process::Passed;

/// More packets than the socket holds, and so the end of a read that a flood would keep going.
const MOST_WAITING: usize = 1 << 17;

pub struct Receiver {
    queue: Arc<Queue>,
    inbox: Inbox,
    /// When the inbox was filled.
    timestamp: u64,
    /// Whether the socket may have more.
    is_readable: bool,
    is_shut: bool,
    last_id: u32,
    /// Packets that will not be judged, and that `on_failure` has applied to.
    unjudged: u64,
    warnings: Warnings,
}

/// One, on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct Handed {
    number: u16,
    socket: Passed,
    last_id: u32,
}

impl Receiver {
    pub fn hand_over(&self) -> io::Result<Handed> {
        Ok(Handed { number: self.queue.number, socket: Passed::copy_of(&self.queue.socket)?, last_id: self.last_id })
    }

    pub fn adopt(Handed { number, socket, last_id }: Handed, policy: Policy) -> Self {
        Self { last_id, ..Self::new(Arc::new(Queue::bound(number, Socket(socket.0), policy))) }
    }

    pub fn new(queue: Arc<Queue>) -> Self {
        let (inbox, warnings) = (Inbox::new(), queue.warnings());
        Self { queue, inbox, timestamp: 0, is_readable: true, is_shut: false, last_id: 0, unjudged: 0, warnings }
    }

    /// Ids count up from 1, and a packet that overflows the socket takes one too.
    fn note_id(&mut self, id: u32) {
        self.unjudged += u64::from(id.wrapping_sub(self.last_id).wrapping_sub(1));
        self.last_id = id;
    }

    /// Reads every waiting packet, and returns their ids.
    fn take_waiting(&mut self) -> Vec<u32> {
        let mut ids = Vec::new();
        loop {
            while let Some(message) = self.inbox.front() {
                if let Some(Packet { id, .. }) = Packet::parse(message) {
                    self.note_id(id);
                    ids.push(id);
                }
                self.inbox.pop();
            }
            self.is_readable = ids.len() >= MOST_WAITING || self.inbox.refill(&self.queue.socket);
            if self.inbox.front().is_none() {
                return ids;
            }
        }
    }

    /// One by one: a verdict for all up to an id would also cover the batches that are still under way.
    fn decide(&self, ids: &[u32], verdict: Verdict) {
        let mut requests = Requests::new(self.queue.number);
        for (index, &id) in ids.iter().enumerate() {
            if requests.verdict(id, verdict).bytes().len() >= SEND_BYTES || index + 1 == ids.len() {
                // These packets must not be left for the next batch's verdict to accept.
                if self.queue.socket.send(&mut requests).is_err() {
                    self.queue.socket.send(requests.verdict_up_to(id, Verdict::Drop)).ok();
                }
            }
        }
    }

    /// Has the kernel cut up the oldest packet, and every super-packet from now on. It does so as it queues them, so
    /// that packet goes round again, and with it those behind it, to keep their order.
    fn requeue_in_segments(&mut self) {
        self.warnings.once("offloads", || {
            "a super-packet came that cannot be judged whole (UDP, a tunnel, or over 64 KiB), so the kernel now cuts \
             up all of them, which slows TCP; to avoid that, give TCP a queue of its own"
                .to_owned()
        });
        // If this fails, the packet comes back whole and it is tried again.
        let _ = self.queue.socket.send(Requests::new(self.queue.number).refuse_offloads());
        let ids = self.take_waiting();
        // A queue that is shut must let them in again, for just that long.
        if self.is_shut {
            let _ = self.queue.socket.send(Requests::new(self.queue.number).limit(u32::MAX));
        }
        self.decide(&ids, Verdict::Requeue);
        if self.is_shut {
            self.shut();
        }
        self.is_readable = true;
    }
}

/// One verdict suits a super-packet only if it is a piece of one TCP stream, and all of it is there to see.
fn needs_cutting(packet: &Packet) -> bool {
    let is_tcp = || Layers::of(packet.bytes, LINK_RAW_IP).is_some_and(|layers| layers.protocol == TCP);
    packet.is_super_packet && !(is_tcp() && packet.bytes.len() == packet.wire_len as usize)
}

impl Intake for Receiver {
    fn describe(&self, origin: &mut Origin) {
        origin.link_types.push(LINK_RAW_IP);
    }

    fn lender(&self) -> Option<Box<dyn Lender>> {
        Some(Box::new(Verdicts::new(Arc::clone(&self.queue))))
    }

    fn has_packets(&self) -> bool {
        self.is_readable || self.inbox.front().is_some()
    }

    fn look(&mut self) {
        if !self.has_packets() {
            self.wait(Duration::ZERO);
        }
    }

    fn fill(&mut self, filler: &mut Filler) -> Fill {
        if self.inbox.front().is_none() && self.is_readable {
            self.is_readable = self.inbox.refill(&self.queue.socket);
            self.timestamp = timestamp_now();
        }
        self.queue.has_unread.store(true, Ordering::Relaxed);
        while let Some(message) = self.inbox.front() {
            // Any other message refuses a verdict, for a packet that the kernel has dropped with its interface or rule.
            let packet = Packet::parse(message);
            if let Some(Packet { id, mark: ANSWER_MARK, .. }) = packet {
                self.decide(&[id], Verdict::Accept);
                self.note_id(id);
            } else if let Some(packet) = packet {
                if needs_cutting(&packet) {
                    self.requeue_in_segments();
                    break;
                }
                let prefix =
                    Prefix { id: packet.id, interface: packet.interface, digest: self.queue.digest(packet.bytes) };
                let descriptor = Descriptor {
                    timestamp: self.timestamp,
                    cap_len: packet.bytes.len() as u32,
                    wire_len: packet.wire_len,
                    link_type: LINK_RAW_IP,
                    flags: if packet.is_checksum_pending { Descriptor::CHECKSUM_PENDING } else { 0 },
                    ..Descriptor::default()
                };
                let Some(room) = filler.reserve(bytemuck::bytes_of(&prefix), descriptor) else { return Fill::Full };
                room.copy_from_slice(packet.bytes);
                self.note_id(prefix.id);
            }
            self.inbox.pop();
        }
        self.queue.has_unread.store(false, Ordering::Relaxed);
        if self.is_readable { Fill::More } else { Fill::Dry }
    }

    fn fill_with_held(&mut self, filler: &mut Filler) {
        if self.inbox.front().is_some() {
            self.fill(filler);
        }
    }

    fn wait(&mut self, timeout: Duration) {
        self.is_readable = sockets::await_input([&self.queue.socket], timeout);
    }

    fn list_sockets(&self, list: &mut PollList) {
        list.add(&self.queue.socket);
    }

    fn upkeep(&mut self) -> Losses {
        let fails_open = self.queue.policy.fails_open;
        if self.unjudged > 0 {
            self.warnings.once("overflow", || {
                let fate = if fails_open { "passes unjudged, as on_failure says" } else { "is lost as `ring_full`" };
                format!(
                    "packets arrive faster than they are judged, and the excess {fate}; spread them over more queues"
                )
            });
        }
        Losses::of(Loss::RingFull, if fails_open { 0 } else { std::mem::take(&mut self.unjudged) })
    }

    fn take_passed(&mut self) -> u64 {
        if self.queue.policy.fails_open { std::mem::take(&mut self.unjudged) } else { 0 }
    }

    fn shut(&mut self) {
        // If this fails, the drain's own limits still hold.
        let _ = self.queue.socket.send(Requests::new(self.queue.number).limit(0));
        (self.is_shut, self.is_readable) = (true, true);
    }

    fn abandon(&mut self) -> Losses {
        let ids = self.take_waiting();
        self.decide(&ids, if self.queue.policy.fails_open { Verdict::Accept } else { Verdict::Drop });
        self.unjudged += ids.len() as u64;
        // No later packet will show the gap that an overflow has left at the end.
        self.unjudged += self.queue.last_id().map_or(0, |id| id.wrapping_sub(self.last_id).into());
        self.upkeep()
    }
}
