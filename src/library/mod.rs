//! The Rust API. Everything here is public for good, so it wraps the inner types.

mod argument;
mod buffer;
mod chain;
mod device;
mod error;
mod filter;
mod flow;
mod packet;
mod processor;

pub use crate::device::DeviceKind;
pub use argument::{Arg, ArgKey};
pub use buffer::Buffer;
pub use device::{Config, DeviceInfo, devices};
pub use error::{Error, Result};
pub use filter::{Action, Filter, FilterId};
pub use flow::{Sink, Source};
pub use packet::{Event, Packet, Packets, Verdict};
pub use processor::Processor;
