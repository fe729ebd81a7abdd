//! What goes over the control socket: one JSON line each way, and for events a line each after that.
//!
//! It is private to `pktsieve ctl` and `pktsieve top`.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::filter::ListChange;

pub const USUAL_SOCKET: &str = "/run/pktsieve/control.sock";
/// Starts those lines of a reload's answer that are warnings.
pub const WARNING: &str = "warning: ";
/// Room for 64 MiB in hex.
pub const LONGEST_REQUEST: u64 = 129 << 20;

/// A `name` is `FILTER.ARGUMENT`, or either half where that is enough. Offsets and lengths count elements.
///
/// `Stats` is answered with a `Summary`, `Buffers` with a list of [`BufferInfo`], `Read` with [`Elements`], `Edits` with
/// a list of [`Change`], `Why` with [`Reasons`], `Flows` with a list of `ListedFlow`, and whatever changes something with a sentence.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Stats,
    Reload,
    Restart,
    Events,
    Buffers,
    Read { name: String, offset: usize, length: Option<usize> },
    Write { name: String, offset: usize, data: Data },
    Clear { name: String },
    Set { name: String, value: String },
    Edits { name: String },
    Add { name: String, entries: Vec<String>, ttl: Option<Duration> },
    Reset { name: String },
    Why { subject: String },
    Flows { host: Option<IpAddr> },
    Forget { id: u64 },
    Remove { name: String, entries: Vec<String> },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Data {
    /// Each in TOML.
    Values(Vec<String>),
    Hex(String),
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub change: ListChange,
    pub entry: String,
    pub expires: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reasons {
    /// In the chain's order.
    pub entries: Vec<Reason>,
    /// The filters whose lists only a packet can ask.
    pub unasked: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reason {
    pub filter: String,
    pub action: String,
    pub entry: String,
    pub file: Option<String>,
    pub line: u32,
    pub seconds_left: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BufferInfo {
    pub name: String,
    pub r#type: String,
    /// "input" or "state".
    pub kind: String,
    pub elements: usize,
    pub element_size: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Elements {
    pub info: BufferInfo,
    /// The number type that the elements are, if they are.
    pub numeric: Option<String>,
    pub hex: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Done(T),
    Refused { message: String, details: Vec<String>, status: u8 },
}

/// The line that answers with this.
pub(super) fn reply<T: Serialize>(result: Result<T>) -> Vec<u8> {
    let refused = |error: Error| Reply::Refused {
        message: error.to_string(),
        details: error.details().to_vec(),
        status: error.exit_status(),
    };
    let mut line = Vec::new();
    add_line(&mut line, &result.map_or_else(refused, Reply::Done));
    line
}

pub(super) fn add_line(lines: &mut Vec<u8>, value: &impl Serialize) {
    // Memory takes any bytes, and every key is a string.
    let _ = serde_json::to_writer(&mut *lines, value);
    lines.push(b'\n');
}

impl<T> From<Reply<T>> for Result<T> {
    fn from(reply: Reply<T>) -> Self {
        match reply {
            Reply::Done(answer) => Ok(answer),
            Reply::Refused { message, details, status: 2 } => Err(Error::invalid(message).with_details(details)),
            Reply::Refused { message, details, .. } => Err(Error::failed(message).with_details(details)),
        }
    }
}
