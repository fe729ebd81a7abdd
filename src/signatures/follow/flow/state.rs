//! What is remembered of a flow.

use serde::{Deserialize, Serialize};

use crate::signatures::follow::examiner::{Contents, Scene};
use crate::signatures::follow::note::Fate;
use crate::signatures::follow::tcp::Tcp;
use crate::signatures::model::{ACK, Ends, FlowState, Packet, SYN, Side, TCP, UDP};
use crate::signatures::protocols::is_reply;

#[derive(Default, Serialize, Deserialize)]
pub struct Flow {
    /// From the client to the server.
    pub(super) ends: Ends,
    /// Which of its packets' two `end`s is the client.
    pub(super) client: u8,
    pub state: FlowState,
    pub(super) tcp: Tcp,
    #[serde(with = "settled")]
    pub(super) fate: Option<Fate>,
    pub(super) contents: Option<Box<Contents>>,
    /// Of the rules that the contents' candidates belong to.
    pub(super) generation: u32,
    /// By side, with a payload and without: the latest [`Outline::changing`] that no rule for headers has fitted.
    #[serde(skip)]
    pub(super) quiet: [[Option<[u8; 4]>; 2]; 2],
    /// Whether a segment has ever come ahead of its turn. It spares most packets a look at the contents.
    pub(super) has_had_gap: bool,
    /// By side: whether the rules about its protocol alone have been tried, and whether its stream is past the depth.
    pub(super) has_told_app: [bool; 2],
    pub(super) is_deep: [bool; 2],
    /// Whether its contents were given up for lack of room.
    pub(super) is_shed: bool,
    pub(super) is_encrypted: bool,
    #[serde(skip)]
    pub memory: usize,
}

/// Between batches no note shares a fate, so one that is not settled is as good as none.
mod settled {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::signatures::follow::note::{Fate, FlowCase};
    use crate::signatures::rule::Action;

    pub fn serialize<S: Serializer>(fate: &Option<Fate>, to: S) -> Result<S::Ok, S::Error> {
        fate.as_ref().and_then(|fate| fate.get()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Fate>, D::Error> {
        Ok(Option::<Action>::deserialize(from)?
            .map(|action| Fate::new(FlowCase { action: action.into(), ..FlowCase::default() })))
    }
}

/// What a segment has done to its stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placed {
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

    pub(super) fn between(ends: Ends, client: u8, time: u64) -> Self {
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

    pub(super) fn scene<'a>(&'a mut self, side: Side, packet: Option<&'a Packet>) -> Scene<'a> {
        Scene {
            packet,
            ends: self.ends.on(side),
            side,
            flow: &mut self.state,
            contents: self.contents.as_deref_mut(),
            fate: &mut self.fate,
        }
    }
}
