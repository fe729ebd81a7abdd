//! The sink: sends frames straight from a batch, in order, and names the cause of each that does not go.

use std::io::IoSlice;

use nix::errno::Errno;

use super::socket::{Message, SEND_BURST, Socket, setup_error};
use super::tx_ring::TxRing;
use crate::batch::{Batch, Descriptor, Framing, LINK_ETHERNET};
use crate::error::Result;
use crate::port::live::backoff::Backoff;
use crate::port::live::ethernet::{self, TAG_LEN};
use crate::port::live::offload::Offload;
use crate::port::live::segment::Segments;
use crate::port::live::watch::Watch;
use crate::port::live::{Interface, State, sockets};
use crate::port::{Loss, Losses, Sink};

/// Large enough that the interface's queue, not the socket, sets the limit.
const BUFFER_BYTES: usize = 4 << 20;

const NO_OFFLOAD: [u8; Offload::LEN] = [0; Offload::LEN];

pub struct Sender {
    watch: Watch,
    /// The interface as it was when last usable. The sockets are bound to it.
    interface: Interface,
    socket: Socket,
    /// Opened for the first frame that needs it.
    tx_ring: Option<nix::Result<TxRing>>,
    /// Room for a burst of the segments that are cut here.
    segments: Vec<Vec<u8>>,
    is_usable: bool,
    pub backoff: Backoff,
    losses: Losses,
}

/// How a frame leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Socket,
    TxRing,
    /// As segments that are cut here, because the kernel cannot.
    InSegments,
    Refused(Errno),
    Truncated,
}

impl Sender {
    pub fn open(interface: &Interface) -> Result<Self> {
        let socket = Socket::open().map_err(|errno| setup_error("open a packet socket", interface, errno))?;
        sockets::grow_send_buffer(&socket, BUFFER_BYTES)
            .and_then(|()| socket.bind_to_send(interface.index))
            .map_err(|errno| setup_error("bind a packet socket", interface, errno))?;
        Ok(Self {
            watch: Watch::new(interface)?,
            interface: interface.clone(),
            socket,
            tx_ring: None,
            segments: Vec::new(),
            is_usable: false,
            backoff: Backoff::default(),
            losses: Losses::default(),
        })
    }

    /// Binds to whichever interface has the name now. False if that cannot carry frames: without a
    /// carrier, the kernel would discard them and report success.
    fn follow_interface(&mut self) -> bool {
        let Some(interface) = self.watch.interface().filter(|interface| interface.state == State::Up) else {
            return false;
        };
        let has_moved = !self.socket.is_bound_to(interface.index);
        if has_moved && self.socket.bind_to_send(interface.index).is_err() {
            return false;
        }
        if has_moved || interface.mtu != self.interface.mtu {
            self.tx_ring = None;
        }
        self.interface.clone_from(interface);
        true
    }

    fn exit(&self, descriptor: &Descriptor, [header, frame]: &Message) -> Exit {
        if descriptor.cap_len < descriptor.wire_len {
            return Exit::Truncated;
        }
        if descriptor.link_type != self.interface.link_type {
            return Exit::Refused(Errno::EPROTOTYPE);
        }
        let offload = Offload::read(header);
        if offload.is_super_frame() && !offload.describes(frame, descriptor.link_type) {
            return Exit::InSegments;
        }
        self.exit_by_length(offload, frame)
    }

    fn exit_by_length(&self, offload: Offload, frame: &[u8]) -> Exit {
        let full_len = self.interface.full_frame_len();
        if frame.len() <= full_len {
            return Exit::Socket;
        }
        let is_ethernet = self.interface.link_type == LINK_ETHERNET;
        let limit = full_len + if is_ethernet { ethernet::tag_allowance(frame) } else { 0 };
        if offload.is_super_frame() {
            // The kernel does not hold a super-frame's segments to the MTU.
            let fits = offload.tcp_segment_len(frame).is_none_or(|len| len <= limit);
            return if fits { Exit::Socket } else { Exit::Refused(Errno::EMSGSIZE) };
        }
        let is_8021q = ethernet::field(frame, ethernet::ADDRESSES_LEN) == Some(ethernet::TPID_8021Q);
        match frame.len() {
            len if len > limit => Exit::Refused(Errno::EMSGSIZE),
            len if is_8021q && len <= full_len + TAG_LEN => Exit::Socket,
            _ => Exit::TxRing,
        }
    }

    fn send_by_socket(&mut self, mut messages: &[Message]) {
        while !messages.is_empty() {
            let done = match self.socket.send(messages) {
                Ok(sent) => sent,
                Err(errno) if self.pause_for(errno) => 0,
                Err(errno) => {
                    self.count_refusal(errno);
                    1
                }
            };
            messages = &messages[done..];
        }
    }

