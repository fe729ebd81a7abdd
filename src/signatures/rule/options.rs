//! The options in IPv4's and TCP's headers, which have the same form.

use crate::signatures::model::{Packet, TCP};

/// Each one's kind and value.
pub fn header_options(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let kind = *rest.first()?;
        let len = if kind <= 1 { 1 } else { usize::from(*rest.get(1)?).max(2) };
        let option = rest.split_off(..len)?;
        rest = if kind == 0 { &[] } else { rest };
        Some((kind, option.get(2..).unwrap_or_default()))
    })
}

pub fn tcp_option<'a>(packet: &Packet<'a>, kind: u8) -> Option<&'a [u8]> {
    let options = packet.transport.get(20..).filter(|_| packet.protocol == TCP)?;
    header_options(options).find(|(ours, _)| *ours == kind).map(|(_, value)| value)
}
