//! What goes from one version to the next, in MessagePack with names. Later ones may add fields that have defaults.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::engine::legacy::State;
use crate::engine::ports::{Handed, Opening};
use crate::process::Passed;

/// It is sent first, by itself. Raise it with any other change, to the ports' `Handed` too.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Will {
    pub traits: State,
    pub listeners: Listeners,
    /// By interface.
    pub tenures: Vec<(String, Passed)>,
    pub openings: Vec<Opening>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listeners {
    pub control: Option<(PathBuf, Passed)>,
    pub metrics: Option<(SocketAddr, Passed)>,
}

#[derive(Serialize, Deserialize)]
pub struct Estate {
    pub ports: Vec<(Opening, Handed)>,
    pub state: State,
}
