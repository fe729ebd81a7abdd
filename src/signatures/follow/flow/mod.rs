//! A packet's way through its flow.

mod contents;
mod packets;
mod placing;

use super::examiner::{Contents, Examiner, Scene};
use super::note::{Fate, Remark};
use super::tcp::{Segment, Tcp};
use crate::signatures::model::{ACK, App, Ends, FlowState, Packet, SYN, Side, TCP, UDP};
use crate::signatures::protocols::is_reply;

#[derive(Default)]
pub struct Flow {
    /// From the client to the server.
    ends: Ends,
    /// Which of its packets' two `end`s is the client.
    client: u8,
    pub state: FlowState,
    tcp: Tcp,
    fate: Option<Fate>,
    contents: Option<Box<Contents>>,
    /// Of the rules that the contents' candidates belong to.
    generation: u32,
    /// By side, with a payload and without: the latest [`Outline::changing`] that no rule for headers has fitted.
    quiet: [[Option<[u8; 4]>; 2]; 2],
    /// Whether a segment has ever come ahead of its turn. It spares most packets a look at the contents.
    has_had_gap: bool,
    /// By side: whether the rules about its protocol alone have been tried, and whether its stream is past the depth.
    has_told_app: [bool; 2],
    is_deep: [bool; 2],
    /// Whether its contents were given up for lack of room.
    is_shed: bool,
    is_encrypted: bool,
    pub memory: usize,
}

/// What a segment has done to its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Placed {
    /// It is no part of one.
    Outside,
    /// With where the stream ended before, and whether the segment alone has come since.
    Inside(u64, bool),
    Refused,
}

impl Flow {
    pub fn new(packet: &Packet, picks_up: bool) -> Self {
        let is_reply = match packet.protocol {
            TCP => picks_up && packet.tcp_flags & (SYN | ACK) == SYN | ACK,
            UDP => is_reply(packet.payload, packet.ports),
            _ => false,
        };
        Self::between(packet.ends().on(is_reply.into()), packet.end ^ u8::from(is_reply), packet.time)
    }

    fn between(ends: Ends, client: u8, time: u64) -> Self {
        Self {
            ends,
            client,
            state: FlowState { started: time, latest: time, ..FlowState::default() },
            ..Self::default()
        }
    }

    /// Whether it has the longer of the two timeouts.
    pub fn is_open_connection(&self) -> bool {
        self.tcp.is_open()
    }

    pub fn holds_bytes(&self) -> bool {
        self.contents.is_some()
    }

    pub fn take(&mut self, packet: &Packet, examiner: &mut Examiner) {
        let (side, set) = (usize::from(packet.end ^ self.client), examiner.set);
        let segment = packet.is_segment().then(|| self.tcp.follow(side, packet, set.settings.picks_up));
        if let Some(Segment::Restart(tcp)) = segment {
            self.end(examiner);
            *self = Self { tcp, ..Self::between(self.ends.on(1 - side), packet.end ^ 1, packet.time) };
            return self.take(packet, examiner);
        }
        let state = &mut self.state;
        (state.packets[side], state.latest) = (state.packets[side] + 1, packet.time);
        state.bytes[side] += u64::from(packet.wire_len);
        match segment {
            Some(_) => (state.is_established, state.stream_sizes) = (self.tcp.is_established, self.tcp.sizes()),
            None => state.is_established = packet.protocol != TCP && state.packets[1 - side] > 0,
        }
        // A SYN may begin another connection between the same ports.
        let is_bare_syn = matches!(segment, Some(Segment::Rival)) && !packet.has(ACK) && packet.payload.is_empty();
        if let Some(fate) = self.fate.clone().filter(|_| !is_bare_syn) {
            let is_settled = fate.get().is_some();
            examiner.note(Remark::Follows(fate));
            if is_settled {
                (self.contents, self.memory) = (None, 0);
                return examiner.explain("a rule has dropped or passed the flow");
            }
        }
        if self.generation != set.generation {
            self.take_up_rules(examiner);
        }
        if self.has_had_gap && segment.is_some() {
            self.pass_gaps(1 - side, self.tcp.acked(1 - side), examiner);
        }
        match self.place(side, packet, segment.as_ref(), examiner) {
            Placed::Refused => examiner.note(Remark::Refused),
            placed => self.examine(side, packet, placed, examiner),
        }
        if self.contents.is_some() && segment.is_some() {
            if self.has_had_gap {
                self.pass_gaps(side, self.tcp.acked(side), examiner);
            }
            // A forged RST or FIN must not end the search.
            if self.tcp.is_closed() && !set.enforces {
                self.wind_up(examiner);
            }
        }
        if !packet.payload.is_empty() || self.contents.is_none() {
            self.memory = self.contents.as_deref().map_or(0, memory_of);
        }
        if set.explained.is_some() {
            let idle = "the packet brings nothing that it looks at, or it waits for more";
            examiner.explain(match self.state.app {
                _ if self.is_encrypted => "the flow is encrypted",
                Some(App::Failed) => {
                    "the flow's protocol is not recognised, and nothing else that it looks at has come"
                }
                _ => idle,
            });
        }
    }

    fn scene<'a>(&'a mut self, side: Side, packet: Option<&'a Packet>) -> Scene<'a> {
        Scene {
            packet,
            ends: self.ends.on(side),
            side,
            flow: &mut self.state,
            contents: self.contents.as_deref_mut(),
            fate: &mut self.fate,
        }
    }

    /// For a flow that no packet of its own has ended.
    pub fn end(&mut self, examiner: &mut Examiner) {
        let was_late = std::mem::replace(&mut examiner.is_late, true);
        self.wind_up(examiner);
        (examiner.is_late, self.is_shed) = (was_late, self.ends.protocol == TCP);
    }
}

fn memory_of(contents: &Contents) -> usize {
    size_of::<Contents>()
        + contents.session.memory()
        + contents.streams.iter().map(|stream| stream.memory()).sum::<usize>()
}
