//! How far traffic is inspected.

use crate::config::Flows;

#[derive(Clone)]
pub struct Settings {
    /// Of each direction.
    pub stream_depth: u64,
    /// By side, after decompression.
    pub body_limits: [usize; 2],
    pub inspects_encrypted: bool,
    /// Whether TCP with no handshake is put in order too.
    pub picks_up: bool,
    pub is_profiled: bool,
    /// The sid whose fate is told for each packet.
    pub explained: Option<u32>,
    pub flows: Flows,
}
