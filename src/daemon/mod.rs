//! What makes a pipeline a service: reloads, recovery, the control socket, metrics and systemd.
//!
//! `service` has the main loop. It owns the timers and the sockets, and never waits for the device or a compiler.

mod arguments;
pub mod client;
mod clients;
mod control_socket;
mod eve;
mod events;
mod fault_note;
mod http;
mod loader;
mod metrics;
pub mod protocol;
mod recovery;
mod requests;
mod service;
mod status;
pub mod systemd;
#[cfg(test)]
mod tests;
mod work_queue;

pub use loader::ConfigFile;
pub use service::run;