    fn send_by_tx_ring(&mut self, message: &Message) -> nix::Result<()> {
        loop {
            let ring = self.tx_ring.get_or_insert_with(|| TxRing::open(&self.interface, BUFFER_BYTES));
            match ring.as_mut().map_err(|errno| *errno).and_then(|ring| ring.send(message)) {
                Err(errno) if self.pause_for(errno) => {}
                result => return result,
            }
        }
    }

    /// A super-frame is one packet, and is lost if any of its segments is.
    fn send_in_segments(&mut self, [header, frame]: &Message) {
        let Some(mut segments) = Segments::on_link(self.interface.link_type, frame, Offload::read(header)) else {
            self.losses.add(Loss::TooBig, 1);
            return self.watch.warnings.explain_uncut();
        };
        let mut room = std::mem::take(&mut self.segments);
        room.resize_with(SEND_BURST, Vec::new);
        let (mut sent, mut filled) = (Ok(()), SEND_BURST);
        while sent.is_ok() && filled == SEND_BURST {
            filled = room.iter_mut().map_while(|frame| segments.write_next(frame).then_some(())).count();
            sent = self.send_segments(&room[..filled]);
        }
        self.segments = room;
        sent.unwrap_or_else(|errno| self.count_refusal(errno));
    }

    /// Stops at the first that is refused. They all leave as the first does, which is the longest.
    fn send_segments(&mut self, frames: &[Vec<u8>]) -> nix::Result<()> {
        let burst: [Message; SEND_BURST] = std::array::from_fn(|index| {
            [IoSlice::new(&NO_OFFLOAD), IoSlice::new(frames.get(index).map_or(&[], Vec::as_slice))]
        });
        let mut messages = &burst[..frames.len()];
        match self.exit_by_length(Offload::default(), &burst[0][1]) {
            Exit::Refused(errno) => return Err(errno),
            Exit::TxRing => return messages.iter().try_for_each(|message| self.send_by_tx_ring(message)),
            _ => {}
        }
        while !messages.is_empty() {
            match self.socket.send(messages) {
                Ok(sent) => messages = &messages[sent..],
                Err(errno) if self.pause_for(errno) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// Sleeps briefly if the frame is worth another try.
    fn pause_for(&mut self, errno: Errno) -> bool {
        cause_of(errno) == Loss::SendQueueFull && self.backoff.pause()
    }

    fn count_refusal(&mut self, errno: Errno) {
        let cause = cause_of(errno);
        self.losses.add(cause, 1);
        self.watch.warnings.explain_unsent(cause, self.interface.mtu, errno);
    }

    fn send_all(&mut self, batch: &Batch, picks: &[u32]) {
        let descriptors = batch.descriptors();
        let mut burst = [[IoSlice::new(&[]); 2]; SEND_BURST];
        let mut waiting = 0;
        for &pick in picks {
            let descriptor = &descriptors[pick as usize];
            let message = message(batch, descriptor);
            match self.exit(descriptor, &message) {
                Exit::Socket => {
                    burst[waiting] = message;
                    waiting += 1;
                    if waiting == SEND_BURST {
                        self.send_by_socket(&burst[..std::mem::take(&mut waiting)]);
                    }
                }
                Exit::TxRing => {
                    self.send_by_socket(&burst[..std::mem::take(&mut waiting)]);
                    self.send_by_tx_ring(&message).unwrap_or_else(|errno| self.count_refusal(errno));
                }
                Exit::InSegments => {
                    self.send_by_socket(&burst[..std::mem::take(&mut waiting)]);
                    self.send_in_segments(&message);
                }
                Exit::Refused(errno) => self.count_refusal(errno),
                Exit::Truncated => self.losses.add(Loss::Truncated, 1),
            }
        }
        self.send_by_socket(&burst[..waiting]);
    }
}

impl Sink for Sender {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        if self.watch.refresh() || !self.is_usable {
            self.is_usable = self.follow_interface();
        }
        if !self.is_usable {
            return Ok(Losses::of(Loss::LinkDown, picks.len() as u64));
        }
        self.backoff.begin_batch();
        self.send_all(batch, picks);
        self.backoff.end_batch(&self.losses);
        Ok(std::mem::take(&mut self.losses))
    }

    fn twin(&self) -> Option<Box<dyn Sink>> {
        // Where this fails, the threads share this sink.
        Some(Box::new(Self::open(&self.interface).ok()?))
    }
}

fn message<'a>(batch: &'a Batch, descriptor: &Descriptor) -> Message<'a> {
    let header = match batch.origin.framing {
        Framing::Offload => batch.prefix(descriptor),
        _ => &NO_OFFLOAD,
    };
    [IoSlice::new(header), IoSlice::new(batch.packet(descriptor))]
}

fn cause_of(errno: Errno) -> Loss {
    match errno {
        Errno::EMSGSIZE => Loss::TooBig,
        Errno::ENOBUFS | Errno::EAGAIN => Loss::SendQueueFull,
        Errno::ENETDOWN | Errno::ENXIO | Errno::ENODEV => Loss::LinkDown,
        _ => Loss::SendFailed,
    }
}
