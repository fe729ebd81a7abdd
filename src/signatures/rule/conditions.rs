//! The options that test a packet's headers or its flow, and those that change the flow's variables.

use super::numbers::Comparison;
use super::search::Search;
use super::steps::Step;
use crate::signatures::model::{Apps, FlowState, Packet, Side};

/// `None` where the packet has no such thing.
pub type PacketNumber = fn(&Packet) -> Option<u64>;
pub type PacketBytes = for<'a> fn(&Packet<'a>) -> Option<&'a [u8]>;
pub type FlowNumber = fn(&FlowState, Side) -> Option<u64>;

pub enum Condition {
    Packet(PacketNumber, Comparison),
    PacketBytes(PacketBytes, Vec<Step>),
    PayloadSize(Comparison),
    /// These three have kinds of their own, as the index reads them.
    Protocol(Comparison),
    Established(bool),
    StreamSize(Side, Comparison),
    Flow(FlowNumber, Comparison),
    /// One of the two must pass.
    EitherSide([FlowNumber; 2], Comparison),
    /// Its protocol is known, and among these.
    App(Apps),
    /// Whether any of the bits is set, or else any is not.
    Bits(Box<[u64]>, bool),
    HasInteger(u64, bool),
    /// With an operator for [`Comparison::with`].
    Integer(u64, &'static str, Operand),
}

#[derive(Clone, Copy)]
pub enum Operand {
    Fixed(u32),
    Named(u64),
}

impl Operand {
    fn value(self, flow: &FlowState) -> u32 {
        match self {
            Self::Fixed(value) => value,
            Self::Named(name) => flow.integer(name).unwrap_or(0),
        }
    }
}

impl Condition {
    pub fn needs_packet(&self) -> bool {
        matches!(self, Self::Packet(..) | Self::PacketBytes(..) | Self::PayloadSize(_) | Self::Protocol(_))
    }

    /// There is no packet at the end of a flow.
    #[inline]
    pub fn holds(&self, packet: Option<&Packet>, flow: &FlowState, side: Side) -> bool {
        match self {
            Self::Packet(get, wanted) => packet.and_then(get).is_some_and(|value| wanted.holds(value)),
            Self::PacketBytes(get, steps) => {
                packet.and_then(get).is_some_and(|text| Search::default().passes(steps, text))
            }
            Self::PayloadSize(wanted) => {
                packet.is_some_and(|packet| !packet.is_fragment && wanted.holds(packet.payload.len() as u64))
            }
            Self::Protocol(wanted) => packet.is_some_and(|packet| wanted.holds(packet.protocol.into())),
            Self::Established(wanted) => flow.is_established == *wanted,
            Self::StreamSize(side, wanted) => flow.stream_sizes.is_some_and(|sizes| wanted.holds(sizes[*side].into())),
            Self::Flow(get, wanted) => get(flow, side).is_some_and(|value| wanted.holds(value)),
            Self::EitherSide(gets, wanted) => {
                gets.iter().filter_map(|get| get(flow, side)).any(|value| wanted.holds(value))
            }
            Self::App(apps) => flow.app.is_some_and(|app| app.bit() & apps != 0),
            Self::Bits(names, is_set) => names.iter().any(|name| flow.bits.contains(name) == *is_set),
            Self::HasInteger(name, is_set) => flow.integer(*name).is_some() == *is_set,
            Self::Integer(name, operator, operand) => {
                let wanted = Comparison::with(operator, operand.value(flow).into());
                flow.integer(*name).zip(wanted).is_some_and(|(value, wanted)| wanted.holds(value.into()))
            }
        }
    }

    /// The names of the variables that it reads.
    pub fn variables(&self) -> &[u64] {
        match self {
            Self::Bits(names, _) => names,
            Self::HasInteger(name, _) | Self::Integer(name, ..) => std::slice::from_ref(name),
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BitChange {
    Set,
    Unset,
    Toggle,
}

impl BitChange {
    pub fn applied(self, is_set: bool) -> bool {
        self == Self::Set || (self == Self::Toggle && !is_set)
    }
}

pub enum Effect {
    Bit(u64, BitChange),
    Integer(u64, fn(u32, u32) -> u32, Operand),
}

impl Effect {
    pub fn variable(&self) -> u64 {
        let (Self::Bit(name, _) | Self::Integer(name, ..)) = self;
        *name
    }

    pub fn apply(&self, flow: &mut FlowState) {
        match *self {
            Self::Bit(name, change) => {
                let is_set = change.applied(flow.bits.contains(&name));
                flow.bits.retain(|other| *other != name);
                flow.bits.extend(is_set.then_some(name));
            }
            Self::Integer(name, operate, operand) => {
                let value = operate(flow.integer(name).unwrap_or(0), operand.value(flow));
                flow.integers.retain(|(other, _)| *other != name);
                flow.integers.push((name, value));
            }
        }
    }
}
