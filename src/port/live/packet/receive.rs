//! One capture thread's intake: copies frames from its ring into batches, and follows the interface.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

use super::group::Group;
use super::rx_ring::{Arrival, RxRing};
use crate::batch::{Descriptor, Filler, Framing, Origin};
use crate::port::live::intake::{Fill, Intake};
use crate::port::live::interface::State;
use crate::port::live::offload::Offload;
use crate::port::live::segment::Datagrams;
use crate::port::live::sockets::PollList;
use crate::port::live::watch::Watch;
use crate::port::{Loss, Losses};

/// A burst ends after this many frames or bytes, so that the clock is read often enough and no more.
const BURST_FRAMES: usize = 256;
const BURST_BYTES: usize = 512 << 10;

pub struct Receiver {
    pub ring: RxRing,
    group: Arc<Group>,
    member: usize,
    is_gone: bool,
    watch: Watch,
    link_type: u16,
    /// The last UDP super-frame.
    super_frame: Vec<u8>,
    /// Those of its datagrams that are not in a batch yet.
    datagrams: Option<Datagrams>,
    losses: Losses,
}

impl Receiver {
    pub fn new(ring: RxRing, group: Arc<Group>, member: usize, watch: Watch, link_type: u16) -> Self {
        let losses = Losses::default();
        Self { ring, group, member, is_gone: false, watch, link_type, super_frame: Vec::new(), datagrams: None, losses }
    }

    /// Moves the oldest frame into the batch, or else leaves it in the ring and returns false.
    fn admit(&mut self, arrival: &Arrival, filler: &mut Filler) -> bool {
        let start = filler.bytes_used();
        let has_descriptor = filler.packets_free() > 0;
        let Some(room) = filler.bytes.get_mut(start..start + Offload::LEN + arrival.len).filter(|_| has_descriptor)
        else {
            return false;
        };
        if !self.ring.read(arrival, room) {
            self.count_truncated();
            return true;
        }
        let descriptor = Descriptor {
            timestamp: arrival.timestamp,
            offset: (start + Offload::LEN) as u32,
            cap_len: arrival.len as u32,
            wire_len: arrival.len as u32,
            link_type: self.link_type,
            prefix_len: Offload::LEN as u8,
            flags: arrival.offload.descriptor_flags(),
        };
        if arrival.offload.is_super_frame()
            && let Some(datagrams) = Datagrams::of(&room[Offload::LEN..], Offload::read(room), descriptor)
        {
            self.super_frame.clear();
            self.super_frame.extend_from_slice(&room[Offload::LEN..]);
            self.datagrams = Some(datagrams);
            return true;
        }
        filler.describe(descriptor)
    }

    /// Moves the rest of a UDP super-frame into the batch. False if some of it does not fit.
    fn admit_datagrams(&mut self, filler: &mut Filler) -> bool {
        if let Some(datagrams) = &mut self.datagrams {
            datagrams.emit(&self.super_frame, filler);
            self.datagrams.take_if(|datagrams| datagrams.remaining() == 0);
        }
        self.datagrams.is_none()
    }

    fn count_truncated(&mut self) {
        self.losses.add(Loss::Truncated, 1);
        self.watch.warnings.once("truncated", || {
            "large frames are arriving faster than they are judged, and some are lost as `truncated`; \
             without CAP_NET_ADMIN, raise net.core.rmem_max to give them more room"
                .to_owned()
        });
    }

    /// Moves to a new ring if the name now belongs to another interface.
    fn follow_interface(&mut self) {
        self.watch.refresh();
        // The ring stays on an interface that is renamed, and that is no longer ours.
        let is_gone = self.watch.interface().is_none();
        if std::mem::replace(&mut self.is_gone, is_gone) != is_gone {
            let _ = if is_gone { self.ring.socket.mute() } else { self.group.unmute(&self.ring) };
        }
        // Before Linux 6.13, a socket cannot join a fanout group on an interface that is down.
        let Some(interface) = self.watch.interface().filter(|interface| interface.state != State::Down) else {
            return;
        };
        match self.group.replacement(self.member, &self.ring, interface) {
            Ok(None) => {}
            Ok(Some(ring)) => {
                self.shut();
                self.count_leftovers(Loss::LinkDown);
                self.ring = ring;
            }
            Err(error) => self.watch.warnings.once("reopen to receive", || format!("{error}; still trying")),
        }
    }

    fn count_leftovers(&mut self, cause: Loss) {
        self.losses.add(cause, self.ring.skip_all());
        self.losses.add(Loss::RingFull, self.ring.take_drops());
    }
}

impl Intake for Receiver {
    fn describe(&self, origin: &mut Origin) {
        origin.link_types.push(self.link_type);
        origin.framing = Framing::Offload;
    }

    fn has_packets(&self) -> bool {
        self.datagrams.is_some() || self.ring.has_frame()
    }

    fn fill(&mut self, filler: &mut Filler) -> Fill {
        let burst_end = filler.bytes_used() + BURST_BYTES;
        for _ in 0..BURST_FRAMES {
            if !self.admit_datagrams(filler) {
                return Fill::Full;
            }
            let Some(arrival) = self.ring.peek() else { return Fill::Dry };
            if filler.bytes_used() >= burst_end {
                break;
            } else if arrival.is_outgoing {
                // Before Linux 6.2, a fanout group hears these whatever its sockets ask for.
                self.ring.skip(&arrival);
            } else if !arrival.is_whole {
                self.ring.skip(&arrival);
                self.count_truncated();
            } else if !self.admit(&arrival, filler) {
                return Fill::Full;
            }
        }
        Fill::More
    }

    fn fill_with_held(&mut self, filler: &mut Filler) {
        self.admit_datagrams(filler);
    }

    fn wait(&mut self, timeout: Duration) {
        let mut sources = [self.ring.socket.as_fd(), self.watch.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // An interrupted wait is only a short one.
        let _ = ppoll(&mut sources, Some(timeout.into()), None);
        let [frames, notices] = sources.map(|source| source.revents().unwrap_or(PollFlags::POLLERR));
        if frames.contains(PollFlags::POLLERR) {
            self.ring.socket.clear_error();
        }
        if !notices.is_empty() {
            self.follow_interface();
        }
    }

    fn list_sockets(&self, list: &mut PollList) {
        list.add(&self.ring.socket);
        list.add(&self.watch);
    }

    fn upkeep(&mut self) -> Losses {
        self.follow_interface();
        self.losses.add(Loss::RingFull, self.ring.take_drops());
        std::mem::take(&mut self.losses)
    }

    fn take_over(&mut self) -> nix::Result<()> {
        self.group.unmute(&self.ring)
    }

    fn shut(&mut self) {
        // If this fails, the drain's own limits still hold.
        let _ = self.ring.socket.mute();
    }

    fn abandon(&mut self) -> Losses {
        self.count_leftovers(Loss::RingFull);
        self.losses.add(Loss::RingFull, self.datagrams.take().map_or(0, |datagrams| datagrams.remaining() as u64));
        std::mem::take(&mut self.losses)
    }
}
