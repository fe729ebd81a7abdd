//! What rules can ask about a flow, and leave in it.

use serde::{Deserialize, Serialize};

use super::fields::App;

#[derive(Default, Serialize, Deserialize)]
pub struct FlowState {
    /// These three are by side.
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
    /// Sequence numbers used, the SYN's included. `None` without a handshake.
    pub stream_sizes: Option<[u32; 2]>,
    pub is_established: bool,
    /// The times of its first and latest packets.
    pub started: u64,
    pub latest: u64,
    /// `None` until that is known.
    pub app: Option<App>,
    /// Both go by their names' hashes, so they outlast a change of rules.
    pub bits: Vec<u64>,
    pub integers: Vec<(u64, u32)>,
}

impl FlowState {
    pub fn integer(&self, name: u64) -> Option<u32> {
        self.integers.iter().find(|(ours, _)| *ours == name).map(|(_, value)| *value)
    }
}
