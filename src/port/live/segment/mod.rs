//! Cuts super-frames into the packets that they stand for: UDP's on the way in, and TCP's on the way out.

mod tcp;
mod tunnel;
mod udp;

pub use tcp::Segments;
pub use udp::Datagrams;
