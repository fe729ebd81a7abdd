//! Follows connections for a filter that reads only how they open. filters/pktsieve/opening.h has the filter's side.
//!
//! The device has read each packet by itself. While that tells all, the host only notes where the stream has got to, and
//! answers nothing. From the first packet for which it does not, the filter is given the connection's bytes in order.
//!
//! | Files | Job |
//! |---|---|
//! | `connections` | the table, and what is worth keeping in it |
//! | `reader` | bytes in order, and the answers |
//! | `segments`, `initials` | TCP and QUIC |
//! | `hellos` | whole hellos, for a filter that takes no pieces |

mod connections;
mod hellos;
mod initials;
mod reader;
mod segments;

pub use connections::{Bucket, Connections};
pub use hellos::Hellos;
pub use reader::Reader;

use super::tracked::{Kind, SYN, TCP, Tracked};
use crate::kernel::records::{Fault, Sighting, hint};

/// False for most packets, at a glance: they open nothing, and have no connection.
#[inline(always)]
pub fn may_matter(sighting: &Sighting, connections: &Connections) -> bool {
    sighting.hints & (hint::OPENS | hint::IS_FRAGMENT) != 0
        || sighting.tcp_flags & SYN != 0
        || connections.may_have(sighting.key)
}

/// Takes a packet that came by `port`. `room` is for QUIC's frames.
#[inline]
pub fn follow(packet: &Tracked, port: u8, connections: &mut Connections, reader: &mut Reader, room: &mut Vec<u8>) {
    // No filter can tell whether a segment opens if its first fragment lacks part of the header.
    let hides_start = packet.answer.protocol == TCP && packet.is(hint::OPENS) && packet.piece.kind != Kind::Segment;
    if packet.fault != Fault::None || hides_start {
        return reader.tell_alone(packet, reader::Call::with_fault(Fault::Unreadable));
    }
    match connections.bucket_for(packet) {
        Some(mut bucket) if packet.piece.kind == Kind::Segment => segments::follow(packet, port, &mut bucket, reader),
        Some(mut bucket) => initials::follow(packet, port, &mut bucket, reader, room),
        None => {}
    }
}
