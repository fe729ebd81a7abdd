//! What makes a pipeline a service: reloads, recovery, the control socket, metrics and systemd.
//!
//! `service` has the main loop. It owns the timers and the sockets, and never waits for the device or a compiler.

mod arguments;
pub mod client;
mod clients;
mod control_socket;
mod eve;
mod eve_outlets;
mod events;
mod flows_file;
pub mod http;
mod inquiries;
mod link;
mod lists;
mod loader;
mod merge;
mod metrics;
pub mod protocol;
mod recorder;
mod recovery;
mod requests;
mod restart;
mod service;
mod start;
mod status;
mod stored_edits;
mod succession;
pub mod systemd;
#[cfg(test)]
mod tests;
mod traffic;
mod trial;
mod warnings;
mod work_queue;

pub use loader::ConfigFile;
pub use service::run;
pub use succession::SUCCEEDS;
pub use trial::try_filter;
pub use warnings::note_warning;
